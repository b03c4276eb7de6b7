"""What is said when the rules of a context cannot be kept: it is offline, or it has a lock."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from torchkiln import __version__
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.lockfile import FILE_NAME, Lock

T = TypeVar("T")
FETCH_REMEDY = (
    "On a machine with a network, run `torchkiln fetch TARGET` with the build's options (and --suite for tests) "
    "into this cache, or into one that you then copy here. It also replaces what is damaged."
)
# The one release whose locks do not name it.
_UNNAMED_WRITER = "0.1.0"


class Absent(KilnError):
    """The cache lacks these, and the network may not be used."""

    def __init__(self, what: Sequence[str]) -> None:
        self.what = tuple(dict.fromkeys(what))
        listed = "".join(f"\n  {one}" for one in self.what)
        super().__init__(f"--offline is given, and the cache lacks:{listed}", FETCH_REMEDY)


class OutOfDate(UsageError):
    def __init__(self, lock: Lock, reason: str) -> None:
        remedy = "Give the options that it was written with, or write it again with `torchkiln lock TARGET`."
        # Another torchkiln has other pins and built-in patches, which is enough to put a lock out of date.
        if (writer := lock.torchkiln or _UNNAMED_WRITER) != __version__:
            remedy = (
                f"torchkiln {writer} wrote it, and this is {__version__}. "
                f"For the same build, install torchkiln {writer}. {remedy}"
            )
        super().__init__(f"{FILE_NAME} is out of date: {reason}", remedy)


def each(steps: Iterable[Callable[[], T]]) -> list[T]:
    """Take every step, so that all that is absent is named at once. Any other error ends the call."""
    results, absent = [], list[str]()
    for step in steps:
        try:
            results.append(step())
        except Absent as problem:
            absent += problem.what
    if absent:
        raise Absent(absent)
    return results
