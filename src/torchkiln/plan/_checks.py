"""Whether a target's settings fit together, and fit its release."""

import re

from msgspec.structs import replace

from torchkiln.catalog import gpus
from torchkiln.catalog.manylinux import numbers
from torchkiln.catalog.toolchains import tables
from torchkiln.config import Target
from torchkiln.errors import UsageError
from torchkiln.plan._model import Overrides
from torchkiln.toolchain import architectures


def pythons(spelled: tuple[str, ...], running: str) -> tuple[str, ...]:
    versions = [word for text in spelled for word in re.split(r"[,;\s]+", text) if word]
    for version in versions:
        if not re.fullmatch(r"3\.(9|[1-9][0-9])", version):
            raise UsageError(
                f"{version!r} is not a Python that PyTorch supports", "Give 3.9 or later: --python 3.12,3.13"
            )
    return tuple(dict.fromkeys(versions)) or (running,)


def without_cuda(target: Target) -> Target:
    for setting, value in (("cuda", target.cuda), ("arch", target.arch), ("cupti", target.cupti != "off")):
        if value:
            raise UsageError(
                f"{setting} is set, but {target.name} is not a CUDA target",
                "Leave it out, or build a CUDA target such as linux-cuda.",
            )
    if target.backend == "mps" and target.platform.system != "darwin":
        raise UsageError(f"{target.name}: MPS exists on macOS only", 'Set platform = "macos-arm64".')
    return target


def with_cuda(target: Target, overrides: Overrides, cross: bool, warnings: list[str]) -> Target:
    system, cuda = target.platform.system, target.cuda or ""
    if system == "darwin":
        raise UsageError(f"{target.name}: there is no CUDA for macOS", 'Set backend = "mps".')
    if not re.fullmatch(r"[1-9][0-9]\.[0-9]", cuda):
        raise UsageError(f"{cuda!r} is not a CUDA version", "Give major and minor: --cuda 12.6")
    limits = tables().release(target.release)
    if (row := tables().nearest_release(target.release)) != target.release.rpartition(".")[0]:
        warnings.append(f"torchkiln has no facts for PyTorch {target.release}, and holds it to those of {row}")
    if not numbers(limits.cuda_from) <= numbers(cuda) < numbers(limits.cuda_below or "99.9"):
        below = f" and below {limits.cuda_below}" if limits.cuda_below else ""
        raise UsageError(
            f"PyTorch {target.release} cannot be built with CUDA {cuda}",
            f"Use a toolkit from {limits.cuda_from}{below}.",
        )
    if numbers(cuda) < (12, 0) and not overrides.cuda_home:
        raise UsageError(f"conda-forge has no nvcc for CUDA {cuda}", "Install it, and give --cuda-home DIR.")
    if cross and target.cupti == "static" and not overrides.cuda_home:
        raise UsageError("NVIDIA's wheels, which a cross build links, have no static CUPTI", "Use another --cupti.")
    if system == "windows" and target.cupti != "off":
        _check_windows_cupti(target)
    archs = gpus.parse_archs(target.arch)
    if not archs:
        raise UsageError(f"{target.name} names no architecture", "Give some: --arch '8.0 9.0+PTX'")
    if overrides.profile == "quick" and len(archs) > 1:
        if overrides.arch is not None:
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


def check_deployment(target: Target) -> None:
    wanted = target.deployment_target
    if target.platform.system != "darwin":
        if wanted:
            raise UsageError(f"{target.name}: deployment_target is for macOS", "Leave it out.")
    elif not re.fullmatch(r"(1[1-9]|[2-9][0-9])\.0", wanted or ""):
        raise UsageError(
            f"{target.name}: no wheel tag stands for deployment target {wanted!r}",
            'Installers know whole versions from macOS 11 on: deployment_target = "14.0".',
        )
