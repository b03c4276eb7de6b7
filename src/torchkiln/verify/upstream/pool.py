"""Spread tests over supervised workers, keeping each process for as many tests as it will run."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial

from torchkiln.core.shell import Shell
from torchkiln.verify.upstream.journal import Attempt, Collected, Journal, Trouble
from torchkiln.verify.upstream.worker import Launch, Worker

BATCH_TESTS = 50
BATCH_SECONDS = 10
# About what a second process costs before it runs its first test of a file.
START_UP_SECONDS = 15


def file_of(test: str) -> str:
    return test.partition("::")[0]


class Backlog:
    """The tests still to run, by file. Safe across threads."""

    def __init__(self, tests: Iterable[str], weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._waiting: dict[str, deque[str]] = {}
        self._workers: Counter[str] = Counter()
        self._lock = threading.Lock()
        for test in tests:
            self._waiting.setdefault(file_of(test), deque()).append(test)

    def claim(self) -> str | None:
        """The file that most needs another worker."""
        with self._lock:
            share = {
                file: sum(self._weights[test] for test in tests) / (self._workers[file] + 1)
                for file, tests in self._waiting.items()
                if tests
            }
            worthwhile = [file for file in share if not self._workers[file] or share[file] > START_UP_SECONDS]
            if not worthwhile:
                return None
            file = max(worthwhile, key=share.__getitem__)
            self._workers[file] += 1
            return file

    def take(self, file: str) -> list[str]:
        batch: list[str] = []
        seconds = 0.0
        with self._lock:
            while self._waiting[file] and len(batch) < BATCH_TESTS and seconds < BATCH_SECONDS:
                batch.append(self._waiting[file].popleft())
                seconds += self._weights[batch[-1]]
        return batch

    def release(self, file: str, unfinished: Sequence[str]) -> None:
        with self._lock:
            self._workers[file] -= 1
            self._waiting[file].extendleft(reversed(unfinished))


class Pool:
    """Runs until the work is done or `deadline`, on the monotonic clock, has passed."""

    def __init__(
        self,
        shell: Shell,
        launch: Launch,
        journal: Journal,
        jobs: int,
        on_attempt: Callable[[Attempt], None],
        deadline: float = math.inf,
    ) -> None:
        self.shell = shell
        self.launch, self.journal, self.jobs, self.deadline = launch, journal, jobs, deadline
        self._on_attempt = on_attempt
        self._live: set[Worker] = set()
        self._aborted = False
        self._progressed = False

    def _stopped(self) -> bool:
        # However small the budget, each invocation gets something done, so repeating it ends.
        return self._aborted or (self._progressed and time.monotonic() >= self.deadline)

    def collect(self, files: Iterable[str]) -> None:
        self._parallel([partial(self._collect, file) for file in files])

    def run(self, tests: Iterable[str], weights: Mapping[str, float]) -> None:
        self._parallel([partial(self._drain, Backlog(tests, weights))] * self.jobs)

    def run_alone(self, tests: Iterable[str]) -> None:
        """Each test in a new process, with no other test running: memory pressure is a cause of failures."""
        for test in tests:
            self._parallel([partial(self._drain, Backlog([test], {test: 0}))])

    def _parallel(self, tasks: Sequence[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(self.jobs) as threads:
            try:
                for future in as_completed([threads.submit(task) for task in tasks]):
                    future.result()
            except BaseException:
                self._aborted = True
                for worker in self._live.copy():
                    worker.kill()
                raise

    @contextmanager
    def _worker(self, file: str) -> Iterator[Worker]:
        worker = Worker(self.shell, self.launch, file)
        self._live.add(worker)
        try:
            if self._aborted:
                worker.kill()
            yield worker
        finally:
            self._live.discard(worker)
            worker.close()

    def _collect(self, file: str) -> None:
        if self._stopped():
            return
        with self._worker(file) as worker:
            collected = worker.collect()
        if not self._aborted:
            self.journal.add(collected)
            self._progressed = True

    def _drain(self, backlog: Backlog) -> None:
        while not self._stopped() and (file := backlog.claim()):
            unfinished: list[str] = []
            with self._worker(file) as worker:
                found = worker.collect()
                self._compare(found)
                while not unfinished and not self._stopped() and (batch := backlog.take(file)):
                    unfinished = self._run_batch(worker, found, batch)
                    if not worker.usable and not found.error:
                        break
            backlog.release(file, unfinished)

    def _compare(self, found: Collected) -> None:
        """Each process collects its file anew, and must see what the first one saw."""
        first = self.journal.files[found.file]
        if self._aborted:
            return
        if found.device_fault and not first.device_fault:
            self.journal.add(Trouble(f"{self.launch.device} vanished during the run: {found.device_fault}"))
        if extra := sorted(found.tests.keys() - first.tests.keys()):
            message = f"{found.file} collected {len(extra)} more test(s) in a later process, such as {extra[0]}"
            self.journal.add(Trouble(message))

    def _run_batch(self, worker: Worker, found: Collected, batch: Sequence[str]) -> list[str]:
        """Run `batch` and return the tests that were not reached."""
        present = deque(test for test in batch if test in found.tests)
        reason = found.error or found.device_fault or found.skipped
        for test in batch:
            if test not in found.tests:
                detail = f"{reason}\nCollected at the start, but not by a later process".lstrip()
                self._record(Attempt(test, "missing", detail=detail))
        if present:
            for attempt in worker.run(list(present)):
                self._record(attempt)
                present.popleft()
                if self._stopped():
                    break
        return list(present)

    def _record(self, attempt: Attempt) -> None:
        if not self._aborted:  # our own kill is not the test's crash
            self.journal.add(attempt)
            self._progressed = True
            self._on_attempt(attempt)
