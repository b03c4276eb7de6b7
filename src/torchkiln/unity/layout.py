"""The stored result of an analysis: which files of a release may share a unit, which clash, and what they cost."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec

from torchkiln.core import _ambient, console, files
from torchkiln.errors import UsageError
from torchkiln.formats import _stored

SCHEMA = 1
FOLDER = "batches"
_REMEDY = "Restore the file, or delete it and run `torchkiln batches`."
# Paths end up in CMake lists and #include lines.
SAFE_PATH = re.compile(r"[\w+-][\w.+-]*(/[\w+-][\w.+-]*)*", re.ASCII)


class Batch(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    sources: list[str]
    #: Set where CMake compiles one-line files in the build folder that include the sources, as it does for
    #: each instruction set's CPU kernels: the ending that those files add to the source's path.
    copies: str = ""


class Layout(msgspec.Struct, forbid_unknown_fields=True):
    schema: int = SCHEMA
    include_dirs: list[str] = []
    #: Source -> why it is never batched. From the compiler or from people, for what the analysis cannot see.
    excluded: dict[str, str] = {}
    #: Source -> what the analysis found against it.
    clashes: dict[str, str] = {}
    batches: list[Batch] = []
    #: A unit or a source, from the build's folder -> how long it took to compile in one cold build.
    seconds: dict[str, Annotated[float, msgspec.Meta(gt=0, le=10**6)]] = {}


def local_path(release: str) -> Path:
    return _ambient.folder() / FOLDER / f"{release}.json"


def find(release: str) -> Path | None:
    """The working folder's file for `release`, or else the packaged one."""
    candidates = (local_path(release), files.DATA / FOLDER / f"{release}.json")
    return next((path for path in candidates if path.is_file()), None)


def load(path: Path) -> Layout:
    layout = _stored.read(path, Layout, SCHEMA, "a list of batches", _REMEDY)
    seen: set[tuple[str, str]] = set()
    for batch in layout.batches:
        if not SAFE_PATH.fullmatch(f"{batch.name}{batch.copies}") or PurePosixPath(batch.name).name != batch.name:
            raise UsageError(f"{path}: {batch.name + batch.copies!r} is not a plain file name", _REMEDY)
        for key in ((batch.name, "/"), *((source, batch.copies) for source in batch.sources)):
            if not SAFE_PATH.fullmatch(key[0]):
                raise UsageError(f"{path}: {key[0]!r} is not a plain path inside the tree", _REMEDY)
            if key in seen:
                raise UsageError(f"{path}: {key[0]} is listed twice", _REMEDY)
            seen.add(key)
    return layout


def save(layout: Layout, path: Path) -> None:
    files.write_if_changed(path, console.to_json(layout))
