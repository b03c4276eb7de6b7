"""Hand a build's results over to the output folder. Only wheels that pass the audit get there."""

import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from torchkiln.api import _auditing
from torchkiln.audit import policy
from torchkiln.build.workspace import Workspace
from torchkiln.config import Platform
from torchkiln.core import console, files
from torchkiln.core.units import format_size
from torchkiln.errors import UsageError
from torchkiln.formats import record
from torchkiln.report import build_time
from torchkiln.source.origin import short_hash


def _locked(out: Path) -> AbstractContextManager[None]:
    return files.locked(files.cache_dir() / "locks" / f"out-{short_hash(str(out))}", str(out))


def _remove_earlier(out: Path) -> None:
    with suppress(UsageError):  # Without a record, nothing there is known to be ours.
        for wheel in record.read(out / record.FILE_NAME).wheels:
            (out / Path(wheel.file).name).unlink(missing_ok=True)
        (out / record.FILE_NAME).unlink()


def remove_previous_wheels(out: Path) -> None:
    """Delete the last build's wheels from `out`, so that a failed build leaves none. Its build folder keeps them."""
    with _locked(out):
        _remove_earlier(out)


def copy_logs(workspace: Workspace, out: Path) -> None:
    with suppress(OSError):  # The originals stay, and a full disk is reported by what it broke.
        shutil.copytree(workspace.logs, out / "logs", dirs_exist_ok=True)


def deliver(workspace: Workspace, built: record.BuildRecord, platform: Platform, out: Path) -> list[Path]:
    with _locked(out):
        _remove_earlier(out)
        wheels = [workspace.wheels / wheel.file for wheel in built.wheels]
        _auditing.require_pass(wheels, policy.of_record(built, platform), out)
        files.write_if_changed(out / "build-time.md", build_time.render(workspace))
        record.write(out, built)
        for wheel in built.wheels:
            with files.replacing(out / wheel.file) as scratch:
                shutil.copyfile(workspace.wheels / wheel.file, scratch)
            console.step(f"Built {out / wheel.file} ({format_size(wheel.bytes)})")
    return [out / wheel.file for wheel in built.wheels]
