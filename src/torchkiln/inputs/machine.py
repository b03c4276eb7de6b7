"""What a build with the machine's tools needs of the machine."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from packaging.requirements import Requirement

from torchkiln import source
from torchkiln.build import backends
from torchkiln.build.extension import planned
from torchkiln.cache import installed, venvs
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.inputs import needs
from torchkiln.model import releases
from torchkiln.model.context import Context
from torchkiln.plan import Plan
from torchkiln.toolchain import environment, supplied

Searches = Mapping[str, Callable[[], object]]
"""By the name of a need. Each returns what it found, or raises."""


def components(shell: Shell, plan: Plan) -> Searches:
    env = environment.inherited(shell.env)
    search = partial(supplied.find, shell, spec=plan.toolchain, target=plan.target, options=plan.options, env=env)
    return {name: partial(search, name) for name in plan.toolchain.site.components}


def python_packages(shell: Shell, plan: Plan, requirements: list[str]) -> Searches:
    return {f"packages of Python {one}": partial(_packages, shell, one, requirements) for one in plan.target.python}


def expected_requirements(plan: Plan) -> list[str]:
    """What the release builds with. Only its tree can tell more."""
    return backends.of_any_version(releases.release(plan.target.release).row.backend != "setuptools")


def _packages(shell: Shell, version: str, requirements: list[str]) -> str:
    python = venvs.installed_python(shell, version)
    if python is None:
        raise KilnError(f"Python {version} is not installed", f"Debian's package is python{version}-dev.")
    packages = installed.of(shell, python)
    packages.require(requirements)
    return ", ".join(map(str, packages.folders))


def refuse_if_lacking(searches: Searches) -> None:
    """One error names all that the machine lacks."""
    problems = []
    for search in searches.values():
        try:
            search()
        except KilnError as problem:
            problems.append(problem)
    if problems:
        listed = "".join(f"\n  {problem.message}" for problem in problems)
        remedies = dict.fromkeys(problem.remedy or "" for problem in problems)
        raise KilnError(f"the build takes its tools from this machine, where:{listed}", "\n".join(remedies))


def check(ctx: Context, plan: Plan, tree: source.Tree, *, probes: bool) -> None:
    """With `probes`, what the finished wheel imports and its extensions need must be there too."""
    tools = {name: search for name, search in components(ctx, plan).items() if name in plan.toolchain.site.tools}
    requirements = backends.requirements(ctx, tree.path)
    if probes:
        requirements += planned.requirements(ctx, plan)
    refuse_if_lacking({**tools, **python_packages(ctx, plan, requirements)})
    if not probes:
        return
    libraries = [line for line in plan.requirements if line not in plan.extra_requirements]
    try:
        refuse_if_lacking(python_packages(ctx, plan, libraries))
    except KilnError as problem:
        problem.remedy = "The wheel would load NVIDIA's libraries from those. Set toolchain.bundle = false."
        raise
    refuse_if_lacking(python_packages(ctx, plan, list(_imported(ctx, plan, tree))))


def _imported(ctx: Context, plan: Plan, tree: source.Tree) -> Iterator[str]:
    """The tree's own requirements, in any version: a distribution has one of each, and the probes try it."""
    added = {Requirement(line).name for line in plan.extra_requirements}
    for requirement in map(Requirement, needs.requirements_of(ctx, plan, tree)):
        if requirement.name not in added:
            yield f"{requirement.name}; {requirement.marker}" if requirement.marker else requirement.name
