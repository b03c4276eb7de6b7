"""What a command costs, children included. POSIX only."""

import os
import platform
import subprocess
import tempfile
import time
from typing import NamedTuple

import psutil

from torchkiln.core import process, resources
from torchkiln.errors import KilnError


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_bytes: int
    """Of the largest process."""


def cost(command, *, statuses=(0,), **options) -> Cost:
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        child = subprocess.Popen(command, stdout=output, stderr=output, **options)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in statuses:
            output.seek(0)
            raise KilnError(f"{process.quote(command)[:300]} failed:\n{output.read()[-2000:].decode(errors='replace')}")
    peak = usage.ru_maxrss * (1 if platform.system() == "Darwin" else 1024)
    return Cost(round(usage.ru_utime + usage.ru_stime, 2), round(time.monotonic() - started, 2), peak)


def machine() -> str:
    return f"{platform.machine()}, {resources.cores()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB"
