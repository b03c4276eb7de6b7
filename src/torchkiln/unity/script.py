"""Check a release's batches against the tree at hand, and write the CMake script that applies them."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchkiln.core import console, files
from torchkiln.unity import _automatic, refusals
from torchkiln.unity import layout as layouts
from torchkiln.unity.clashes import ASSERTION_MACROS, Analysis
from torchkiln.unity.pack import admitted
from torchkiln.unity.tree import Tree, analyser_version


@dataclass(frozen=True)
class Batching:
    #: To include at the end of the top-level CMakeLists.txt; None for a file-by-file build.
    script: Path | None
    digest: str
    summary: str


class _Stamp(msgspec.Struct):
    key: str
    inputs: list[str]
    state: str
    digest: str
    summary: str


def facts_cache(release: str) -> Path:
    return files.cache_dir() / "batching" / f"{release}.msgpack"


def _state(root: Path, paths: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with suppress(OSError):
            status = (root / path).stat()
            digest.update(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n".encode())
    return digest.hexdigest()


def _member_line(batch: layouts.Batch, source: str, analysis: Analysis) -> str:
    compiled = f"${{B}}/{source}{batch.copies}" if batch.copies else f"${{S}}/{source}"
    after = "".join(f"#undef {macro}\n" for macro in (*ASSERTION_MACROS, *analysis.leftovers(source)))
    return f'  _kiln_member({batch.name} "{compiled}" {source} "{after}")'


def _write(root: Path, release: str, data: Path, script: Path, key: str) -> _Stamp:
    layout = layouts.load(data)
    layout.excluded |= refusals.load(script.parent)
    listed = dict.fromkeys(source for batch in layout.batches for source in batch.sources)
    tree = Tree(root, layout.include_dirs, facts_cache(release))
    analysis = Analysis(tree, [source for source in listed if tree.has(source)])
    lines: list[str] = []
    count = 0
    for batch in layout.batches:
        kept, refused = admitted(analysis, layout, batch)
        for source, reason in refused.items():
            console.info(f"Compiling {source} on its own: {reason}")
        if len(kept) > 1:
            lines += [_member_line(batch, source, analysis) for source in kept]
            count += 1
    if not lines:
        return _Stamp(key, list(listed), _state(root, listed), "", f"unbatched: {data} fits no files of this tree")
    tree.save()
    template = files.read_text(Path(__file__).with_name("apply.cmake"))
    files.write_if_changed(script, template.replace("@MEMBERS@", "\n".join(lines)))
    inputs = sorted({*listed, *tree.facts})
    summary = f"{len(lines)} sources may share {count} batches"
    return _Stamp(key, inputs, _state(root, inputs), files.sha256(script), summary)


def prepare(tree: Path, release: str, work: Path, *, enabled: bool = True) -> Batching:
    """Decide this build's batches. Sources are analysed again whenever they or their headers change."""
    if not enabled:
        return Batching(None, "", "unbatched: batching is switched off")
    data = _automatic.find(release, work)
    if data is None:
        return Batching(None, "", f"unbatched: {release} has not been analysed yet")
    script, stamp_path = work / "batches.cmake", work / "batches.stamp"
    key = f"{analyser_version()} {files.sha256(data)} {tree} {files.digest(refusals.load(work))}"
    stamp = None
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode(stamp_path.read_bytes(), type=_Stamp)
        intact = not stored.digest or files.sha256(script) == stored.digest
        if intact and stored.key == key and stored.state == _state(tree, stored.inputs):
            stamp = stored
    if stamp is None:
        stamp = _write(tree, release, data, script, key)
        files.write_if_changed(stamp_path, msgspec.json.encode(stamp))
    return Batching(script if stamp.digest else None, stamp.digest, stamp.summary)
