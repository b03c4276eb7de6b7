"""The cores and memory that this process may really use, cgroup limits included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8").split()
    except OSError:
        return []


def _groups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """Our cgroup folders for `controller` and their ancestors, in version 2 and version 1 layouts."""
    for entry in _words(membership):
        controllers, _, group = entry.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (root / controllers / folder for folder in (relative, *relative.parents))


def memory_bytes(root: Path = CGROUP_ROOT, membership: Path = OWN_CGROUPS) -> int:
    limits = [
        int(word)
        for group in _groups("memory", root, membership)
        for name in ("memory.max", "memory.limit_in_bytes")
        for word in _words(group / name)
        if word.isdigit()
    ]
    return min([int(psutil.virtual_memory().total), *limits])


def cores(root: Path = CGROUP_ROOT, membership: Path = OWN_CGROUPS) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu", root, membership):
        share = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(share) == 2 and all(word.isdigit() for word in share):
            count = min(count, math.ceil(int(share[0]) / int(share[1])))
    return max(count, 1)


def workers(bytes_each: int) -> int:
    """How many jobs of `bytes_each` fit both the cores and the memory."""
    return max(1, min(cores(), memory_bytes() // bytes_each))
