"""The packages that building, probing and testing a plan install, known before any of that begins."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchkiln import source, wheel
from torchkiln.api import _requires
from torchkiln.build import _pep517
from torchkiln.catalog import nvidia
from torchkiln.catalog.manylinux import numbers
from torchkiln.catalog.toolchains import toolkit_specs
from torchkiln.config import Suite
from torchkiln.fetch import _wheels, venvs
from torchkiln.fetch._wheels import Wanted
from torchkiln.formats._lock import CondaPackage
from torchkiln.plan import Plan
from torchkiln.toolchain import _nvidia_wheels
from torchkiln.verify import emulation, probes


class Conda(NamedTuple):
    """The arguments of `conda.ensure`."""

    label: str
    specs: Sequence[str]
    subdir: str | None = None


def conda_to_build(plan: Plan) -> list[Conda]:
    return [
        *(Conda(label, one.specs, one.subdir) for label, one in plan.toolchain.packages.items()),
        *(Conda(label, specs) for label, specs in wheel.repair_tools(plan.target).items()),
    ]


def conda_to_test(plan: Plan) -> list[Conda]:
    target = plan.target
    if plan.toolchain.cross:
        return [Conda(*one) for version in target.python for one in emulation.environments(version)]
    if target.cuda and numbers(target.cuda) >= (12, 0) and not plan.toolchain.cuda_home:
        return [Conda("toolkit", toolkit_specs(target.cuda, target.platform.system))]
    return []


def python_to_build(plan: Plan, tree: Path) -> dict[str, Wanted]:
    requirements = tuple(_pep517.requirements(tree))
    wanted = {f"build-{version}": Wanted(venvs.find_python(version), requirements) for version in plan.target.python}
    return wanted | _toolchain_wheels(plan)


def _toolchain_wheels(plan: Plan) -> dict[str, Wanted]:
    platform = plan.target.platform
    return {
        name: venvs.for_platform(lines, _nvidia_wheels.installer_options(lines, platform.machine, platform.system))
        for name, lines in plan.toolchain.wheels.items()
    }


def python_to_test(
    plan: Plan,
    tree: source.Tree,
    suites: Mapping[str, Suite],
    toolchain: Iterable[Sequence[CondaPackage]],
    choose: Callable[[Wanted], _wheels.Packages] = _wheels.packages_of,
) -> dict[str, Wanted]:
    """A suite's packages are chosen together with those of the probes, which ``test --probe`` adds.

    The libraries in `toolchain`, and the toolkit's wheels that `choose` gives, decide what ours will require.
    """
    versions: dict[str, str] = {}
    for packages in toolchain:
        versions = {package.name: package.version for package in packages} | versions
    if plan.target.cuda:
        names = {row.distribution(numbers(plan.target.cuda)[0]): row.conda for row in nvidia.libraries()}
        chosen = (package for one in _toolchain_wheels(plan).values() for package in choose(one))
        versions |= {names[package.name]: package.version for package in chosen if package.name in names}
    own = (*_requires.of(plan, tree), *wheel.possible_requirements(plan.target, versions), *probes.REQUIREMENTS)
    sets = {"probe": own} | {f"suite-{name}": (*own, *suite.requirements) for name, suite in suites.items()}
    wanted = {}
    for version in plan.target.python:
        for name, lines in sets.items():
            wanted[f"{name}-{version}"] = (
                venvs.for_platform(lines, emulation.uv_options(version))
                if plan.toolchain.cross
                else Wanted(venvs.find_python(version), lines)
            )
    return wanted
