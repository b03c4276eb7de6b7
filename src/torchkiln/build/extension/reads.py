"""The machine's files that an extension's build read, or looked for in vain.

A ``setup.py`` may read anything and leaves no list, so a preloaded library notes what each program opens.
"""

import json
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from torchkiln.core import files, process
from torchkiln.core.shell import Shell

_LIBRARY, _LOG, _LIST = "note_reads.so", "reads.log", "reads.msgpack"
_NOT_FILES = (Path("/proc"), Path("/sys"))
_ABSENT = "-"

_Paths = dict[bytes, bool]
"""Each path, and whether it was opened."""


class Unknown(Exception):
    """It is not known what the build read. The text says why."""


def noting(shell: Shell, env: Mapping[str, str], compiler: str, folder: Path) -> dict[str, str]:
    """`env` for a build on Linux whose reads are noted in `folder`."""
    (folder / _LOG).write_bytes(b"")
    log = json.dumps(str(folder / _LOG), ensure_ascii=False)
    source = Path(__file__).with_name("note_reads.c")
    process.run(
        shell, [compiler, "-O2", "-shared", "-fPIC", f"-DLOG={log}", "-o", folder / _LIBRARY, source, "-ldl"], env=env
    )
    return {**env, "LD_PRELOAD": f"{folder / _LIBRARY} {env.get('LD_PRELOAD', '')}".strip()}


def finish(folder: Path, accounted_for: Iterable[Path]) -> str:
    """Keep the list of what the build read outside the folders `accounted_for`, and return its `digest`."""
    paths, stamps = _noted(folder / _LOG)
    (folder / _LOG).unlink()
    skipped = tuple(os.fsencode(f"{place.resolve()}/") for place in (*accounted_for, *_NOT_FILES))
    paths = {path: opened for path, opened in paths.items() if not _is_under(path, skipped)}
    paths.pop(os.fsencode(tempfile.gettempdir()), None)  # nvcc lists it, and every program changes it.
    found = _digest_of(paths)
    for path, opened in paths.items():
        if _was_overtaken(path, opened, stamps[path]):
            raise Unknown(f"{os.fsdecode(path)} changed during the build")
    files.write_if_changed(folder / _LIST, msgspec.msgpack.encode(paths))
    return found


def digest(folder: Path) -> str | None:
    """A fingerprint of what the last build's files hold now. No time is a part of it."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return _digest_of(msgspec.msgpack.decode((folder / _LIST).read_bytes(), type=_Paths))
    return None


def _noted(log: Path) -> tuple[_Paths, dict[bytes, set[str]]]:
    """The paths in the log, and the stamps that each was seen with."""
    paths: _Paths = {}
    stamps: dict[bytes, set[str]] = defaultdict(set)
    started, spawned, replaced = set[bytes](), set[bytes](), set[bytes]()
    if log.is_file():
        for record in log.read_bytes().split(b"\0"):
            match record.split(b" ", 2):
                case [b"open" | b"look" as kind, stamp, path]:
                    paths[path] = paths.get(path) or kind == b"open"
                    stamps[path].add(stamp.decode())
                case [b"start", pid]:
                    started.add(pid)
                    replaced.discard(pid)
                case [b"exec", pid]:
                    replaced.add(pid)
                case [b"spawn", pid]:
                    spawned.add(pid)
    if not started or replaced or spawned - started:
        raise Unknown("its build ran a program whose reads cannot be followed")
    return paths, stamps


def _is_under(path: bytes, folders: tuple[bytes, ...]) -> bool:
    # What /dev/fd and /proc/self lead to depends on who asks.
    return path.startswith((b"/dev/fd/", b"/dev/std", b"/proc/")) or (os.path.realpath(path) + b"/").startswith(folders)


def _was_overtaken(path: bytes, opened: bool, stamps: set[str]) -> bool:
    """Whether the build may have seen something else at `path` than is there now."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        is_temporary = _is_under(path, (os.fsencode(f"{Path(tempfile.gettempdir()).resolve()}/"),))
        return stamps != {_ABSENT} and not is_temporary
    if stat.S_ISREG(status.st_mode) or (stat.S_ISDIR(status.st_mode) and opened):
        return stamps != {f"{status.st_ino}:{status.st_ctime_ns}"}
    return _ABSENT in stamps


def _digest_of(paths: _Paths) -> str:
    return files.digest([(path, _state(Path(os.fsdecode(path)), paths[path])) for path in sorted(paths)])


def _state(path: Path, opened: bool) -> object:
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_mode, files.sha256(path) if opened else status.st_size
        if stat.S_ISDIR(status.st_mode) and opened:
            return sorted(os.fsencode(one.name) for one in path.iterdir() if one.name != "__pycache__")
        return stat.S_IFMT(status.st_mode)
    except OSError as problem:
        return problem.strerror
