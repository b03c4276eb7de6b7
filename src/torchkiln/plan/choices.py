"""What a user chooses beside the target: changes to what is built, and how one run of the build goes."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from torchkiln.core.units import Shard
from torchkiln.model.targets import CuptiMode, Flag

Profile = Literal["release", "quick"]


class Overrides(Struct, frozen=True, kw_only=True):
    """What one build changes in its target. Each field is an option of ``torchkiln build``; None changes nothing."""

    profile: Profile = "release"
    python: str | None = None
    """Versions, such as ``3.12,3.13``."""
    cpu: str | None = None
    """The oldest processor that the wheel runs on, such as ``x86-64-v3``."""
    cuda: str | None = None
    cuda_home: Path | None = None
    arch: str | None = None
    """Capabilities or names of GPUs, such as ``8.0 9.0+PTX``."""
    cupti: CuptiMode | None = None
    options: dict[str, Flag] = {}
    """CMake options, as ``--set`` gives them."""
    source: str | None = None
    """``submodule``, ``mirror``, ``auto``, or the path of a tree or a tarball. None is the lock's, or ``submodule``."""
    ref: str | None = None
    base: str | None = None
    """``official`` or the path of a wheel, whose CPU libraries are kept."""
    release: str | None = None
    """``2.9.1``, ``2.9`` for its newest, or ``latest``. ``2.17.0.dev20261230`` versions `ref` or `source` so."""
    nightly: bool = False
    """Whether the version is ``X.Y.Z.devYYYYMMDD``, by the day of the source's commit."""
    local_version: str | None = None
    toolchain: str | None = None
    """``conda`` for the pinned packages, or ``system`` for the machine's compiler and libraries."""
    extensions: tuple[str, ...] = ()
    """``--with``: the extensions to build against each wheel, each as ``NAME[==VERSION][:VARIABLE=VALUE]...``."""


def parse_extensions(lists: Iterable[str]) -> tuple[str, ...]:
    """The items of texts such as ``TorchVision, torchaudio == 2.11.0``, each once."""
    text = re.sub(r"\s*==\s*", "==", " ".join(lists))
    items = (item.partition(":") for item in text.replace(",", " ").split())
    return tuple(dict.fromkeys(f"{project.lower()}{colon}{settings}" for project, colon, settings in items))


class Run(Struct, frozen=True, kw_only=True):
    """How a plan is carried out. Each field is an option of ``torchkiln build``."""

    out: Path | None = None
    """By default ``dist/TARGET``."""
    build_dir: Path | None = None
    jobs: int | None = None
    time_budget: float | None = None
    """In seconds. When they are spent, the build raises `BudgetSpent`, and the same call continues it."""
    shard: Shard | None = None
    stop_after: Literal["source", "configure", "generate"] | None = None
    batch: bool = True
    """Whether sources are compiled in unity groups."""
    unproved_batches: bool = False
    """Whether the groups are those that an analysis proposes, and not those that a compiler has proved."""
    keep_going: bool = False
    locked: bool = False
    """Obey ``torchkiln.lock``, and refuse if it is out of date."""
    offline: bool = False
    """Open no connection; all comes from the cache."""

    @property
    def makes_wheels(self) -> bool:
        return not self.stop_after and not self.shard
