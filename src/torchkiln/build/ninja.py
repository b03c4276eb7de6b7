"""One run of ninja, watched: progress, the log, memory and the deadline."""

import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self

import psutil

from torchkiln.core import process, secrets
from torchkiln.core.process import Child
from torchkiln.core.shell import Shell

STATUS = "[%f/%t] "
_STEP = re.compile(r"\[\d+/\d+\] (?:Building \w+ object (.+)|.*)")
_KEPT_LINES = 2000


def cached_value(build: Path, name: str) -> str:
    """A variable in CMake's cache; empty if it has none."""
    match = re.search(rf"^{name}:\w+=(.*)", (build / "CMakeCache.txt").read_text("utf-8", "replace"), re.MULTILINE)
    return match[1] if match else ""


@dataclass
class Outcome:
    status: int = 0
    out_of_time: bool = False
    compiled: list[str] = field(default_factory=list)
    failure: str = ""
    """The output of the steps that failed."""


@dataclass(frozen=True)
class Ninja:
    shell: Shell
    program: Path
    build: Path
    env: Mapping[str, str]

    @classmethod
    def of(cls, shell: Shell, build: Path, env: Mapping[str, str]) -> Self:
        """The ninja that a build folder was configured for."""
        return cls(shell, Path(cached_value(build, "CMAKE_MAKE_PROGRAM")), build, env)

    def _query(self, *arguments: str) -> str:
        env = {**self.env, "NINJA_STATUS": STATUS}
        return process.run(self.shell, [self.program, *arguments], cwd=self.build, env=env).stdout

    def inputs(self, *targets: str) -> set[str]:
        """Every file that `targets` need, or the default target."""
        return {_portable(line) for line in self._query("-t", "inputs", "-E", *targets or ["all"]).splitlines()}

    def pending(self, manifest: str = "build.ninja", target: str = "all") -> set[str]:
        """The objects that are out of date."""
        # A dry run ends at once if the manifest can regenerate itself, so it is read under another name.
        wrapper = self.build / "torchkiln-dry.ninja"
        wrapper.write_text(f"include {manifest}\n", encoding="utf-8")
        steps = map(_STEP.fullmatch, self._query("-f", wrapper.name, "-n", target).splitlines())
        return {_portable(step[1]) for step in steps if step and step[1]}

    def run(
        self,
        arguments: Sequence[str],
        log: Path,
        deadline: float | None,
        tick: Callable[[str | None], None],
        gauge: Callable[[int], None],
    ) -> Outcome:
        """`tick` gets each object as it is compiled, and None now and then. `gauge` gets the bytes in use."""
        command, env = [str(self.program), *arguments], {**self.env, "NINJA_STATUS": STATUS}
        with (
            log.open("a", encoding="utf-8") as stream,
            Child(
                self.shell, command, cwd=self.build, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as child,
        ):
            try:
                outcome = _watch(child, stream, deadline, tick, gauge)
                child.wait()
            except BaseException:
                _stop(child)
                raise
        outcome.status = child.returncode
        return outcome


def _portable(path: str) -> str:
    return path.replace("\\", "/") if os.name == "nt" else path


def _stop(child: Child) -> None:
    """When interrupted, ninja deletes half-written files. After a kill its log marks them unfinished."""
    if os.name != "nt":
        child.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(3)
    child.end()


def _memory(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total


def _watch(
    child: Child,
    log: IO[str],
    deadline: float | None,
    tick: Callable[[str | None], None],
    gauge: Callable[[int], None],
) -> Outcome:
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    clean = secrets.scrubber()

    def read() -> None:
        with suppress(ValueError):  # The pipe is closed under it when the run is interrupted.
            for line in child.stdout or ():
                lines.put(clean(line.decode(errors="replace").replace("\r\n", "\n")))
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    outcome, failure, failing, sampled = Outcome(), list[str](), False, 0.0
    while True:
        now = time.monotonic()
        if now - sampled >= 1:
            sampled = now
            gauge(_memory(child.pid))
            log.flush()
            tick(None)
        # However short the budget, a run compiles something, or repeating it would never end.
        if deadline is not None and now >= deadline and outcome.compiled and not outcome.out_of_time:
            outcome.out_of_time = True
            _stop(child)
        try:
            line = lines.get(timeout=0.2)
        except queue.Empty:
            continue
        if line is None:
            outcome.failure = "".join(failure)
            return outcome
        log.write(line)
        if step := _STEP.fullmatch(line.rstrip("\n")):
            failing = False
            if step[1]:
                outcome.compiled.append(_portable(step[1]))
                tick(outcome.compiled[-1])
        failing |= line.startswith(("FAILED: ", "ninja: error", "ninja: fatal", "ninja: build stopped"))
        if failing and len(failure) < _KEPT_LINES:
            failure.append(line)
