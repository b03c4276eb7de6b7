"""Child processes: argument lists only, failures as errors, no survivors."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from torchkiln.core import _ambient
from torchkiln.errors import KilnError

Command = Sequence[str | os.PathLike[str]]


def quote(command: Command) -> str:
    """`command` as it would be typed into this host's shell."""
    words = [os.fspath(word) for word in command]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    check: bool = True,
    remedy: str | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a short command and capture its output. A timeout always raises; a failure does if `check`."""
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd or _ambient.folder(),
            env=_ambient.env() if env is None else env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as problem:
        message = f"cannot run {os.fspath(command[0])}: {problem.strerror}"
        raise KilnError(message, remedy or "Install it, or put it on PATH.") from problem
    with child:
        try:
            out, err = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            kill_tree(child.pid)
            raise KilnError(f"{quote(command)} did not finish in {timeout:g} s", remedy) from None
        except BaseException:
            kill_tree(child.pid)
            raise
    if check and child.returncode:
        tail = "\n".join((err.strip() or out.strip()).splitlines()[-20:])
        raise KilnError(f"{quote(command)} failed with status {child.returncode}:\n{tail}", remedy)
    return subprocess.CompletedProcess(command, child.returncode, out, err)


def kill_tree(pid: int) -> None:
    """Kill a process and all its descendants. The caller still reaps `pid`."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                member.kill()
