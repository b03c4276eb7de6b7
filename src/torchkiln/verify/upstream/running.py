"""One suite against one torch, from collection to a judged result."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from torchkiln.cache import folders, holds
from torchkiln.core import console, files, process, progress, resources
from torchkiln.core.units import Shard
from torchkiln.errors import UsageError, closest
from torchkiln.model.context import Context
from torchkiln.model.sections import Skip, Suite
from torchkiln.model.targets import Target
from torchkiln.source import Origin
from torchkiln.verify.installation import Installation
from torchkiln.verify.upstream import fingerprints, judge, setting, sharding
from torchkiln.verify.upstream import history as histories
from torchkiln.verify.upstream.journal import Assigned, Attempt, Journal
from torchkiln.verify.upstream.judge import matches
from torchkiln.verify.upstream.pool import Pool
from torchkiln.verify.upstream.results import BAD, Run
from torchkiln.verify.upstream.worker import Launch

BYTES_PER_WORKER = 3 * 10**9
_PROGRESS_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Order:
    """What the user asks of a run."""

    name: str
    suite: Suite
    skips: Sequence[Skip]
    only: Sequence[str]
    """Globs that narrow the suite."""
    device: str
    shard: Shard | None
    jobs: int | None
    timeout: float
    strict: bool
    history: histories.History
    deadline: float = math.inf
    command: Sequence[str] = ()
    """The command line that would run this suite again."""
    splits: Path | None = None
    """The folder in which the first shard leaves the division of the tests for the others."""
    on_start: Callable[[], object] = lambda: None
    """Called once the run's inputs have been accepted."""


class _Tally:
    """Counts the attempts, and shows them as a bar or as a line now and then."""

    def __init__(self, show: progress.Show) -> None:
        self.total = 0
        self._show = show
        self._seen = Counter[str]()
        self._last_line = time.monotonic()

    def __call__(self, attempt: Attempt) -> None:
        self._seen[attempt.outcome] += 1
        if attempt.outcome in BAD:
            console.info(f"{attempt.outcome}: {attempt.test}")
        done = min(self._seen.total(), self.total)
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._seen.most_common())
        self._show(done, self.total, counts)
        if not progress.is_watched() and time.monotonic() - self._last_line > _PROGRESS_SECONDS:
            self._last_line = time.monotonic()
            console.info(f"{done}/{self.total} tests: {counts}")


def run(ctx: Context, order: Order, installed: Installation, target: Target | None, origin: Origin, out: Path) -> Run:
    """Continues the run whose journal is in `out`, if it is the same one."""
    built, python = installed.built, installed.identity.python
    facts = {
        "target": built.target if built else target.name if target else "",
        "blas": built.blas if built else target.blas if target else "",
        "python": python,
        "release": installed.release,
    }
    skips = [skip for skip in order.skips if skip.applies(facts)]
    label = f"{order.name} {facts['target'] or installed.identity.version} {python} {order.device}"
    path = out / _journal_name(python, order.shard)
    work = ctx.cache_dir / "tests" / files.digest(path.resolve())[:12]
    holds.hold(ctx, work)
    with files.locked(work.with_suffix(".lock"), str(out)), ExitStack() as cleanup:
        cleanup.callback(folders.remove_tree, work)
        tests = setting.copy_tests(ctx, origin, target, work)
        _check_files(order.suite, tests)
        jobs = order.jobs or resources.workers(BYTES_PER_WORKER)
        env = setting.environment(ctx, installed, order.suite.requirements, jobs, resources.cores())
        env |= {
            "TORCHINDUCTOR_CACHE_DIR": str(tests / ".inductor"),
            "TORCH_EXTENSIONS_DIR": str(tests / ".extensions"),
        }
        # The shards of one run agree in these. The machines that they run on may differ in the rest.
        shared = {
            "torch": installed.key
            if installed.artifact
            else fingerprints.of_folder(Path(installed.identity.folder or "")),
            "the tests": fingerprints.of_folder(tests),
            "torchkiln": files.own_digest(),
            "the suite or its skips": files.digest(label, order.suite, order.only, skips),
        }
        search = [*filter(None, env.get("PYTHONPATH", "").split(os.pathsep)), *installed.identity.search]
        own = {
            "the installed packages": fingerprints.of_requirements(["torch", *order.suite.requirements], search),
            "the interpreter": installed.identity.interpreter,
            "the environment variables": fingerprints.of_variables(installed.env),
            "the time limit": str(order.timeout),
        }
        key = files.digest(shared)
        order.on_start()
        journal = Journal(path, key, shared | own)
        launch = Launch(installed.python, tests, env, work / "logs", order.device, order.timeout)
        result = Run(subject=installed.name, key=key, run_id=journal.run_id, label=label, shard=order.shard)
        result.sha256 = installed.key if installed.artifact else ""
        with progress.bar("Testing") as show:
            tally = _Tally(show)
            _execute(ctx, order, skips, Pool(ctx, launch, journal, jobs, tally, order.deadline), tally, result)
        return result


def _journal_name(python: str, shard: Shard | None) -> str:
    """Journals lie with the results, so that one CI job can hand them to the next."""
    return f"journal-{python}-{shard.number if shard else 1}-of-{shard.total if shard else 1}.jsonl"


def forget(out: Path, shard: Shard | None) -> None:
    """Once every wheel is done, the same command is a new run."""
    for path in out.glob(_journal_name("*", shard)):
        path.unlink()


def _check_files(suite: Suite, tests: Path) -> None:
    for file in suite.files:
        if not (tests / file).is_file():
            guess = closest(file, (path.relative_to(tests).as_posix() for path in tests.rglob("test_*.py")))
            hint = f"Did you mean {guess}? " if guess else ""
            raise UsageError(f"this release has no test file {file}", f"{hint}Correct the suite.")


def _selected(order: Order, journal: Journal, wanted: Sequence[str]) -> dict[str, str]:
    return {
        test: device
        for file in wanted
        for test, device in journal.files[file].tests.items()
        if all(any(matches(test, glob) for glob in globs) for globs in (order.suite.select, order.only or ["*"]))
    }


def _wanted_files(order: Order) -> list[str]:
    """A file that no ``--only`` can match is not even imported."""
    starts = [glob.partition("::")[0] if "::" in glob else "*" for glob in order.only] or ["*"]
    return [file for file in order.suite.files if any(matches(file, start) for start in starts)]


def _execute(ctx: Context, order: Order, skips: Sequence[Skip], pool: Pool, tally: _Tally, result: Run) -> None:
    journal, wanted = pool.journal, _wanted_files(order)
    console.step(f"Collecting {len(wanted)} files for {result.subject}")
    pool.collect(file for file in wanted if file not in journal.files)
    if set(wanted) - journal.files.keys():
        return
    tests = _selected(order, journal, wanted)
    result.collected, result.collection = len(tests), files.digest(sorted(tests))
    result.errors = list(judge.collection_errors(journal.files, tests, order.device))
    if not order.only:
        result.warnings = list(judge.collection_warnings(journal.files, tests, skips))
        histories.compare(order.history, result, tests)
    if any(found.device_fault for found in journal.files.values()):
        result.settle(strict=order.strict)  # Hours of CPU tests would not change the verdict.
        return

    weights = order.history.weights(tests)
    mine = _assigned(ctx, order, weights, journal, result)
    result.split = journal.split
    listed = {test: judge.skip_for(test, skips) for test in mine}
    _run(listed, weights, len(tests), pool, tally)
    cases = (judge.case(test, tests[test], journal.attempts.get(test, []), listed[test]) for test in mine)
    result.tests = [
        replace(one, reproduce=process.quote([*order.command, "--only", one.name]))
        if one.outcome in (*BAD, "flaky")
        else one
        for one in cases
    ]
    result.errors += [*journal.troubles, *judge.outcome_errors(result.tests, order.device)]
    result.warnings += judge.passing_skips(result.tests)
    result.settle(strict=order.strict)


def _run(listed: Mapping[str, Skip | None], weights: dict[str, float], of_all: int, pool: Pool, tally: _Tally) -> None:
    """`listed` has this shard's tests, each with its entry in the list of skips."""
    attempts = pool.journal.attempts
    todo = [test for test, skip in listed.items() if test not in attempts and (not skip or skip.run)]
    tally.total = len(todo)
    console.step(f"Running {len(todo)} of {of_all} tests, {pool.jobs} at a time")
    pool.run(todo, weights)
    again = [test for test, skip in listed.items() if not skip and judge.needs_retry(attempts.get(test, []))]
    if again and all(test in attempts for test in todo):
        console.step(f"Retrying {len(again)} failures, each alone")
        pool.run_alone(again)


def _assigned(ctx: Context, order: Order, weights: Mapping[str, float], journal: Journal, result: Run) -> list[str]:
    if order.shard is None:
        return list(weights)
    if journal.assigned is None:
        slices = sharding.slices(ctx, order.splits, result.label, result.key, weights, order.shard.total)
        chosen = set(slices[order.shard.number - 1])
        journal.add(Assigned([test for test in weights if test in chosen], files.digest(list(map(sorted, slices)))))
    return journal.assigned or []
