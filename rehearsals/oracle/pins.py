"""Every package that a plan names exists, for the plan's Python and platform."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from ci.choices import pythons_of
from rehearsals.oracle import index
from torchkiln import api
from torchkiln.cache import conda
from torchkiln.devices import backends
from torchkiln.errors import KilnError, UsageError
from torchkiln.inputs import needs
from torchkiln.model import releases
from torchkiln.model.toolchains import tables
from torchkiln.model.versions import version_of

# A plan for another machine may name a toolkit that is not here.
_OWN_TOOLKIT = Path("/absent/cuda")


def _plans(ctx: api.Context, release: releases.Release) -> Iterator[api.Plan]:
    """Those of each target with each official toolkit and each Python. One that is refused names nothing."""
    for target in ctx.config.targets.values():
        for cuda in release.row.cuda.official if target.backend == "cuda" else [None]:
            home = _OWN_TOOLKIT if cuda and version_of(cuda) < Version("12.0") else None
            for python in (*pythons_of(release.version), *release.row.python.free_threaded):
                overrides = api.Overrides(release=release.version, cuda=cuda, cuda_home=home, python=python)
                try:
                    yield backends.make_plan(ctx, target, target.platform, overrides)
                except UsageError:
                    if cuda in (None, release.row.cuda.default):
                        raise


@cache
def _unsolved(specs: tuple[str, ...], subdir: str) -> str | None:
    try:
        conda.solve(api.load(), specs, subdir)
    except KilnError as problem:
        return f"on {subdir}, {problem.message.splitlines()[0]}"
    return None


def check(ctx: api.Context, version: str, *, every_channel: bool) -> Iterator[str]:
    release = releases.release(version)
    for plan in _plans(ctx, release):
        target, python = plan.target, plan.target.python[0]
        lines = [*plan.requirements, *(line for group in plan.toolchain.wheels.values() for line in group)]
        lines += tables().backend if release.row.backend == "scikit-build-core" else ()
        is_default = target.platform.name == "linux-x86_64" and target.cuda in (None, release.row.cuda.default)
        if is_default or every_channel:
            for packages in plan.toolchain.packages.values():
                yield from filter(None, [_unsolved(packages.specs, packages.subdir or target.platform.conda_subdir)])
        if is_default and python == release.row.python.lowest:
            lines += needs.vendor_lines(ctx, plan.device, plan.target, plan.toolchain, upgrade=False)
        for requirement in map(Requirement, lines):
            is_wanted = index.applies(requirement, python, target.platform)
            if is_wanted and not index.offers(requirement, python, target.platform):
                yield f"{target.name} with Python {python} names {requirement}, which the index does not have"
