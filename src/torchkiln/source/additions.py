"""Which files of a working copy the user has added. Builds generate files there too, and those are not source."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath

import msgspec

from torchkiln.core import files, tables
from torchkiln.core.files import text_to_search
from torchkiln.model.context import Context
from torchkiln.source import snapshot

# A path below a folder that a variable names, as in ${CMAKE_CURRENT_SOURCE_DIR}/Config.h.
_PLACE = re.compile(r"\}/([\w./+-]+)")
_NOTES = Path(".torchkiln", "added.json")


class _Table(tables.Table, frozen=True):
    patterns: tuple[str, ...]


def _generated(copy: Path, names: Iterable[str], ours: Container[str]) -> set[str]:
    """Those that upstream is known to write, that have a template, or whose place the tree's CMake code names."""
    path = files.DATA / "source" / "generated.toml"
    patterns = tables.convert(tables.read_toml(path), _Table, str(path)).patterns

    @cache
    def places(folder: PurePosixPath) -> set[str]:
        scripts = [copy / folder / "CMakeLists.txt", *(copy / folder).glob("cmake/**/*.cmake")]
        return {(folder / place).as_posix() for one in scripts for place in _PLACE.findall(text_to_search(one))}

    return {
        name
        for name in names
        if f"{name}.in" in ours
        or any(fnmatchcase(name, pattern) for pattern in patterns)
        or any(name in places(folder) for folder in PurePosixPath(name).parents)
    }


class _Notes(msgspec.Struct, frozen=True):
    added: frozenset[str] = frozenset()
    known: frozenset[str] | None = None
    """All that the copy held when the last run ended. None during a run, and so after one that was killed."""


def _read(copy: Path) -> _Notes:
    try:
        return msgspec.json.decode((copy / _NOTES).read_bytes(), type=_Notes)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Notes()


def _write(copy: Path, notes: _Notes) -> None:
    files.write_if_changed(copy / _NOTES, msgspec.json.encode(notes, order="sorted"))


def _names(ctx: Context, copy: Path) -> frozenset[str]:
    return frozenset(filter(str.isprintable, snapshot.source_files(ctx, copy) if copy.is_dir() else ()))


def in_copy(ctx: Context, copy: Path, ours: Container[str]) -> frozenset[str]:
    """The files that are not `ours`: all that appeared between two runs, and those of a run that it did not write."""
    notes = _read(copy)
    names = frozenset(name for name in _names(ctx, copy) if name not in ours)
    between_runs = notes.added if notes.known is None else notes.added | (names - notes.known)
    return names - _generated(copy, names - between_runs, ours)


def begin_run(ctx: Context, copy: Path, ours: Container[str]) -> frozenset[str]:
    """As `in_copy`. What appears from now on may be the build's."""
    added = in_copy(ctx, copy, ours)
    _write(copy, _Notes(added))
    return added


def end_run(ctx: Context, copy: Path) -> None:
    """Whatever appears in `copy` from now on is the user's."""
    with suppress(OSError):  # On a full disk this is as after a kill, and must not hide the build's own error.
        _write(copy, _Notes(_read(copy).added, _names(ctx, copy)))
