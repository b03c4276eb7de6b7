"""Which files of a tree are its source, and what they hold."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from torchkiln.core import files, stamps
from torchkiln.model import lockfile
from torchkiln.model.context import Context
from torchkiln.source import git

# A file this young could change again within one tick of a coarse file-system clock, unseen.
_SETTLE_NS = 2 * 10**9
_NEVER_SOURCE = frozenset({".git", ".torchkiln", "__pycache__"})
_OUTPUT_FOLDERS = frozenset({"build", "dist"})


class Seen(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sha256: str
    """Of the content or, for a symbolic link, of its target."""
    mode: int
    stamp: stamps.Stamp | None

    @property
    def executable(self) -> bool:
        return stat.S_ISREG(self.mode) and bool(self.mode & stat.S_IXUSR)


def source_files(ctx: Context, root: Path) -> Iterator[str]:
    """Relative paths of a tree's source: all that git does not ignore, or all but build output.

    Our lock file is left out, as it records the digest of the others.
    """
    return (name for name in _list(ctx, str(root), "") if name != lockfile.FILE_NAME)


def _list(ctx: Context, folder: str, prefix: str) -> Iterator[str]:
    with os.scandir(folder) as found:
        entries = list(found)
    if any(entry.name == ".git" for entry in entries):
        listing = git.ask(ctx, Path(folder), "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if listing:
            yield from _list_checkout(ctx, folder, prefix, listing)
            return
    for entry in entries:
        if entry.name in _NEVER_SOURCE:
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield prefix + entry.name
        elif prefix or entry.name not in _OUTPUT_FOLDERS:
            yield from _list(ctx, entry.path, f"{prefix}{entry.name}/")


def _list_checkout(ctx: Context, folder: str, prefix: str, listing: str) -> Iterator[str]:
    for name in {name.rstrip("/") for name in listing.split("\0") if name}:
        path = Path(folder, name)
        if not _NEVER_SOURCE.isdisjoint(name.split("/")):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _list(ctx, str(path), f"{prefix}{name}/")
        else:
            yield prefix + name


def scan(root: Path, names: Iterable[str], earlier: Mapping[str, Seen]) -> dict[str, Seen]:
    """Those of `names` that are files or links under `root`."""
    settled = time.time_ns() - _SETTLE_NS

    def read(path: str, status: os.stat_result) -> Seen | None:
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return None
        is_settled = max(status.st_mtime_ns, status.st_ctime_ns) < settled
        return Seen(_digest(Path(path), status.st_mode), status.st_mode, stamps.of(status) if is_settled else None)

    return stamps.scan(f"{root}/", names, earlier, read)


def link_target(path: Path) -> str:
    return os.readlink(path)  # noqa: PTH115 - Path.readlink would tidy the text


def _digest(path: Path, mode: int) -> str:
    if stat.S_ISLNK(mode):
        return hashlib.sha256(os.fsencode(link_target(path))).hexdigest()
    return files.sha256(path)
