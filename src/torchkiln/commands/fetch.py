"""Fill the cache for a machine that has no network."""

from collections.abc import Sequence
from functools import partial

from torchkiln.cache import conda, rules
from torchkiln.commands.context import in_context
from torchkiln.inputs import locking, needs, obtain
from torchkiln.model.context import Context
from torchkiln.model.lockfile import Lock
from torchkiln.plan import Plan
from torchkiln.toolchain import hosts
from torchkiln.verify.upstream.judge import load_suite


@in_context
def fetch(
    ctx: Context, plan: Plan, *, lock: Lock | None = None, offline: bool = False, suites: Sequence[str] = ()
) -> Plan:
    """Put into the cache all that building and probing the plan need, and running `suites`. Damage is repaired.

    With `lock`, which `read_lock` gives, exactly its packages are fetched. With `offline` the cache is only
    checked, and the error names all that it lacks. Return the plan for the source as it turned out to be.
    """
    chosen = {name.lower(): load_suite(ctx.config, name) for name in suites}
    hosts.check(plan.target, ctx.config.host())
    ctx = ctx.obeying(offline=offline, lock=lock)
    plan = obtain.with_source(ctx, plan, partial(_conda_for_all, ctx))
    with obtain.patched(ctx, plan) as tree:
        locking.check_tree(ctx, plan, tree)
        wanted = needs.python_to_build(ctx, plan, tree.path)
        locking.check_packages(ctx, needs.conda_to_build(ctx, plan), wanted.values())
        steps: obtain.Steps = [
            partial(locking.check_extensions, ctx, plan),
            *_conda_for_all(ctx, plan),
            *obtain.wheel_steps(ctx, wanted),
            partial(obtain.wheels_afterwards, ctx, plan, tree, chosen),
        ]
        rules.each(steps)
    return plan


def _conda_for_all(ctx: Context, plan: Plan) -> obtain.Steps:
    def with_archives(one: needs.Conda) -> None:
        records = conda.ensure(ctx, *one).records
        if not ctx.offline:  # With these, a machine that has no network can repair its prefixes.
            conda.download_all(ctx, records)

    return [partial(with_archives, one) for one in (*needs.conda_to_build(ctx, plan), *needs.conda_afterwards(plan))]
