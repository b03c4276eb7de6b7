"""One pytest process under supervision: its death or silence becomes the outcome of the test it was running."""

import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchkiln.verify import children
from torchkiln.verify.upstream.journal import Attempt, Collected

# Importing a big test file on a busy machine may take longer than any one test is allowed.
MIN_COLLECTION_SECONDS = 600
# After the time limit, the worker prints its threads' stacks; this is how long it gets for that.
STACK_DUMP_SECONDS = 1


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
    def __init__(self, launch: Launch, file: str) -> None:
        self.launch, self.file = launch, file
        self.usable = True
        launch.logs.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            dir=launch.logs, prefix=f"{Path(file).stem}-", suffix=".log", delete=False
        ) as log:
            self._log = Path(log.name)
            self._child = subprocess.Popen(
                [launch.python, children.script("pytest_worker"), file, launch.device, str(launch.timeout)],
                cwd=launch.tests,
                env=launch.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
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

    def _autopsy(self, silent_for: float | None, log_start: int) -> str:
        if silent_for is None:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
        self.close()
        cause = children.ending(self._child.returncode)
        if silent_for is not None:
            cause = f"gave no result in {silent_for:g} s"
        return f"{children.last_words(self._log, log_start)}\nThe process {cause}".lstrip()

    def collect(self) -> Collected:
        limit = max(self.launch.timeout, MIN_COLLECTION_SECONDS)
        if line := self._reply(limit):
            return msgspec.convert({"file": self.file, **msgspec.json.decode(line)}, Collected)
        return Collected(self.file, error=self._autopsy(limit if line is None else None, 0))

    def run(self, tests: Sequence[str]) -> Iterator[Attempt]:
        """Attempts in the order of `tests`. They end early when the process is no longer usable."""
        assert self._child.stdin
        log_start = self._log.stat().st_size
        with suppress(OSError, ValueError):  # a dead process is found out below
            self._child.stdin.write(msgspec.json.encode(tests) + b"\n")
            self._child.stdin.flush()
        for test in tests:
            started = time.monotonic()
            if line := self._reply(self.launch.timeout + STACK_DUMP_SECONDS):
                attempt = msgspec.json.decode(line, type=Attempt)
            else:
                seconds, hung = round(time.monotonic() - started, 4), line is None
                detail = self._autopsy(self.launch.timeout if hung else None, log_start)
                attempt = Attempt(test, "timeout" if hung else "crashed", seconds, 0, detail, spoiled=True)
            self.usable = not attempt.spoiled
            yield attempt
            if not self.usable:
                return

    def kill(self) -> None:
        """Safe from any thread."""
        children.kill(self._child)

    def close(self) -> None:
        self.usable = False
        self.kill()
        self._child.wait()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()
