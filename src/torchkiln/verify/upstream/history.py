"""What is remembered between runs: durations, flaky tests, and what each suite is expected to collect."""

import statistics
from collections.abc import Iterable
from pathlib import Path

import msgspec

from torchkiln.core import console, files
from torchkiln.model import stored
from torchkiln.model.context import Context
from torchkiln.verify.upstream.results import MAX_BYTES, Run

SCHEMA = 1
FILE_NAME = "test-history.json"
# The cost of a test that has never run, when no other has either.
_GUESS_SECONDS = 0.1


class Flake(msgspec.Struct, frozen=True):
    run_id: str
    subject: str


class History(msgspec.Struct, kw_only=True):
    schema: int
    baselines: dict[str, list[str]] = {}
    """By a run's label."""
    durations: dict[str, float] = {}
    flaky: dict[str, list[Flake]] = {}

    def weights(self, tests: Iterable[str]) -> dict[str, float]:
        usual = statistics.fmean(self.durations.values()) if self.durations else _GUESS_SECONDS
        return {test: self.durations.get(test, usual) for test in tests}


def read(path: Path) -> History:
    if not path.exists():
        return History(schema=SCHEMA)
    remedy = "Restore it, or move it away to start a new history."
    return stored.read(path, History, SCHEMA, "a test history", remedy, MAX_BYTES)


def compare(history: History, run: Run, collected: Iterable[str]) -> None:
    if run.label in history.baselines:
        before, now = set(history.baselines[run.label]), set(collected)
        run.added, run.removed = sorted(now - before), sorted(before - now)


def remember(ctx: Context, path: Path, run: Run, *, new_baseline: bool) -> None:
    """For a run that has an outcome for every test. Less than that would change the durations between two shards."""
    with files.locked(ctx.cache_dir / "locks" / f"history-{files.digest(path.resolve())[:12]}", str(path)):
        history = read(path)
        for case in run.tests:
            if case.seconds:
                history.durations[case.name] = round(case.seconds, 3)
            if case.outcome == "flaky":
                earlier = [flake for flake in history.flaky.get(case.name, []) if flake.run_id != run.run_id]
                run.flaky_before[case.name] = len(earlier)
                history.flaky[case.name] = [*earlier, Flake(run.run_id, run.subject)]
        # A run that lost its device or a file must not become the standard.
        sound = not run.errors and not any(case.outcome == "missing" for case in run.tests)
        if sound and (new_baseline or run.label not in history.baselines):
            history.baselines[run.label] = sorted(case.name for case in run.tests)
        files.write_if_changed(path, console.to_json(history))
