"""Get what a build needs, under its lock and offline if asked, before anything is compiled."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from torchkiln import plan as planning
from torchkiln import source
from torchkiln.cache import conda, official_wheels, pypi, rules, venvs
from torchkiln.core import console, files, temporary
from torchkiln.inputs import locking, machine, needs
from torchkiln.model.context import Context
from torchkiln.model.sections import Suite
from torchkiln.plan import Plan, Run, base_facts
from torchkiln.source import series

Steps = list[Callable[[], object]]


@contextmanager
def for_build(ctx: Context, plan: Plan, run: Run) -> Iterator[Plan]:
    """Yield the plan with its source. The block obeys the run's `locked` and `offline`."""
    lock = locking.read_lock(ctx, plan.target.name) if run.locked else None
    with rules.obeying(offline=run.offline, lock=lock):
        plan = with_source(ctx, plan, lambda plan: [] if run.stop_after == "source" else _conda_for_build(plan))
        if run.stop_after != "source" and _has_only_the_machines_tools(plan):
            console.info("The cache lacks the pinned CMake, ninja and ccache, so this machine's tools are used")
            plan = with_machines_tools(ctx, plan)
        with rules.taking_machines_tools(bool(plan.toolchain.site.tools)):
            yield plan


def may_take_machines_tools(plan: Plan) -> bool:
    """Whether the plan asks for the machine's toolchain, and does not say whose tools."""
    table = plan.target.toolchain
    return table.default == "system" and table.tools is None


def _has_only_the_machines_tools(plan: Plan) -> bool:
    if rules.lock() or not rules.offline() or not may_take_machines_tools(plan):
        return False
    try:
        conda.ensure("tools", plan.toolchain.packages["tools"].specs)
    except rules.Absent:
        return True
    return False


def with_machines_tools(ctx: Context, plan: Plan) -> Plan:
    target = ctx.config.target(plan.target.name)
    target = replace(target, toolchain=replace(target.toolchain, tools="system"))
    fetched = plan.source if plan.source.settled else None
    return planning.make(plan.device, target, ctx.config.host(), plan.overrides, fetched)


def before_compiling(plan: Plan, run: Run, tree: source.Tree) -> None:
    """Get all that the rest of a build installs, so that nothing is found absent after hours of work."""
    locking.check_tree(plan, tree)
    if run.stop_after == "source":
        return
    wanted = needs.python_to_build(plan, tree.path)
    locking.check_packages(needs.conda_to_build(plan), wanted.values())
    extensions = plan.overrides.extensions and run.makes_wheels
    if plan.toolchain.site.tools:
        machine.check(plan, tree, probes=run.makes_wheels and not plan.toolchain.cross)
        wheels = wheel_steps(wanted) if rules.lock() or rules.offline() else []
    elif rules.lock() or rules.offline():
        wheels = wheel_steps(wanted)
        if extensions:
            wheels.append(partial(wheels_afterwards, plan, tree, {}))
        elif run.makes_wheels and not plan.toolchain.cross:
            wheels.append(partial(_wheels_to_probe, plan, tree))
    else:
        wheels = [partial(venvs.wheels_for, one.python, one.requirements) for one in wanted.values() if not one.foreign]
    sources: Steps = [partial(locking.check_extensions, plan)] if extensions else []
    rules.each([*sources, *_conda_for_build(plan), *wheels])


def _wheels_to_probe(plan: Plan, tree: source.Tree) -> None:
    """Those of the lock or of `fetch`, or else those that an earlier build has left."""
    if not rules.lock():
        with suppress(rules.Absent):
            rules.each(wheel_steps(needs.python_to_try(plan, tree)))
            return
    wheels_afterwards(plan, tree, {})


def wheels_afterwards(plan: Plan, tree: source.Tree, suites: Mapping[str, Suite]) -> None:
    rules.each(wheel_steps(needs.python_afterwards(plan, tree, suites)))


def settle(ctx: Context, plan: Plan) -> Plan:
    """Obtain the plan's source, and return the plan for the tree as it turned out to be."""
    if plan.source.settled:
        return plan
    overrides = locking.with_locked_source(ctx, plan)
    if overrides.release != plan.overrides.release:
        plan = planning.make(plan.device, ctx.config.target(plan.target.name), ctx.config.host(), overrides)
    sought = replace(plan.target, release=plan.source.sought or plan.target.release)
    origin = source.obtain(overrides.source, sought, overrides.ref)
    patches = tuple(entry.name for entry in series.load(origin.release).select(plan.target, origin.kind))
    found = replace(plan.source, kind=origin.kind, release=origin.release, patches=patches, present=True, origin=origin)
    settled = planning.make(plan.device, ctx.config.target(plan.target.name), ctx.config.host(), overrides, found)
    if settled.target != sought:
        source.complete(origin, settled.target)
    return _with_base(ctx, settled)


def _with_base(ctx: Context, plan: Plan) -> Plan:
    """Fetch an official base, and return the plan for that wheel as it turned out to be."""
    if plan.base is None or plan.base.path:
        return plan
    base = replace(base_facts.read(official_wheels.fetch(plan.base)), is_official=True, label=plan.base.label)
    found = replace(plan.source, official_base=base)
    return planning.make(plan.device, ctx.config.target(plan.target.name), ctx.config.host(), plan.overrides, found)


@contextmanager
def patched(plan: Plan) -> Iterator[source.Tree]:
    """A patched copy of the plan's source, apart from any build's."""
    assert plan.source.origin is not None
    with temporary.folder(files.cache_dir() / "sources", "patched") as folder:
        yield source.prepare(plan.source.origin, plan.target, folder / "src")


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


def _conda_for_build(plan: Plan) -> Steps:
    return [partial(conda.ensure, *one) for one in needs.conda_to_build(plan)]


def wheel_steps(wanted: dict[str, pypi.Wanted]) -> Steps:
    return [partial(pypi.obtain, one) for one in wanted.values()]
