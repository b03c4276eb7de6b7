"""Telling what a purge or a power cut did to a file from what its user did, and repairing a checkout of ours."""

import itertools
import os
import re
from pathlib import Path

from torchkiln.core import console, temporary
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.source import git, submodules

# An entry of `git ls-files --debug -z`: the name, and the time that the file had when git wrote it.
_ENTRY = re.compile(r"([^\0]+)\0  ctime: .*\n  mtime: (\d+):(\d+)\n(?:  .*\n?){3}")


def is_remnant(path: Path, whole: bytes) -> bool:
    """Whether `path` is `whole` cut short or zeroed. An editor can do that too, but gives the file a new time."""
    if path.is_symlink():
        return False
    now = path.read_bytes()
    return now != whole and (whole.startswith(now.rstrip(b"\0")) or (b"\0" in now and b"\0" not in whole))


def repair_checkout(ctx: Context, folder: Path, *, cached: bool) -> None:
    """Restore the damaged files of a checkout and its submodules, and keep the edits.

    In the cache, a missing file is damage too, and a repository that git cannot read is refused.
    """
    # Lazily, as the list of a submodule's own submodules may be among what is restored.
    inner = (folder / one.path for one in submodules.declared(ctx, folder) if one.pin)
    for repository in itertools.chain([folder], itertools.filterfalse(submodules.is_empty, inner)):
        if cached:
            require_readable(ctx, repository, folder)
        changed = git.ask(ctx, repository, "ls-files", "--modified", "--debug", "-z") or ""
        links = git.gitlinks(ctx, repository) if changed else {}
        for name, seconds, nanoseconds in _ENTRY.findall(changed):
            path = repository / name
            if name in links:
                continue
            if not os.path.lexists(path):
                if cached:
                    _restore(ctx, repository, name, folder)
            elif path.is_file() and divmod(path.stat().st_mtime_ns, 10**9) <= (int(seconds), int(nanoseconds)):
                _restore(ctx, repository, name, folder)


def require_readable(ctx: Context, repository: Path, checkout: Path) -> None:
    """Without its index, git would list a part of the files and report no error."""
    if not git.head(ctx, repository) or not git.ask(ctx, repository, "ls-files", "-z"):
        raise KilnError(f"git cannot read the checkout in {repository}", _start_afresh(checkout))


def _restore(ctx: Context, repository: Path, name: str, checkout: Path) -> None:
    path = repository / name
    with temporary.folder(checkout.parent, "restore") as scratch:
        git.run(ctx, repository, "checkout-index", f"--prefix={scratch}/", "--", name, remedy=_start_afresh(checkout))
        if not path.exists() or is_remnant(path, (scratch / name).read_bytes()):
            console.info(f"Restoring {path}, which is missing or cut short")
            path.parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(path)


def _start_afresh(checkout: Path) -> str:
    return f"Save any edits that you made there, delete {checkout}, and run the same command."
