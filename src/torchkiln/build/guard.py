"""Verify a build folder before it is trusted.

ninja and CMake judge a file by its time alone. A purge or a power cut leaves files missing or cut short under their
old times, package managers install new headers with old times, and clocks go back. Nor does ninja know every file that
a step reads or looks for. So every run is held against the last one's ledger.
"""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from torchkiln.build import compiler_cache, repeat
from torchkiln.build import headers as header_files
from torchkiln.build import ledger as ledgers
from torchkiln.build.ledger import Entry, Ledger, differing
from torchkiln.build.repeat import DEPS, LOG, OBJECTS
from torchkiln.build.workspace import Workspace
from torchkiln.cache import folders
from torchkiln.core import console, files
from torchkiln.errors import DiskFull, KilnError
from torchkiln.model.context import Context

# CMake runs again, as it may list folders, and keeps its cache.
_OUTDATED = "outdated"
_NO_ROOM = 2**20
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".m", ".mm")
_UNKNOWN = Entry(size=-1, modified=0, changed=0, checksum=0)
# A kill costs the objects since the last of these, and the compiler cache has them.
_SECONDS_BETWEEN_LEDGERS = 120


@contextmanager
def guarded(ctx: Context, workspace: Workspace) -> Iterator[None]:
    """Discard what cannot be trusted, and keep the ledger up to date while the block builds."""
    folders.remove_tree(compiler_cache.scratch(workspace))
    ledger = _verify(ctx, workspace)
    started, at_start = _now(workspace), set(ledger.source)
    ledgers.write(workspace.ledger, ledger)
    workspace.save()
    done, disk_full = threading.Event(), False

    def keep_up() -> None:
        while not done.wait(_SECONDS_BETWEEN_LEDGERS):
            _update(ctx, workspace, ledger, started)

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield
    except (KilnError, OSError) as problem:
        # Not every tool notices that its writes failed, so a full disk counts as a kill.
        disk_full = isinstance(problem, DiskFull | OSError)
        if type(problem) is KilnError and shutil.disk_usage(workspace.root).free < _NO_ROOM:
            disk_full = True
            remedy = f"The disk of {workspace.root} is full. Free some space; the same command continues."
            raise DiskFull(problem.message, remedy) from problem
        raise
    finally:
        done.set()
        thread.join()
        if not disk_full:
            ledger.closed = True
            ledger.edited |= _late_headers(workspace, at_start)
            _update(ctx, workspace, ledger, started)


def damage(workspace: Workspace) -> str | None:
    """The first file of a finished run that the next will have to make or copy again. Nothing is written."""
    before = ledgers.read(workspace.ledger)
    if before is None:
        return f"{workspace.ledger} is lost" if workspace.build.exists() else None
    if not before.closed:  # A run is under way, or was killed and will be continued.
        return None
    now = _look(workspace, before)
    spoilt = [workspace.build / name for name in _spoilt_products(before, now)]
    spoilt += (workspace.source / n for n in differing(before.source, now.source) if not _is_edit(n, before, now))
    return f"{min(spoilt)} is missing or has changed" if spoilt else None


def _look(workspace: Workspace, ledger: Ledger) -> Ledger:
    return Ledger(
        build=ledgers.scan(f"{workspace.build}/", ledgers.names_in(str(workspace.build)), ledger.build),
        source=ledgers.scan(f"{workspace.source}/", ledgers.names_in(str(workspace.source)), ledger.source),
    )


def _now(workspace: Workspace) -> int:
    """The time by the clock of the build folder's file system, which may be a server's."""
    clock = workspace.root / "clock"
    clock.touch()
    return clock.stat().st_mtime_ns


def _update(ctx: Context, workspace: Workspace, ledger: Ledger, started: int) -> None:
    now = _look(workspace, ledger)
    ledger.generated |= now.source.keys() - ledger.source.keys()
    own = {name for name in ledger.source.keys() - ledger.generated if not name.endswith(".pyc")}
    ledger.foreign -= differing(ledger.build, now.build)
    ledger.edited |= own & differing(ledger.source, now.source)
    # An edit may have been compiled and then undone.
    ledger.overtaken |= any(now.source.get(name, _UNKNOWN).modified != ledger.source[name].modified for name in own)
    with suppress(OSError):  # The older ledger stays, and says that this run did not end.
        if now.build.get(LOG) != ledger.build.get(LOG):
            _note_outside(ctx, workspace, ledger, started)
        ledger.build, ledger.source = now.build, now.source
        ledgers.write(workspace.ledger, ledger)


def _late_headers(workspace: Workspace, at_start: set[str]) -> set[str]:
    """The files that came during the run from no step of ninja's, and may hide one that was read in their place."""
    added = set(ledgers.names_in(str(workspace.source))) - at_start
    read = ledgers.read_by_compiles(workspace.build) if added else set()
    names, known = header_files.file_names(read), read | repeat.made(workspace)
    return {name for name in added if Path(name).name in names and str(workspace.source / name) not in known}


def _note_outside(ctx: Context, workspace: Workspace, ledger: Ledger, started: int) -> None:
    """Add the machine's files that are new to the ledger. One that has changed during the run is not vouched for."""
    now, cache = _now(workspace), ctx.cache_dir

    def is_fresh(name: str) -> bool:
        path = Path(name)
        return started < path.stat().st_ctime_ns <= now and not path.resolve().is_relative_to(cache)

    new = ledgers.outside_inputs(ctx, workspace.build, workspace.root) - ledger.outside.keys()
    ledger.outside |= ledgers.scan("", new, {}) | dict.fromkeys(filter(is_fresh, new), _UNKNOWN)
    for folder in header_files.outside_folders(ctx, workspace.build, workspace.root) - ledger.folders.keys():
        headers = header_files.under(ctx, folder, workspace.root)
        ledger.folders[folder] = "" if any(map(is_fresh, headers)) else files.digest(headers)


def _verify(ctx: Context, workspace: Workspace) -> Ledger:
    """The ledger of the folder, once all in it that is wrong has been deleted or marked to be made again."""
    before = ledgers.read(workspace.ledger)
    if before is None:
        return _without_a_ledger(workspace)
    now = _look(workspace, before)
    spoilt = _spoilt_products(before, now)
    now.foreign = _foreign_files(workspace, before, now)
    changed = differing(before.source, now.source) | differing(now.source, before.source) | before.edited
    # Among the sources nothing is deleted but bytecode, as a file may be the user's. Generators write over theirs.
    bytecode = {name for name in changed if name.endswith(".pyc")}
    changed -= bytecode
    generated = {name for name in changed - before.edited if not _is_edit(name, before, now)}
    _say_damage(before, spoilt, generated)
    if replaced := _changes_outside(ctx, workspace, before, now):
        console.info(f"{min(replaced)} has changed since it was used, so everything is built again")
        spoilt |= {LOG, DEPS}
        now.outside, now.folders = {}, {}
    if replaced or changed or before.overtaken:
        workspace.state.finished.clear()
        workspace.state.configured = workspace.state.configured and _OUTDATED
    if generated or not all(name.endswith(OBJECTS) for name in spoilt):
        repeat.steps(workspace)
    workspace.save()

    for name in spoilt:
        (workspace.build / name).unlink(missing_ok=True)
        now.build.pop(name, None)
    _remove_bytecode(workspace, bytecode, changed, now)
    _reset_future_times(workspace, now)
    _follow_edits(workspace, (changed - before.generated) | before.edited, before, now)
    for name in changed & now.source.keys():
        os.utime(workspace.source / name)
    verified = _look(workspace, now)
    verified.outside, verified.folders, verified.foreign = now.outside, now.folders, now.foreign
    verified.generated = (before.generated if before.closed else before.generated | changed) - before.edited
    return verified


def _without_a_ledger(workspace: Workspace) -> Ledger:
    if workspace.build.exists():
        console.warn(f"{workspace.ledger} is lost, so nothing in {workspace.build} is trusted")
        repeat.steps(workspace)
        shutil.rmtree(workspace.build)
        for path in workspace.source.rglob("*.pyc"):
            path.unlink()
    found = _look(workspace, Ledger())
    _reset_future_times(workspace, found)
    return _look(workspace, found)


def _say_damage(before: Ledger, spoilt: set[str], generated: set[str]) -> None:
    damaged = sorted({*(f"build/{name}" for name in spoilt), *(f"src/{name}" for name in generated)})
    if damaged and before.closed:
        more = f" and {len(damaged) - 1} more" if damaged[1:] else ""
        console.info(f"making again what is missing or has changed: {damaged[0]}{more}")
    elif damaged:
        console.info("The last run did not end cleanly, so its last steps are repeated")


def _remove_bytecode(workspace: Workspace, spoilt: set[str], changed: set[str], now: Ledger) -> None:
    """Python holds bytecode against its module's size and time alone, so all of it goes once a module has changed."""
    if any(name.endswith(".py") for name in changed):
        spoilt = spoilt | {name for name in now.source if name.endswith(".pyc") and "__pycache__/" in name}
    for name in spoilt:
        (workspace.source / name).unlink(missing_ok=True)


def _foreign_files(workspace: Workspace, before: Ledger, now: Ledger) -> set[str]:
    """ninja may have been run by hand, and what it made is the build's."""
    new = now.build.keys() - before.build.keys() - {LOG, DEPS} if before.closed else set()
    made = repeat.made(workspace) if new else set()
    return (before.foreign & now.build.keys()) | {name for name in new if str(workspace.build / name) not in made}


def _changes_outside(ctx: Context, workspace: Workspace, before: Ledger, now: Ledger) -> set[str]:
    """The machine's files that hold something else, and its folders that have gained or lost a header."""
    now.outside = ledgers.scan("", before.outside, before.outside)
    now.folders = {folder: files.digest(header_files.under(ctx, folder, workspace.root)) for folder in before.folders}
    folders = {folder for folder, digest in before.folders.items() if digest != now.folders[folder]}
    return differing(before.outside, now.outside) | folders


def _follow_edits(workspace: Workspace, edited: set[str], before: Ledger, now: Ledger) -> None:
    """ninja is left to itself only with a file that it compiles. A generator or a linker may read any other."""
    read = ledgers.read_by_compiles(workspace.build) if edited and now.build else set()
    come_or_gone = {name for name in edited if name not in before.source or name not in now.source}
    if headers := header_files.among(come_or_gone | (edited & before.generated), header_files.file_names(read)):
        if read:
            console.info(f"{min(headers)} has been added or removed, so every object is looked up again")
        repeat.compiles(workspace)
    sources = {name for name in edited - come_or_gone if name.endswith(_SOURCES)}
    compiled = {name for name in sources if str(workspace.source / name) in read}
    if (others := edited - compiled) and now.build:
        if header_files.taken_in_unlisted(others, workspace.build, read):
            repeat.compiles(workspace)
        repeat.generated_files(workspace, {name: now.build[name] for name in now.build.keys() - now.foreign})


def _reset_future_times(workspace: Workspace, ledger: Ledger) -> None:
    """After the clock has gone back, times no longer say what was made from what."""
    now = _now(workspace)

    def ahead(entries: Mapping[str, Entry]) -> list[str]:
        return [name for name, entry in entries.items() if max(entry.modified, entry.changed) > now]

    if not (ahead(ledger.build) or ahead(ledger.source)):
        return
    if ahead(ledger.build):
        console.info("The build folder has files that are dated in the future, so everything is built again")
        repeat.steps(workspace)
        repeat.compiles(workspace)
    for name in ledgers.names_in(str(workspace.root)):
        path = workspace.root / name
        status = path.lstat()
        if max(status.st_mtime_ns, status.st_ctime_ns) > now and not path.is_symlink():
            os.utime(path)


def _is_edit(name: str, before: Ledger, now: Ledger) -> bool:
    """Whether a change among the sources is the user's or the patches', and so needs no generator to undo it."""
    if not before.closed or name in before.generated or name not in now.source:
        return False
    return name not in before.source or before.source[name].modified != now.source[name].modified


def _spoilt_products(before: Ledger, now: Ledger) -> set[str]:
    spoilt = differing(before.build, now.build) - before.foreign
    if not before.closed:
        # What a killed run wrote last may not have reached the disk. ninja checks the ends of its own logs.
        spoilt |= now.build.keys() - before.build.keys()
        for log in {LOG, DEPS} & now.build.keys() & before.build.keys():
            if now.build[log].size >= before.build[log].size:
                spoilt.discard(log)
    return spoilt
