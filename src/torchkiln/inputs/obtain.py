"""Get what a build needs, under its lock and offline if asked, before anything is compiled."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from torchkiln import plan as planning
from torchkiln import source
from torchkiln.cache import conda, official_wheels, pypi, rules, venvs
from torchkiln.core import console, temporary
from torchkiln.inputs import locking, machine, needs
from torchkiln.model.context import Context
from torchkiln.model.sections import Suite
from torchkiln.plan import Plan, Run, base_facts
from torchkiln.source import series

Steps = list[Callable[[], object]]


def for_build(ctx: Context, plan: Plan, run: Run) -> tuple[Context, Plan]:
    """Return a context that obeys the run's `locked` and `offline`, and the plan with its source."""
    lock = locking.read_lock(ctx, plan.target.name) if run.locked else None
    ctx = ctx.obeying(offline=run.offline, lock=lock)
    plan = with_source(ctx, plan, lambda plan: [] if run.stop_after == "source" else _conda_for_build(ctx, plan))
    if run.stop_after != "source" and _has_only_the_machines_tools(ctx, plan):
        console.info("The cache lacks the pinned CMake, ninja and ccache, so this machine's tools are used")
        plan = with_machines_tools(ctx, plan)
    return ctx.taking_machines_tools(bool(plan.toolchain.site.tools)), plan


def may_take_machines_tools(plan: Plan) -> bool:
    """Whether the plan asks for the machine's toolchain, and does not say whose tools."""
    table = plan.target.toolchain
    return table.default == "system" and table.tools is None


def _has_only_the_machines_tools(ctx: Context, plan: Plan) -> bool:
    if ctx.lock or not ctx.offline or not may_take_machines_tools(plan):
        return False
    try:
        conda.ensure(ctx, "tools", plan.toolchain.packages["tools"].specs)
    except rules.Absent:
        return True
    return False


def with_machines_tools(ctx: Context, plan: Plan) -> Plan:
    target = ctx.config.target(plan.target.name)
    target = replace(target, toolchain=replace(target.toolchain, tools="system"))
    fetched = plan.source if plan.source.settled else None
    return planning.make(ctx, plan.device, target, ctx.config.host(), plan.overrides, fetched)


def before_compiling(ctx: Context, plan: Plan, run: Run, tree: source.Tree) -> None:
    """Get all that the rest of a build installs, so that nothing is found absent after hours of work."""
    locking.check_tree(ctx, plan, tree)
    if run.stop_after == "source":
        return
    wanted = needs.python_to_build(ctx, plan, tree.path)
    locking.check_packages(ctx, needs.conda_to_build(ctx, plan), wanted.values())
    extensions = plan.overrides.extensions and run.makes_wheels
    if plan.toolchain.site.tools:
        machine.check(ctx, plan, tree, probes=run.makes_wheels and not plan.toolchain.cross)
        wheels = wheel_steps(ctx, wanted) if ctx.lock or ctx.offline else []
    elif ctx.lock or ctx.offline:
        wheels = wheel_steps(ctx, wanted)
        if extensions:
            wheels.append(partial(wheels_afterwards, ctx, plan, tree, {}))
        elif run.makes_wheels and not plan.toolchain.cross:
            wheels.append(partial(_wheels_to_probe, ctx, plan, tree))
    else:
        wheels = [
            partial(venvs.wheels_for, ctx, one.python, one.requirements) for one in wanted.values() if not one.foreign
        ]
    sources: Steps = [partial(locking.check_extensions, ctx, plan)] if extensions else []
    rules.each([*sources, *_conda_for_build(ctx, plan), *wheels])


def _wheels_to_probe(ctx: Context, plan: Plan, tree: source.Tree) -> None:
    """Those of the lock or of `fetch`, or else those that an earlier build has left."""
    if not ctx.lock:
        with suppress(rules.Absent):
            rules.each(wheel_steps(ctx, needs.python_to_try(ctx, plan, tree)))
            return
    wheels_afterwards(ctx, plan, tree, {})


def wheels_afterwards(ctx: Context, plan: Plan, tree: source.Tree, suites: Mapping[str, Suite]) -> None:
    rules.each(wheel_steps(ctx, needs.python_afterwards(ctx, plan, tree, suites)))


def settle(ctx: Context, plan: Plan) -> Plan:
    """Obtain the plan's source, and return the plan for the tree as it turned out to be."""
    if plan.source.settled:
        return plan
    overrides = locking.with_locked_source(ctx, plan)
    if overrides.release != plan.overrides.release:
        plan = planning.make(ctx, plan.device, ctx.config.target(plan.target.name), ctx.config.host(), overrides)
    sought = replace(plan.target, release=plan.source.sought or plan.target.release)
    origin = source.obtain(ctx, overrides.source, sought, overrides.ref)
    patches = tuple(entry.name for entry in series.load(ctx, origin.release).select(plan.target, origin.kind))
    found = replace(plan.source, kind=origin.kind, release=origin.release, patches=patches, present=True, origin=origin)
    stated = ctx.config.target(plan.target.name)
    plan_again = partial(planning.make, ctx, plan.device, stated, ctx.config.host(), overrides, found)
    settled = plan_again()
    if settled.target != sought:
        source.complete(ctx, origin, settled.target)
        settled = plan_again()  # The last one took the submodules that have just come for absent.
    return _with_base(ctx, settled)


def _with_base(ctx: Context, plan: Plan) -> Plan:
    """Fetch an official base, and return the plan for that wheel as it turned out to be."""
    if plan.base is None or plan.base.path:
        return plan
    base = replace(base_facts.read(official_wheels.fetch(ctx, plan.base)), is_official=True, label=plan.base.label)
    found = replace(plan.source, official_base=base)
    return planning.make(
        ctx, plan.device, ctx.config.target(plan.target.name), ctx.config.host(), plan.overrides, found
    )


@contextmanager
def patched(ctx: Context, plan: Plan) -> Iterator[source.Tree]:
    """A patched copy of the plan's source, apart from any build's."""
    assert plan.source.origin is not None
    with temporary.folder(ctx.cache_dir / "sources", "patched") as folder:
        yield source.prepare(ctx, plan.source.origin, plan.target, folder / "src")


def with_source(ctx: Context, plan: Plan, others: Callable[[Plan], Steps]) -> Plan:
    """If the source is absent, what `others` lack is named with it."""
    try:
        return settle(ctx, plan)
    except rules.Absent as problem:
        absent = list(problem.what)
    try:
        with suppress(rules.OutOfDate):  # Until the source is there, the plan is a guess.
            rules.each(others(plan))
    except rules.Absent as problem:
        absent += problem.what
    raise rules.Absent(absent)


def _conda_for_build(ctx: Context, plan: Plan) -> Steps:
    return [partial(conda.ensure, ctx, *one) for one in needs.conda_to_build(ctx, plan)]


def wheel_steps(ctx: Context, wanted: dict[str, pypi.Wanted]) -> Steps:
    return [partial(pypi.obtain, ctx, one) for one in wanted.values()]
