"""What lies around an installed tree: other distributions, and the libraries that the loader would find there."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from torchkiln.core.archives import Damaged
from torchkiln.core.shell import Shell
from torchkiln.devices import readers
from torchkiln.inspect import binaries, site_packages
from torchkiln.inspect.facts import Binary, GpuCode
from torchkiln.inspect.interpreter import Environment
from torchkiln.inspect.site_packages import Distribution, Place

_LOADER_CACHE = Path("/etc/ld.so.cache")
_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class Disk:
    """Libraries are named as members are, from `root`; one that lies elsewhere has its absolute path."""

    def __init__(
        self,
        shell: Shell,
        root: Path | None = None,
        site: str = "",
        places: Sequence[Place] = (),
        environment: Environment | None = None,
    ) -> None:
        self.environment = environment
        self.library_path = shell.env.get("LD_LIBRARY_PATH", "").split(":")
        self.root, self.site = root, site
        """A wheel has no `root`. `site` holds ``torch``; it is empty, or has a slash at its end."""
        self.places = list(places)
        """Where the environment's Python imports from, in its order."""
        if root and root / site not in (place.folder for place in places):
            self.places.insert(0, Place(root / site))
        self.sites = [place.folder for place in self.places if place.link is None]
        self.binaries: dict[str, Binary] = {}
        self.damaged: dict[str, str] = {}
        self.gpu_code: dict[str, tuple[GpuCode, ...]] = {}
        """Of those libraries, and of the files that they load kernels from."""
        self._looked_for: dict[tuple[str, str | None], str | None] = {}

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        found: dict[str, Distribution] = {}
        for site in reversed(self.sites):
            found |= site_packages.installed(site)
        return found

    @cached_property
    def is_in_use(self) -> bool:
        """Whether an installer put it here for use, and not a packager for a look."""
        torch = self.distributions.get("torch")
        return self.environment is not None or bool(torch and torch.installer)

    def path_of(self, name: str) -> Path:
        return (self.root or Path()) / name

    def owners(self, name: str) -> list[Distribution]:
        """The distributions whose records list the library `name`."""
        path, found = self.path_of(name), []
        for one in self.distributions.values():
            site = one.info.parent
            if path.is_relative_to(site) and path.name in one.record and path.relative_to(site).as_posix() in one.files:
                found.append(one)
        return found

    @cached_property
    def installed(self) -> dict[str, str]:
        """Each Python distribution and conda package, with its version."""
        if self.root is None:
            return {}
        named = [path.stem.rsplit("-", 2) for path in self.root.glob("conda-meta/*-*-*.json")]
        found: dict[str, str] = {canonicalize_name(words[0]): words[1] for words in named if words[1:]}
        return found | {name: one.version for name, one in self.distributions.items()}

    def name_of(self, folder: Path) -> str:
        """How the names of the libraries in `folder` begin."""
        inside = folder.relative_to(self.root) if self.root and folder.is_relative_to(self.root) else folder
        return f"{inside.as_posix()}/".removeprefix("./")

    def library(self, path: str, machine: str | None) -> str | None:
        """The name of the library at `path`, if there is one that a process on `machine` could load."""
        if (path, machine) not in self._looked_for:
            self._looked_for[path, machine] = self._read(path, machine)
        return self._looked_for[path, machine]

    def _read(self, path: str, machine: str | None) -> str | None:
        file = self.path_of(path)
        # Path.is_file would raise for a folder that may not be read.
        if not file.is_absolute() or not os.path.isfile(file):  # noqa: PTH113
            return None
        real = file.resolve()
        if self.root and real.is_relative_to(self.root):
            path = real.relative_to(self.root).as_posix()
        elif real.parent == file.parent.resolve():
            path = real.as_posix()
        if path not in self.binaries and path not in self.damaged:
            try:
                if (binary := binaries.read_binary(real, shallow=True)) is None:
                    raise Damaged("it does not start like a library")
                self.binaries[path] = binary
                self._read_gpu_code(path, real)
            except (Damaged, OSError) as problem:
                self.damaged[path] = str(problem)
        return path if path in self.damaged or machine in (None, *self.binaries[path].machines) else None

    def _read_gpu_code(self, name: str, library: Path) -> None:
        if code := self.binaries[name].gpu_code:
            self.gpu_code[name] = code
        for path in readers.code_files_of(library):
            own = self.name_of(path.parent) + path.name
            if readers.is_code_file(own, b""):
                try:
                    self.gpu_code[own] = readers.of_file(path, own)
                except (Damaged, OSError) as problem:
                    self.damaged[own] = str(problem)

    def has_any(self, folder: str, names: Iterable[str]) -> bool:
        return any(os.path.lexists(posixpath.join(folder, name)) for name in names)

    def variable_paths(self, name: str) -> list[str]:
        """Where LD_LIBRARY_PATH sends Linux's loader. That comes after a binary's RPATH, and before its RUNPATH."""
        return [posixpath.join(folder, name) for folder in self.library_path if folder.startswith("/")]

    def system_paths(self, name: str) -> list[str]:
        """Where the loader looks last."""
        cached = [path for path in self._cached if path.endswith(f"/{name}")]
        return [*cached, *(f"{folder}/{name}" for folder in _DEFAULT_FOLDERS)]

    @cached_property
    def _cached(self) -> list[str]:
        with suppress(OSError):
            return list(map(os.fsdecode, re.findall(rb"(?<=\0)/[^\0]+", _LOADER_CACHE.read_bytes())))
        return []
