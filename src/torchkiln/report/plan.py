"""A plan, as ``build --dry-run`` shows it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from torchkiln.build import configure
from torchkiln.core import console
from torchkiln.core.units import format_size
from torchkiln.plan import Plan, official
from torchkiln.toolchain.install import cmake_settings

_PROVED = {
    "built": "torchkiln has built and tested PyTorch {} from its real source",
    "configured": "torchkiln has configured the real source of PyTorch {}, and has not built it",
    "planned": "the facts of PyTorch {} come from official wheels; torchkiln has not been run on its source",
}


class Forecast(Struct, frozen=True, kw_only=True):
    out: Path
    jobs: int
    seconds: float
    downloads: Sequence[str]
    """The source and the components that are not in the cache."""


def _summary(plan: Plan, out: Path) -> dict[str, Any]:
    target = plan.target
    return {
        "target": target.name,
        "platform": target.platform.name,
        "profile": plan.profile,
        "version": plan.version,
        "python": target.python,
        "cpu": target.cpu,
        "cuda": target.cuda,
        "arch": target.arch,
        "cupti": target.cupti,
        "proved": _PROVED[plan.release.pins.proved].format(target.release),
        "extensions": plan.overrides.extensions,
        "out": str(out),
    }


def as_json(plan: Plan, out: Path) -> dict[str, Any]:
    defines, env = cmake_settings(plan.toolchain, {})
    return {
        "schema": 1,
        **_summary(plan, out),
        "source": {key: getattr(plan.source, key) for key in ("kind", "release", "patches", "present")},
        "base": {"name": plan.base.name, "sha256": plan.base.sha256} if plan.base else None,
        "toolchain": plan.toolchain.summary(),
        "requirements": plan.requirements,
        "differs_from_official": official.differences(plan),
        "requested": plan.options,
        "defines": configure.defines_for(plan.options, defines),
        "environment": env,
    }


def as_text(plan: Plan, forecast: Forecast, *, verbose: bool = False) -> str:
    blocks = [_section(f"torch {plan.version} for {plan.target.name}", _overview(plan, forecast))]
    if differences := official.differences(plan):
        blocks.append(_section("the official wheel also has", {one.feature: one.effect for one in differences}))
    blocks.append(_section("toolchain", {name: ", ".join(specs) for name, specs in plan.toolchain.summary().items()}))
    listings = {"requirements": list(plan.requirements)}
    if verbose:
        defines, env = cmake_settings(plan.toolchain, {})
        listings["patches"] = list(plan.source.patches)
        listings["options"] = [f"{name}={value}" for name, value in plan.options.items()]
        listings["toolchain settings"] = [f"{name}={value}" for name, value in (defines | env).items()]
    blocks += ["\n  ".join([title, *lines]) for title, lines in listings.items() if lines]
    if not verbose:
        blocks.append("--verbose adds the patches and all that CMake is told.")
    return "\n\n".join(blocks)


def _overview(plan: Plan, forecast: Forecast) -> dict[str, str]:
    target, source = plan.target, plan.source
    rows = {"for": f"{target.platform.name}, Python {' '.join(target.python)}, profile {plan.profile}"}
    if target.cpu:
        rows["CPUs"] = f"{target.cpu} and later"
    if target.cuda:
        rows["GPUs"] = f"CUDA {target.cuda}, architectures {' '.join(target.arch)}, CUPTI {target.cupti}"
    if plan.overrides.extensions:
        rows["with"] = ", ".join(plan.overrides.extensions)
    rows["from"] = f"PyTorch {source.release}, source {source.kind}, {len(source.patches)} patches"
    if plan.base:
        rows["keeps"] = f"the {plan.base.kept} of {plan.base.name}"
    rows["proved"] = _PROVED[plan.release.pins.proved].format(target.release)
    # Later releases are larger than the one that was measured, and most have no unity groups.
    least, most = _roughly(forecast.seconds), _roughly(2 * forecast.seconds)
    rows["time"] = f"roughly {least} to {most} with {forecast.jobs} jobs and an empty compiler cache"
    rows["download"] = ", ".join(forecast.downloads) or "the source and the toolchain are here"
    rows["disk"] = f"up to {format_size(plan.device.disk_bytes)}"
    rows["into"] = str(forecast.out)
    return rows


def _roughly(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 3600 else f"{math.ceil(seconds / 300) * 5} min"


def _section(title: str, rows: Mapping[str, str]) -> str:
    first, *rest = rows.items()
    return f"{title}\n{console.table(first, rest, '  ')}"
