"""Which PyPI distribution and which conda package supplies each of NVIDIA's libraries."""

import re
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.model.versions import soname_version

PACKAGE_PREFIXES = ("nvidia-", "cuda-")
LIBRARY_PREFIXES = ("nvidia-", "cuda-toolkit")
SYMBOL_STARTS = {
    "cudart": rb"cuda[A-Z]",
    "cusparselt": rb"cusparseLt",
    "nvjitlink": rb"(?:__)?nvJitLink",
    **{
        name: name.encode() + rb"[A-Z]"
        for name in ("cublas", "cudnn", "cufft", "cupti", "cusolver", "cusparse", "nccl")
    },
}
"""How the functions of each library start, by its name in ``nvidia.toml``."""
# These hold all of the toolkit's libraries.
_CONDA_TOOLKITS = ("cudatoolkit", "cuda-toolkit", "cuda-libraries", "cuda-runtime", "pytorch-cuda")
_SONAME = re.compile(r"lib(.+?)\.so(?:\.[0-9.]{1,40})?")
_DRIVER = re.compile(r"libcuda\.so(\.[0-9.]+)?|nvcuda\.dll", re.IGNORECASE)
_DRIVER_TOOLS = re.compile(r"libnvidia-ml\.so(\.1)?|nvml\.dll", re.IGNORECASE)


class Library(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One NVIDIA component; ``nvidia.toml`` explains the fields."""

    name: str
    stems: tuple[str, ...]
    dlls: tuple[str, ...] = ()
    pypi: str
    folder: str
    other_folders: tuple[str, ...] = ()
    conda: str
    other_conda: tuple[str, ...] = ()
    abi: dict[str, str] = {}
    brings: tuple[str, ...] = ()

    @property
    def toolkit_extra(self) -> str | None:
        """The extra of ``cuda-toolkit`` that installs it, if it is part of the toolkit."""
        return self.name if self.abi else None

    def distribution(self, cuda_major: int) -> str:
        return f"nvidia-{self.pypi}" + ("" if self._merged(cuda_major) else f"-cu{cuda_major}")

    def is_packaged_as(self, distribution: str) -> bool:
        """For any version of CUDA."""
        return bool(re.fullmatch(rf"nvidia-{self.pypi}(-cu\d\d)?", distribution))

    def lib_folders(self, cuda_major: int) -> tuple[str, ...]:
        """Where the distribution's Linux libraries may lie inside site-packages, the usual place first."""
        folder = f"cu{cuda_major}" if self._merged(cuda_major) else self.folder
        return (f"nvidia/{folder}/lib", *self.other_folders)

    def _merged(self, cuda_major: int) -> bool:
        return bool(self.abi) and cuda_major >= _table().merged_from


class _Table(msgspec.Struct, frozen=True):
    merged_from: int
    cupti_dlls: dict[str, str]
    libraries: tuple[Library, ...]


@cache
def _table() -> _Table:
    return msgspec.convert(tomllib.loads(files.read_text(Path(__file__).with_name("nvidia.toml"))), _Table)


def libraries() -> tuple[Library, ...]:
    return _table().libraries


def library_for(name: str) -> Library | None:
    """The component that supplies a soname or a DLL."""
    soname = _SONAME.fullmatch(name)
    for library in libraries():
        if soname and any(fnmatchcase(soname[1], stem) for stem in library.stems):
            return library
        if any(fnmatchcase(name.lower(), pattern) for pattern in library.dlls):
            return library
    return None


def is_driver(name: str) -> bool:
    """Whether only a machine with NVIDIA's driver has this library."""
    return bool(_DRIVER.fullmatch(name) or _DRIVER_TOOLS.fullmatch(name))


def cupti_range(name: str) -> tuple[str, str] | None:
    """The package versions ``(lowest, first too high)`` that ship CUPTI under this soname or DLL name."""
    if dll := re.fullmatch(r"cupti64_(\d{4}\.\d+)\.\d+\.dll", name.lower()):
        version = _table().cupti_dlls.get(dll[1])
    else:
        version = soname_version(name) if name.startswith("libcupti.") else None
    match = re.fullmatch(r"(\d+)(?:\.(\d+))?", version or "")
    if not match:
        return None
    if match[2] is None:
        return match[0], str(int(match[1]) + 1)
    return match[0], f"{match[1]}.{int(match[2]) + 1}"


def _bringers(library: Library) -> list[Library]:
    return [other for other in libraries() if library.name in other.brings]


def conda_packages(library: Library) -> list[str]:
    """Each that holds it or brings it."""
    bringers = [other.conda for other in _bringers(library)]
    return [library.conda, *library.other_conda, *bringers, *(_CONDA_TOOLKITS if library.abi else ())]


def folders_from(soname: str, distribution: str, versions: str, extras: Sequence[str]) -> tuple[str, ...] | None:
    """Where a requirement puts the library `soname`, if it installs it."""
    library = library_for(soname)
    if library is None:
        return None
    major = _toolkit_of(library, distribution, versions, extras)
    return library.lib_folders(major) if major and _soname_fits(soname, library, major) else None


def _toolkit_of(library: Library, distribution: str, versions: str, extras: Sequence[str]) -> int | None:
    """The major version of CUDA that a requirement installs `library` for, if it does."""
    givers = [library, *_bringers(library)]
    if distribution == "cuda-toolkit":
        stated = int(match[0]) if (match := re.search(r"\d{1,4}", versions)) else None
        is_wanted = ("all" in extras and library.abi) or any(giver.toolkit_extra in extras for giver in givers)
        return (stated or 13) if is_wanted else None
    suffix = re.search(r"-cu(\d\d)$", distribution)
    major = int(suffix[1]) if suffix else 13
    return major if any(giver.distribution(major) == distribution for giver in givers) else None


def _soname_fits(name: str, library: Library, major: int) -> bool:
    """CUPTI's soname also changed within CUDA 11; the cupti check looks at that."""
    version, expected = soname_version(name), library.abi.get(str(major))
    return not version or not expected or version.partition(".")[0] == expected.partition(".")[0]
