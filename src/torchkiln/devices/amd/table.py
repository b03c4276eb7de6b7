"""``amd.toml``: AMD's processors, the libraries that have code for them, and the indexes that serve them."""

from functools import cache
from pathlib import Path

from torchkiln.core.tables import Table, convert, read_toml


class Processor(Table, frozen=True, kw_only=True):
    number: int
    generation: str
    generic: tuple[str, ...] = ()
    same_as: str | None = None
    sramecc: bool = False
    integrated: bool = False
    names: tuple[str, ...] = ()


class Library(Table, frozen=True, kw_only=True):
    title: str
    operations: str
    essential: bool = False
    otherwise: str | None = None


class Index(Table, frozen=True, kw_only=True):
    since: str
    below: str
    label: str | None = None
    address: str | None = None
    extra: str | None = None
    systems: tuple[str, ...] = ("linux",)
    processors: str


class _Table(Table, frozen=True, kw_only=True):
    processors: dict[str, Processor]
    generic: dict[str, int]
    libraries: dict[str, Library]
    indexes: tuple[Index, ...]


@cache
def read() -> _Table:
    path = Path(__file__).with_name("amd.toml")
    return convert(read_toml(path), _Table, path.name)


@cache
def by_number() -> dict[int, str]:
    """Each processor and generic target, by its number in the flags of a code object."""
    named = {name: processor.number for name, processor in read().processors.items()} | read().generic
    return {number: name for name, number in named.items()}
