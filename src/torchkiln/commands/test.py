"""Run upstream's tests against a build, and keep the reports."""

import dataclasses
import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from torchkiln.commands import probe
from torchkiln.commands.context import check_folder, in_context
from torchkiln.core import console, files, owned
from torchkiln.core.shell import Shell
from torchkiln.core.units import Shard
from torchkiln.delivery import output
from torchkiln.delivery.auditing import named_target, policy_for
from torchkiln.errors import UsageError
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.model.stored import LaterFormat
from torchkiln.model.targets import Target
from torchkiln.report import document
from torchkiln.report import tests as report
from torchkiln.verify import probes
from torchkiln.verify.installation import Installation
from torchkiln.verify.upstream import history, judge, results, running, setting, sharding


class SuiteRun(msgspec.Struct, frozen=True, kw_only=True):
    """What to test, and how. Each field is an option of ``torchkiln test``; times are in seconds."""

    python: str | None = None
    target: str | None = None
    require_device: probe.Device | None = None
    suite: str = "smoke"
    only: Sequence[str] = ()
    probe: bool = False
    source: str | None = None
    ref: str | None = None
    shard: Shard | None = None
    jobs: int | None = None
    timeout: float = 900.0
    time_budget: float | None = None
    history: Path | None = None
    update_baseline: bool = False
    strict: bool = False
    out: Path | None = None
    probe_only: Sequence[str] = ()
    offline: bool = False


class SuiteResult(msgspec.Struct, frozen=True):
    results: results.Results
    """What ``results.json`` holds."""
    out: Path
    """The folder of the reports."""

    @property
    def passed(self) -> bool:
        return self.results.passed

    @property
    def unfinished(self) -> bool:
        """Whether the time budget ran out. The same call continues the run."""
        return any(run.status == "incomplete" for run in self.results.runs)


@in_context
def test(ctx: Context, wheel: Path | None = None, run: SuiteRun = SuiteRun()) -> SuiteResult:
    """Run a suite against a wheel, against the torch that `run.python` has, or against what was last built."""
    target = named_target(ctx.config, run.target)
    wheels = probe.subjects(ctx, wheel, run.python, target)
    built = record.beside(wheels[0]) if wheels and wheels[0] else None
    name = target.name if target else built.target if built else None
    out, remembered = _places(ctx, run, name, "only" if run.only else run.suite)
    ctx = ctx.obeying(offline=run.offline)
    done = _run(ctx, run, target, wheels, remembered, out)
    return _keep(ctx, done, run, out, remembered)


@in_context
def merge_results(ctx: Context, paths: Sequence[Path], run: SuiteRun = SuiteRun()) -> SuiteResult:
    """Join the ``results.json`` files of a suite's shards. No test is run."""
    target = named_target(ctx.config, run.target)
    out, remembered = _places(ctx, run, target.name if target else None, "merged")
    history.read(remembered)
    parts = [results.read(ctx.path(path)) for path in paths]
    runs = sharding.merge([one for part in parts for one in part.runs], strict=run.strict)
    return _keep(
        ctx, results.Results(runs=runs, probes=[one for part in parts for one in part.probes]), run, out, remembered
    )


def _places(shell: Shell, run: SuiteRun, target: str | None, kind: str) -> tuple[Path, Path]:
    """The folder for the reports, and the history file."""
    if run.update_baseline and (run.only or run.shard):
        raise UsageError("a part of a suite cannot be its baseline", "Use --update-baseline on a whole run or --merge.")
    shard = f"-{run.shard.number}-of-{run.shard.total}" if run.shard else ""
    out = check_folder(shell, run.out or Path("dist", target or "other", f"test-{kind}{shard}"))
    try:
        results.read(out / output.TEST_REPORTS[0])
        output.adopt_tests(out)
    except LaterFormat:
        raise
    except UsageError:  # There are no earlier results, or none worth keeping.
        pass
    return out, shell.path(run.history) if run.history else out.parent / history.FILE_NAME


def _command(run: SuiteRun, installed: Installation) -> list[str]:
    words = ["torchkiln", "test", *([str(installed.artifact)] if installed.artifact else [])]
    for option in ("python", "target", "suite", "source", "ref", "require_device"):
        if (value := getattr(run, option)) is not None:
            words += [f"--{option.replace('_', '-')}", value]
    return words


def _run(
    ctx: Context,
    run: SuiteRun,
    target: Target | None,
    wheels: list[Path | None],
    remembered: Path,
    out: Path,
) -> results.Results:
    suite, known = judge.load_suite(ctx.config, run.suite), history.read(remembered)
    probe.check_names(run.probe_only)
    order = running.Order(
        name=run.suite,
        suite=suite,
        skips=list(ctx.config.skips),
        only=run.only,
        device="none",
        shard=run.shard,
        jobs=run.jobs,
        timeout=run.timeout,
        strict=run.strict,
        history=history.History(schema=known.schema, durations=known.durations) if run.update_baseline else known,
        deadline=time.monotonic() + (run.time_budget or math.inf),
        splits=remembered.parent / sharding.SPLITS_FOLDER,
        on_start=partial(_remove_reports, out),
    )
    probing = (run.probe or run.probe_only) and (not order.shard or order.shard.number == 1)
    done = results.Results(runs=[], probes=[])
    if suite.one_python:
        wheels = wheels[:1]
    for wheel in wheels:
        extras = [*suite.requirements, *(probes.REQUIREMENTS if probing else ())]
        with probe.opened(ctx, wheel, run.python, extras) as installed:
            described = installed.built or target
            backend = described.backend if described else "cpu"
            device = run.require_device or ("none" if backend == "cpu" else backend)
            # The source is the same for every target; this one only helps to fetch it.
            origin = setting.origin_for(ctx, installed, ctx.config.target("linux-cpu"), run.source, run.ref)
            if probing:
                policy = policy_for(ctx.config, installed.built, target)
                done.probes.append(probes.run(ctx, installed, policy, device, run.probe_only, probe.TIMEOUT))
            this = dataclasses.replace(order, device=device, command=_command(run, installed))
            own = target or ctx.config.targets.get(installed.built.target if installed.built else "")
            done.runs.append(running.run(ctx, this, installed, own, origin, out))
        if done.runs[-1].status == "incomplete":
            return done
    running.forget(out, order.shard)
    return done


def _remove_reports(out: Path) -> None:
    """If this run is stopped, the last one's reports must not be taken for its result."""
    made = owned.Record(out)
    for name in output.TEST_REPORTS:
        made.vacate(out / name)


def _keep(ctx: Context, done: results.Results, run: SuiteRun, out: Path, remembered: Path) -> SuiteResult:
    for one in done.runs:
        whole = files.digest(sorted(case.name for case in one.tests)) == one.collection
        if whole and one.status != "incomplete" and not one.shard and not run.only:
            history.remember(ctx, remembered, one, new_baseline=run.update_baseline)
    blocks = report.blocks(done)
    contents: list[str | bytes] = [console.to_json(done), report.as_junit(done)]
    contents += [document.as_markdown(blocks) + "\n", document.as_html(blocks, report.TITLE)]
    for name, content in zip(output.TEST_REPORTS, contents, strict=True):
        owned.Record(out).write(out / name, content)
    console.step(f"The reports are in {out}")
    return SuiteResult(done, out)
