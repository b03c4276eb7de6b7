"""Child processes, which cannot outlive torchkiln or write a secret into a log. Commands are argument lists."""

import atexit
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

from torchkiln.core import keeper, secrets, stopping
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError

Command = Sequence[str | os.PathLike[str]]
_telling = threading.Lock()
_running: set["Child"] = set()


class Child(subprocess.Popen[bytes]):
    """A running program. Use it in a ``with`` block, or call `end`: both end it and all that it has started.

    Its output and its errors are scrubbed and appended to `log`, unless `stdout` or `stderr` sends them elsewhere.
    With `terminal` it stays in our session, where it can ask for a passphrase but its orphans cannot be traced.
    """

    def __init__(
        self,
        shell: Shell,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: int | None = None,
        stderr: int | None = None,
        terminal: bool = False,
        remedy: str | None = None,
    ) -> None:
        stopping.check()
        self._terminal, self._ending = terminal, threading.Lock()
        self._copier: threading.Thread | None = None
        self._log_failure: OSError | None = None
        with stopping.deferred(), self._logging(log) as logged:
            with _telling, suppress(OSError):
                _keeper_process()  # If it came after the first child, a kill meanwhile would leave that child running.
            try:
                super().__init__(
                    command,
                    cwd=cwd or shell.folder,
                    env=shell.env if env is None else env,
                    stdin=stdin,
                    stdout=logged if stdout is None else stdout,
                    stderr=logged if stderr is None else stderr,
                    start_new_session=not terminal,
                )
            except OSError as problem:
                message = f"cannot run {os.fspath(command[0])}: {problem.strerror}"
                raise KilnError(message, remedy or "Install it, or put it on PATH.") from problem
            self._started = 0.0
            with suppress(psutil.Error):  # It has ended already.
                self._started = psutil.Process(self.pid).create_time()
            self._name = f"{self.pid} {self._started}"
            _running.add(self)
            _tell_keeper(f"+{self._name}")
            self._note = shell.notes / self._name if shell.notes and not terminal else None
            if self._note:
                with suppress(OSError):
                    self._note.touch()

    @contextmanager
    def _logging(self, log: Path | None) -> Iterator[int]:
        if log is None:
            yield subprocess.DEVNULL
            return
        stream = log.open("ab", buffering=0)
        reading, writing = os.pipe()
        self._copier = threading.Thread(target=self._copy, args=(reading, stream, secrets.scrubber()), daemon=True)
        self._copier.start()
        try:
            yield writing
        finally:
            os.close(writing)

    def _copy(self, pipe: int, log: IO[bytes], clean: Callable[[str], str]) -> None:
        with log, os.fdopen(pipe, "rb") as lines:
            for line in lines:
                try:
                    log.write(clean(line.decode(errors="surrogateescape")).encode(errors="surrogateescape"))
                except OSError as problem:  # Reading goes on, or the child would block.
                    self._log_failure = problem

    def end(self) -> int:
        """Kill what still runs, complete the log, and return the exit status. Safe from any thread, and twice."""
        with stopping.deferred(), self._ending:
            if self in _running:
                if self.poll() is None or not self._terminal:
                    keeper.end(self.pid, self._started)
                self.kill()
                self.wait()
                _running.discard(self)
                _tell_keeper(f"-{self._name}")
                if self._note:
                    self._note.unlink(missing_ok=True)
                if self._copier:
                    self._copier.join(2)  # A daemon that left the session may hold the pipe for ever.
        return self.wait()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.end()
        with suppress(OSError):
            super().__exit__(None, None, None)
        if self._log_failure and not kind:
            raise self._log_failure


def run_logged(
    shell: Shell, command: Command, log: Path, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> int:
    """Run a program to its end with its output in a new `log`, and return its exit status."""
    log.unlink(missing_ok=True)
    with Child(shell, command, cwd=cwd, env=env, log=log) as child:
        return child.wait()


def end_all() -> None:
    for child in list(_running):
        child.end()


def end_survivors(folder: Path) -> int:
    """End the children that are noted in `folder`, and return their number. The caller holds its lock.

    They are left by a kill that takes the keeper too.
    """
    folder.mkdir(exist_ok=True)
    left = 0
    for note in folder.iterdir():
        with suppress(ValueError):
            pid, started = note.name.split()
            if keeper.is_running(int(pid), float(started)):
                keeper.end(int(pid), float(started))
                left += 1
        note.unlink()
    return left


@cache
def _keeper_process() -> subprocess.Popen[bytes]:
    """It has a session of its own, so that a kill of our process group spares it."""
    started = subprocess.Popen(
        [sys.executable, "-I", "-S", keeper.__file__, Path(psutil.__file__).parents[1]],
        cwd=Path(sys.executable).anchor,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    atexit.register(_dismiss, started)
    return started


def _dismiss(started: subprocess.Popen[bytes]) -> None:
    end_all()
    with started:
        started.kill()


def _tell_keeper(line: str) -> None:
    with _telling, suppress(OSError):
        pipe = _keeper_process().stdin
        assert pipe
        pipe.write(f"{line}\n".encode())


def quote(command: Command) -> str:
    """`command` as it would be typed into this host's shell."""
    words = [os.fspath(word) for word in command]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def run(
    shell: Shell,
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    check: bool = True,
    remedy: str | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a short command and capture its output. A timeout always raises; a failure does if `check`."""
    pipe = subprocess.PIPE
    with Child(shell, command, cwd=cwd, env=env, stdout=pipe, stderr=pipe, terminal=True, remedy=remedy) as child:
        try:
            out, err = map(_text, child.communicate(timeout=timeout))
        except subprocess.TimeoutExpired:
            raise KilnError(f"{quote(command)} did not finish in {timeout:g} s", remedy) from None
    err = secrets.scrub(err)
    if check and child.returncode:
        tail = "\n".join((err.strip() or out.strip()).splitlines()[-20:])
        raise KilnError(f"{quote(command)} failed with status {child.returncode}:\n{tail}", remedy)
    return subprocess.CompletedProcess(command, child.returncode, out, err)


def _text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
