"""Apple's GPUs. Metal is part of the system, so little differs from a build for the CPU."""

from collections.abc import Mapping

from torchkiln.core.shell import Shell
from torchkiln.devices.cpu import GB, Cpu
from torchkiln.errors import UsageError
from torchkiln.model.targets import Target
from torchkiln.plan.choices import Profile
from torchkiln.plan.draft import Draft


class Mps(Cpu, frozen=True):
    usual_options = {"USE_MPS": "ON"}

    def settle(self, shell: Shell, target: Target, draft: Draft) -> Target:
        target = super().settle(shell, target, draft)
        if target.platform.system != "darwin":
            raise UsageError(f"{target.name}: MPS exists on macOS only", 'Set platform = "macos-arm64".')
        return target

    def memory_per_job(self, profile: Profile, options: Mapping[str, str]) -> int:
        return 2 * GB
