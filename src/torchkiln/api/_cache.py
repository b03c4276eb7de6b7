"""What the cache holds, and removing what is not in use."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.api._context import Context, in_context
from torchkiln.build import workspace
from torchkiln.core import _scratch, files
from torchkiln.fetch import _use, archives
from torchkiln.source import _edits

# Only names that torchkiln gives are looked at, as TORCHKILN_CACHE may name a folder that has other things in it.
_HASHED = re.compile(r"(?:[\w.+-]+-)?[0-9a-f]{8,16}(?:-[0-9a-f]{6})?(?:\.part)?")
# Each folder in these is held by the commands that use it. The other parts are in use while any command runs.
_HELD_SINGLY = ("toolchains", "sources", "builds")
_OF_HASHED_FOLDERS = ("toolchains", "sources", "downloads", "venvs", "tests", "rehearsals")
_WHOLE = ("conda/packages", "conda/repodata", "pypi/wheels", "pypi/chosen", "ccache", "batching")
_BESIDE = (".manifest", ".json", ".lock")


class CacheEntry(msgspec.Struct, frozen=True, kw_only=True):
    path: Path
    part: str
    """Such as ``toolchains``, ``sources``, ``builds``, ``downloads`` or ``ccache``."""
    bytes: int
    """A file that several entries share counts for the first."""
    last_used: float
    """In seconds since 1970."""
    kept: Literal["in use", "holds edits"] | None = None
    """Why it cannot be removed."""


@in_context
def list_cache(ctx: Context) -> list[CacheEntry]:
    """The folders of the cache, and the build folders that are in their default place."""
    counted: set[tuple[int, int]] = set()
    entries = []
    for part, path in _folders():
        size, newest = _measure(path, counted)
        entry = CacheEntry(path=path, part=part, bytes=size, last_used=max(newest, _use.last_use(path.name)))
        with _use.gate():
            in_use = _is_in_use(entry)
        kept = "in use" if in_use else "holds edits" if _holds_edits(entry) else None
        entries.append(msgspec.structs.replace(entry, kept=kept))
    return entries


@in_context
def clean_cache(ctx: Context, *, older_than: float = 0, dry_run: bool = False) -> list[CacheEntry]:
    """Remove what has not been used for `older_than` seconds, and return the entries of that age.

    What a running command uses is kept, and so is a tree with edits; `CacheEntry.kept` marks them.
    """
    if not dry_run:
        for part in _OF_HASHED_FOLDERS:
            _scratch.sweep(files.cache_dir() / part)
    due = [entry for entry in list_cache(ctx) if not older_than or entry.last_used < time.time() - older_than]
    return [entry if dry_run or entry.kept else _remove(entry) for entry in due]


def _folders() -> Iterator[tuple[str, Path]]:
    root = files.cache_dir()
    for state in sorted(files.builds_dir().glob(f"*/{workspace.STATE}")):
        yield "builds", state.parent
    for part in _OF_HASHED_FOLDERS:
        for path in sorted((root / part).glob("*")):
            if path.is_dir() and not path.is_symlink() and _HASHED.fullmatch(path.name):
                yield part, path
    for name in _WHOLE:
        if (root / name).is_dir() and not (root / name).is_symlink():
            yield name.partition("/")[0], root / name


def _measure(folder: Path, counted: set[tuple[int, int]]) -> tuple[int, float]:
    """The bytes that are not yet counted, and the latest time of change."""
    size, newest = 0, 0.0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # A running build deletes files.
                status = os.lstat(f"{parent}/{name}")
                if not name.endswith(".lock"):  # Asking whether one is held can change its time.
                    newest = max(newest, status.st_mtime)
                if (status.st_dev, status.st_ino) not in counted:
                    size += status.st_size
                if status.st_nlink > 1:
                    counted.add((status.st_dev, status.st_ino))
    return size, newest


def _is_in_use(entry: CacheEntry) -> bool:
    if _use.is_held(entry.path.name.removesuffix(".part") if entry.part in _HELD_SINGLY else _use.ANY):
        return True
    return entry.part == "builds" and _use.is_locked(entry.path / workspace._LOCK)  # Another cache's build, too.


def _holds_edits(entry: CacheEntry) -> bool:
    if entry.part == "builds":
        return _edits.in_working_copy(workspace.Workspace(entry.path).source)
    return entry.part == "sources" and _edits.in_checkout(entry.path)


def _remove(entry: CacheEntry) -> CacheEntry:
    """The folder leaves its place at once, so that no command waits for the deletion or finds half of it."""
    path = entry.path
    with _scratch.folder(path.parent, "removed") as trash:
        with _use.gate():
            if _is_in_use(entry):
                return msgspec.structs.replace(entry, kept="in use")
            with suppress(FileNotFoundError):
                path.rename(trash / path.name)
            if entry.part in _OF_HASHED_FOLDERS:
                for suffix in _BESIDE:
                    path.with_name(path.name + suffix).unlink(missing_ok=True)
        archives.remove_tree(trash)
    return entry
