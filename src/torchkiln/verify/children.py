"""Starting, ending and describing the processes that run code under test."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from torchkiln.core import process

# A crash states its cause first, and then prints stacks that would push the cause out of any tail.
_CRASH = re.compile(r"^(terminate called|libc\+\+abi: terminating|Fatal Python error)", re.MULTILINE)
_CRASH_LINES = 14
_SEARCHED_BYTES = 500_000
_TAIL = 6000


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


def last_words(log: Path, start: int = 0) -> str:
    """What explains a process's end, out of its log from the offset `start` on."""
    with log.open("rb") as stream:
        stream.seek(max(start, log.stat().st_size - _SEARCHED_BYTES))
        text = stream.read().decode(errors="replace")
    if crash := _CRASH.search(text):
        return "\n".join(line[:400] for line in text[crash.start() :].splitlines()[:_CRASH_LINES]).strip()
    return text[-_TAIL:].strip()
