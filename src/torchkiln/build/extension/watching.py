"""Watch an extension's own build through its log: progress, the deadline, and the end of the memory."""

import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from torchkiln.build import compiler_cache, no_network
from torchkiln.build.compiling import Progress
from torchkiln.build.workspace import Workspace
from torchkiln.core import process
from torchkiln.core.shell import Shell
from torchkiln.errors import BudgetSpent
from torchkiln.toolchain import failures

_STATUS = re.compile(rb"\[(\d+)/(\d+)\] ")


class OutOfMemory(Exception):
    """Fewer jobs may do."""


class _Steps:
    """A build may run ninja several times, and each run counts from one."""

    def __init__(self, shown: ExitStack) -> None:
        self._shown, self._total = shown, 0
        self._progress = Progress({})

    def read(self, line: bytes) -> None:
        if status := _STATUS.match(line):
            done, total = int(status[1]), int(status[2])
            if done == 1 or total != self._total:
                self._shown.close()
                self._total, self._progress = total, Progress({str(step): 1 for step in range(done, total + 1)})
                self._shown.enter_context(self._progress.shown())
            self._progress.tick(str(done))


def run(
    shell: Shell,
    command: process.Command,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    workspace: Workspace,
    deadline: float | None,
) -> None:
    log.unlink(missing_ok=True)
    with (
        process.Child(shell, command, cwd=cwd, env=env, log=log) as child,
        log.open("rb") as lines,
        ExitStack() as shown,
    ):
        steps = _Steps(shown)
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.5)
            for line in lines:
                steps.read(line)
            # However short the budget, a run compiles something, or repeating it would never end.
            is_late = deadline is not None and time.monotonic() >= deadline and child.poll() is None
            if is_late and compiler_cache.statistics(workspace)["misses"]:
                raise BudgetSpent("the time budget is spent", "Run the same command to continue.")
    no_network.check(log)
    if child.returncode:
        said = log.read_text("utf-8", "replace")
        if failures.out_of_memory(said) and env["MAX_JOBS"] != "1":
            raise OutOfMemory
        raise failures.explain(f"the {log.stem} step", said, log)
