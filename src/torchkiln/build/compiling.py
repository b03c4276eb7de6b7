"""Compile a configured tree, or one shard of it, and get past what the machine does to it."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from torchkiln import unity
from torchkiln.build import compiler_cache, farm, no_network, ordering, prefixes, repeat
from torchkiln.build.ninja import Ninja, Outcome
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files, progress, resources, secrets, shards
from torchkiln.core.shell import Shell
from torchkiln.core.units import format_duration
from torchkiln.errors import BudgetSpent
from torchkiln.inspect.ninja import target_of
from torchkiln.model.context import Context
from torchkiln.model.sections import CacheSettings
from torchkiln.plan import Plan, Run
from torchkiln.toolchain import failures, ninjalog
from torchkiln.toolchain.device import DeviceTools
from torchkiln.unity import refusals

_SECONDS_BETWEEN_LINES = 30
# These follow from other settings, so they are never the cause to name.
_ECHOES = ("TORCHKILN_WATCHED", "PYTORCH_BUILD_COMMIT")


class Progress:
    """`weights` are estimates for the objects to compile; only their proportions matter."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._show: progress.Show | None = None
        self._left = dict(weights)
        self._count, self._total = len(weights), sum(weights.values())
        self._shares = {0.0: 0.0}
        self._start = time.monotonic()
        self._next_line = self._start + _SECONDS_BETWEEN_LINES / 6

    @contextmanager
    def shown(self) -> Iterator[None]:
        """On a terminal, a bar takes the place of the lines."""
        with progress.bar("Compiling") as show:
            self._show = show if progress.is_watched() else None
            yield

    def _counted(self) -> str:
        return f"{self._count - len(self._left)}/{self._count} objects"

    def line(self, elapsed: float) -> str:
        share = 1 - sum(self._left.values()) / self._total if self._total else 1
        text = f"{self._counted()}, {share:.0%} in {format_duration(elapsed)}"
        # The pace is that of the later half of the run: cache hits at its start say nothing about the rest.
        then = max(moment for moment in self._shares if moment <= elapsed / 2)
        gained = share - self._shares[then]
        self._shares[elapsed] = share
        if self._left and gained >= 0.005:
            text += f", about {format_duration((1 - share) * (elapsed - then) / gained)} left"
        return text

    def tick(self, compiled: str | None) -> None:
        self._left.pop(compiled or "", None)
        if self._show:
            self._show(self._total - sum(self._left.values()), self._total, self._counted())
        elif (now := time.monotonic()) >= self._next_line:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            console.info(self.line(now - self._start))


class BatchesChanged(Exception):
    """Sources have left their batches, so the tree has to be configured again."""

    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts


def job_count(plan: Plan, run: Run, cache: CacheSettings) -> int:
    local = resources.workers(plan.device.memory_per_job(plan.profile, plan.options))
    return run.jobs or local + compiler_cache.farm_slots(cache)


def objects(shell: Shell, ninja: Ninja) -> dict[str, float]:
    """Every object of the build, with its estimated cost."""
    needed = ninja.inputs()
    return {name: weight for name, weight in unity.weights(shell, ninja.build).items() if name in needed}


def rebuild_warning(built: set[str], kept: set[str], before: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """`built` are the objects compiled so far, and `kept` those of them that stay valid."""
    if not before or len(kept) * 2 >= len(built):
        return None
    now = msgspec.convert(secrets.scrub_values(dict(now)), dict[str, str])  # As `before` was when it was stored.
    changes = [
        f"{name} ({before.get(name) or 'unset'} -> {now.get(name) or 'unset'})"
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name) and name not in _ECHOES
    ]
    cause = ", ".join(changes) or "the source"
    return f"most of the tree, {len(built - kept)} of {len(built)} objects, is rebuilt after a change to {cause}"


def with_launchers(
    ctx: Context, device: DeviceTools, cache: CacheSettings, workspace: Workspace, env: Mapping[str, str]
) -> dict[str, str]:
    """`env` for ninja's compiles, with the programs that stand between ccache and the compilers.

    With a scheduler, sccache runs from here on, until `farm.leave` or the end of this process.
    """
    extra = compiler_cache.compile_environment(ctx, cache, workspace)
    heap = None
    if cache.scheduler:
        extra |= farm.join(ctx, cache.scheduler, workspace, env)
    elif not cache.distcc_hosts and (heap := prefixes.for_gcc(ctx, workspace, env)):
        extra["CCACHE_PREFIX"] = str(heap)
    if launcher := prefixes.for_device(ctx, device, workspace, env, extra.get("CCACHE_PREFIX", ""), heap):
        extra["CCACHE_PREFIX"] = str(launcher)
    return {**env, **extra}


@dataclass(frozen=True)
class Compile:
    """One run's compile of a configured tree."""

    ctx: Context
    plan: Plan
    run: Run
    workspace: Workspace
    deadline: float | None
    needless: Collection[str]
    """The CMake targets whose objects a base makes needless."""

    def all(self, ninja: Ninja, settings: Mapping[str, str]) -> Counter[str]:
        """Return the number of `objects` compiled and the cache's statistics, or raise BatchesChanged."""
        try:
            counts = self._compile(ninja, settings)
        except BatchesChanged as changed:
            changed.counts += _leave_farm(self.workspace)
            raise
        except BaseException:
            farm.leave(self.workspace)
            raise
        return counts + _leave_farm(self.workspace)

    def _is_real(self, name: str) -> bool:
        return target_of(name) not in self.needless

    def _compile(self, ninja: Ninja, settings: Mapping[str, str]) -> Counter[str]:
        workspace, jobs = self.workspace, job_count(self.plan, self.run, self.ctx.cache)
        weights = {name: weight for name, weight in objects(self.ctx, ninja).items() if self._is_real(name)}
        ninja = replace(
            ninja, env=with_launchers(self.ctx, self.plan.device.tools, self.ctx.cache, workspace, ninja.env)
        )
        repeat.generate(workspace, ninja, weights, jobs, self.deadline)
        pending = self._schedule(ninja, weights)
        built = weights.keys() & ninjalog.durations(ninja.build).keys()
        if warning := rebuild_warning(built, built - pending, workspace.state.compiled_with, settings):
            console.warn(warning)
        workspace.state.compiled_with = dict(settings)
        workspace.save()

        log = _new_log(workspace)
        console.step(f"Compiling {len(pending)} of {len(weights)} objects, {jobs} at a time; the log is {log}")
        compiled = self._run_ninja(ninja, jobs, log, Progress({name: weights.get(name, 1) for name in pending}))
        counts = _counts(workspace, compiled)
        if counts["remote_errors"]:
            console.warn(f"the remote cache failed {counts['remote_errors']} times; those objects were compiled here")
        for fault in compiler_cache.faults(self.ctx.cache):
            console.warn(f"the remote cache could not always be used: {fault}")
        console.info(f"{len(compiled)} objects: {counts['hits']} from the cache, {counts['misses']} compiled")
        step_log = self.plan.device.tools.step_log(workspace.root)
        if step_log and (steps := compiler_cache.counted(step_log))["hits"]:
            console.info(f"The compiler's steps for those: {steps['hits']} from the cache, {steps['misses']} run")
        return counts

    def _schedule(self, ninja: Ninja, weights: Mapping[str, float]) -> set[str]:
        """Write the order of this run's objects, and return those that are out of date."""
        mine = list(weights)
        if shard := self.run.shard:
            mine = shards.split(weights, shard.total)[shard.number - 1]
            listing = self.workspace.logs / f"shard-{shard.number}-of-{shard.total}.txt"
            files.write_if_changed(listing, "\n".join([*mine, ""]))
        ordering.write_schedule(ninja.build, {name: weights[name] for name in mine}, everything=not shard)
        return set(filter(self._is_real, ninja.pending(ordering.MANIFEST, ordering.GOAL)))

    def _run_ninja(self, ninja: Ninja, jobs: int, log: Path, done: Progress) -> set[str]:
        """Return the objects that were compiled."""
        workspace, compiled = self.workspace, set[str]()
        failures_allowed = 0 if self.run.keep_going else 1
        while True:
            start = log.stat().st_size if log.is_file() else 0
            arguments = ["-f", ordering.MANIFEST, f"-j{jobs}", f"-k{failures_allowed}", ordering.GOAL]
            with workspace.timed("compile"), done.shown():
                outcome = ninja.run(arguments, log, self.deadline, done.tick, workspace.note_memory)
            compiled.update(filter(self._is_real, outcome.compiled))
            if not outcome.status:
                return compiled
            if again := _second_chance(outcome, self.run, jobs, ninja):
                jobs, ninja = again
                continue
            said = log.read_bytes()[start:].decode("utf-8", "replace").replace("\r\n", "\n")
            if _part_refused_units(self.ctx, said, workspace, ninja):
                raise BatchesChanged(_counts(workspace, compiled))
            no_network.check(log)
            raise failures.explain("the compile", outcome.failure, log)


def _new_log(workspace: Workspace) -> Path:
    """One run's errors must not be taken for the next one's."""
    log = workspace.logs / "compile.log"
    if log.is_file():
        with log.with_name("compile-earlier.log").open("ab") as earlier:
            earlier.write(log.read_bytes())
        log.unlink()
    return log


def _part_refused_units(shell: Shell, said: str, workspace: Workspace, ninja: Ninja) -> bool:
    """A unit that is too large for the memory, even with one job, is parted like any other that fails."""
    if failures.machine_failed(said) and not failures.out_of_memory(said):
        return False
    refused = refusals.learn(shell, said, workspace.source, workspace.build, ninja.env)
    if refused:
        refusals.announce(refused, workspace.logs / "refused-by-compiler.log")
    return bool(refused)


def _leave_farm(workspace: Workspace) -> Counter[str]:
    counts = farm.leave(workspace)
    if counts.total():
        console.info(f"The farm: {counts['remote']} compiles ran remotely, {counts['fell_back']} fell back to here")
    if counts["fell_back"]:
        console.info(f"{workspace.logs / 'farm.log'} has sccache's reasons")
    return counts


def _counts(workspace: Workspace, compiled: set[str]) -> Counter[str]:
    return compiler_cache.statistics(workspace) + Counter(objects=len(compiled))


def stop_if_cut_short(outcome: Outcome, run: Run) -> None:
    if outcome.out_of_time:
        raise BudgetSpent(
            f"the time budget of {format_duration(run.time_budget or 0)} is spent",
            "Run the same command to continue.",
        )
    if "interrupted by user" in outcome.failure:
        raise KeyboardInterrupt


def _second_chance(outcome: Outcome, run: Run, jobs: int, ninja: Ninja) -> tuple[int, Ninja] | None:
    """How to try again after a run that the machine cut short."""
    stop_if_cut_short(outcome, run)
    failed = failures.failed_output(outcome.failure)
    if failures.out_of_memory(outcome.failure) and jobs > 1:
        console.warn(f"{failed} ran out of memory with {jobs} jobs; going on with {jobs // 2}")
        return jobs // 2, ninja
    if failures.cache_broken(outcome.failure) and "CCACHE_DISABLE" not in ninja.env:
        console.warn(f"going on without the compiler cache: {failures.first_error(outcome.failure)}")
        return jobs, replace(ninja, env={**ninja.env, "CCACHE_DISABLE": "1", "CCACHE_PREFIX": ""})
    return None
