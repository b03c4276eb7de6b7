"""The packages that building, probing and testing a plan install, known before any of that begins."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from pyproject_hooks import BuildBackendHookCaller

from torchkiln import wheel
from torchkiln.build import _no_network, _pep517
from torchkiln.catalog.manylinux import numbers
from torchkiln.catalog.toolchains import toolkit_specs
from torchkiln.config import Suite
from torchkiln.core import _ambient, _scratch, console, files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import venvs
from torchkiln.fetch._wheels import Wanted
from torchkiln.formats._lock import CondaPackage
from torchkiln.plan import Plan
from torchkiln.toolchain import environment
from torchkiln.verify import probes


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
    if target.cuda and numbers(target.cuda) >= (12, 0) and not plan.toolchain.cuda_home:
        return [Conda("toolkit", toolkit_specs(target.cuda, target.platform.system))]
    return []


def python_to_build(plan: Plan, tree: Path) -> dict[str, Wanted]:
    requirements = tuple(_pep517.requirements(tree))
    return {f"build-{version}": Wanted(venvs.find_python(version), requirements) for version in plan.target.python}


def python_to_test(
    plan: Plan, tree: Path, suites: Mapping[str, Suite], toolchain: Iterable[Sequence[CondaPackage]]
) -> dict[str, Wanted]:
    """A suite's packages are chosen together with those of the probes, which ``test --probe`` adds.

    The libraries in `toolchain` decide which versions of NVIDIA's wheels ours will require.
    """
    versions: dict[str, str] = {}
    for packages in toolchain:
        versions = {package.name: package.version for package in packages} | versions
    own = (*_stated_by(tree, plan), *wheel.possible_requirements(plan.target, versions), *probes.REQUIREMENTS)
    sets = {"probe": own} | {f"suite-{name}": (*own, *suite.requirements) for name, suite in suites.items()}
    wanted = {}
    for version in plan.target.python:
        python = venvs.find_python(venvs.RUNNING_VERSION if plan.toolchain.cross else version)
        wanted |= {f"{name}-{version}": Wanted(python, lines) for name, lines in sets.items()}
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
