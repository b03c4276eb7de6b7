"""Write and read ``torchkiln.lock``."""

from msgspec.structs import replace

from torchkiln.commands.context import in_context
from torchkiln.inputs import locking, needs, obtain
from torchkiln.model import lockfile
from torchkiln.model.context import Context
from torchkiln.model.lockfile import Lock
from torchkiln.plan import Plan
from torchkiln.toolchain import hosts


@in_context
def lock(ctx: Context, plan: Plan, *, upgrade: bool = False) -> Lock:
    """Record the plan's source, and every package that its build, its probes and the suites install.

    The packages are those that this cache's builds use, so that the lock describes what was tried. With `upgrade`
    they are the newest that fit. The entry goes into ``torchkiln.lock``, beside those of other targets.
    """
    lockfile.read(ctx.folder / lockfile.FILE_NAME)  # A file that must be left alone is refused before the work.
    hosts.check(plan.target, ctx.config.host())
    plan = obtain.settle(ctx, plan)
    environments = (*needs.conda_to_build(ctx, plan), *needs.conda_afterwards(plan))
    with obtain.patched(ctx, plan) as tree:
        wanted = needs.python_to_build(ctx, plan, tree.path)
        wanted |= needs.python_afterwards(ctx, plan, tree, ctx.config.suites, upgrade)
    source = replace(locking.source_of(plan, tree), extensions=locking.extensions_of(ctx, plan))
    made = replace(locking.entry(ctx, source, environments, wanted, upgrade=upgrade), base=locking.base_of(plan))
    locking.write(ctx, plan.target.name, made)
    return made


@in_context
def read_lock(ctx: Context, target: str) -> Lock:
    """What ``torchkiln.lock`` in the working folder holds for `target`."""
    return locking.read_lock(ctx, target)
