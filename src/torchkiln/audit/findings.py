"""What an audit is given, and what it gives back.

Checks report file by file, so that a waiver can name one. Their findings are then merged into one for each cause.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from torchkiln.model.gpus import Arch, DriverFloor
from torchkiln.model.targets import CuptiMode, Platform, Waiver

Severity = Literal["error", "warning"]
Linkage = Literal["none", "static", "shared", "bundled"]
Support = Literal["machine code", "PTX", "uncertain", "no"]
SERVED = ("machine code", "PTX")

CHECKS = (
    *("driver-link", "cupti", "features", "cuda-archs", "unresolved-library", "rpath", "exec-stack"),
    *("page-size", "machine", "glibc", "macos-target", "openmp", "cxx-abi", "cmake-metadata", "layout"),
    *("wheel-record", "wheel-tag", "requirements", "undefined-symbol", "extension", "cpu-baseline"),
    *("load-commands", "runtime", "contents", "gpu-code", "environment"),
)
_SHOWN = 4
_SLOT = "\0"


class Mend(msgspec.Struct, frozen=True):
    """What has to happen in an environment for a finding to go. `remedy` makes steps of these that agree."""

    action: Literal["replace torch", "refit", "serve", "install", "update", "reinstall", "run"]
    """``refit``: take an extension that fits torch, and ``serve``: the GPUs. ``run``: a command for a shell."""
    words: tuple[str, ...] = ()
    """The extension, the requirements, the installed packages or the command."""
    intruders: tuple[str, ...] = ()
    """Packages to remove first."""


class Step(msgspec.Struct, frozen=True):
    kind: Literal["install", "extension", "build", "driver", "other"]
    command: tuple[str, ...]
    """Empty where no one command does it."""
    why: str


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU that was asked about. Each vendor adds what it has to know of one."""

    vendor: str
    target: str
    """What its code is called, such as ``8.6`` or ``gfx1030``."""
    products: tuple[str, ...] = ()
    is_here: bool = False
    """Whether it is in this machine."""
    driver: str | None = None

    def __str__(self) -> str:
        return f"{self.target} ({', '.join(self.products)})" if self.products else self.target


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
    mend: Mend | None = None
    gpu: str | None = None
    """The `Answer.gpu` that it repeats."""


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
    gpus: tuple[Card, ...] = ()
    platform: Platform | None = None
    cpu: str | None = None
    deployment_target: str | None = None
    waivers: tuple[Waiver, ...] = ()


Code = dict[str, dict[str, int]]
"""By kind of code and by target, how many compiled files have it."""


class GpuRow(msgspec.Struct, frozen=True):
    capability: str
    generation: str
    examples: tuple[str, ...]
    support: Support
    note: str


class LibraryAnswer(msgspec.Struct, frozen=True):
    library: str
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
    remedy: str | None = None
    libraries: tuple[LibraryAnswer, ...] = ()

    @property
    def is_served(self) -> bool:
        return self.support in SERVED


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    version: str | None
    system: str | None
    machine: str | None
    cuda: str | None = None
    cupti: Linkage | None
    features: dict[str, bool | None]
    gpu_code: dict[str, Code]
    gpus: tuple[GpuRow, ...] = ()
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
    not_judged: tuple[str, ...] = ()


class _Listing(Finding, frozen=True):
    template: str = ""
    items: tuple[str, ...] = ()


def some(items: Sequence[str], shown: int = _SHOWN) -> str:
    return ", ".join(items[:shown]) + (f" and {len(items) - shown} more" if items[shown:] else "")


def listing(
    check: str,
    severity: Severity,
    file: str | None,
    before: str,
    items: Iterable[str],
    after: str,
    remedy: str,
    mend: Mend | None = None,
) -> Finding:
    """A finding that is one with all that differ from it only in their `items`."""
    listed, template = tuple(items), f"{before}{_SLOT}{after}"
    return _Listing(
        check, severity, file, template.replace(_SLOT, some(listed)), remedy, mend=mend, template=template, items=listed
    )


def merged(findings: Iterable[Finding]) -> list[Finding]:
    groups: dict[tuple[str, Severity, str, str, str | None, Mend | None], list[Finding]] = {}
    for one in findings:
        text = one.template if isinstance(one, _Listing) else one.message
        groups.setdefault((one.check, one.severity, text, one.remedy, one.extension, one.mend), []).append(one)
    found = []
    for (check, severity, text, remedy, extension, mend), group in groups.items():
        items = dict.fromkeys(item for one in group if isinstance(one, _Listing) for item in one.items)
        files = tuple(dict.fromkeys(file for one in group for file in (one.file, *one.files) if file))
        message = text.replace(_SLOT, some(list(items))) if items else text
        first = next(iter(files), None)
        found.append(Finding(check, severity, first, message, remedy, files, extension, mend, group[0].gpu))
    return found
