"""Get what a plan needs from the network."""

from msgspec.structs import replace

from torchkiln import plan as planning
from torchkiln import source
from torchkiln.api._context import Context, in_context
from torchkiln.plan import Plan
from torchkiln.source import series


@in_context
def fetch(ctx: Context, plan: Plan) -> Plan:
    """Obtain the plan's source, and return the plan for the tree as it turned out to be."""
    if plan.source.settled:
        return plan
    origin = source.obtain(plan.overrides.source, plan.target, plan.overrides.ref)
    patches = tuple(entry.name for entry in series.load(origin.release).select(plan.target, origin.kind))
    found = replace(plan.source, kind=origin.kind, release=origin.release, patches=patches, present=True, origin=origin)
    return planning.make(ctx.config.target(plan.target.name), ctx.config.host(), plan.overrides, found)
