"""What planning and ``doctor`` ask of the device that a target computes on. `torchkiln.devices` has the answers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.model.base import Base, Kept
from torchkiln.model.extensions import Row
from torchkiln.model.record import Difference
from torchkiln.model.releases import Release
from torchkiln.model.targets import Target
from torchkiln.plan.choices import Profile
from torchkiln.plan.draft import Draft
from torchkiln.toolchain.device import DeviceTools
from torchkiln.toolchain.spec import ToolchainSpec
from torchkiln.wheel.device import DeviceRuntime


class Need(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "will be fetched", "warning", "missing"]
    detail: str
    remedy: str = ""


class Device(Protocol):
    @property
    def tools(self) -> DeviceTools: ...

    @property
    def runtime(self) -> DeviceRuntime: ...

    @property
    def disk_bytes(self) -> int:
        """For the toolchain, the source, the build tree, the compiler cache and the wheel."""

    @property
    def compile_shards(self) -> int:
        """How many jobs CI splits a compile into, unless ``[ci]`` says."""

    @property
    def usual_options(self) -> Mapping[str, str]:
        """CMake options that a target's flags may change."""

    @property
    def own_words(self) -> re.Pattern[str]:
        """It is found in the names of the options, macros and files that concern this device alone."""

    def defaults(self, target: Target) -> Mapping[str, object]:
        """Return what the device's own settings are if nobody chooses them."""

    def check_tree(self, target: Target, tree: Path) -> None:
        """Refuse a patched tree that cannot build for the target's hardware."""

    def settle(self, shell: Shell, target: Target, draft: Draft) -> Target:
        """Return `target` with the device's own settings defaulted and checked."""

    def on_base(self, target: Target, draft: Draft) -> tuple[Target, Base]:
        """Return the base that ``--base`` means, and `target` with the device's settings that follow from it."""

    def answers_of_bindings(self, target: Target) -> Mapping[str, str]:
        """Return what functions of ``torch._C`` must say of this build, where they are a base's."""

    def options(self, target: Target, profile: Profile) -> Mapping[str, str]:
        """Return the CMake options that follow from those settings."""

    def packages(self, target: Target, draft: Draft) -> Sequence[str]:
        """Return the requirements that the tree is told to add to its own."""

    def libraries(
        self, target: Target, options: Mapping[str, str], draft: Draft, toolchain: ToolchainSpec
    ) -> Sequence[str]:
        """Return the requirements for libraries that stay outside the wheel, as far as a plan can know them."""

    def differences(self, target: Target, release: Release) -> Iterable[Difference]:
        """Return the hardware that the official wheel serves, and this build does not."""

    def needs(self, shell: Shell, target: Target, *, cross: bool) -> Iterable[Need]:
        """Return what ``doctor`` says of this machine's hardware and driver."""

    def memory_per_job(self, profile: Profile, options: Mapping[str, str]) -> int:
        """Return bytes. The mean of a few jobs is what has to fit, as an out-of-memory kill is retried."""

    def cpu_seconds(self, target: Target, profile: Profile, kept: Kept | None = None) -> int:
        """Return what a cold build of PyTorch 2.6.0 roughly takes, as docs/status.md has it."""

    def archs_beside(self, shell: Shell, torch: Subject, target: Target, spelled: str) -> tuple[str, ...]:
        """Return what ``extension --arch`` means, and refuse hardware on which `torch` does not run."""

    def extension_archs(self, name: str, row: Row | None, target: Target, *, is_asked: bool) -> tuple[str, ...]:
        """Return the target's architectures that an extension has kernels for. One that `is_asked` is never dropped."""
