"""What the user asks of one run, and how the command line changes a target."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.config import Flag, Platform, Target
from torchkiln.errors import UsageError
from torchkiln.units import Shard

Profile = Literal["release", "quick"]


class CacheSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The ``[cache]`` section."""

    max_size: str = "20G"
    remote: str | None = None
    read_only: bool = False
    distcc_hosts: str | None = None


class Request(msgspec.Struct, frozen=True, kw_only=True):
    target: Target
    """With the options of the command line laid over it."""
    host: Platform | None
    out: Path
    profile: Profile = "release"
    arch_given: bool = False
    cuda_home: Path | None = None
    source: str = "auto"
    ref: str | None = None
    jobs: int | None = None
    time_budget: float | None = None
    shard: Shard | None = None
    stop_after: Literal["source", "configure"] | None = None
    build_dir: Path | None = None
    batch: bool = True
    keep_going: bool = False
    cache: CacheSettings = CacheSettings()

    @property
    def cross(self) -> bool:
        return self.host is not None and self.host.name in self.target.platform.cross_from


def parse_assignments(assignments: Sequence[str]) -> dict[str, Flag]:
    """``--set`` words. CMake's own spelling, ``-DNAME:BOOL=ON``, is understood too."""
    flags: dict[str, Flag] = {}
    for word in assignments:
        match = re.fullmatch(r"\s*(?:-D)?([^=:\s]+)(?::[A-Z]+)?\s*=(.*)", word, re.DOTALL)
        if not match:
            raise UsageError(f"--set {word!r} is not NAME=VALUE", "Write it as in --set USE_MKLDNN=OFF.")
        flags[match[1].upper() if match[1].islower() else match[1]] = match[2].strip()
    return flags
