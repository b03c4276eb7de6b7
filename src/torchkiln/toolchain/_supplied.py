"""All that a site supplies to one build: what is recorded of it, and where the repair finds it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from torchkiln.catalog import _releases
from torchkiln.catalog.manylinux import numbers
from torchkiln.config import Target
from torchkiln.core import files
from torchkiln.errors import KilnError
from torchkiln.formats.record import UsedRecord
from torchkiln.toolchain import _site_files, cuda
from torchkiln.toolchain._site_files import Found
from torchkiln.toolchain._spec import ToolchainSpec


def find(
    component: str, spec: ToolchainSpec, target: Target, options: Mapping[str, str], env: Mapping[str, str]
) -> Found:
    search = _site_files.Search(spec.site, target, env, spec.cuda_home, spec.cross)
    found = search.find(component, openmp=options.get("USE_OPENMP") != "OFF")
    oldest = _releases.release(target.release).row.tools.gcc
    if found.name == "gcc" and numbers(found.version or "") < numbers(oldest):
        raise KilnError(
            f"PyTorch {target.release} needs GCC {oldest} or later, and {found.path} is {found.version}",
            'Name a newer one as toolchain.compiler, or set that to "conda".',
        )
    return found


class Supplied:
    def __init__(self, spec: ToolchainSpec, target: Target, options: Mapping[str, str], env: Mapping[str, str]) -> None:
        self._site, self._platform = spec.site, target.platform
        self._found = {name: find(name, spec, target, options, env) for name in spec.site.components}
        self._toolkit = cuda.read_toolkit(spec.cuda_home) if spec.cuda_home else None
        found, declared = self._found.values(), [Path(root) for root in spec.site.roots]
        self.words = {name: word for one in found for name, word in one.words.items()}
        self.versions = {one.name: one.version for one in found if one.version}
        self.roots = (*declared, *(root for one in found for root in one.roots))
        self.used = tuple({record.path: record for record in reversed(list(self._records()))}.values())[::-1]
        folders = [library.path.parent for one in found for library in one.libraries]
        folders += [root / name for root in declared for name in ("lib64", "lib")]
        self.library_dirs = tuple(dict.fromkeys(folders))
        self.outside = tuple(pattern for one in found for pattern in one.outside)
        if not spec.site.bundle:
            folders += self._toolkit.library_dirs(target.platform) if self._toolkit else ()
            self.outside = tuple(folder / "*" for folder in dict.fromkeys(folders))

    def _records(self) -> Iterator[UsedRecord]:
        """The main file of a component goes by the component's name."""
        if self._toolkit:
            yield _record("cuda", self._toolkit.nvcc, self._toolkit.version)
        for component, found in self._found.items():
            yield _record(component, found.path, found.version)
            others = (*found.programs, *(library.path for library in found.libraries))
            yield from (_record(path.name, path) for path in others if path != found.path)

    def lay_out(self) -> Path:
        return _site_files.lay_out(self._found.values(), files.digest(self.used, self._site.variables))

    def check_toolkit(self, toolkit: cuda.Toolkit) -> None:
        gcc, refused = self.versions.get("gcc"), toolkit.limit("__GNUC__", self._platform)
        if gcc and refused and numbers(gcc)[0] >= refused:
            raise KilnError(
                f"CUDA {toolkit.version} takes GCC up to {refused - 1}, and the site's compiler is GCC {gcc}",
                'Name an older one as toolchain.compiler, or set that to "conda".',
            )


def _record(name: str, path: Path, version: str | None = None) -> UsedRecord:
    return UsedRecord(name=name, version=version, path=str(path), sha256=files.sha256(path))
