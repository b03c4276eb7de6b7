"""Copy the libraries that a wheel needs into it, and theirs in turn."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.devices import runtimes
from torchkiln.errors import KilnError
from torchkiln.inspect import binaries
from torchkiln.inspect.facts import Binary
from torchkiln.wheel import licences
from torchkiln.wheel.archive import Wheel, whole_binary
from torchkiln.wheel.spec import RepairSpec, matches, tables


def file_name(needed: str) -> str:
    """A dependency may be written as a path."""
    return PurePosixPath(needed).name


def dependencies(binary: Binary) -> tuple[str, ...]:
    return (*binary.needed, *binary.optional)


class Contents:
    """The binaries of a wheel, as libraries join them."""

    def __init__(self, shell: Shell, wheel: Wheel, spec: RepairSpec) -> None:
        self.shell = shell
        self._wheel = wheel
        self._spec = spec
        self._fold: Callable[[str], str] = str.lower if spec.target.platform.system == "windows" else str
        self.binaries = wheel.binaries()
        self.bundled: dict[str, Path] = {}
        """Name in ``torch/lib`` to the file that it was copied from."""
        self.renamed: dict[str, str] = {}
        """The name that a library was linked by, to the one that it is bundled under."""
        for path, binary in self.binaries.items():
            if spec.target.platform.machine not in binary.machines:
                raise KilnError(
                    f"{self.name(path)} is for {', '.join(binary.machines)}, not {spec.target.platform.machine}",
                    "Keep programs of the build machine out of the wheel, and check the compiler's target.",
                )

    def name(self, path: Path) -> str:
        return path.relative_to(self._wheel.root).as_posix()

    def is_bundled(self, path: Path) -> bool:
        return path.parent == self._wheel.lib and path.name in self.bundled

    def shipped(self, needed: str) -> Path | None:
        """The file in the wheel that answers a dependency, preferring the one in ``torch/lib``."""
        name = self.renamed.get(file_name(needed), file_name(needed))
        found = [path for path in self.binaries if self._fold(path.name) == self._fold(name)]
        return min(found, key=lambda path: path.parent != self._wheel.lib, default=None)

    def outside(self, needed: str) -> Path | None:
        """The site's own library that answers a dependency, if it is one that stays outside the wheel."""
        found = self.find(needed) if self._spec.outside and not self.shipped(needed) else None
        return found[0] if found and any(found[0].match(str(glob)) for glob in self._spec.outside) else None

    def folder_of(self, needed: str) -> Path | None:
        """Where a dependency will lie once the wheel is installed, if the wheel or its torch has it."""
        if found := self.shipped(needed):
            return found.parent
        in_torch = self._spec.torch_lib and (self._spec.torch_lib / file_name(needed)).is_file()
        return self._wheel.torch / "lib" if in_torch else None

    def bundle(self, is_external: Callable[[str], bool]) -> None:
        """Add every dependency that is not external, and the libraries that each opens while it runs."""
        self._adopt()
        queue = list(self.binaries)
        for user in queue:
            for needed in (*dependencies(self.binaries[user]), *self._opened_by(user.name)):
                if not (is_external(needed) or self.folder_of(needed) or self.outside(needed)):
                    queue.append(self._copy(needed, user))
        self._check_cupti()
        self._check_openmp()
        licences.add(self.shell, self._wheel, self.bundled)

    def _adopt(self) -> None:
        """On macOS and Windows upstream's build copies libraries of the toolchain into the wheel itself."""
        if self._spec.target.platform.system == "linux":
            return
        for path in (path for path in self.binaries if path.parent == self._wheel.lib):
            if found := self.find(path.name):
                self.bundled[path.name] = found[0]

    def _opened_by(self, name: str) -> list[str]:
        globs = [glob for opener, globs in tables().opens.items() if matches(name, [opener]) for glob in globs]
        present = (path.name for folder in self.folders() if globs for path in folder.iterdir())
        return sorted(other for other in present if matches(other, globs))

    def folders(self) -> list[Path]:
        cupti = self._spec.cupti_library
        folders = [*([cupti.parent] if cupti else []), *self._spec.library_dirs]
        return [folder for folder in folders if folder.is_dir() and folder.name != "stubs"]

    def find(self, needed: str) -> tuple[Path, Binary] | None:
        """The library on this machine that the loader would take for `needed`."""
        name = file_name(needed)
        for path in self._candidates(needed):
            binary = whole_binary(path) if path.is_file() else None
            if binary and self._spec.target.platform.machine in binary.machines:
                names = (self._fold(path.name), file_name(binary.soname or ""))
                if self._fold(name) in names:
                    return path, binary
        return None

    def _candidates(self, needed: str) -> Iterator[Path]:
        name = self._fold(file_name(needed))
        if Path(needed).is_absolute():
            yield Path(needed)
        if self._spec.cupti_library and _is_cupti(name):
            yield self._spec.cupti_library
        for folder in self.folders():
            # A toolkit may hold the file only under its full version, with no link named after the soname.
            stem = name.partition(".")[0] + "."
            similar = (path for path in folder.iterdir() if self._fold(path.name).startswith(stem))
            yield from sorted(similar, key=lambda path: (self._fold(path.name) != name, path.name))

    def _copy(self, needed: str, user: Path) -> Path:
        found = self.find(needed)
        if found is None:
            folders = ", ".join(map(str, self.folders())) or "no folder"
            raise KilnError(
                f"{self.name(user)} needs {needed}, which users may lack and which is in none of: {folders}",
                "Put the library in one of these folders, or turn off the feature that links it.",
            )
        name = file_name(needed)
        if self._spec.target.platform.system == "linux" and any(map(found[0].is_relative_to, self._spec.private)):
            self.renamed[name] = name.replace(".so", f".{files.sha256(found[0])[:8]}.so", 1)
        target = self._wheel.lib / self.renamed.get(name, name)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(found[0], target)
        self.bundled[target.name], self.binaries[target] = found
        return target

    def _users(self, wanted: Callable[[str], object]) -> dict[str, str]:
        """Each dependency that is `wanted`, with one binary that has it."""
        return {
            self._fold(file_name(needed)): self.name(path)
            for path, binary in self.binaries.items()
            for needed in dependencies(binary)
            if wanted(file_name(needed))
        }

    def _check_cupti(self) -> None:
        mode = self._spec.target.cupti
        for name, user in self._users(_is_cupti).items():
            if mode in ("static", "off"):
                raise KilnError(
                    f"{user} needs {name}, though CUPTI is to be {mode}",
                    "Build with --cupti shared or bundled, or find the flag that links it.",
                )

    def _check_openmp(self) -> None:
        """A runtime that needs another only forwards to it, as LLVM's libiomp5md.dll does to libomp.dll."""
        runtimes = self._users(binaries.OPENMP_RUNTIME.match)
        for name, path in [(name, self.shipped(name)) for name in runtimes]:
            if path and any(binaries.OPENMP_RUNTIME.match(file_name(needed)) for needed in self.binaries[path].needed):
                del runtimes[name]
        if len(runtimes) > 1:
            users = "; ".join(f"{user} needs {name}" for name, user in sorted(runtimes.items()))
            raise KilnError(
                f"the wheel would load more than one OpenMP runtime: {users}",
                "Use a BLAS and a oneDNN that were built for the compiler's own OpenMP.",
            )


def _is_cupti(name: str) -> bool:
    return runtimes.component_of(name) == "cupti"
