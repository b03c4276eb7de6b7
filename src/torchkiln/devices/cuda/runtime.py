"""The NVIDIA wheels that a Linux wheel depends on, and which versions of them."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from torchkiln.audit.subject import Subject
from torchkiln.cache import conda
from torchkiln.devices.cuda import cupti, toolkits
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.model.versions import soname_version, version_of
from torchkiln.wheel.archive import whole_binary
from torchkiln.wheel.device import DeviceRuntime

# These carry the toolkit's own version. The other parts of the toolkit count by themselves, and their
# releases for a later toolkit need symbols that this one's cuBLAS and nvJitLink lack.
_FOLLOW_TOOLKIT = ("cudart", "cupti", "nvjitlink", "nvrtc", "nvtx")
# cuDNN drops old GPUs in minor releases, and cuSPARSELt changes its interface in them. NVSHMEM's device code is linked
# in, and must meet a host library of its own minor release. cuBLAS is the one part of the toolkit that needs no other,
# and its third number counts NVIDIA's fixes.
_KEEP_MINOR = ("cublas", "cudnn", "cusparselt", "cudss", "nvshmem")
# With this toolkit a wheel can be for GPUs that NCCL's later releases drop.
_LAST_FOR_OLD_GPUS = 12


class CudaRuntime(DeviceRuntime, frozen=True):
    opened_by_name = ("libnvrtc.so",)  # For kernels that are compiled at run time.

    def supplier(self, library: str, target: Target) -> str | None:
        found = nvidia.library_for(library)
        is_bundled = found and found.name == "cupti" and target.cupti == "bundled"
        return found.name if found and not is_bundled else None

    def folders(self, components: Collection[str], target: Target) -> Sequence[str]:
        wanted = (library for library in nvidia.libraries() if library.name in components)
        return [folder for library in wanted for folder in library.lib_folders(_major(target))]

    def requirements(
        self, linked: Mapping[str, Path | None], target: Target, versions: Mapping[str, str]
    ) -> Sequence[str]:
        lines = []
        for soname, file in linked.items():
            if library := nvidia.library_for(soname):
                lines.append(_requirement(library, soname, target, _linked_version(library, versions, file)))
        return lines

    def possible_requirements(self, target: Target, versions: Mapping[str, str]) -> Sequence[str]:
        if target.platform.system != "linux":
            return []
        lines = []
        for library in nvidia.libraries():
            version = _linked_version(library, versions, None)
            if version or library.name in _FOLLOW_TOOLKIT:
                lines.append(_requirement(library, ".so", target, version))
        return sorted(lines)

    def profiler_of(self, ctx: Context, torch: Subject, toolkit: Path | None) -> Mapping[str, Path]:
        facts, cuda = torch.facts, torch.facts.cuda or ""
        if facts.cupti == "bundled":
            return {}
        if facts.cupti != "shared" or facts.system != "linux":
            return super().profiler_of(ctx, torch, toolkit)
        (needed,) = cupti.needs(torch.artifact)
        platform = next(p for p in ctx.config.platforms.values() if (p.system, p.machine) == ("linux", facts.machine))
        home = toolkit or conda.ensure(ctx, *toolkits.cupti_packages(cuda, platform)).path
        found = toolkits.find_cupti(toolkits.Toolkit(home, home / "bin/nvcc", cuda), "bundled", platform).library
        binary = whole_binary(found)
        if binary is None or (binary.soname, binary.machines) != (needed, (facts.machine,)):
            raise KilnError(
                f"the wheel needs {needed} for {facts.machine}, and {found} is not that",
                f"Give --cuda-home a CUDA {cuda} toolkit, or leave it out to have CUPTI fetched.",
            )
        return {needed: found}


def _major(target: Target) -> int:
    return version_of(target.cuda or "").major


def _requirement(library: nvidia.Library, soname: str, target: Target, linked: str | None) -> str:
    return library.distribution(_major(target)) + version_range(library, soname, target.cuda or "", linked)


def _linked_version(library: nvidia.Library, versions: Mapping[str, str], file: Path | None) -> str | None:
    stated = (versions.get(name) for name in (library.conda, *library.other_conda))
    return next(filter(None, stated), None) or (soname_version(file.resolve().name) if file else None)


def version_range(library: nvidia.Library, soname: str, cuda: str, linked: str | None) -> str:
    """The releases that belong with the one linked. All of them ship `soname`."""
    if library.name in _FOLLOW_TOOLKIT:
        return _between(_numbers(cuda)[:2], 2)
    version = _numbers(linked or "")
    if len(version) < 3:
        # Only the soname is known, and its number is the package's major version.
        return _between(_numbers(soname_version(soname) or "")[:1], 1) if soname[-1].isdigit() else ""
    keeps_minor = library.name in _KEEP_MINOR or (library.name == "nccl" and _numbers(cuda)[0] <= _LAST_FOR_OLD_GPUS)
    if library.toolkit_extra:
        return _between(version[:3], 2 if keeps_minor else 3)
    return _between(version[:2], 2 if keeps_minor else 1)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version.partition("=")[0])]


def _between(lowest: list[int], fixed: int) -> str:
    """From `lowest` up to where its first `fixed` numbers change."""
    *kept, last = lowest[:fixed]
    return f">={'.'.join(map(str, lowest))},<{'.'.join(map(str, (*kept, last + 1)))}"
