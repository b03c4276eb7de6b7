"""The packages that building, probing and testing a plan install, known before any of that begins."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from pyproject_hooks import BuildBackendHookCaller

from torchkiln import wheel
from torchkiln.build import _no_network, _pep517
from torchkiln.catalog import nvidia
from torchkiln.catalog.manylinux import numbers
from torchkiln.catalog.toolchains import toolkit_specs
from torchkiln.config import Suite
from torchkiln.core import _ambient, _scratch, console, files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import _wheels, venvs
from torchkiln.fetch._wheels import Wanted
from torchkiln.formats._lock import CondaPackage
from torchkiln.plan import Plan
from torchkiln.toolchain import _nvidia_wheels, environment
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
    return wanted | _nvidia(plan)


def _nvidia(plan: Plan) -> dict[str, Wanted]:
    return {
        name: venvs.for_platform(lines, _nvidia_wheels.installer_options(lines, plan.target.platform.machine))
        for name, lines in plan.toolchain.wheels.items()
    }


def python_to_test(
    plan: Plan,
    tree: Path,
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
    for one in _nvidia(plan).values():
        names = {row.distribution(numbers(plan.target.cuda or "")[0]): row.conda for row in nvidia.libraries()}
        versions |= {names[found.name]: found.version for found in choose(one) if found.name in names}
    own = (*_stated_by(tree, plan), *wheel.possible_requirements(plan.target, versions), *probes.REQUIREMENTS)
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


def _stated_by(tree: Path, plan: Plan) -> Iterable[str]:
    """What the wheel of `tree` will require, as its build back end says."""
    env = _no_network.environment(environment.inherited(_ambient.env())) | {
        "PYTORCH_BUILD_NUMBER": "1",
        "PYTORCH_BUILD_VERSION": plan.version,
        "PYTORCH_EXTRA_INSTALL_REQUIREMENTS": " | ".join(plan.extra_requirements),
    }

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        process.run(cmd, cwd=tree, env={**env, **(extra_environ or {})})

    with _scratch.folder(files.cache_dir() / "venvs", "metadata") as work:
        python = venvs.ensure(work / "venv", venvs.find_python(plan.target.python[0]), _pep517.requirements(tree))
        hooks = BuildBackendHookCaller(str(tree), _pep517.backend_of(tree), runner=run, python_executable=str(python))
        try:
            info = work / hooks.prepare_metadata_for_build_wheel(str(work), _allow_fallback=False)
        except KilnError as problem:
            console.warn(f"the tree does not say what its wheel requires, so probes may need a network: {problem}")
            return plan.extra_requirements
        lines = parse_email((info / "METADATA").read_bytes())[0].get("requires_dist", [])
    return [line for line in lines if "extra" not in str(Requirement(line).marker)]
