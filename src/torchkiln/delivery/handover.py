"""Hand a build's results over to the output folder. Only wheels that pass the audit and the probes get there.

The steps are ordered so that a kill between any two loses no wheel, and leaves no report without its wheel.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from torchkiln.audit import policy
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files, owned, stopping, temporary
from torchkiln.core.units import format_size
from torchkiln.delivery import auditing, output, trial
from torchkiln.errors import KilnError
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.model.targets import Platform
from torchkiln.report import build_time, probes
from torchkiln.source.origin import short_hash

_UNFINISHED_TEXT = (
    "The last build into this folder failed or has not finished. Any wheel here is from an earlier one.\n"
)


def _lock(ctx: Context, out: Path) -> AbstractContextManager[None]:
    return files.locked(ctx.cache_dir / "locks" / f"out-{short_hash(str(out.resolve()))}", str(out))


@contextmanager
def locked(ctx: Context, out: Path) -> Iterator[None]:
    with _lock(ctx, out):
        output.adopt(out)
        yield


def _digests(built: record.BuildRecord) -> list[str]:
    return [wheel.sha256 for wheel in built.wheels]


def _sound(folder: Path, built: record.BuildRecord) -> list[Path]:
    listed = zip(output.wheels(folder, built), _digests(built), strict=True)
    return [path for path, digest in listed if path.is_file() and files.sha256(path) == digest]


def _holds(folder: Path, built: record.BuildRecord) -> bool:
    return _sound(folder, built) == output.wheels(folder, built)


def _shelf(out: Path, built: record.BuildRecord) -> Path:
    """Where a build's results wait until a good build of the same kind has replaced them."""
    kind = "-".join((built.target, built.profile, built.version, *(f"py{wheel.python}" for wheel in built.wheels)))
    return out / "previous" / re.sub(r"[^\w.+-]", "_", kind)


def _duplicate(path: Path, folder: Path) -> None:
    with owned.Record(folder).replacing(folder / path.name) as scratch:
        try:
            os.link(path, scratch)
        except OSError:  # Not every file system has hard links.
            shutil.copyfile(path, scratch)


def _move(path: Path, folder: Path) -> None:
    """Only a file of ours moves."""
    made = owned.Record(path.parent)
    if made.owns(path):
        _duplicate(path, folder)
        made.remove(path)


def _move_dependents(source: Path, destination: Path, built: record.BuildRecord) -> None:
    """Test results, and extensions with their reports, hold for one wheel only, so they go where it goes."""
    for path in output.of_extensions(source, built):
        _move(path, destination)
    for tests in output.tests_of(source, built):
        output.adopt_tests(tests)
        for name in reversed(output.TEST_REPORTS):
            _move(tests / name, destination / tests.name)
        owned.Record(tests).clear()


def _withdraw(out: Path) -> None:
    made, earlier = owned.Record(out), output.build_in(out)
    reports = [out / name for name in output.REPORTS if made.mentions(out / name)]
    listed = [*output.wheels(out, earlier), out / record.FILE_NAME] if earlier else []
    if earlier:
        shelf = _shelf(out, earlier)
        output.adopt(shelf)
        _move_dependents(out, shelf, earlier)
        sound = _sound(out, earlier)
        whole = sound == output.wheels(out, earlier)
        # Some of a build's wheels are worth keeping, but not in the place of another build's.
        if whole or (sound and not (shelf / record.FILE_NAME).exists()):
            for path in (*sound, out / record.FILE_NAME, *filter(made.owns, reports if whole else ())):
                _duplicate(path, shelf)
            console.info(f"Moved the last build's {', '.join(path.name for path in sound)} to {shelf}")
    for path in (*reports, *listed):
        made.vacate(path)


def announce(ctx: Context, out: Path) -> None:
    """Keep later stages from taking what `out` holds for the result of the build that starts now."""
    made, mark, text = owned.Record(out), out / record.UNFINISHED, _UNFINISHED_TEXT.encode()
    with _lock(ctx, out):
        temporary.sweep(out)
        is_marked = mark.is_file() and mark.read_bytes() == text
        if output.build_in(out) or is_marked:
            if not is_marked:
                made.set_aside(mark)
            files.write_if_changed(mark, text)  # This comes before any note, so that no kill can lose it.
            os.utime(mark)
            made.adopt(mark)
        output.adopt(out)


def remove_previous_wheels(ctx: Context, out: Path) -> None:
    """Move the last build's wheels and reports to ``out/previous``, so that a failed build leaves none in `out`."""
    announce(ctx, out)
    with locked(ctx, out), stopping.deferred():
        _withdraw(out)


def copy_logs(workspace: Workspace, out: Path) -> None:
    made = owned.Record(out)
    with suppress(OSError):  # The originals stay, and a full disk is reported by what it broke.
        temporary.sweep(out / "logs")
        for log in filter(Path.is_file, workspace.logs.iterdir()):
            with made.replacing(out / "logs" / log.name) as scratch:
                shutil.copyfile(log, scratch)


def _publish(workspace: Workspace, built: record.BuildRecord, out: Path) -> None:
    if (earlier := output.build_in(out)) and _digests(earlier) == _digests(built) and _holds(out, built):
        record.write(out, replace(built, extensions=earlier.extensions))
        return
    made = owned.Record(out)
    with ExitStack() as renames:
        for path in output.wheels(out, built):
            scratch = renames.enter_context(made.replacing(path))
            shutil.copyfile(workspace.wheels / path.name, scratch)
            with scratch.open("r+b") as stream:
                os.fsync(stream.fileno())  # The wheel that it replaces is about to be deleted.
        with stopping.deferred():
            _withdraw(out)
            record.write(out, built)
            renames.close()


def _clear_shelf(out: Path, built: record.BuildRecord) -> None:
    shelf = _shelf(out, built)
    output.adopt(shelf)
    if earlier := output.build_in(shelf):
        if _digests(earlier) == _digests(built):
            record.write(out, replace(built, extensions=earlier.extensions))
            _move_dependents(shelf, out, earlier)
        for tests in output.tests_of(shelf, earlier):
            output.adopt_tests(tests)
    for tests in filter(Path.is_dir, shelf.glob("test-*")):
        temporary.sweep(tests)
        owned.Record(tests).clear()
    made = owned.Record(shelf)
    for name in output.REPORTS:
        made.remove(shelf / name)
    temporary.sweep(shelf)
    made.clear()
    with suppress(OSError):  # Builds of another kind stay.
        shelf.parent.rmdir()


def deliver(ctx: Context, workspace: Workspace, built: record.BuildRecord, platform: Platform, out: Path) -> list[Path]:
    rules = policy.of_record(built, platform)

    def on_verdict(passed: bool) -> dict[str, str]:
        nonlocal built
        if not passed:
            _withdraw(out)
            return {}
        try:
            tried = trial.run(ctx, workspace, built, rules)
        except KilnError:
            _withdraw(out)
            raise
        built = replace(built, probes=tried, timings=dict(workspace.state.timings))
        _publish(workspace, built, out)
        names = (wheel.file for wheel in built.wheels)
        return {name: probes.summary([probe for probe in tried if probe.wheel == name]) for name in names}

    with locked(ctx, out):
        made = output.wheels(workspace.wheels, built)
        auditing.require_pass(ctx, made, rules, out, before_reporting=on_verdict)
        owned.Record(out).write(out / "build-time.md", build_time.render(workspace))
        _clear_shelf(out, built)
        os.utime(out / record.FILE_NAME)  # Later stages take the newest record.
        owned.Record(out).vacate(out / record.UNFINISHED)
    for wheel in built.wheels:
        console.step(f"Built {out / wheel.file} ({format_size(wheel.bytes)})")
    return output.wheels(out, built)
