"""A static package index, one for each backend, since an installer cannot choose between local versions."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Sequence
from email.parser import BytesHeaderParser
from html import escape
from pathlib import Path
from urllib.parse import quote

from torchkiln.core import _scratch, files
from torchkiln.errors import KilnError, UsageError
from torchkiln.formats import record
from torchkiln.rewrite import wheel as wheels


def _metadata(wheel: Path) -> bytes:
    with wheels.opened(wheel) as archive:
        found = [m for m in archive.infolist() if m.filename.partition("/")[2] == "METADATA"]
        if len(found) != 1 or found[0].file_size > files.MAX_TEXT_BYTES:
            raise UsageError(f"{wheel} has no usable METADATA", "Move it away, or build it again.")
        return archive.read(found[0])


def _place(wheel: Path, out: Path) -> Path:
    name, version, _ = wheels.parse_name(wheel)
    _metadata(wheel)
    built, digest = record.beside(wheel), files.sha256(wheel)
    if built and digest not in (listed.sha256 for listed in built.wheels):
        raise KilnError(f"{wheel} is not the wheel that {record.FILE_NAME} describes", "Build or download it again.")
    place = out / (version.local or "default") / name / wheel.name
    if place.exists() and files.sha256(place) != digest:
        raise KilnError(
            f"{place} is in the index with other contents, and lock files may hold its hash",
            "Delete it there if it was never published.",
        )
    return place


def _page(links: Iterable[str]) -> str:
    head = '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">'
    return "\n".join([f"{head}<title>Index</title></head><body>", *(f"{a}<br>" for a in links), "</body></html>\n"])


def _link(wheel: Path) -> str:
    """With the metadata in a file of its own, a resolver need not download the wheel."""
    metadata = _metadata(wheel)
    files.write_if_changed(wheel.with_name(f"{wheel.name}.metadata"), metadata)
    attributes = {
        "href": f"{quote(wheel.name)}#sha256={files.sha256(wheel)}",
        "data-core-metadata": f"sha256={hashlib.sha256(metadata).hexdigest()}",
        "data-requires-python": str(BytesHeaderParser().parsebytes(metadata).get("Requires-Python", "")),
    }
    spelled = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {spelled}>{escape(wheel.name)}</a>"


def write(found: Sequence[Path], out: Path) -> list[Path]:
    """Add the wheels to the index in `out`, keeping those that it has. Returns each backend's folder."""
    places: dict[Path, Path] = {}
    for wheel in found:
        other = places.setdefault(_place(wheel, out), wheel)
        if other != wheel and files.sha256(other) != files.sha256(wheel):
            raise KilnError(f"{other} and {wheel} have one name and different contents", "Index them apart.")
    for place, wheel in places.items():
        _scratch.sweep(place.parent)
        if not place.exists():
            with files.replacing(place) as scratch:
                try:
                    os.link(wheel, scratch)
                except OSError:
                    shutil.copyfile(wheel, scratch)
    projects = sorted({wheel.parent for wheel in out.glob("*/*/*.whl")})
    backends = sorted({project.parent for project in projects})
    for project in projects:
        files.write_if_changed(project / "index.html", _page(map(_link, sorted(project.glob("*.whl")))))
    for folder in (*backends, out):
        names = [child.name for child in (*backends, *projects) if child.parent == folder]
        files.write_if_changed(folder / "index.html", _page(f'<a href="{quote(n)}/">{escape(n)}</a>' for n in names))
    return backends
