"""A request, checked for coherence and turned into settings. Pure: no download, no process, any host."""

import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from torchkiln import gpus
from torchkiln.build import architectures
from torchkiln.build.parts import Fact, Part, fill, tables
from torchkiln.build.request import Profile, Request
from torchkiln.config import IF_AVAILABLE, Flag, Target, switch
from torchkiln.errors import UsageError, unknown
from torchkiln.manylinux import numbers

WITHDRAWN = "default"
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
ATTENTION = ("USE_FLASH_ATTENTION", "USE_MEM_EFF_ATTENTION")
_SWITCH = re.compile(r"(USE|BUILD|INSTALL)_\w+|LIBKINETO_NO\w+")
# These have names like switches and take text.
_NOT_SWITCHES = ("USE_CUSTOM_DEBINFO", "BUILD_ENVIRONMENT")
# Options that follow from a setting of the target, and how to change that setting.
_DERIVED = {
    "BLAS": "blas in torchkiln.toml",
    "LIBKINETO_NOCUPTI": "--cupti",
    ARCH_LIST: "--arch",
    "USE_CUDA": "another target",
    "USE_CUPTI_SO": "--cupti",
}


class Packages(msgspec.Struct, frozen=True):
    specs: tuple[str, ...]
    subdir: str | None
    """None for packages that run on the build machine."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    target: Target
    """With its architectures and Pythons in one spelling."""
    profile: Profile
    version: str
    requested: dict[str, str]
    packages: dict[str, Packages]
    parts: tuple[Part, ...]
    words: dict[str, str]
    """What the parts' placeholders stand for, apart from folders."""
    extra_requirements: tuple[str, ...]
    warnings: tuple[str, ...]


def make(request: Request, source_kind: str, release: str, running_python: str) -> Plan:
    target = replace(request.target, release=release, python=_pythons(request.target.python, running_python))
    warnings: list[str] = []
    target = _with_cuda(target, request, warnings) if target.backend == "cuda" else _without_cuda(target)
    _check_deployment(target)
    if request.cross and len(target.python) > 1:
        raise UsageError("a cross build is for one Python", "Run it once for each, with its own --out.")
    requested = _requested(target, request.profile)
    platform = target.platform
    facts: dict[str, Fact] = {
        "system": platform.system,
        "platform": platform.name,
        "backend": target.backend,
        "blas": target.blas,
        "cuda": target.cuda or "",
        "cupti": target.cupti,
        "profile": request.profile,
        "release": release.rpartition(".")[0],
        "source": source_kind,
        "cross": request.cross,
        "own_toolkit": request.cuda_home is not None,
    }
    parts = tuple(part for part in tables().parts if part.applies(facts, requested))
    words = {
        "machine": platform.machine,
        "subdir": platform.conda_subdir,
        "page_size": hex(platform.page_size),
        "cuda_version": target.cuda or "",
        "cuda_major": (target.cuda or "").partition(".")[0],
        "deployment_target": target.deployment_target or "",
        "python": target.python[0],
        "python_digits": target.python[0].replace(".", ""),
    }
    packages: dict[str, Packages] = {}
    for part in (part for part in parts if part.packages):
        subdir = platform.conda_subdir if request.cross and (part.linked or part.foreign) else None
        earlier = packages.get(part.name, Packages((), subdir))
        packages[part.name] = replace(earlier, specs=(*earlier.specs, *(fill(spec, words) for spec in part.packages)))
    label = f"cu{target.cuda.replace('.', '')}" if target.cuda else target.backend
    triton = tables().release(release).triton if (target.backend, platform.name) == _TRITON else None
    return Plan(
        target=target,
        profile=request.profile,
        version=f"{release}+{label}{'.quick' if request.profile == 'quick' else ''}",
        requested=requested,
        packages=packages,
        parts=parts,
        words=words,
        extra_requirements=(triton,) if triton else (),
        warnings=tuple(warnings),
    )


_TRITON = ("cuda", "linux-x86_64")


def _pythons(spelled: tuple[str, ...], running: str) -> tuple[str, ...]:
    versions = [word for text in spelled for word in re.split(r"[,;\s]+", text) if word]
    for version in versions:
        if not re.fullmatch(r"3\.(9|[1-9][0-9])", version):
            raise UsageError(
                f"{version!r} is not a Python that PyTorch supports", "Give 3.9 or later: --python 3.12,3.13"
            )
    return tuple(dict.fromkeys(versions)) or (running,)


def _without_cuda(target: Target) -> Target:
    for setting, value in (("cuda", target.cuda), ("arch", target.arch), ("cupti", target.cupti != "off")):
        if value:
            raise UsageError(
                f"{setting} is set, but {target.name} is not a CUDA target",
                "Leave it out, or build a CUDA target such as linux-cuda.",
            )
    if target.backend == "mps" and target.platform.system != "darwin":
        raise UsageError(f"{target.name}: MPS exists on macOS only", 'Set platform = "macos-arm64".')
    return target


def _with_cuda(target: Target, request: Request, warnings: list[str]) -> Target:
    system, cuda = target.platform.system, target.cuda or ""
    if system == "darwin":
        raise UsageError(f"{target.name}: there is no CUDA for macOS", 'Set backend = "mps".')
    if not re.fullmatch(r"[1-9][0-9]\.[0-9]", cuda):
        raise UsageError(f"{cuda!r} is not a CUDA version", "Give major and minor: --cuda 12.6")
    limits = tables().release(target.release)
    if not numbers(limits.cuda_from) <= numbers(cuda) < numbers(limits.cuda_below or "99.9"):
        below = f" and below {limits.cuda_below}" if limits.cuda_below else ""
        raise UsageError(
            f"PyTorch {target.release} cannot be built with CUDA {cuda}",
            f"Use a toolkit from {limits.cuda_from}{below}.",
        )
    if numbers(cuda) < (12, 0) and not request.cuda_home:
        raise UsageError(f"conda-forge has no nvcc for CUDA {cuda}", "Install it, and give --cuda-home DIR.")
    if request.cross and target.cupti == "static" and not request.cuda_home:
        raise UsageError("NVIDIA's wheels, which a cross build links, have no static CUPTI", "Use another --cupti.")
    if system == "windows" and target.cupti != "off":
        _check_windows_cupti(target)
    archs = gpus.parse_archs(target.arch)
    if not archs:
        raise UsageError(f"{target.name} names no architecture", "Give some: --arch '8.0 9.0+PTX'")
    if request.profile == "quick" and len(archs) > 1:
        if request.arch_given:
            raise UsageError("profile quick builds one architecture", f"Give one: --arch {archs[-1]}")
        archs = archs[-1:]
    architectures.check_toolkit(archs, cuda, architectures.known_to(cuda))
    warnings += filter(None, [architectures.ptx_warning(archs)])
    return replace(target, arch=tuple(map(str, archs)))


def _check_windows_cupti(target: Target) -> None:
    if numbers(target.release) < (2, 7):
        raise UsageError(f"PyTorch {target.release} compiles CUPTI out under MSVC", "Use --cupti off.")
    if target.cupti != "bundled":
        raise UsageError(f"CUPTI cannot be {target.cupti} on Windows", "Use --cupti bundled or off.")


def _check_deployment(target: Target) -> None:
    wanted = target.deployment_target
    if target.platform.system != "darwin":
        if wanted:
            raise UsageError(f"{target.name}: deployment_target is for macOS", "Leave it out.")
    elif not re.fullmatch(r"(1[1-9]|[2-9][0-9])\.0", wanted or ""):
        raise UsageError(
            f"{target.name}: no wheel tag stands for deployment target {wanted!r}",
            'Installers know whole versions from macOS 11 on: deployment_target = "14.0".',
        )


def _value(name: str, value: Flag) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise UsageError(f"{name!r} cannot name a CMake option", "Use letters, digits and underscores.")
    text = ("ON" if value else "OFF") if isinstance(value, bool) else str(value)
    if not text.isprintable():
        raise UsageError(f"the value of {name} holds a control character", "Keep it to one line of text.")
    if (word := text.lower().replace("_", "-")) in (IF_AVAILABLE, WITHDRAWN):
        return word
    if not _SWITCH.fullmatch(name) or name in _NOT_SWITCHES:
        return text.upper() if word in ("on", "off") else text
    if spelled := switch(text):
        return spelled
    raise UsageError(
        f"{name} is a switch, and CMake would read {text!r} as {'ON' if text else 'OFF'}",
        f"Write ON, OFF, {IF_AVAILABLE}, or {WITHDRAWN} to leave it to upstream.",
    )


def _derived(target: Target) -> dict[str, str]:
    if target.blas not in tables().blas:
        raise unknown("BLAS", target.blas, tables().blas)
    cuda = target.backend == "cuda"
    options = {"BLAS": tables().blas[target.blas].option, "USE_CUDA": "ON" if cuda else "OFF"}
    if cuda:
        options[ARCH_LIST] = ";".join(target.arch)
        options["LIBKINETO_NOCUPTI"] = "ON" if target.cupti == "off" else "OFF"
        options["USE_CUPTI_SO"] = "OFF" if target.cupti == "static" else "ON"
    return options


def _requested(target: Target, profile: Profile) -> dict[str, str]:
    flags = {name: _value(name, value) for name, value in target.flags.items()}
    derived = _derived(target)
    for name in flags.keys() & _DERIVED.keys():
        if flags[name] != derived.get(name):
            raise UsageError(f"{name}={flags[name]} contradicts {target.name}", f"Use {_DERIVED[name]}.")
    options = {"USE_MPS": "ON" if target.backend == "mps" else "OFF", **flags, **derived}
    if profile == "quick" and target.backend == "cuda":
        options |= dict.fromkeys(ATTENTION, "OFF")
    if options.get("USE_KINETO") == "OFF":
        if target.cupti != "off":
            raise UsageError("CUPTI is used by Kineto alone, and USE_KINETO is OFF", "Add --cupti off.")
        options.pop("LIBKINETO_NOCUPTI", None)
    return _sorted_without_withdrawn(options)


def _sorted_without_withdrawn(options: Mapping[str, str]) -> dict[str, str]:
    return {name: options[name] for name in sorted(options) if options[name] != WITHDRAWN}
