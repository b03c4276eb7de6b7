"""A CUDA toolkit on disk, whichever way it was laid out, and CUPTI inside it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.gpus import Arch, parse_archs
from torchkiln.model.targets import CuptiMode, Platform
from torchkiln.model.versions import version_of

TARGET_FOLDERS = {"x86_64": ("x86_64-linux",), "aarch64": ("sbsa-linux", "aarch64-linux")}
_LIB_FOLDERS = ("lib", "lib64", "lib/x64", "bin", "bin/x64")


class Cupti(msgspec.Struct, frozen=True):
    library: Path
    include: Path


class Toolkit(msgspec.Struct, frozen=True):
    home: Path
    nvcc: Path
    version: str
    """Major and minor."""

    def root(self, platform: Platform) -> Path:
        """The folder whose ``include`` and ``lib`` are for `platform`. conda has them under ``targets`` only."""
        nested = [self.home / "targets" / name for name in TARGET_FOLDERS[platform.machine]]
        return next((path for path in (self.home, *nested) if (path / "include/cuda.h").is_file()), self.home)

    def places(self, platform: Platform) -> list[Path]:
        """Every folder that may hold a component's ``include`` and ``lib``."""
        nested = [self.home / "targets" / name for name in TARGET_FOLDERS[platform.machine]]
        wheels = [
            *self.home.glob("nvidia/*"),
            *self.home.parent.glob("cuda_cupti"),
            *self.home.glob("cuda_*"),
        ]
        return [path for path in (self.home / "extras/CUPTI", *nested, self.home, *wheels) if path.is_dir()]

    def library_dirs(self, platform: Platform) -> list[Path]:
        folders = (place / name for place in self.places(platform) for name in _LIB_FOLDERS)
        return [folder for folder in folders if folder.is_dir()]

    def cub_apart(self, platform: Platform) -> Path | None:
        """CUB's folder, if it is not the main one: in CUDA 13, and in conda-forge's toolkits for Windows."""
        include = self.root(platform) / "include"
        folders = (include / name for name in ("cccl", "targets/x64", "targets/x64/cccl"))
        return next((folder for folder in folders if (folder / "cub/cub.cuh").is_file()), None)

    def architectures(self, shell: Shell) -> set[Arch]:
        """nvcc does not list the ``a`` and ``f`` forms."""
        return set(parse_archs(process.run(shell, [self.nvcc, "--list-gpu-code"], timeout=60).stdout))

    def limit(self, macro: str, platform: Platform) -> int | None:
        """The first value of ``__GNUC__`` or ``_MSC_VER`` that the toolkit refuses."""
        header = self.root(platform) / "include/crt/host_config.h"
        text = files.read_text(header) if header.is_file() else ""
        match = re.search(rf"#\s*if[^\n]*\b{macro}\s*(>=?)\s*(\d+)", text)
        return int(match[2]) + (match[1] == ">") if match else None


def profile(shell: Shell, nvcc: str, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that nvcc sets for its steps, which name the folders of its programs."""
    said = process.run(shell, [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], env=env, check=False).stderr
    return dict(re.findall(r"^#\$ (\w+)=(.*)$", said, re.MULTILINE))


def read_toolkit(shell: Shell, home: Path) -> Toolkit:
    name = "nvcc.exe" if os.name == "nt" else "nvcc"
    nvcc = next((path for path in (home / "bin" / name, home / "Library/bin" / name) if path.is_file()), None)
    remedy = "Give --cuda-home the folder that holds bin/nvcc, or leave it out to have a toolkit installed."
    if nvcc is None:
        raise UsageError(f"{home} is not a CUDA toolkit: it has no bin/{name}", remedy)
    match = re.search(r"release (\d+\.\d+)", process.run(shell, [nvcc, "--version"], timeout=60).stdout)
    if not match:
        raise UsageError(f"{nvcc} does not state its version", remedy)
    return Toolkit(nvcc.parent.parent, nvcc, match[1])


def _cupti_libraries(folder: Path, mode: CuptiMode, platform: Platform) -> Iterator[Path]:
    if platform.system == "windows":
        return folder.glob("cupti.lib")
    # NVIDIA's wheels have no unversioned link.
    return folder.glob("libcupti_static.a" if mode == "static" else "libcupti.so*")


def find_cupti(toolkit: Toolkit, mode: CuptiMode, platform: Platform) -> Cupti:
    folders = toolkit.library_dirs(platform)
    found = (path for folder in folders for path in sorted(_cupti_libraries(folder, mode, platform)))
    library = next((path for path in found if path.is_file()), None)
    near = library.parents[:3] if library else ()
    includes = (place / "include" for place in (*near, *toolkit.places(platform)))
    include = next((folder for folder in includes if (folder / "cupti.h").is_file()), None)
    if library is None or include is None:
        missing = "cupti.h" if library else "libcupti_static.a" if mode == "static" else "library"
        raise KilnError(
            f"CUPTI is to be {mode}, and {toolkit.home} has no CUPTI {missing}; "
            f"searched {', '.join(map(str, folders)) or 'it'}",
            "Install CUPTI into that toolkit, or choose another --cupti mode; off builds without it.",
        )
    return Cupti(library, include)


def chosen_cupti(options: Mapping[str, str]) -> Cupti | None:
    """A CUPTI outside the toolkit, named with upstream's own two options."""
    library, include = (options.get(name) for name in ("CUPTI_LIBRARY_PATH", "CUPTI_INCLUDE_DIR"))
    if library is None and include is None:
        return None
    if not (library and include and Path(library).is_file() and Path(include, "cupti.h").is_file()):
        raise KilnError(
            "CUPTI_LIBRARY_PATH and CUPTI_INCLUDE_DIR do not lead to a library and to cupti.h",
            "Set both to absolute paths, or neither.",
        )
    return Cupti(Path(library), Path(include))


def cupti_packages(version: str, platform: Platform) -> tuple[str, list[str], str]:
    """The arguments of `conda.ensure` for the CUPTI of one version of CUDA."""
    return "cupti", [f"cuda-version={version}", "cuda-cupti-dev"], platform.conda_subdir


def on_this_machine(shell: Shell, version: str) -> Toolkit | None:
    """A toolkit of the same major version, by ``CUDA_HOME`` or ``PATH``."""
    nvcc = shell.which("nvcc")
    for home in filter(None, (shell.env.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1])):
        with suppress(KilnError):
            found = read_toolkit(shell, Path(home))
            if version_of(found.version).major == version_of(version).major:
                return found
    return None
