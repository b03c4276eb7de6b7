"""Dotted versions of PyTorch, CUDA, compilers and systems, in a form that compares."""

import re
from functools import lru_cache
from typing import NamedTuple, Self

from packaging.version import Version

UNKNOWN = Version("0.0")
"""What text with no number in it gives. Every other version is later."""


@lru_cache(maxsize=4096)
def version_of(text: str) -> Version:
    """The first four numbers in `text`, however its maker spells the rest. 7 and 7.0.0 are both written 7.0."""
    parts = [int(part) for part in re.findall(r"[0-9]{1,9}", text)[:4]] + [0, 0]
    while len(parts) > 2 and parts[-1] == 0:
        parts.pop()
    return Version(".".join(map(str, parts)))


def is_between(version: str, since: str | None, below: str | None) -> bool:
    """A limit that is None does not bind."""
    own = version_of(version)
    return version_of(since or version) <= own and (below is None or own < version_of(below))


def series_of(version: str) -> str:
    """``2.7`` for ``2.7.1``."""
    return ".".join(version.split(".")[:2])


def soname_version(soname: str) -> str | None:
    """``11.8`` for ``libcupti.so.11.8``."""
    match = re.fullmatch(r"lib.+?\.so\.([0-9.]{1,40})", soname)
    return match[1] if match else None


class Python(NamedTuple):
    """A CPython. Users and stored files spell it ``3.12``, or ``3.13t`` if it is free-threaded."""

    version: str
    free_threaded: bool

    @classmethod
    def of(cls, spelled: str) -> Self:
        return cls(spelled.removesuffix("t"), spelled.endswith("t"))
