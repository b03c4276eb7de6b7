"""Whether a platform's baseline or a declared dependency has a library. This machine is never consulted."""

import re
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

import msgspec

from torchkiln.core import files
from torchkiln.devices import runtimes
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.claims import Dependency
from torchkiln.model import manylinux


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    windows: tuple[str, ...]
    macos: tuple[str, ...]
    optional: tuple[str, ...]
    never_shipped: tuple[str, ...]
    lost: dict[str, str]
    conda: dict[str, tuple[str, ...]]
    pypi: dict[str, tuple[str, ...]]


class Supply(NamedTuple):
    dependency: Dependency
    folders: tuple[str, ...] | None
    """Where it puts the library, in the artifact's own terms; None where no search path is needed."""


@cache
def _table() -> _Table:
    return msgspec.convert(tomllib.loads(files.read_text(files.DATA / "suppliers.toml")), _Table)


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob) for glob in globs)


def is_baseline(needed: str, system: str | None) -> bool:
    if system == "linux":
        return manylinux.is_baseline(needed)
    return _matches(needed, _table().windows if system == "windows" else _table().macos)


def is_optional(needed: str) -> bool:
    return _matches(stem(needed), _table().optional)


def last_to_have(symbol: bytes) -> str | None:
    """The requirement that keeps a package at a version which still has this symbol."""
    return _table().lost.get(symbol.decode(errors="replace"))


def is_never_shipped(module_or_header: str) -> bool:
    return _matches(module_or_header, _table().never_shipped)


def _listed(name: str, rows: dict[str, tuple[str, ...]]) -> list[str]:
    return [package for glob, packages in rows.items() if fnmatchcase(stem(name), glob) for package in packages]


def from_conda(name: str, dependencies: Iterable[Dependency]) -> Supply | None:
    packages = [*_listed(name, _table().conda), *runtimes.conda_packages(name)]
    base = re.split(r"[-_.]", stem(name))[0]
    namesake = re.compile(rf"(lib)?{re.escape(base)}(\d*|[-_].*)")
    found = (d for d in dependencies if _matches(d.name, packages) or (base and namesake.fullmatch(d.name)))
    return next((Supply(dependency, ("lib",)) for dependency in found), None)


def from_pypi(name: str, dependencies: Iterable[Dependency]) -> Supply | None:
    packages, supplies = pypi_packages(name), []
    for dependency in dependencies:
        if _matches(dependency.name, packages):
            return Supply(dependency, None)
        if folders := runtimes.folders_from(name, dependency.name, dependency.versions, dependency.extras):
            supplies.append(Supply(dependency, folders))
    # A requirement of its own says more about its version than one that merely brings it.
    return min(supplies, key=lambda supply: not runtimes.is_package_of(name, supply.dependency.name), default=None)


def pypi_packages(name: str) -> list[str]:
    """Patterns for the distributions that make a library loadable with no search path."""
    return _listed(name, _table().pypi)
