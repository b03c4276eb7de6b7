"""What files hold, without reading those whose size and times have not changed.

Each caller says what it notes of a file, and which of its earlier notes it still trusts.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeVar

from isal import isal_zlib

Stamp = tuple[int, int, int]
"""A file's size, and the times at which its content and its status last changed."""
_BLOCK_BYTES = 2**20


class Note(Protocol):
    @property
    def stamp(self) -> Stamp | None:
        """None if the file must be read again, whatever its status is."""


N = TypeVar("N", bound=Note)


def of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def scan(
    prefix: str,
    names: Iterable[str],
    earlier: Mapping[str, N],
    read: Callable[[str, os.stat_result], N | None],
    *,
    follow_links: bool = False,
    skipping: tuple[type[OSError], ...] = (FileNotFoundError, NotADirectoryError),
) -> dict[str, N]:
    """A note of each of `names` that exists with `prefix` before it. `read` makes one, or None to leave a file out.

    Paths are text here, as a build has some 50,000 of them.
    """
    found = {}
    for name in names:
        try:
            status = os.stat(prefix + name, follow_symlinks=follow_links)  # noqa: PTH116
            note = earlier.get(name)
            if note is None or note.stamp != of(status):
                note = read(prefix + name, status)
        except skipping:
            continue
        if note is not None:
            found[name] = note
    return found


def crc32(path: str) -> int:
    """It finds accidents, and is several times as fast as SHA-256."""
    value = 0
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        while block := stream.read(_BLOCK_BYTES):
            value = isal_zlib.crc32(block, value)
    return value
