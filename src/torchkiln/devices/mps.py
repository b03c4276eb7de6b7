"""Apple's GPUs. Metal is part of the system, so little differs from a build for the CPU."""

from collections.abc import Mapping
from pathlib import Path

from torchkiln.core.shell import Shell
from torchkiln.devices.cpu import GB, Cpu
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.targets import Target
from torchkiln.model.versions import version_of
from torchkiln.plan.choices import Profile
from torchkiln.plan.draft import Draft
from torchkiln.toolchain.device import DeviceTools

# Below this SDK, upstream turns MPS off without a word.
_OLDEST_SDK = "12.3"


class MetalTools(DeviceTools, frozen=True):
    def check_sdk(self, version: str, path: Path, remedy: str) -> None:
        if version_of(version) < version_of(_OLDEST_SDK):
            raise KilnError(f"MPS needs the macOS {_OLDEST_SDK} SDK or later, and this is {version}", remedy)
        if not (path / "System/Library/Frameworks/MetalPerformanceShadersGraph.framework").is_dir():
            raise KilnError(f"the SDK in {path} has no MetalPerformanceShadersGraph", remedy)


class Mps(Cpu, frozen=True):
    tools = MetalTools()
    usual_options = {"USE_MPS": "ON"}

    def settle(self, shell: Shell, target: Target, draft: Draft) -> Target:
        target = super().settle(shell, target, draft)
        if target.platform.system != "darwin":
            raise UsageError(f"{target.name}: MPS exists on macOS only", 'Set platform = "macos-arm64".')
        return target

    def memory_per_job(self, profile: Profile, options: Mapping[str, str]) -> int:
        return 2 * GB
