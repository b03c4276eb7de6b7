"""What a wheel's repair asks of the device that it is built for."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import msgspec

from torchkiln.audit.subject import Subject
from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.model.targets import Target


class DeviceRuntime(msgspec.Struct, frozen=True):
    """The libraries that a Linux wheel takes from its vendor's wheels. These answers are for a device that has none."""

    opened_by_name: ClassVar[Sequence[str]] = ()
    """Those that torch needs, and does not link."""

    def supplier(self, library: str, target: Target) -> str | None:
        """Return the component whose wheel is to supply `library`."""
        return None

    def folders(self, components: Collection[str], target: Target) -> Sequence[str]:
        """Return where in site-packages their libraries lie."""
        return ()

    def requirements(
        self, linked: Mapping[str, Path | None], target: Target, versions: Mapping[str, str]
    ) -> Sequence[str]:
        """`linked` has a soname of each component, with its file if known. `versions` are by conda's names."""
        return ()

    def possible_requirements(self, target: Target, versions: Mapping[str, str]) -> Sequence[str]:
        """Return the lines that `requirements` may give, before anything is linked."""
        return ()

    def profiler_of(self, ctx: Context, torch: Subject, toolkit: Path | None) -> Mapping[str, Path]:
        """For ``--bundle-cupti``: each name that the loader asks for, with the file that answers."""
        raise UsageError(f"{torch.artifact.path.name} loads no shared CUPTI", "Leave --bundle-cupti out.")
