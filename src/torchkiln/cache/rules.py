"""Whether the network may be used, and what decides the packages. Every download and install obeys these rules."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from torchkiln.cache import holds
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.lockfile import FILE_NAME, Lock

T = TypeVar("T")
FETCH_REMEDY = (
    "On a machine with a network, run `torchkiln fetch TARGET` with the build's options (and --suite for tests) "
    "into this cache, or into one that you then copy here. It also replaces what is damaged."
)

_offline: ContextVar[bool] = ContextVar("offline", default=False)
_lock: ContextVar[Lock | None] = ContextVar("lock", default=None)
_machines_tools: ContextVar[bool] = ContextVar("machines_tools", default=False)


class Absent(KilnError):
    """The cache lacks these, and the network may not be used."""

    def __init__(self, what: Sequence[str]) -> None:
        self.what = tuple(dict.fromkeys(what))
        listed = "".join(f"\n  {one}" for one in self.what)
        super().__init__(f"--offline is given, and the cache lacks:{listed}", FETCH_REMEDY)


class OutOfDate(UsageError):
    def __init__(self, reason: str) -> None:
        remedy = "Give the options that it was written with, or write it again with `torchkiln lock TARGET`."
        super().__init__(f"{FILE_NAME} is out of date: {reason}", remedy)


def offline() -> bool:
    return _offline.get()


def lock() -> Lock | None:
    return _lock.get()


def machines_tools() -> bool:
    """Whether Python, its packages and patchelf are the machine's."""
    return _machines_tools.get()


@contextmanager
def taking_machines_tools(taken: bool) -> Iterator[None]:
    before = _machines_tools.set(taken)
    try:
        yield
    finally:
        _machines_tools.reset(before)


@contextmanager
def obeying(*, offline: bool = False, lock: Lock | None = None) -> Iterator[None]:
    """Add to the rules that are in force. What the block takes from the cache is held until its end."""
    was_offline, was_locked = _offline.set(offline or _offline.get()), _lock.set(lock or _lock.get())
    try:
        with holds.holding():
            yield
    finally:
        _offline.reset(was_offline)
        _lock.reset(was_locked)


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
