"""The extensions that are installed beside torch: whatever links its libraries or asks for its symbols."""

import csv
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from torchkiln.core.archives import Damaged
from torchkiln.inspect import artifact, binaries
from torchkiln.inspect.artifact import Artifact

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
# A name of a library or of a symbol, in an ELF file's table of them.
_OF_TORCH = re.compile(rb"\0(?:lib(?:c10|torch)[._-]|_ZNK?(?:3c10|2at|5torch)|aoti_torch_)")
_SECTION = struct.Struct("<4xI16xQQI20x")  # The type, the offset, the size and the linked section.
_DYNAMIC_SYMBOLS, _MAX_NAME_BYTES = 11, 2**24


def extensions(torch: Artifact) -> list[Artifact]:
    """Each is named as in its wheel, from site-packages. Their files are not hashed."""
    if torch.disk is None or torch.disk.root is None or torch.package is None:
        return []
    site = torch.disk.root / torch.disk.site
    own = {name.removeprefix(torch.disk.site).partition("/")[0] for name in torch.members}
    files = {top.name: list(_files(site, top)) for top in sorted(site.iterdir()) if top.name not in own}
    left = {name for names in files.values() for name in names if _LIBRARY.search(name) and _may_use_torch(site / name)}
    groups = []
    for record in sorted(site.glob("*.dist-info/RECORD")) if left else ():
        with suppress(OSError, csv.Error):
            text = record.read_text("utf-8-sig", "replace")
            if owned := {name for name in left if f"\n{name}," in f"\n{text}"}:
                groups.append((record.parent, [row[0] for row in csv.reader(text.splitlines()) if row]))
                left -= owned
    for top in sorted({name.partition("/")[0] for name in left}):  # Copied in by hand, or installed by conda.
        infos = (files[info.name] for info in site.glob("*.*-info") if info.name.lower().startswith(f"{top.lower()}-"))
        groups.append((site / top, [*files[top], *files.get(f"{top}.libs", ()), *next(infos, ())]))
    found = (
        artifact.of_files(path, site, [name for name in names if not name.startswith(("..", "/"))])
        for path, names in groups
    )
    return [extension for extension in found if extension.uses_torch or extension.damaged]


def _files(site: Path, top: Path) -> Iterator[str]:
    if top.is_file():
        yield top.name
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        inside = folder[len(str(site)) + 1 :].replace(os.sep, "/")
        yield from (f"{inside}/{name}" for name in names)


def _may_use_torch(path: Path) -> bool:
    """An environment has hundreds of other libraries, so most must be passed over without being parsed."""
    with suppress(OSError, Damaged, struct.error, IndexError, ValueError), path.open("rb") as stream:
        if stream.read(6) == b"\x7fELF\2\1":
            return bool(_OF_TORCH.search(_dynamic_names(stream)))
        binary = binaries.read_binary(path, shallow=True)
        return binary is not None and binaries.uses_torch(binary)
    return False


def _dynamic_names(stream: BinaryIO) -> bytes:
    stream.seek(0)
    start, count = struct.unpack("<40xQ12xH", stream.read(62))
    stream.seek(start)
    sections = list(_SECTION.iter_unpack(stream.read(count * _SECTION.size)))
    _, offset, size, _ = sections[next((link for kind, _, _, link in sections if kind == _DYNAMIC_SYMBOLS), 0)]
    stream.seek(offset)
    return stream.read(min(size, _MAX_NAME_BYTES))
