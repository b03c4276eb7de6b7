"""What happens to a build. Each fault touches only the arena's folder and the processes that the arena started."""

import hashlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import psutil

from rehearsals.chaos_arena import CHANGES, DATED, Arena, Order, require, status_of
from torchkiln.core import owned, process
from torchkiln.core.process import Child
from torchkiln.core.shell import Shell
from torchkiln.model import record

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
_FOLDERS = ("src", "venv", "logs", "wheels", "build", "build", "build/CMakeFiles", "build/CMakeFiles")
_CACHE_PARTS = (owned.FOLDER, "conda", "downloads", "pypi", "sources", "toolchains", "use", "uv", "venvs")
_LONG_AGO = 10**9
_SITE_FLAGS = ("-fstack-protector-all", "-fno-stack-protector")
# These look like what torchkiln makes.
_USERS_FILES = {
    "cache": ("downloads/imagenet-20240115/labels.txt", "sources/thesis-20250301/main.tex", "builds/mine/notes.txt"),
    "build": ("notes.txt", "build/notes.txt", "wheels/notes.txt", "logs/mine.log"),
    "out": ("audit-checklist.xlsx", "probe-notes.md", "logs/mine.log", "extensions/notes.txt", "previous/notes.txt"),
}


def can_mount() -> bool:
    shell = Shell.here()
    trial = [*_PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "chaos", str(Path(__file__).parent)]
    return bool(shell.which("unshare")) and not process.run(shell, trial, check=False).returncode


def _files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Empty files, which are mostly locks, would make a round in which nothing is at stake."""
    found = (path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink())
    return sorted(path for path in found if path.stat().st_size and DATED not in path.parts)


def _draw(arena: Arena, dice: Random, paths: Sequence[Path]) -> Path:
    """A seed ranks all names, so a scratch file more or less does not change which of the others it picks."""
    salt = dice.randbytes(8)
    return min(paths, key=lambda path: hashlib.sha256(salt + bytes(path.relative_to(arena.folder))).digest())


def _spoil(arena: Arena, dice: Random, path: Path) -> None:
    how, share, status = dice.choice(("deleted", "cut short", "emptied", "zeroed")), dice.random(), path.stat()
    arena.remember(path)
    arena.events.append(f"{path.relative_to(arena.folder)} {how}")
    if how == "deleted":
        path.unlink()
        return
    path.chmod(status.st_mode | 0o200)
    os.truncate(path, int(status.st_size * share) if how == "cut short" else 0)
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
        (arena.objects, "**/*"),
        *((arena.cache / part, "**/*") for part in _CACHE_PARTS),
    ]
    for _ in range(dice.randint(1, 3)):
        found = next(filter(None, (_files(*place) for place in dice.sample(places, len(places)))))
        _spoil(arena, dice, _draw(arena, dice, found))


def _running(processes: Sequence[psutil.Process]) -> list[psutil.Process]:
    left = []
    for one in processes:
        with suppress(psutil.Error):
            if one.is_running() and one.status() != psutil.STATUS_ZOMBIE:
                left.append(one)
    return left


def _draw_by_folder(arena: Arena, dice: Random, paths: Sequence[Path]) -> Path:
    """A folder is drawn first, or the venv's many files would get all."""
    folders = [arena.out, *(arena.build / name for name in _FOLDERS)]
    dice.shuffle(folders)
    found = ([path for path in paths if path.is_relative_to(folder)] for folder in folders)
    return _draw(arena, dice, next(filter(None, found), paths))


def _wait(child: Child, reached: Callable[[], object]) -> None:
    while child.poll() is None and not reached():
        time.sleep(0.005)


def _family(child: Child) -> list[psutil.Process]:
    with suppress(psutil.Error):  # It has just ended.
        return psutil.Process(child.pid).children(recursive=True)
    return []


def _interrupt(arena: Arena, dice: Random, number: signal.Signals, *, whole_family: bool = False) -> None:
    """The moment is the writing of a file, which unlike a time is the same step in every run."""
    milestone = _draw_by_folder(arena, dice, arena.written[arena.start])
    before = status_of(milestone)
    arena.events.append(f"{number.name}{' to every process' * whole_family} at {milestone.relative_to(arena.work)}")
    # A background job ignores Ctrl-C, and would pass that on.
    with arena.started(["env", "--default-signal"]) as child:
        _wait(child, (arena.out / record.UNFINISHED).exists)
        _wait(child, lambda: status_of(milestone) not in (None, before))
        family = _family(child)
        if child.poll() is not None:
            arena.events.append("the build had ended")
        child.send_signal(number)
        if whole_family:
            for member in family:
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
    """Every process dies at once. One of the run's files had not reached the disk, nor had the compiler's scratch."""
    before = {path: status_of(path) for path in arena.written[arena.start]}
    _interrupt(arena, dice, signal.SIGKILL, whole_family=True)
    for path in _files(arena.build, "ccache-temp/*"):
        os.truncate(path, 1)
    if young := [path for path in _files(arena.build) if path in before and status_of(path) != before[path]]:
        _spoil(arena, dice, _draw_by_folder(arena, dice, young))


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


def unknown_input(arena: Arena, dice: Random) -> None:
    """The source changes in a way that ninja cannot see, and the compiler cache holds the objects from before."""
    version = dice.choice(sorted(CHANGES))
    arena.reset(arena.start, Order(version))
    arena.events.append(f"the source with another {version.replace('-', ' ')}")


def site_variable(arena: Arena, dice: Random) -> None:
    first, second = dice.sample(_SITE_FLAGS, 2)
    arena.reset(arena.start, Order(site_flags=second))
    arena.events.append(f"a site's wrapper adds {first}, and then {second}")
    arena.undisturbed(Order(site_flags=first))


def clock(arena: Arena, dice: Random) -> None:
    """The last build, or its copy of the source, was made while the clock was wrong."""
    folder, hours = dice.choice((".", "build", "src")), dice.choice((1, 24 * 365, -1))
    arena.events.append(f"the files of {folder} are dated {hours:+} h")
    for path in (arena.build / folder).rglob("*"):
        shifted = path.lstat().st_mtime_ns + hours * 3600 * 10**9
        os.utime(path, ns=(shifted, shifted), follow_symlinks=False)


def save_during_a_compile(arena: Arena, dice: Random) -> None:
    """A header is saved once the preprocessor has read it, and the edit is undone after the build."""
    header, delay = arena.build / "src/aten/src/Tuning.h", dice.choice((0, 0, 0.1))
    original = header.read_bytes()

    def is_preprocessed() -> bool:
        with suppress(OSError):
            return any(b"tuning()" in path.read_bytes() for path in arena.build.glob("ccache-temp/*"))
        return False

    arena.events.append(f"{header.name} is saved {delay} s after it was read")
    with arena.started() as child:
        _wait(child, is_preprocessed)
        require(child.poll() is None, "the build compiled nothing")
        time.sleep(delay)
        header.write_text("#define TUNING 3\n", encoding="utf-8")
        arena.ended(child)
    header.write_bytes(original)


def users_files(arena: Arena, dice: Random) -> None:
    """The user keeps files of long ago among torchkiln's, and cleans the cache of all that is as old."""
    version = dice.choice(("new", "linker-script"))
    arena.reset(arena.start, Order(version))
    arena.events.append(f"files of the user's, and then the version {version}")
    for place, names in _USERS_FILES.items():
        folder: Path = getattr(arena, place)
        for path in (folder / name for name in dice.sample(names, 3) if folder.is_dir()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(path.name, encoding="utf-8")
            os.utime(path, (_LONG_AGO, _LONG_AGO))
            arena.users_files.append(path)
    with arena.torchkiln("cache", "clean", "--older-than=3650d") as child:
        require(not arena.ended(child), "the cache was not cleaned")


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
    "unknown-input": Kind(unknown_input, 3, (1, 1, 4)),
    "site-variable": Kind(site_variable, 1, (0, 1, 0)),
    "clock": Kind(clock, 2, (1, 0, 0)),
    "save": Kind(save_during_a_compile, 1, (1, 0, 0)),
    "users-files": Kind(users_files, 2),
}
