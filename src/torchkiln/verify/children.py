"""Starting, ending and describing the processes that run code under test."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from torchkiln import process


def script(name: str) -> Path:
    """One for the interpreter under test. These import nothing of torchkiln, and run on Python 3.9."""
    return Path(__file__).parent / "inside" / f"{name}.py"


def kill(child: "subprocess.Popen[bytes]") -> None:
    """End a child that was started in its own session, with whatever it has left running."""
    if child.poll() is None:
        process.kill_tree(child.pid)
    if sys.platform != "win32":
        # The orphans of a crashed process are in no tree any more, but still in its group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def ending(status: int) -> str:
    """How a process ended, to follow "The process"."""
    if status < 0:
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name}"
    # Windows reports a crash as a status such as 0xc0000005.
    return f"exited with status {status:#x}" if status > 0xFFFF else f"exited with status {status}"
