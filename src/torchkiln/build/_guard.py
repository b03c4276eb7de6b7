"""Verify a build folder before it is trusted.

ninja and CMake judge a file by its time alone. A purge or a power cut leaves files missing or cut short under their
old times, and package managers install new headers with old times. So every run is held against the last one's ledger.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torchkiln.build import _ledger
from torchkiln.build._ledger import Ledger, differing
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files
from torchkiln.errors import KilnError, _DiskFull

_LOG, _DEPS = ".ninja_log", ".ninja_deps"
# CMake runs again, as it may list folders, and keeps its cache.
_OUTDATED = "outdated"
_NO_ROOM = 2**20
_OBJECTS = (".o", ".obj")
# A kill costs the objects since the last of these, and the compiler cache has them.
_SECONDS_BETWEEN_LEDGERS = 120


@contextmanager
def guarded(workspace: Workspace) -> Iterator[None]:
    """Discard what cannot be trusted, and keep the ledger up to date while the block builds."""
    ledger = _verify(workspace)
    _ledger.write(workspace.ledger, ledger)
    workspace.state.predates_ledger = False
    workspace.save()
    done, disk_full = threading.Event(), False

    def keep_up() -> None:
        while not done.wait(_SECONDS_BETWEEN_LEDGERS):
            _update(workspace, ledger)

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield
    except (KilnError, OSError) as problem:
        # Not every tool notices that its writes failed, so a full disk counts as a kill.
        disk_full = isinstance(problem, _DiskFull | OSError)
        if type(problem) is KilnError and shutil.disk_usage(workspace.root).free < _NO_ROOM:
            disk_full = True
            remedy = f"The disk of {workspace.root} is full. Free some space; the same command continues."
            raise _DiskFull(problem.message, remedy) from problem
        raise
    finally:
        done.set()
        thread.join()
        if not disk_full:
            ledger.closed = True
            _update(workspace, ledger)


def damage(workspace: Workspace) -> str | None:
    """The first file of a finished run that the next will have to make or copy again. Nothing is written."""
    before = _ledger.read(workspace.ledger)
    if before is None:
        return f"{workspace.ledger} is lost" if _is_unvouched(workspace) else None
    if not before.closed:  # A run is under way, or was killed and will be continued.
        return None
    now = _look(workspace, before)
    spoilt = [workspace.build / name for name in _spoilt_products(before, now)]
    spoilt += (workspace.source / n for n in differing(before.source, now.source) if not _is_edit(n, before, now))
    return f"{min(spoilt)} is missing or has changed" if spoilt else None


def _is_unvouched(workspace: Workspace) -> bool:
    """For a folder with no ledger: whether it should have one."""
    return not workspace.state.predates_ledger and workspace.build.exists()


def _look(workspace: Workspace, ledger: Ledger) -> Ledger:
    return Ledger(
        build=_ledger.scan(f"{workspace.build}/", _ledger.names_in(str(workspace.build)), ledger.build),
        source=_ledger.scan(f"{workspace.source}/", _ledger.names_in(str(workspace.source)), ledger.source),
    )


def _update(workspace: Workspace, ledger: Ledger) -> None:
    now = _look(workspace, ledger)
    ledger.generated |= now.source.keys() - ledger.source.keys()
    edited = differing(ledger.source, now.source) - ledger.generated
    ledger.overtaken |= any(not name.endswith(".pyc") for name in edited)
    if now.build.get(_LOG) != ledger.build.get(_LOG):
        outside = _ledger.outside_inputs(workspace.build, workspace.root)
        ledger.outside |= _ledger.scan("", outside - ledger.outside.keys(), {})
    ledger.build, ledger.source = now.build, now.source
    with suppress(OSError):  # The older ledger stays, and says that this run did not end.
        _ledger.write(workspace.ledger, ledger)


def _verify(workspace: Workspace) -> Ledger:
    """The ledger of the folder, once all in it that is wrong has been deleted or marked to be made again."""
    before = _ledger.read(workspace.ledger)
    if before is None:
        if _is_unvouched(workspace):
            console.warn(f"{workspace.ledger} is lost, so nothing in {workspace.build} is trusted")
            _forget_steps(workspace)
            shutil.rmtree(workspace.build)
            for path in workspace.source.rglob("*.pyc"):
                path.unlink()
        return _look(workspace, Ledger())
    now = _look(workspace, before)
    now.outside = _ledger.scan("", before.outside, before.outside)
    spoilt = _spoilt_products(before, now)
    changed = differing(before.source, now.source) | differing(now.source, before.source)
    # Among the sources nothing is deleted but bytecode, as a file may be the user's. Generators write over theirs.
    bytecode = {name for name in changed if name.endswith(".pyc")}
    generated = {name for name in changed - bytecode if not _is_edit(name, before, now)}
    if damaged := sorted({*(f"build/{name}" for name in spoilt), *(f"src/{name}" for name in generated)}):
        more = f" and {len(damaged) - 1} more" if damaged[1:] else ""
        if before.closed:
            console.info(f"making again what is missing or has changed: {damaged[0]}{more}")
        else:
            console.info("The last run did not end cleanly, so its last steps are repeated")
    if replaced := differing(before.outside, now.outside):
        console.info(f"{min(replaced)} has changed since it was used, so everything is built again")
        spoilt |= {_LOG, _DEPS}
        now.outside = {}
    if replaced or changed - bytecode or before.overtaken:
        workspace.state.finished.clear()
        workspace.state.configured = workspace.state.configured and _OUTDATED
    if generated or not all(name.endswith(_OBJECTS) for name in spoilt):
        _forget_steps(workspace)
    workspace.save()

    for name in spoilt:
        (workspace.build / name).unlink(missing_ok=True)
    for name in bytecode:
        (workspace.source / name).unlink(missing_ok=True)
    newest = max((entry.modified for entry in now.build.values()), default=0)
    for name in (changed - bytecode) & now.source.keys():
        if now.source[name].modified <= newest:  # As after ``cp -p``: ninja would not see the change.
            os.utime(workspace.source / name)
    verified = _look(workspace, now)
    verified.outside = now.outside
    verified.generated = before.generated if before.closed else before.generated | changed
    return verified


def _is_edit(name: str, before: Ledger, now: Ledger) -> bool:
    """Whether a change among the sources is the user's or the patches', and so needs no generator to undo it."""
    if not before.closed or name in before.generated or name not in now.source:
        return False
    return name not in before.source or before.source[name].modified != now.source[name].modified


def _spoilt_products(before: Ledger, now: Ledger) -> set[str]:
    spoilt = differing(before.build, now.build)
    if not before.closed:
        # What a killed run wrote last may not have reached the disk. ninja checks the ends of its own logs.
        spoilt |= now.build.keys() - before.build.keys()
        for log in {_LOG, _DEPS} & now.build.keys() & before.build.keys():
            if now.build[log].size >= before.build[log].size:
                spoilt.discard(log)
    return spoilt


def _forget_steps(workspace: Workspace) -> None:
    """Have CMake, every generator and every link run again: no tool knows all the files that they write.

    Objects stay, unless what they were compiled from comes out new.
    """
    workspace.state.configured = ""
    workspace.save()
    log = workspace.build / _LOG
    if log.is_file():
        header, *lines = log.read_bytes().splitlines(keepends=True) or [b""]
        kept = (line for line in lines if line.rpartition(b"\t")[0].decode(errors="replace").endswith(_OBJECTS))
        files.write_if_changed(log, b"".join((header, *kept)))
