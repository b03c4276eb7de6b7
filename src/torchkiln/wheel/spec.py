"""What repair needs to know: about one build, and from ``data/repair.toml`` about all."""

import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.model.record import PatchRecord
from torchkiln.model.sbom import Component
from torchkiln.model.targets import Target
from torchkiln.wheel.base import Graft
from torchkiln.wheel.device import DeviceRuntime
from torchkiln.wheel.elf import OlderSymbol


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """What the SBOM says beyond the libraries that get bundled."""

    source: Component
    tree: Path
    """The patched source."""
    folders: tuple[Component, ...] = ()
    """Its submodules, or the pieces that it was assembled from."""
    patches: tuple[PatchRecord, ...] = ()
    read: frozenset[Path] | None = None
    """The files that the build read. None counts all of the tree as used."""
    archives: tuple[Path, ...] = ()
    """The static libraries that were linked, other than the build's own."""


class RepairSpec(msgspec.Struct, frozen=True, kw_only=True):
    target: Target
    """The target as it was built, options from the command line included."""
    runtime: DeviceRuntime
    library_dirs: tuple[Path, ...] = ()
    """Where the libraries that were linked can be found, the first match winning."""
    build_paths: tuple[Path, ...] = ()
    """Folders of the build machine that the wheel's text must not name."""
    versions: Mapping[str, str] = {}
    """conda package to the version linked. What is missing here is read from file names."""
    cupti_library: Path | None = None
    epoch: int = 0
    """The time of every file in the wheel, in seconds since 1970."""
    provenance: Provenance | None = None
    outside: tuple[Path, ...] = ()
    """Patterns for the libraries that a site keeps outside the wheel, where they are loaded from."""
    torch_lib: Path | None = None
    """For an extension: ``torch/lib`` of the torch that it is built against."""
    private: tuple[Path, ...] = ()
    """On Linux, what is bundled from under these folders gets a name of its own, which no other copy answers to."""
    variables: Mapping[str, str] = {}
    """For an extension: what its build was given with ``--set``."""
    base: Graft | None = None


class RepairTables(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    system_dylibs: tuple[str, ...]
    opens: dict[str, tuple[str, ...]]
    older_symbols: tuple[OlderSymbol, ...]
    loaded_first: tuple[str, ...] = ()


@cache
def tables() -> RepairTables:
    return msgspec.convert(tomllib.loads(files.read_text(files.DATA / "repair.toml")), RepairTables)


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob) for glob in globs)
