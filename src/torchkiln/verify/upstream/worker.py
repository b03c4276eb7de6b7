"""One pytest process under supervision: its death or silence becomes the outcome of the test it was running."""

import itertools
import queue
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchkiln.core.process import Child
from torchkiln.core.shell import Shell
from torchkiln.verify import children
from torchkiln.verify.upstream.journal import Attempt, Collected

# Importing a big test file on a busy machine may take longer than any one test is allowed.
MIN_COLLECTION_SECONDS = 600
# At the time limit, the worker prints its threads' stacks and ends itself; this is how long it gets for that.
STACK_DUMP_SECONDS = 10
_serial = itertools.count()


@dataclass(frozen=True)
class Launch:
    """How every worker of a run is started."""

    python: Path
    tests: Path
    env: Mapping[str, str]
    logs: Path
    device: str
    timeout: float


class Worker:
    def __init__(self, shell: Shell, launch: Launch, file: str) -> None:
        self.launch, self.file = launch, file
        self.usable = True
        self._collection_limit = max(launch.timeout, MIN_COLLECTION_SECONDS)
        words = [file, launch.device, str(launch.timeout), str(self._collection_limit)]
        launch.logs.mkdir(parents=True, exist_ok=True)
        self._log = launch.logs / f"{Path(file).stem}-{next(_serial)}.log"
        self._child = Child(
            shell,
            [launch.python, children.script("pytest_worker"), *words],
            cwd=launch.tests,
            env=launch.env,
            log=self._log,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._child.stdout
        with self._child.stdout as stream:
            for line in stream:
                self._replies.put(line)
        self._replies.put(b"")

    def _reply(self, seconds: float) -> bytes | None:
        """The next line, an empty one if the process died, or None if it stayed silent."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            # A child that the test forked can hold the pipe open after the worker has died.
            dead = self._child.poll() is not None
            with suppress(queue.Empty):
                line = self._replies.get(timeout=min(left, 1))
                return line if line.endswith(b"\n") else b""
            if dead:
                return b""
        return None

    def _autopsy(self, silent: bool, limit: float) -> tuple[bool, str]:
        """Whether the process hung, and what there is to say about its end."""
        if not silent:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
        self.close()
        said = children.last_words(self._log)
        hung = silent or children.timed_out(said)
        cause = f"gave no result in {limit:g} s" if hung else children.ending(self._child.returncode)
        return hung, f"{said}\nThe process {cause}".lstrip()

    def collect(self) -> Collected:
        if line := self._reply(self._collection_limit + STACK_DUMP_SECONDS):
            return msgspec.convert({"file": self.file, **msgspec.json.decode(line)}, Collected)
        return Collected(self.file, error=self._autopsy(line is None, self._collection_limit)[1])

    def run(self, tests: Sequence[str]) -> Iterator[Attempt]:
        """Attempts in the order of `tests`. They end early when the process is no longer usable."""
        assert self._child.stdin
        with suppress(OSError, ValueError):  # a dead process is found out below
            self._child.stdin.write(msgspec.json.encode(tests) + b"\n")
            self._child.stdin.flush()
        for test in tests:
            started = time.monotonic()
            if line := self._reply(self.launch.timeout + STACK_DUMP_SECONDS):
                attempt = msgspec.json.decode(line, type=Attempt)
            else:
                seconds = round(time.monotonic() - started, 4)
                hung, detail = self._autopsy(line is None, self.launch.timeout)
                attempt = Attempt(test, "timeout" if hung else "crashed", seconds, 0, detail, spoiled=True)
            self.usable = not attempt.spoiled
            yield attempt
            if not self.usable:
                return

    def kill(self) -> None:
        """Safe from any thread."""
        self._child.end()

    def close(self) -> None:
        self.usable = False
        self.kill()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()
