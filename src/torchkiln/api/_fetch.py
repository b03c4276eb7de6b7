"""Fill the cache for a machine that has no network."""

from collections.abc import Sequence
from functools import partial

from torchkiln.api import _locking, _needs, _obtain
from torchkiln.api._context import Context, in_context
from torchkiln.fetch import _conda_packages, _rules, conda
from torchkiln.formats._lock import Lock
from torchkiln.plan import Plan
from torchkiln.toolchain import hosts
from torchkiln.verify.upstream.suites import load_suite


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
    with _rules.obeying(offline=offline, lock=lock):
        plan = _obtain.with_source(ctx, plan, _conda_for_all)
        with _obtain.patched(plan) as tree:
            _locking.check_tree(plan, tree)
            wanted = _needs.python_to_build(plan, tree.path)
            _locking.check_packages(_needs.conda_to_build(plan), wanted.values())
            steps: _obtain.Steps = [
                partial(_locking.check_extensions, plan),
                *_conda_for_all(plan),
                *_obtain.wheel_steps(wanted),
                partial(_obtain.wheels_afterwards, plan, tree, chosen),
            ]
            _rules.each(steps)
    return plan


def _conda_for_all(plan: Plan) -> _obtain.Steps:
    def with_archives(one: _needs.Conda) -> None:
        records = conda.ensure(*one).records
        if not _rules.offline():  # With these, a machine that has no network can repair its prefixes.
            _conda_packages.download_all(records)

    return [partial(with_archives, one) for one in (*_needs.conda_to_build(plan), *_needs.conda_afterwards(plan))]
