"""Hand a build's results over to the output folder. Only wheels that pass the audit get there.

The steps are ordered so that a kill between any two loses no wheel, and leaves no report without its wheel.
"""

import os
import re
import shutil
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from torchkiln.api import _auditing
from torchkiln.audit import policy
from torchkiln.build.workspace import Workspace
from torchkiln.config import Platform
from torchkiln.core import _scratch, _stopping, console, files
from torchkiln.core.units import format_size
from torchkiln.errors import UsageError
from torchkiln.formats import record
from torchkiln.formats._stored import LaterFormat
from torchkiln.report import build_time
from torchkiln.source.origin import short_hash

_REPORTS = ("audit.json", "audit.md", "audit.html", "build-time.md")
_UNFINISHED_TEXT = (
    "The last build into this folder failed or has not finished. Any wheel here is from an earlier one.\n"
)


def _locked(out: Path) -> AbstractContextManager[None]:
    return files.locked(files.cache_dir() / "locks" / f"out-{short_hash(str(out.resolve()))}", str(out))


def _record_in(folder: Path) -> record.BuildRecord | None:
    """Without a record, no wheel there is known to be ours."""
    try:
        return record.read(folder / record.FILE_NAME)
    except LaterFormat as problem:
        raise LaterFormat(problem.message, "Upgrade torchkiln, or use another --out.") from None
    except UsageError:
        return None


def _wheels(folder: Path, built: record.BuildRecord) -> list[Path]:
    return [folder / Path(wheel.file).name for wheel in built.wheels]


def _digests(built: record.BuildRecord) -> list[str]:
    return [wheel.sha256 for wheel in built.wheels]


def _sound(folder: Path, built: record.BuildRecord) -> list[Path]:
    listed = zip(_wheels(folder, built), _digests(built), strict=True)
    return [path for path, digest in listed if path.is_file() and files.sha256(path) == digest]


def _holds(folder: Path, built: record.BuildRecord) -> bool:
    return _sound(folder, built) == _wheels(folder, built)


def _shelf(out: Path, built: record.BuildRecord) -> Path:
    """Where a build's results wait until a good build of the same kind has replaced them."""
    kind = "-".join((built.target, built.profile, built.version, *(f"py{wheel.python}" for wheel in built.wheels)))
    return out / "previous" / re.sub(r"[^\w.+-]", "_", kind)


def _move_dependents(source: Path, destination: Path, built: record.BuildRecord) -> None:
    """Test results, and extensions with their reports, hold for one wheel only, so they go where it goes."""
    extensions = [*source.glob("audit-*.*"), *(source / Path(wheel.file).name for wheel in built.extensions)]
    for path in (*extensions, *(results.parent for results in source.glob("test-*/results.json"))):
        if path.exists() and not (destination / path.name).exists():
            destination.mkdir(parents=True, exist_ok=True)
            path.rename(destination / path.name)


def _set_aside(out: Path) -> None:
    earlier = _record_in(out)
    reports = [out / name for name in _REPORTS if (out / name).is_file()]
    ours = [*_wheels(out, earlier), out / record.FILE_NAME] if earlier else []
    if earlier:
        shelf = _shelf(out, earlier)
        _move_dependents(out, shelf, earlier)
        sound = _sound(out, earlier)
        whole = sound == _wheels(out, earlier)
        # Some of a build's wheels are worth keeping, but not in the place of another build's.
        if whole or (sound and not (shelf / record.FILE_NAME).exists()):
            for path in (*sound, out / record.FILE_NAME, *(reports if whole else ())):
                with files.replacing(shelf / path.name) as scratch:
                    try:
                        os.link(path, scratch)
                    except OSError:  # Not every file system has hard links.
                        shutil.copyfile(path, scratch)
            console.info(f"Moved the last build's {', '.join(path.name for path in sound)} to {shelf}")
    for path in (*reports, *ours):
        path.unlink(missing_ok=True)


def announce(out: Path) -> None:
    """Keep later stages from taking what `out` holds for the result of the build that starts now."""
    with _locked(out):
        _scratch.sweep(out)
        if _record_in(out):
            files.write_if_changed(out / record._UNFINISHED, _UNFINISHED_TEXT)
        with suppress(FileNotFoundError):
            os.utime(out / record._UNFINISHED)


def remove_previous_wheels(out: Path) -> None:
    """Move the last build's wheels and reports to ``out/previous``, so that a failed build leaves none in `out`."""
    announce(out)
    with _locked(out), _stopping.deferred():
        _set_aside(out)


def copy_logs(workspace: Workspace, out: Path) -> None:
    with suppress(OSError):  # The originals stay, and a full disk is reported by what it broke.
        _scratch.sweep(out / "logs")
        for log in filter(Path.is_file, workspace.logs.iterdir()):
            with files.replacing(out / "logs" / log.name) as scratch:
                shutil.copyfile(log, scratch)


def _publish(workspace: Workspace, built: record.BuildRecord, out: Path) -> None:
    if (earlier := _record_in(out)) and _digests(earlier) == _digests(built) and _holds(out, built):
        record.write(out, replace(built, extensions=earlier.extensions))
        return
    with ExitStack() as renames:
        for path in _wheels(out, built):
            scratch = renames.enter_context(files.replacing(path))
            shutil.copyfile(workspace.wheels / path.name, scratch)
            with scratch.open("r+b") as stream:
                os.fsync(stream.fileno())  # The wheel that it replaces is about to be deleted.
        with _stopping.deferred():
            _set_aside(out)
            record.write(out, built)
            renames.close()


def _clear_shelf(out: Path, built: record.BuildRecord) -> None:
    shelf = _shelf(out, built)
    if (earlier := _record_in(shelf)) and _digests(earlier) == _digests(built):
        record.write(out, replace(built, extensions=earlier.extensions))
        _move_dependents(shelf, out, earlier)
    for name in _REPORTS:
        (shelf / name).unlink(missing_ok=True)
    shutil.rmtree(shelf, ignore_errors=True)
    with suppress(OSError):  # Builds of another kind stay.
        shelf.parent.rmdir()


def deliver(workspace: Workspace, built: record.BuildRecord, platform: Platform, out: Path) -> list[Path]:
    def on_verdict(passed: bool) -> None:
        if passed:
            _publish(workspace, built, out)
        else:
            _set_aside(out)

    with _locked(out):
        made = _wheels(workspace.wheels, built)
        _auditing.require_pass(made, policy.of_record(built, platform), out, before_reporting=on_verdict)
        files.write_if_changed(out / "build-time.md", build_time.render(workspace))
        _clear_shelf(out, built)
        os.utime(out / record.FILE_NAME)  # Later stages take the newest record.
        (out / record._UNFINISHED).unlink(missing_ok=True)
    for wheel in built.wheels:
        console.step(f"Built {out / wheel.file} ({format_size(wheel.bytes)})")
    return _wheels(out, built)
