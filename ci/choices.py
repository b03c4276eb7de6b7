"""What a run builds: the settings of its steps, and the inputs of a manual run."""

import os
from typing import Any

import msgspec

from torchkiln import plan as planning
from torchkiln.devices import backends
from torchkiln.errors import UsageError
from torchkiln.model import config, sections
from torchkiln.model import targets as target_tables
from torchkiln.model.releases import release
from torchkiln.model.versions import numbers


class Inputs(msgspec.Struct, frozen=True):
    """``KILN_CHOICES``. An input that is left empty changes nothing."""

    release: str | None = None
    cuda: str | None = None
    arch: str | None = None
    python: str | None = None


def setting(name: str, default: str | None = None) -> str:
    """Settings come through the environment, so that no shell ever reads them."""
    value = os.environ.get(f"KILN_{name}") or default
    if value is None:
        raise UsageError(f"KILN_{name} is not set", "The workflows set it; docs/ci.md lists the settings.")
    return value


def target() -> target_tables.Target:
    return config.load().target(setting("TARGET"))


def targets() -> list[target_tables.Target]:
    """Those that ``KILN_TARGETS`` names, or all."""
    loaded, names = config.load(), setting("TARGETS", "").lower().replace(",", " ").split()
    return [loaded.target(name) for name in dict.fromkeys(names or loaded.targets)]


def section(of: target_tables.Target) -> sections.CiSettings:
    return config.load().ci.get(of.name, sections.CiSettings())


def pythons_of(version: str) -> list[str]:
    """The Pythons that a PyTorch release supports, less the free-threaded builds."""
    known = release(version).row.python
    return [f"3.{minor}" for minor in range(numbers(known.lowest)[1], numbers(known.highest)[1] + 1)]


def options(of: target_tables.Target) -> dict[str, str]:
    """The options of ``torchkiln build`` that every job of this target uses."""
    try:
        inputs = msgspec.json.decode(setting("CHOICES", "null"), type=Inputs | None) or Inputs()
    except msgspec.DecodeError as problem:
        raise UsageError(f"KILN_CHOICES cannot be read: {problem}", 'Write it as {"release": "2.9"}.') from problem
    given = {name: (value or "").strip() for name, value in msgspec.structs.asdict(inputs).items()}
    unused = () if of.backend == "cuda" else ("cuda", "arch")
    chosen = {name: value for name, value in given.items() if value and name not in unused}
    chosen |= {"profile": setting("PROFILE", "release"), "source": section(of).source}
    if chosen["profile"] == "release" and "python" not in chosen and not of.python:
        chosen["python"] = ",".join(pythons_of(backends.make_plan(of, of.platform, _overrides(chosen)).target.release))
    return chosen


def plan(of: target_tables.Target) -> planning.Plan:
    """The plan as the target's own runner will make it, whatever machine this is."""
    return backends.make_plan(of, of.platform, _overrides(options(of)))


def _overrides(chosen: dict[str, Any]) -> planning.Overrides:
    return planning.Overrides(**chosen)
