"""``data/extensions/``: the extensions that are known by name, and their options."""

from collections.abc import Iterable
from functools import cache

from torchkiln.core import files
from torchkiln.core.tables import Table, convert, read_toml
from torchkiln.errors import UsageError, unknown
from torchkiln.model import releases


class Option(Table, frozen=True, kw_only=True):
    name: str
    on: tuple[str, ...] = ()
    below: str | None = None
    shows: str
    sources: str | None = None
    packages: tuple[str, ...] = ()
    toolkit: tuple[str, ...] = ()


class Tarball(Table, frozen=True, kw_only=True):
    file: str
    sha256: str


class Row(Table, frozen=True, kw_only=True):
    remote: str
    marker: str
    versions: dict[str, str] = {}
    lowest_arch: str | None = None
    cpu_seconds: int | None = None
    requires: tuple[str, ...] = ()
    env: dict[str, str] = {}
    options: tuple[Option, ...] = ()
    mirror: dict[str, Tarball] = {}

    def version_for(self, release: str) -> str | None:
        """A release of PyTorch that is not listed takes the answer of the nearest one."""
        return self.versions.get(releases.release(release).nearest)


class _Table(Table, frozen=True, kw_only=True):
    on_upstreams_index: tuple[str, ...]
    options: tuple[Option, ...]
    extensions: dict[str, Row]


@cache
def table() -> _Table:
    rows = {path.stem: read_toml(path) for path in sorted((files.DATA / "extensions").glob("*.toml"))}
    return convert(read_toml(files.DATA / "extensions.toml") | {"extensions": rows}, _Table, "extensions.toml")


def check(names: Iterable[str], *, cross: bool) -> None:
    """Refuse what ``build --with`` could not carry out, before torch is compiled."""
    for name in names:
        if name not in table().extensions:
            raise unknown("extension", name, table().extensions)
        if cross:
            raise UsageError(
                f"{name} cannot be cross-built, because its build imports torch",
                f"Leave --with out, and run `torchkiln extension {name} --torch WHEEL` on such a machine.",
            )
