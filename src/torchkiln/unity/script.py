"""Write the CMake script that applies a build's batches: the proved ones, or those that the analysis admits."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchkiln.core import files, stamps
from torchkiln.model.context import Context
from torchkiln.unity import automatic, refusals
from torchkiln.unity import layout as layouts
from torchkiln.unity.clashes import Analysis
from torchkiln.unity.pack import admitted
from torchkiln.unity.proofs import undefining
from torchkiln.unity.tree import Tree, analyser_version

_SCRIPT = "batches.cmake"


@dataclass(frozen=True)
class Batching:
    #: To include at the end of the top-level CMakeLists.txt.
    script: Path
    digest: str
    summary: str


class _Stamp(msgspec.Struct):
    key: str
    inputs: list[str]
    state: str
    digest: str
    summary: str


def facts_cache(ctx: Context, release: str) -> Path:
    return ctx.cache_dir / "batching" / f"{release}.msgpack"


def _state(root: Path, paths: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with suppress(OSError):
            digest.update(f"{path} {stamps.of((root / path).stat())}\n".encode())
    return digest.hexdigest()


def _compiled(source: str, copies: str) -> str:
    return f"${{B}}/{source}{copies}" if copies else f"${{S}}/{source}"


def _member_line(batch: layouts.Batch | layouts.Proof, source: str, macros: Iterable[str]) -> str:
    return f'  _kiln_member({batch.name} "{_compiled(source, batch.copies)}" {source} "{undefining(macros)}")'


def _script(work: Path, lines: Iterable[str], summary: str) -> Batching:
    script = work / _SCRIPT
    template = files.read_text(Path(__file__).with_name("apply.cmake"))
    files.write_if_changed(script, template.replace("@MEMBERS@", "\n".join(lines)))
    return Batching(script, files.sha256(script), summary)


def of_proofs(work: Path, proofs: Sequence[layouts.Proof]) -> Batching:
    """The script for the build in the folder `work`, with a unit for each of `proofs`."""
    lines = []
    for proof in proofs:
        anchor = next((member for member in proof.members if member.ordered), proof.members[0])
        lines.append(f'  _kiln_place({proof.name} {proof.target} "{_compiled(anchor.source, proof.copies)}")')
        lines += [_member_line(proof, member.source, member.undefine) for member in proof.members]
    sources = sum(len(proof.members) for proof in proofs)
    return _script(
        work,
        lines,
        f"{sources} sources share {len(proofs)} proved batches" if proofs else "none are proved for this build",
    )


def _write(ctx: Context, root: Path, release: str, data: Path, work: Path, key: str) -> _Stamp:
    layout = layouts.load(data)
    layout.excluded |= refusals.load(work)
    listed = dict.fromkeys(source for batch in layout.batches for source in batch.sources)
    tree = Tree(ctx, root, layout.include_dirs, facts_cache(ctx, release))
    analysis = Analysis(tree, [source for source in listed if tree.has(source)])
    lines: list[str] = []
    alone: dict[str, str] = {}
    count = 0
    for batch in layout.batches:
        kept, refused = admitted(analysis, layout, batch)
        alone |= refused
        if len(kept) > 1:
            lines += [_member_line(batch, source, analysis.leftovers(source)) for source in kept]
            count += 1
    refusals.announce(alone, work / "logs" / "compiled-alone.log")
    tree.save()
    made = _script(work, lines, f"{len(lines)} sources may share {count} batches, which are not proved")
    inputs = sorted({*listed, *tree.facts})
    return _Stamp(key, inputs, _state(root, inputs), made.digest, made.summary)


def prepare(ctx: Context, tree: Path, release: str, work: Path, *, enabled: bool = True) -> Batching:
    """The script for unproved batches. Sources are analysed again whenever they or their headers change."""
    if not enabled:
        return _script(work, (), "switched off")
    data = automatic.find(ctx, release, work)
    if data is None:
        return _script(work, (), f"none, as {release} has not been analysed yet")
    script, stamp_path = work / _SCRIPT, work / "batches.stamp"
    key = f"{analyser_version()} {files.sha256(data)} {tree} {files.digest(refusals.load(work))}"
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode(stamp_path.read_bytes(), type=_Stamp)
        if files.sha256(script) == stored.digest and stored.key == key and stored.state == _state(tree, stored.inputs):
            return Batching(script, stored.digest, stored.summary)
    stamp = _write(ctx, tree, release, data, work, key)
    files.write_if_changed(stamp_path, msgspec.json.encode(stamp))
    return Batching(script, stamp.digest, stamp.summary)
