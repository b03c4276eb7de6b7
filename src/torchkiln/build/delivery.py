"""Hand a build's results over to the output folder. Only wheels that pass the audit get there."""

import hashlib
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from torchkiln import auditing, console, files, record
from torchkiln.audit import policy
from torchkiln.build import timereport
from torchkiln.build.workspace import Workspace
from torchkiln.config import Platform
from torchkiln.errors import UsageError
from torchkiln.source.origin import short_hash
from torchkiln.units import format_size


def code_digest() -> str:
    """Of the code that finishes wheels, so that an upgrade never hands out the old one's work."""
    package = Path(__file__).parents[1]
    paths = [*package.glob("build/finish/*.py"), *package.glob("rewrite/*.py"), *package.glob("data/*.toml")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def is_intact(workspace: Workspace, wheel: record.WheelRecord) -> bool:
    path = workspace.wheels / wheel.file
    return path.is_file() and files.sha256(path) == wheel.sha256


def _locked(out: Path) -> AbstractContextManager[None]:
    return files.locked(files.cache_dir() / "locks" / f"out-{short_hash(str(out))}", str(out))


def _remove_earlier(out: Path) -> None:
    with suppress(UsageError):  # Without a record, nothing there is known to be ours.
        for wheel in record.read(out / record.FILE_NAME).wheels:
            (out / Path(wheel.file).name).unlink(missing_ok=True)
        (out / record.FILE_NAME).unlink()


def withdraw(out: Path) -> None:
    """If this build fails, the last one's wheels must not pass for its result. Its build folder keeps them."""
    with _locked(out):
        _remove_earlier(out)


def copy_logs(workspace: Workspace, out: Path) -> None:
    with suppress(OSError):  # The originals stay, and a full disk is reported by what it broke.
        shutil.copytree(workspace.logs, out / "logs", dirs_exist_ok=True)


def deliver(workspace: Workspace, built: record.BuildRecord, platform: Platform, out: Path) -> list[Path]:
    with _locked(out):
        _remove_earlier(out)
        wheels = [workspace.wheels / wheel.file for wheel in built.wheels]
        auditing.require_pass(wheels, policy.of_record(built, platform), out)
        files.write_if_changed(out / "build-time.md", timereport.render(workspace))
        record.write(out, built)
        for wheel in built.wheels:
            with files.replacing(out / wheel.file) as scratch:
                shutil.copyfile(workspace.wheels / wheel.file, scratch)
            console.step(f"Built {out / wheel.file} ({format_size(wheel.bytes)})")
    return [out / wheel.file for wheel in built.wheels]
