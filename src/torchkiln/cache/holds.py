"""Which folders of the cache are torchkiln's, which are in use, and when each was last used.

TORCHKILN_CACHE may name a folder with other things in it, so a part is ours only if we were the first to make it.

Each user of a folder locks a file of its own in ``use/NAME``. The system releases that when the process dies,
on whichever machine it ran, and the time of ``use/NAME`` is the time of the last use.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import filelock

from torchkiln.core import owned
from torchkiln.model.context import Context

# Each with a sign of our use, which decides in a cache that has been used and has no record.
_SHARED = {
    "conda/packages": "*/info.manifest",
    "conda/repodata": "*",
    "pypi/wheels": "*.whl.lock",
    "pypi/chosen": "*.lock",
    "ccache": "?/**/stats",
    "batching": "*.msgpack",
}
ANY = "any"
"""Held along with everything else. It stands for the parts of the cache that all commands share."""


def ownership(ctx: Context) -> owned.Record:
    return owned.Record(ctx.cache_dir)


def shared_parts(ctx: Context) -> list[Path]:
    made = ownership(ctx)
    if (made.root / "use" / "any").is_dir() and not made.notes.exists():
        return [made.root / name for name, sign in _SHARED.items() if any((made.root / name).glob(sign))]
    return [made.root / name for name in _SHARED if made.owns(made.root / name)]


def _claim_parts(ctx: Context) -> None:
    """Before a command uses the cache, with the gate held."""
    made = ownership(ctx)
    absent = [made.root / name for name in _SHARED if not os.path.lexists(made.root / name)]
    for path in (*shared_parts(ctx), *absent):
        made.claim(path)
    made.notes.mkdir(exist_ok=True)


def _forget_unmade(ctx: Context) -> None:
    """After the last command that uses the cache, with the gate held."""
    made = ownership(ctx)
    for path in (made.root / name for name in _SHARED):
        if not path.exists():
            made.forget(path)


def _folder(ctx: Context, name: str) -> Path:
    return ctx.cache_dir / "use" / name


def gate(ctx: Context) -> filelock.BaseFileLock:
    """Nothing comes into use while this is held."""
    return filelock.FileLock(_folder(ctx, ".lock"))


def hold(ctx: Context, *folders: Path) -> None:
    """Keep ``cache clean`` from `folders`, and from the shared parts of the cache.

    Those of `folders` that are in the cache and do not exist yet enter its record, so hold a folder before making it.
    """
    holds, made = ctx.holds, ownership(ctx)
    for name in (ANY, *(folder.name for folder in folders)):
        if (place := _folder(ctx, name)) in holds.folders:
            continue
        with gate(ctx):
            if name == ANY:
                _claim_parts(ctx)
                holds.callback(_release_parts, ctx)
            mine = place / uuid.uuid4().hex
            holds.callback(mine.unlink, missing_ok=True)
            holds.enter_context(filelock.FileLock(mine, thread_local=False))
            holds.folders.add(place)
    for folder in folders:
        if folder.is_relative_to(made.root) and not os.path.lexists(folder):
            made.claim(folder)


def _release_parts(ctx: Context) -> None:
    """This may run as the process exits, when the cache is gone."""
    with suppress(OSError):
        if _folder(ctx, ANY).is_dir():
            with gate(ctx):
                if not is_held(ctx, ANY):
                    _forget_unmade(ctx)


def is_locked(path: Path) -> bool:
    try:
        if path.exists():
            with filelock.FileLock(path, timeout=0):
                pass
    except filelock.Timeout:
        return True
    return False


def is_held(ctx: Context, name: str) -> bool:
    """Ask this with the `gate` held."""
    return any(map(is_locked, _folder(ctx, name).glob("*")))


def last_use(ctx: Context, name: str) -> float:
    return _folder(ctx, name).stat().st_mtime if _folder(ctx, name).is_dir() else 0
