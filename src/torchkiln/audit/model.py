"""What an audit is given, and what it gives back."""

from typing import Literal

import msgspec

from torchkiln.catalog.gpus import Arch, DriverFloor, Gpu
from torchkiln.config import CuptiMode, Platform, Waiver

Severity = Literal["error", "warning"]
Linkage = Literal["none", "static", "shared", "bundled"]
Support = Literal["machine code", "PTX", "uncertain", "no"]

CHECKS = (
    *("driver-link", "cupti", "features", "cuda-archs", "unresolved-library", "rpath", "exec-stack"),
    *("page-size", "machine", "glibc", "macos-target", "openmp", "cxx-abi", "cmake-metadata", "layout"),
    *("wheel-record", "wheel-tag", "requirements", "undefined-symbol", "extension", "cpu-baseline"),
    *("load-commands", "runtime", "contents"),
)


class Finding(msgspec.Struct, frozen=True):
    check: str
    severity: Severity
    file: str | None
    message: str
    remedy: str
    files: tuple[str, ...] = ()
    """All that have this fault; `file` is the first."""
    extension: str | None = None
    """The name of the extension, if this is about whether one runs."""


class Waived(msgspec.Struct, frozen=True):
    finding: Finding
    reason: str


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """What an artifact must be, beyond its own claims."""

    features: dict[str, bool] = {}
    insisted: frozenset[str] = frozenset()
    """Those of `features` that the user named, and should hear about if the bytes cannot settle them."""
    cupti: CuptiMode | None = None
    arch: tuple[Arch, ...] | None = None
    gpus: tuple[Gpu, ...] = ()
    platform: Platform | None = None
    deployment_target: str | None = None
    waivers: tuple[Waiver, ...] = ()
    drivers: dict[Gpu, str] = {}
    """The driver of those of `gpus` that are in this machine."""


class Code(msgspec.Struct, frozen=True):
    """Images by architecture."""

    sass: dict[str, int]
    ptx: dict[str, int]


class GpuRow(msgspec.Struct, frozen=True):
    capability: str
    generation: str
    examples: tuple[str, ...]
    support: Support
    note: str


class Answer(msgspec.Struct, frozen=True):
    """Whether one package runs on one GPU that was asked about."""

    package: str
    gpu: str
    capability: str
    support: Support
    note: str
    driver: str | None
    """The oldest that runs it there."""
    remedy: str | None


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    version: str | None
    system: str | None
    machine: str | None
    cuda: str | None
    cupti: Linkage | None
    features: dict[str, bool | None]
    gpu_code: dict[str, Code]
    gpus: tuple[GpuRow, ...]
    system_floor: dict[str, str]
    """The newest glibc, libstdc++, macOS or MSVC runtime that a binary needs."""
    cxx11_abi: bool | None
    tags: tuple[str, ...]
    requirements: tuple[str, ...]
    files: int
    bytes: int
    archive_bytes: int | None
    library_bytes: dict[str, int]
    name: str = "torch"
    requires_python: str | None = None
    driver_floor: DriverFloor | None = None
    cpu_variants: tuple[str, ...] = ()
    """The instruction sets for which there are kernels to choose from at run time."""
    answers: tuple[Answer, ...] = ()
    extensions: tuple["Facts", ...] = ()
    """Those that are installed beside it."""
