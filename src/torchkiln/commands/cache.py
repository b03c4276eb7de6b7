"""What the cache holds, and removing what is not in use."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.build import workspace
from torchkiln.cache import download, folders, holds, manifest, pypi
from torchkiln.commands.context import in_context
from torchkiln.core import files, temporary
from torchkiln.model.context import Context
from torchkiln.source import tree

_HASHED = re.compile(r"(?:[\w.+-]+-)?[0-9a-f]{8,16}(?:-[0-9a-f]{6})?")
# Each folder in these is held by the commands that use it. The other parts are in use while any command runs.
_HELD_SINGLY = ("toolchains", "sources", "builds")
_OF_FOLDERS = ("toolchains", "sources", "downloads", "venvs", "tests", "rehearsals")
_BESIDE = (".manifest", ".json", ".lock")
_TRASH = "removed"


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
    for part, path in _folders(ctx):
        size, newest = _measure(path, counted)
        entry = CacheEntry(path=path, part=part, bytes=size, last_used=max(newest, holds.last_use(ctx, path.name)))
        with holds.gate(ctx):
            in_use = _is_in_use(ctx, entry)
        kept = "in use" if in_use else "holds edits" if _holds_edits(ctx, entry) else None
        entries.append(msgspec.structs.replace(entry, kept=kept))
    return entries


@in_context
def clean_cache(ctx: Context, *, older_than: float = 0, dry_run: bool = False) -> list[CacheEntry]:
    """Remove what has not been used for `older_than` seconds, and return the entries of that age.

    Only what torchkiln made is looked at. What a running command uses is kept, and so is a folder with edits or
    with files of the user's; `CacheEntry.kept` marks them.
    """
    if not dry_run:
        for _, folder in _parents(ctx):
            temporary.sweep(folder)
    limit = time.time() - older_than
    due = [entry for entry in list_cache(ctx) if not older_than or entry.last_used < limit or _is_trash(entry.path)]
    return [entry if dry_run or entry.kept else _remove(ctx, entry) for entry in due]


def _parents(ctx: Context) -> Iterator[tuple[str, Path]]:
    """The folders that entries lie in, each with its part."""
    root = ctx.cache_dir
    yield "builds", ctx.builds_dir
    yield from ((part, root / part) for part in (*_OF_FOLDERS, "conda", "pypi"))
    yield _TRASH, root


def _folders(ctx: Context) -> Iterator[tuple[str, Path]]:
    for part, parent in _parents(ctx):
        for path in sorted(parent.glob("*")):
            if path.is_dir() and not path.is_symlink() and (_is_trash(path) or _is_ours(ctx, part, path)):
                yield part, path
    for path in holds.shared_parts(ctx):
        yield path.relative_to(ctx.cache_dir).parts[0], path


def _is_trash(path: Path) -> bool:
    """What a clean that was killed or refused had yet to delete."""
    return temporary.label_of(path) == _TRASH


def _is_ours(ctx: Context, part: str, path: Path) -> bool:
    if part == "builds":
        return workspace.is_one(path)
    whole = path.with_name(path.name.removesuffix(".part"))
    return part in _OF_FOLDERS and (holds.ownership(ctx).mentions(whole) or _has_other_record(ctx, part, whole))


def _has_other_record(ctx: Context, part: str, path: Path) -> bool:
    """For a folder that is older than the cache's record, or was copied without it."""
    if not _HASHED.fullmatch(path.name):
        return False
    if part == "downloads":
        kept = (one for one in path.glob("*") if download.lock_of(one).is_file())
        return any(one.is_file() and files.sha256(one)[:16] == path.name for one in kept)
    return manifest.is_sealed(path) or bool(holds.last_use(ctx, path.name))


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


def _is_in_use(ctx: Context, entry: CacheEntry) -> bool:
    if _is_trash(entry.path):
        return False
    if holds.is_held(ctx, entry.path.name.removesuffix(".part") if entry.part in _HELD_SINGLY else holds.ANY):
        return True
    return entry.part == "builds" and holds.is_locked(entry.path / workspace.LOCK)  # Another cache's build, too.


def _holds_edits(ctx: Context, entry: CacheEntry) -> bool:
    path = entry.path
    if _is_trash(path):
        return False
    if entry.part == "builds":
        build = workspace.Workspace(path)
        return bool(build.foreign()) or tree.holds_edits(ctx, build.source)
    if entry.part == "downloads" or path == pypi.folder(ctx):
        return not all(_is_download(ctx, one) for one in path.iterdir())
    if manifest.is_sealed(path):
        return any(manifest.strays(path))
    return entry.part == "sources" and tree.checkout_holds_work(ctx, path)


def _is_download(ctx: Context, path: Path) -> bool:
    return path.suffix == ".lock" or holds.ownership(ctx).mentions(path) or download.lock_of(path).exists()


def _remove(ctx: Context, entry: CacheEntry) -> CacheEntry:
    """The folder leaves its place at once, so that no command waits for the deletion or finds half of it."""
    path = entry.path
    if _is_trash(path):
        folders.remove_tree(path)
        return entry
    with temporary.folder(path.parent, _TRASH) as trash:
        with holds.gate(ctx):
            if _is_in_use(ctx, entry):
                return msgspec.structs.replace(entry, kept="in use")
            with suppress(FileNotFoundError):
                path.rename(trash / path.name)
            if entry.part in _OF_FOLDERS:
                for suffix in _BESIDE:
                    path.with_name(path.name + suffix).unlink(missing_ok=True)
            if path.is_relative_to(ctx.cache_dir):
                holds.ownership(ctx).forget(path)
        folders.remove_tree(trash)
    return entry
