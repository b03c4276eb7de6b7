"""What a build is."""

from pathlib import Path

from msgspec import Struct

from torchkiln.audit.findings import Policy
from torchkiln.model import releases
from torchkiln.model.base import Base
from torchkiln.model.releases import Release
from torchkiln.model.targets import Target
from torchkiln.plan.choices import Overrides, Profile
from torchkiln.plan.device import Device
from torchkiln.source import Origin
from torchkiln.toolchain.spec import ToolchainSpec


class SourceSpec(Struct, frozen=True, kw_only=True):
    kind: str
    """``submodule``, ``mirror`` or ``path``; or ``auto`` while the choice depends on the network."""
    release: str
    patches: tuple[str, ...]
    present: bool
    """Whether the source is on this machine already."""
    folder: Path | None = None
    """The user's folder, or a checkout as it was last fetched."""
    origin: Origin | None = None
    """The unpatched tree, once it has been fetched."""
    sought: str | None = None
    """The release to fetch. A checkout that was moved to another one is still found under this."""
    official_base: Base | None = None
    """The wheel of ``--base official``, once it has been fetched."""

    @property
    def settled(self) -> bool:
        return self.origin is not None


class Plan(Struct, frozen=True, kw_only=True):
    """What is built. Every check that needs no download has passed."""

    target: Target
    """With the overrides applied, and its architectures and Pythons in one spelling."""
    overrides: Overrides
    device: Device
    version: str
    source: SourceSpec
    toolchain: ToolchainSpec
    options: dict[str, str]
    """CMake option to ``ON``, ``OFF``, ``if-available`` or a value."""
    policy: Policy
    """What the audit holds the wheel to."""
    extra_requirements: tuple[str, ...]
    """What the wheel requires beside the tree's own list."""
    warnings: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    """The wheel's Requires-Dist lines that are known before the build, `extra_requirements` among them."""
    base: Base | None = None
    unavailable: tuple[str, ...] = ()
    """The options that are ``if-available``, and whose source or library this build is known to lack."""

    @property
    def release(self) -> Release:
        """The facts that the plan was held to."""
        return releases.release(self.target.release)

    @property
    def profile(self) -> Profile:
        return self.overrides.profile
