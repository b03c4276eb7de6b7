"""The packages that building, probing and testing a plan install, known before any of that begins."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.requirements import Requirement
from pyproject_hooks import BuildBackendHookCaller

from torchkiln import source
from torchkiln.build import backends, no_network
from torchkiln.build.extension import planned
from torchkiln.cache import conda, pypi, venvs
from torchkiln.cache.pypi import Wanted
from torchkiln.core import console, files, process, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.sections import Suite
from torchkiln.model.targets import Target
from torchkiln.plan import Plan
from torchkiln.plan.device import Device
from torchkiln.toolchain import environment, library_wheels
from torchkiln.toolchain.spec import ToolchainSpec
from torchkiln.verify import emulation, probes
from torchkiln.wheel import archive
from torchkiln.wheel.repair import repair_tools

LAYERS = "torch/nn"


def requirements_of(ctx: Context, plan: Plan, tree: source.Tree) -> Sequence[str]:
    """The Requires-Dist lines, less those of extras. The answer is kept in the cache."""
    kept = pypi.choice_file(ctx, tree.record.sha256, plan.version, plan.extra_requirements)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=list[str])
    ctx = ctx.taking_machines_tools(bool(plan.toolchain.site.tools))
    with temporary.folder(ctx.cache_dir / "venvs", "metadata") as work:
        python = venvs.ensure(
            ctx, work / "venv", venvs.find_python(ctx, plan.target.python[0]), backends.requirements(ctx, tree.path)
        )
        try:
            metadata = _metadata(ctx, plan, tree.path, python, work).read_bytes()
        except KilnError as problem:
            console.warn(f"the tree does not say what its wheel requires, so probes may need a network: {problem}")
            return plan.extra_requirements
    lines = archive.required_by(metadata)
    files.write_if_changed(kept, msgspec.json.encode(lines))
    return lines


def _metadata(ctx: Context, plan: Plan, tree: Path, python: Path, work: Path) -> Path:
    env = no_network.environment(environment.inherited(ctx.env)) | {
        "PYTORCH_BUILD_NUMBER": "1",
        "PYTORCH_BUILD_VERSION": plan.version,
        "PYTORCH_EXTRA_INSTALL_REQUIREMENTS": " | ".join(plan.extra_requirements),
    }
    if not backends.uses_scikit_build(tree):
        # The hook of PEP 517 runs `dist_info`, for which upstream's setup.py may compile everything first.
        # With `egg_info` it does not, but it writes into its tree.
        assert plan.source.origin is not None
        copy = source.prepare(ctx, plan.source.origin, plan.target, work / "src").path
        backends.forestall_nccl(copy)
        env |= {"USE_SYSTEM_LIBS": "1", "USE_SYSTEM_NCCL": "1"}  # Or it would look for submodules, and clone NCCL.
        process.run(ctx, [python, "setup.py", "egg_info", "--egg-base", work], cwd=copy, env=env)
        return next(work.glob("*.egg-info/PKG-INFO"))

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        process.run(ctx, cmd, cwd=tree, env={**env, **(extra_environ or {})})

    hooks = BuildBackendHookCaller(str(tree), backends.name_of(tree), runner=run, python_executable=str(python))
    return work / hooks.prepare_metadata_for_build_wheel(str(work), _allow_fallback=False) / "METADATA"


class Conda(NamedTuple):
    """The arguments of `conda.ensure`."""

    label: str
    specs: Sequence[str]
    subdir: str | None = None


def conda_packages(ctx: Context, one: Conda, upgrade: bool = False) -> conda.Packages:
    """Those of the lock or of this cache or, with `upgrade`, the newest that fit."""
    return conda.solve(ctx, one.specs, one.subdir) if upgrade else conda.packages_of(ctx, *one)


def python_packages(ctx: Context, one: Wanted, upgrade: bool = False) -> pypi.Packages:
    return pypi.solve(ctx, one) if upgrade else pypi.packages_of(ctx, one)


def conda_to_build(shell: Shell, plan: Plan) -> list[Conda]:
    toolchains = [one for spec in (plan.toolchain, *planned.toolchains(shell, plan)) for one in conda_of(spec)]
    return [*dict.fromkeys(toolchains), *(() if plan.toolchain.site.tools else conda_to_repair(plan.target))]


def conda_to_repair(target: Target) -> list[Conda]:
    return [Conda(label, specs) for label, specs in repair_tools(target).items()]


def conda_afterwards(plan: Plan) -> list[Conda]:
    """What probes, tests and ``package`` may install."""
    target, found = plan.target, []
    if plan.toolchain.cross:
        return [Conda(*one) for version in target.python for one in emulation.environments(version)]
    if plan.toolchain.site.tools:
        found += conda_to_repair(plan.target)
    for label, one in plan.device.tools.packages_afterwards(plan.toolchain, target).items():
        found.append(Conda(label, one.specs, one.subdir))
    return found


def python_to_build(ctx: Context, plan: Plan, tree: Path) -> dict[str, Wanted]:
    requirements = tuple(backends.requirements(ctx, tree))
    pythons = () if plan.toolchain.site.tools else plan.target.python
    wanted = {f"build-{version}": Wanted(venvs.find_python(ctx, version), requirements) for version in pythons}
    for number, spec in enumerate((plan.toolchain, *planned.toolchains(ctx, plan))):
        wanted |= {
            f"{name}-{number}" if number else name: one for name, one in wheels_of(ctx, plan.target, spec).items()
        }
    return wanted


def numpy_of(ctx: Context, tree: Path) -> list[str]:
    """The NumPy that the tree is built with. An old release does not work with a later one."""
    return [line for line in backends.requirements(ctx, tree) if Requirement(line).name.lower() == "numpy"] or ["numpy"]


def python_to_try(ctx: Context, plan: Plan, tree: source.Tree) -> dict[str, Wanted]:
    """What a build with a network leaves in the cache for its own probes, which is less than `fetch` gets."""
    numpy = numpy_of(ctx, tree.path) if (tree.path / LAYERS).is_dir() else []
    lines = (
        *requirements_of(ctx, plan, tree),
        *vendor_lines(ctx, plan.device, plan.target, plan.toolchain, upgrade=False),
        *numpy,
    )
    return {version: Wanted(venvs.find_python(ctx, version), lines) for version in plan.target.python if lines}


def python_afterwards(
    ctx: Context, plan: Plan, tree: source.Tree, suites: Mapping[str, Suite], upgrade: bool = False
) -> dict[str, Wanted]:
    """What is installed beside the wheel, to probe it, to run `suites` and to build extensions.

    Each set is chosen together with the packages of the probes, which may run in the same environment.
    """
    own = (
        *requirements_of(ctx, plan, tree),
        *vendor_lines(ctx, plan.device, plan.target, plan.toolchain, upgrade),
        *probes.REQUIREMENTS,
    )
    sets = {"probe": own} | {f"suite-{name}": (*own, *suite.requirements) for name, suite in suites.items()}
    if toolchains := planned.toolchains(ctx, plan):
        linked = (line for spec in toolchains for line in vendor_lines(ctx, plan.device, plan.target, spec, upgrade))
        sets["extensions"] = (*own, *linked, *planned.requirements(ctx, plan))
    wanted = {}
    for version in plan.target.python:
        for name, lines in sets.items():
            wanted[f"{name}-{version}"] = (
                venvs.for_platform(ctx, lines, emulation.uv_options(version))
                if plan.toolchain.cross
                else Wanted(venvs.find_python(ctx, version), lines)
            )
    return wanted


def conda_of(spec: ToolchainSpec) -> list[Conda]:
    return [Conda(label, tuple(one.specs), one.subdir) for label, one in spec.packages.items()]


def wheels_of(ctx: Context, target: Target, spec: ToolchainSpec) -> dict[str, Wanted]:
    platform = target.platform
    return {
        name: venvs.for_platform(ctx, lines, library_wheels.installer_options(lines, platform.machine, platform.system))
        for name, lines in spec.wheels.items()
    }


def vendor_lines(ctx: Context, device: Device, target: Target, spec: ToolchainSpec, upgrade: bool) -> Sequence[str]:
    """The versions of a toolchain's libraries decide which of the vendor's wheels ours will require."""
    names = device.tools.conda_names(target)
    if not names:
        return []
    packages = (package for one in reversed(conda_of(spec)) for package in conda_packages(ctx, one, upgrade))
    wheels = (
        package for one in wheels_of(ctx, target, spec).values() for package in python_packages(ctx, one, upgrade)
    )
    versions = {package.name: package.version for package in packages}
    versions |= {names[package.name]: package.version for package in wheels if package.name in names}
    return device.runtime.possible_requirements(target, versions)
