"""What happens to a build. Each fault touches only the arena's folder and the processes that the arena started."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import psutil

from rehearsals.chaos_arena import NEW_FOLDER, Arena, require
from torchkiln.core import _ambient, process
from torchkiln.core._children import Child
from torchkiln.formats import record

_PRIVATE_MOUNTS = ("unshare", "--map-root-user", "--mount")
# The folder $1 moves to a file system in memory that has $2 bytes free, and back after the command.
_ON_A_SMALL_DISK = """
work=$1 room=$2; shift 2
mv "$work" "$work.kept" && mkdir "$work" && mount -t tmpfs -o size=256m chaos "$work" || exit 99
cp -a "$work.kept/." "$work" && rm -r "$work.kept" || exit 99
mount -o remount,size=$(($(df -B1 --output=used "$work" | tail -1) + room)) "$work" || exit 99
"$@"; status=$?
cp -a "$work" "$work.kept" && umount -l "$work" && rmdir "$work" && mv "$work.kept" "$work" || exit 99
exit $status
"""
# torchkiln allows itself six seconds. The rest is for a busy machine.
_PROMPTLY = 30
# A rebuild takes about this share of the CPU time of a build in a new folder.
_REBUILD_SHARE = 0.7


def can_mount() -> bool:
    trial = [*_PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "chaos", str(Path(__file__).parent)]
    return bool(_ambient.which("unshare")) and not process.run(trial, check=False).returncode


def _files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Empty files, which are mostly locks, would make a round in which nothing is at stake."""
    found = (path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink())
    return sorted(path for path in found if path.stat().st_size)


def _spoil(arena: Arena, dice: Random, path: Path) -> None:
    how, status = dice.choice(("deleted", "cut short", "emptied", "zeroed")), path.stat()
    arena.remember(path)
    arena.events.append(f"{path.relative_to(arena.folder)} {how}")
    if how == "deleted":
        path.unlink()
        return
    path.chmod(status.st_mode | 0o200)
    os.truncate(path, int(status.st_size * dice.random()) if how == "cut short" else 0)
    if how == "zeroed":
        os.truncate(path, status.st_size)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def damage(arena: Arena, dice: Random) -> None:
    """A purge. A place is drawn first and then a file in it, or the toolchain's thousands of files would get all."""
    places = [
        *((arena.build, pattern) for pattern in ("*", "build/*", "build/**/*", "build/**/*.o", "src/**/*")),
        *((arena.build, pattern) for pattern in ("src/.torchkiln/*", "venv/**/*", "[lw]*s/*")),
        (arena.out, "*"),
        (arena.cache, "toolchains/*/bin/*"),
        *((folder, "**/*") for folder in sorted(arena.cache.iterdir())),
    ]
    for _ in range(dice.randint(1, 3)):
        found = next(filter(None, (_files(*place) for place in dice.sample(places, len(places)))))
        _spoil(arena, dice, dice.choice(found))


def _running(processes: Sequence[psutil.Process]) -> list[psutil.Process]:
    left = []
    for one in processes:
        with suppress(psutil.Error):
            if one.is_running() and one.status() != psutil.STATUS_ZOMBIE:
                left.append(one)
    return left


def _family_after(child: Child, share: float, cpu_seconds: float) -> list[psutil.Process]:
    """Wait for a share of the rest of a build's CPU time, which unlike the clock does not depend on the load."""
    goal = None
    while child.poll() is None:
        with suppress(psutil.Error):  # One of them has just ended.
            family = (first := psutil.Process(child.pid)).children(recursive=True)
            spent = sum(sum(member.cpu_times()[:4]) for member in (first, *family))
            goal = goal or spent + share * (cpu_seconds - spent)
            if spent >= goal:
                return family
            time.sleep(max((goal - spent) / 2, 0.05))
    return []


def _interrupt(arena: Arena, dice: Random, number: signal.Signals, *, whole_family: bool = False) -> None:
    share = dice.random()
    arena.events.append(f"{number.name}{' to every process' * whole_family} at {share:.0%}")
    # A background job ignores Ctrl-C, and would pass that on.
    with arena.started(["env", "--default-signal"]) as child:
        while child.poll() is None and not (arena.out / record._UNFINISHED).exists():
            time.sleep(0.01)
        family = _family_after(child, share, arena.cpu_seconds * (1 if NEW_FOLDER in arena.events else _REBUILD_SHARE))
        if child.poll() is not None:
            arena.events.append("the build had ended")
        child.send_signal(number)
        for member in family if whole_family else ():
            with suppress(psutil.Error):
                member.kill()
        give_up = time.monotonic() + _PROMPTLY
        while (left := _running(family)) and time.monotonic() < give_up:
            time.sleep(0.05)
        status = arena.ended(child, _PROMPTLY)
        require(not left, f"processes are left: {left}")
    require(number == signal.SIGKILL or not any(arena.work.rglob(".*.part")), "a half-written file is left")
    arena.check_disturbed(status)


def stop(arena: Arena, dice: Random) -> None:
    _interrupt(arena, dice, dice.choice((signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)))


def power_cut(arena: Arena, dice: Random) -> None:
    """Every process dies at once, and one of the files written last had not reached the disk."""
    _interrupt(arena, dice, signal.SIGKILL, whole_family=True)
    if latest := sorted(_files(arena.build), key=lambda path: path.stat().st_mtime_ns)[-20:]:
        _spoil(arena, dice, dice.choice(latest))


def _starve(arena: Arena, wrapper: Sequence[str]) -> None:
    with arena.started(wrapper) as child:
        status = arena.ended(child)
    require(status in (0, 1) and (not status or "remedy: " in arena.said()), f"status {status}, or no remedy")
    arena.events.append("the build failed" if status else "that was enough")
    arena.check_disturbed(status, began="==>" in arena.said())


def full_disk(arena: Arena, dice: Random) -> None:
    room = int(2 ** dice.uniform(12, 20 if arena.build.exists() else 23.5))
    arena.events.append(f"{room} bytes free")
    _starve(arena, [*_PRIVATE_MOUNTS, "sh", "-c", _ON_A_SMALL_DISK, "sh", str(arena.work), str(room)])


def size_limit(arena: Arena, dice: Random) -> None:
    """Unlike the small disk, this also hits writes to the cache."""
    limit = int(2 ** dice.uniform(11, 17))
    arena.events.append(f"no file may pass {limit} bytes")
    _starve(arena, ["prlimit", f"--fsize={limit}", "--core=0", "env", "PYTHONDONTWRITEBYTECODE=1"])


class Kind(NamedTuple):
    cause: Callable[[Arena, Random], None]
    weight: int
    starts: tuple[int, int, int] = (3, 1, 0)
    """The weights of the arena's `STARTS`."""


KINDS = {
    "damage": Kind(damage, 10, (6, 1, 3)),
    "signal": Kind(stop, 4),
    "power-cut": Kind(power_cut, 3),
    "full-disk": Kind(full_disk, 2),
    "size-limit": Kind(size_limit, 1),
}
