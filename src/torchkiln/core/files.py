"""Where torchkiln keeps things, and reads and writes that survive interruption."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import filelock
import msgspec

from torchkiln.core import console, temporary
from torchkiln.errors import UsageError

DATA = Path(__file__).parents[1] / "data"
MAX_TEXT_BYTES = 64 * 2**20
_PACKAGE = Path(__file__).parents[1]


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A file that a person may have saved: UTF-8, with or without a BOM, any line ending."""
    try:
        with path.open("rb") as stream:
            raw = stream.read(limit + 1)
    except OSError as problem:
        raise UsageError(f"cannot read {path}: {problem.strerror}", "Check the path.") from problem
    if len(raw) > limit:
        raise UsageError(f"{path} is over the limit of {limit // 2**20} MiB", "Check that it is the right file.")
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as problem:
        line = raw.count(b"\n", 0, problem.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text", "Save the file as UTF-8.") from problem
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary.name(path.parent, path.name) as scratch:
        yield scratch
        scratch.replace(path)


def write_if_changed(path: Path, content: str | bytes) -> bool:
    """Replace `path` atomically, leaving its time alone when it already holds `content`."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return False
    with replacing(path) as scratch:
        scratch.write_bytes(data)
    return True


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(*values: object) -> str:
    """A fingerprint of anything that JSON can hold."""
    return hashlib.sha256(msgspec.json.encode(values, enc_hook=str, order="sorted")).hexdigest()


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold the lock file `path`, waiting for its holder. The system releases it when a process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        console.info(f"Waiting for another torchkiln that is using {what}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_script(path: Path, text: str) -> Path:
    write_if_changed(path, text)
    path.chmod(0o755)
    return path


@cache
def own_digest(package: Path = _PACKAGE) -> str:
    """Every file of the package counts: a list of the ones that matter would fall behind."""
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return digest({path.relative_to(package).as_posix(): sha256(path) for path in paths})


def refuse_if_huge(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        limit = MAX_TEXT_BYTES // 2**20
        raise UsageError(f"{path} is over the limit of {limit} MiB", "Check that it is the right file.")


def text_to_search(path: Path) -> str:
    """In whatever encoding, and empty if there is no such file."""
    refuse_if_huge(path)
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
