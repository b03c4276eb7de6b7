"""What a run builds: the settings of its steps, and the inputs of a manual run."""

import os
from collections.abc import Mapping
from typing import Any

from ci import form
from torchkiln import api
from torchkiln import plan as planning
from torchkiln.core import resources
from torchkiln.devices import backends
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import config, sections
from torchkiln.model import targets as target_tables
from torchkiln.model.base import OFFICIAL
from torchkiln.model.releases import release
from torchkiln.model.versions import version_of
from torchkiln.plan.choices import parse_extensions
from torchkiln.source import checkouts, series

# For the system and GitHub's agent. A runner whose agent is starved is lost, with all that the job has compiled.
RESERVED_BYTES = 10**9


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
    return [f"3.{minor}" for minor in range(version_of(known.lowest).minor, version_of(known.highest).minor + 1)]


def filled_in() -> dict[str, str]:
    """The fields of the form that are not empty. A run for a tag has none."""
    return form.read(setting("CHOICES", "null"))


def _chosen(of: target_tables.Target) -> dict[str, str]:
    """By the fields of `Overrides`. Every job works this out again, and must come to the same."""
    unused = () if of.backend == "cuda" else ("cuda", "arch")
    chosen = {name: value for name, value in filled_in().items() if name not in unused}
    chosen |= {"profile": setting("PROFILE", "release"), "source": section(of).source}
    is_open = "release" not in chosen and "release" in of.defaulted and chosen["source"] == "submodule"
    if is_open and chosen.keys() & {"cuda", "arch"}:
        suitable = form.suitable_release(lambda version: _plan(of, {**chosen, "release": version}))
        chosen |= {"release": suitable} if suitable else {}
    if chosen["profile"] == "release" and "python" not in chosen and not of.python:
        chosen["python"] = ",".join(pythons_of(_plan(of, chosen).target.release))
    if "arch" in chosen and _is_served_by_a_base(of, chosen):
        chosen["base"] = OFFICIAL
    return chosen


def _is_served_by_a_base(of: target_tables.Target, chosen: Mapping[str, str]) -> bool:
    """Whether the official wheel's CPU libraries are those that this fork would compile."""
    try:
        made = _plan(of, {**chosen, "base": OFFICIAL})
    except KilnError:
        return False
    version = made.target.release
    ctx = api.load()
    is_upstreams = chosen["source"] == "submodule" and checkouts.holds_a_known_release(ctx, version)
    return is_upstreams and all(
        entry.is_shipped for entry in series.load(ctx, version).select(made.target, "submodule")
    )


def options(of: target_tables.Target) -> dict[str, str]:
    """The options of ``torchkiln build`` that every job of this target uses."""
    return {form.OPTIONS.get(name, name): value for name, value in _chosen(of).items()}


def plan(of: target_tables.Target) -> planning.Plan:
    """The plan as the target's own runner will make it, whatever machine this is."""
    return _plan(of, _chosen(of))


def _plan(of: target_tables.Target, chosen: Mapping[str, Any]) -> planning.Plan:
    fields = {**chosen, "extensions": parse_extensions([chosen.get("extensions", "")])}
    return backends.make_plan(api.load(), of, of.platform, planning.Overrides(**fields))


def jobs(of: target_tables.Target) -> int | None:
    """How many compiles run at once. None leaves that to the build."""
    stated = section(of).jobs
    if stated or os.environ.get("RUNNER_ENVIRONMENT") != "github-hosted":
        return stated
    made = plan(of)
    fitting = (resources.memory_bytes() - RESERVED_BYTES) // made.device.memory_per_job(made.profile, made.options)
    return max(1, min(resources.cores(), fitting))
