"""A build for CUDA."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices.cpu import CPU_SECONDS, GB
from torchkiln.devices.cuda import base, extensions, hardware, requirements, settings
from torchkiln.devices.cuda.runtime import CudaRuntime
from torchkiln.devices.cuda.tools import CudaTools
from torchkiln.model import architectures, gpus
from torchkiln.model.base import Base, Kept
from torchkiln.model.extensions import Row
from torchkiln.model.record import Difference
from torchkiln.model.releases import Release
from torchkiln.model.targets import Target, cuda_defaults
from torchkiln.plan.choices import Profile
from torchkiln.plan.cmake_options import ARCH_LIST, ATTENTION
from torchkiln.plan.device import Need
from torchkiln.plan.draft import Draft
from torchkiln.toolchain.spec import ToolchainSpec

_SECONDS_FOR_HOST_CODE = 4_000
_SECONDS_FOR_BINDINGS = {"release": 2_500, "quick": 1_000}
_SECONDS_PER_ARCHITECTURE = {"release": 10_000, "quick": 2_000}


class Cuda(Struct, frozen=True):
    tools = CudaTools()
    runtime = CudaRuntime()
    disk_bytes = 25 * GB
    compile_shards = 8
    usual_options = {"USE_MPS": "OFF"}
    own_words = re.compile(r"cuda|cudnn|cudss|cufile|cupti|cusparse|magma|nccl|nvcc|nvshmem|nvtx|_attention", re.I)

    def defaults(self, target: Target) -> Mapping[str, object]:
        """The architectures follow the target's toolkit, which may itself have been chosen."""
        toolkit = cuda_defaults(target.platform, target.release)["cuda"]
        return cuda_defaults(target.platform, target.release, target.cuda) | {"cuda": toolkit}

    def check_tree(self, target: Target, tree: Path) -> None:
        architectures.check_tree(gpus.parse_archs(target.arch), tree, target.release)

    def settle(self, shell: Shell, target: Target, draft: Draft) -> Target:
        return settings.settle(shell, target, draft)

    def on_base(self, target: Target, draft: Draft) -> tuple[Target, Base]:
        return base.settle(target, draft)

    def answers_of_bindings(self, target: Target) -> Mapping[str, str]:
        archs = gpus.parse_archs(target.arch)
        numbers = {arch: str(arch.with_ptx(False)).replace(".", "") for arch in archs}
        flags = [*(f"sm_{numbers[arch]}" for arch in archs), *(f"compute_{numbers[one]}" for one in archs if one.ptx)]
        return {"_cuda_getArchFlags": " ".join(flags)}

    def options(self, target: Target, profile: Profile) -> Mapping[str, str]:
        options = {
            "USE_CUDA": "ON",
            ARCH_LIST: ";".join(target.arch),
            "LIBKINETO_NOCUPTI": "ON" if target.cupti == "off" else "OFF",
            "USE_CUPTI_SO": "OFF" if target.cupti == "static" else "ON",
        }
        if profile == "quick":
            options |= dict.fromkeys(ATTENTION, "OFF")
        return options

    def packages(self, target: Target, draft: Draft) -> Sequence[str]:
        return (*requirements.triton(target, draft), *requirements.bindings(target, draft))

    def libraries(
        self, target: Target, options: Mapping[str, str], draft: Draft, toolchain: ToolchainSpec
    ) -> Sequence[str]:
        requirements.check_libraries(target, options, draft, toolchain)
        return requirements.nvidia_libraries(target, options, draft, toolchain)

    def differences(self, target: Target, release: Release) -> Iterable[Difference]:
        """Beside the official wheel for the same toolkit. Machine code also serves later GPUs of its major version."""
        assert target.cuda
        ours = gpus.parse_archs(target.arch)
        lost = [
            str(arch.with_ptx(False))
            for arch in architectures.default(target.platform.name, release.row.cuda, target.cuda)
            if not any(one.major == arch.major and one.minor <= arch.minor for one in ours)
        ]
        if not lost:
            return ()
        effect = f"There is no machine code for capability {' '.join(lost)}."
        return [Difference(feature="GPU architectures", effect=effect)]

    def needs(self, shell: Shell, target: Target, *, cross: bool) -> Iterable[Need]:
        return hardware.gpu_and_driver(shell, target, cross=cross)

    def memory_per_job(self, profile: Profile, options: Mapping[str, str]) -> int:
        if profile == "quick":  # ptxas needs several times the memory for device code that has not been optimised.
            return 8 * GB
        if options.get("USE_FLASH_ATTENTION", "OFF") != "OFF":  # The longest compiles, so they all run at once.
            return 6 * GB
        return 4 * GB

    def cpu_seconds(self, target: Target, profile: Profile, kept: Kept | None = None) -> int:
        own = _SECONDS_FOR_HOST_CODE + _SECONDS_PER_ARCHITECTURE[profile] * len(target.arch)
        if kept is None:
            return own + CPU_SECONDS[profile]
        return own + (_SECONDS_FOR_BINDINGS[profile] if kept == "CPU libraries" else 0)

    def archs_beside(self, shell: Shell, torch: Subject, target: Target, spelled: str) -> tuple[str, ...]:
        return extensions.asked_for(shell, spelled, torch, target)

    def extension_archs(self, name: str, row: Row | None, target: Target, *, is_asked: bool) -> tuple[str, ...]:
        return extensions.served(name, row, target, is_asked=is_asked)
