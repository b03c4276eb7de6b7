"""A build with no GPU code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model.base import Base, Kept
from torchkiln.model.extensions import Row
from torchkiln.model.record import Difference
from torchkiln.model.releases import Release
from torchkiln.model.targets import Target
from torchkiln.plan.choices import Profile
from torchkiln.plan.device import Need
from torchkiln.plan.draft import Conflict, Draft
from torchkiln.toolchain.device import DeviceTools
from torchkiln.toolchain.spec import ToolchainSpec
from torchkiln.wheel.device import DeviceRuntime

GB = 10**9
CPU_SECONDS = {"release": 12_000, "quick": 4_500}


class Cpu(Struct, frozen=True):
    tools = DeviceTools()
    runtime = DeviceRuntime()
    disk_bytes = 8 * GB
    compile_shards = 2
    usual_options = {"USE_MPS": "OFF"}
    own_words = re.compile(r"(?!)")

    def defaults(self, target: Target) -> Mapping[str, object]:
        return {}

    def check_tree(self, target: Target, tree: Path) -> None:
        pass

    def settle(self, shell: Shell, target: Target, draft: Draft) -> Target:
        for setting, value in (("cuda", target.cuda), ("arch", target.arch), ("cupti", target.cupti != "off")):
            if value:
                raise UsageError(
                    f"{setting} is set, but {target.name} is not a CUDA target",
                    "Leave it out, or build a CUDA target such as linux-cuda.",
                )
        return target

    def on_base(self, target: Target, draft: Draft) -> tuple[Target, Base]:
        message = f"a build on a base compiles only the libraries for CUDA, and {target.name} has none"
        raise Conflict(message, "Install the base as it is, or leave --base out.", [{"base": None}])

    def answers_of_bindings(self, target: Target) -> Mapping[str, str]:
        return {}

    def options(self, target: Target, profile: Profile) -> Mapping[str, str]:
        return {"USE_CUDA": "OFF"}

    def packages(self, target: Target, draft: Draft) -> Sequence[str]:
        return ()

    def libraries(
        self, target: Target, options: Mapping[str, str], draft: Draft, toolchain: ToolchainSpec
    ) -> Sequence[str]:
        return ()

    def differences(self, target: Target, release: Release) -> Iterable[Difference]:
        return ()

    def needs(self, shell: Shell, target: Target, *, cross: bool) -> Iterable[Need]:
        return ()

    def memory_per_job(self, profile: Profile, options: Mapping[str, str]) -> int:
        return 3 * GB

    def cpu_seconds(self, target: Target, profile: Profile, kept: Kept | None = None) -> int:
        return CPU_SECONDS[profile]

    def archs_beside(self, shell: Shell, torch: Subject, target: Target, spelled: str) -> tuple[str, ...]:
        raise UsageError("--arch is given, but this torch has no CUDA", "Leave it out, or give --torch a CUDA build.")

    def extension_archs(self, name: str, row: Row | None, target: Target, *, is_asked: bool) -> tuple[str, ...]:
        if row and row.needs_cuda:
            raise UsageError(f"{name} is made of CUDA kernels, and this torch has none", "Build it for a CUDA torch.")
        return ()
