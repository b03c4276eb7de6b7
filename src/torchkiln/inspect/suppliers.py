"""Whether a platform's baseline or a declared dependency has a library. This machine is never consulted."""

import re
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

import msgspec

from torchkiln.core import files
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.claims import Dependency
from torchkiln.model import manylinux, nvidia

# These hold all of the toolkit's libraries.
_CONDA_TOOLKITS = ("cudatoolkit", "cuda-toolkit", "cuda-libraries", "cuda-runtime", "pytorch-cuda")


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
    packages = _listed(name, _table().conda)
    if library := nvidia.library_for(name):
        bringers = [other.conda for other in nvidia.libraries() if library.name in other.brings]
        packages += [
            library.conda,
            *library.other_conda,
            *bringers,
            *(_CONDA_TOOLKITS if library.abi else ()),
        ]
    base = re.split(r"[-_.]", stem(name))[0]
    namesake = re.compile(rf"(lib)?{re.escape(base)}(\d*|[-_].*)")
    found = (d for d in dependencies if _matches(d.name, packages) or (base and namesake.fullmatch(d.name)))
    return next((Supply(dependency, ("lib",)) for dependency in found), None)


def from_pypi(name: str, dependencies: Iterable[Dependency]) -> Supply | None:
    library, packages = nvidia.library_for(name), _listed(name, _table().pypi)
    supplies = []
    for dependency in dependencies:
        if _matches(dependency.name, packages):
            return Supply(dependency, None)
        if library and (major := _cuda_major(dependency, library)) and _soname_fits(name, library, major):
            supplies.append(Supply(dependency, library.lib_folders(major)))
    # A requirement of its own says more about its version than one that merely brings it.
    return min(supplies, key=lambda s: library is not None and library.pypi not in s.dependency.name, default=None)


def _cuda_major(dependency: Dependency, library: nvidia.Library) -> int | None:
    """The toolkit that `dependency` installs `library` for, if it does."""
    givers = [library, *(other for other in nvidia.libraries() if library.name in other.brings)]
    stated = int(match[0]) if (match := re.search(r"\d{1,4}", dependency.versions)) else None
    if dependency.name == "cuda-toolkit":
        wanted = "all" in dependency.extras and library.abi
        return (stated or 13) if wanted or any(g.toolkit_extra in dependency.extras for g in givers) else None
    suffix = re.search(r"-cu(\d\d)$", dependency.name)
    major = int(suffix[1]) if suffix else 13
    return major if any(giver.distribution(major) == dependency.name for giver in givers) else None


def _soname_fits(name: str, library: nvidia.Library, major: int) -> bool:
    """CUPTI's soname also changed within CUDA 11; the cupti check looks at that."""
    version, expected = nvidia.soname_version(name), library.abi.get(str(major))
    return not version or not expected or version.partition(".")[0] == expected.partition(".")[0]


def is_nvidia(name: str) -> bool:
    return nvidia.library_for(name) is not None


def is_amds(name: str) -> bool:
    return "rocm" in _listed(name, _table().pypi)
