"""The entry of ``torchkiln.lock`` for an extension that is built by itself."""

from functools import partial

from packaging.requirements import Requirement

from torchkiln.build.extension import job, setting
from torchkiln.build.extension import source as extension_source
from torchkiln.cache import conda, pypi, rules, venvs
from torchkiln.commands.context import in_context
from torchkiln.commands.extension_plan import ExtensionPlan
from torchkiln.errors import UsageError
from torchkiln.inputs import locking, needs
from torchkiln.inputs.obtain import Steps, wheel_steps
from torchkiln.model import lockfile
from torchkiln.model.context import Context
from torchkiln.model.lockfile import Lock
from torchkiln.verify import probes

_REMEDY = "Run the same command with --lock in place of --locked."


def _entry_name(plan: ExtensionPlan) -> str:
    """No target can have this name."""
    return f"extension:{plan.source.name}"


def _packages(
    ctx: Context, plan: ExtensionPlan, source: extension_source.Source
) -> tuple[list[needs.Conda], dict[str, pypi.Wanted]]:
    """Return all that building the extension and importing it install."""
    target, torch = plan.target, plan.torch
    spec = setting.toolchain_for(ctx, target, setting.settle_options(source.row, target, plan.given)[1], plan.cuda_home)
    python, to_build = torch.python or venvs.find_python(ctx, target.python[0]), job.requirements(ctx, source)
    to_import = [*source.requires(), *needs.vendor_lines(ctx, plan.device, target, spec, upgrade=False)]
    if torch.python:  # The environment lends what it has.
        lent = torch.distributions(ctx)
        sets = {"build": to_build, "import": [line for line in to_import if Requirement(line).name not in lent]}
    else:
        sets = {"build": [*torch.requirements(), *to_build, *to_import, *probes.REQUIREMENTS]}
    wanted = {name: pypi.Wanted(python, tuple(lines)) for name, lines in sets.items() if lines}
    return [*needs.conda_of(spec), *needs.conda_to_repair(target)], wanted | needs.wheels_of(ctx, target, spec)


def _source_entry(ctx: Context, plan: ExtensionPlan, source: extension_source.Source) -> lockfile.Source:
    return lockfile.Source(kind="extension", release=str(plan.torch.version), sha256=source.digest(ctx))


@in_context
def lock_extension(ctx: Context, plan: ExtensionPlan) -> Lock:
    """Record the extension's source and packages, and put them into the cache for a build with no network."""
    lockfile.read(ctx.folder / lockfile.FILE_NAME)  # A file that must be left alone is refused before the work.
    source = extension_source.obtain(ctx, plan.source)
    environments, wanted = _packages(ctx, plan, source)
    made = locking.entry(ctx, _source_entry(ctx, plan, source), environments, wanted)
    locking.write(ctx, _entry_name(plan), made)
    obtain(ctx.obeying(lock=made), plan, source)
    return made


def read(ctx: Context, plan: ExtensionPlan) -> Lock:
    path = ctx.folder / lockfile.FILE_NAME
    found = lockfile.read(path).get(_entry_name(plan))
    if found is None:
        raise UsageError(f"{path} has no entry for the extension {plan.source.name}", _REMEDY)
    return found


def obtain(ctx: Context, plan: ExtensionPlan, source: extension_source.Source) -> None:
    """Hold the plan to the lock that is in force, and get its packages before anything is compiled."""
    lock = ctx.lock
    assert lock is not None
    try:
        if (lock.host, lock.source.release) != (locking.host_of(ctx), str(plan.torch.version)):
            raise rules.OutOfDate(lock, f"it is for torch {lock.source.release} on {lock.host}")
        if lock.source != _source_entry(ctx, plan, source):
            raise rules.OutOfDate(lock, f"it names another source for {source.name}")
        environments, wanted = _packages(ctx, plan, source)
        locking.check_packages(ctx, environments, wanted.values())
    except rules.OutOfDate as problem:
        problem.remedy = _REMEDY
        raise
    installs: Steps = [partial(conda.ensure, ctx, *one) for one in environments]
    rules.each([*installs, *wheel_steps(ctx, wanted)])
