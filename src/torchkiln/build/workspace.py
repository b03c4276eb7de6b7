"""A build's folder: its layout, its lock, and what one run leaves for the next."""

import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from torchkiln.cache import holds
from torchkiln.core import console, files, owned, process, temporary
from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.model.record import ProbeRecord, WheelRecord

STATE = "torchkiln-state.json"
LOCK = "torchkiln.lock"
_LEDGER = "torchkiln-ledger.msgpack"
_RUNNING = "running"
_LAYOUT = ("src", "build", "venv", "wheels", "logs", _RUNNING, LOCK, STATE, _LEDGER, owned.FOLDER)
# Windows allows 260 characters, and upstream's deepest object file takes about 200 of them.
WINDOWS_ROOT_LIMIT = 55


class Finished(msgspec.Struct, frozen=True):
    inputs: str
    wheel: WheelRecord
    effective: dict[str, str]
    left_out: dict[str, str]
    kept: tuple[str, ...] = ()
    """The libraries that are the base's."""


class Probed(msgspec.Struct, frozen=True):
    inputs: str
    probes: tuple[ProbeRecord, ...]


class State(msgspec.Struct):
    cached: str = ""
    """Digest of the settings that CMakeCache.txt may hold."""
    configured: str = ""
    """Digest of the inputs of the last configuration, if that finished."""
    compiled_with: dict[str, str] = {}
    finished: dict[str, Finished] = {}
    """By Python version."""
    timings: dict[str, float] = {}
    peak_memory_bytes: int = 0
    foreign: list[str] | None = []
    """The user's files at the top, when a run began. None once that run has ended and noted its own."""
    probed: dict[str, Probed] = {}
    """By Python version."""


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.source = root / "src"
        self.build = root / "build"
        self.venv = root / "venv"
        self.wheels = root / "wheels"
        self.logs = root / "logs"
        self.running = root / _RUNNING
        """Where the children of a run are noted."""
        self.ledger = root / _LEDGER
        self.state = State()
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
            self.state = msgspec.json.decode((root / STATE).read_bytes(), type=State)

    def save(self) -> None:
        files.write_if_changed(self.root / STATE, console.to_json(self.state))

    def foreign(self) -> list[str]:
        """The names at the top of the folder that no run made."""
        made = owned.Record(self.root)
        found = (path for path in self.root.iterdir() if path.name not in _LAYOUT and not temporary.label_of(path))
        if self.state.foreign is None:
            return sorted(path.name for path in found if not made.mentions(path))
        return sorted(path.name for path in found if _spelled(path.name) in self.state.foreign)

    def holds(self, wheel: WheelRecord) -> bool:
        path = self.wheels / wheel.file
        return path.is_file() and files.sha256(path) == wheel.sha256

    def note_memory(self, used: int) -> None:
        self.state.peak_memory_bytes = max(self.state.peak_memory_bytes, used)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.state.timings[stage] = round(self.state.timings.get(stage, 0) + time.monotonic() - start, 1)
            with suppress(OSError):  # A full disk must not hide the error that is on its way.
                self.save()


def _spelled(name: str) -> str:
    """A name need not be UTF-8, and JSON's text must be."""
    return os.fsencode(name).decode("latin-1")


def is_one(root: Path) -> bool:
    """Whether a build made this folder. Its lock shows nothing, as a project's lock has the same name."""
    return owned.Record(root).mentions(root / STATE) or (root / STATE).is_file() or (root / _LEDGER).is_file()


def default_root(ctx: Context, target: str, profile: str, origin_key: str, *, windows: bool = os.name == "nt") -> Path:
    root = ctx.builds_dir / f"{target}-{profile}-{origin_key}"
    if windows and len(str(root)) > WINDOWS_ROOT_LIMIT and not ctx.env.get("TORCHKILN_BUILDS"):
        return Path(root.anchor, "kiln", root.name)
    return root


def check_path(folder: Path, option: str, *, windows: bool = False) -> None:
    if odd := re.search(r"""[;"'$#`\[\]<>|&*?]|[^\S ]""", folder.as_posix()):
        raise UsageError(
            f"CMake cannot build under {folder}, whose path holds {odd[0]!r}",
            f"Choose another with {option}.",
        )
    if windows and len(str(folder)) > WINDOWS_ROOT_LIMIT:
        raise UsageError(
            f"object files under {folder} would pass Windows' limit of 260 characters",
            f"Choose a folder of at most {WINDOWS_ROOT_LIMIT} characters with {option}, such as C:\\kiln.",
        )


def check_for_compilers(folder: Path, option: str, *, toolchains: bool = False) -> None:
    """CMake passes these characters on unquoted, to the shell, to the linker's ``-Wl,`` and into lists of folders.

    conda-forge's compilers for Linux also write their own folder unquoted into every link command.
    """
    check_path(folder, option)
    if os.name == "nt":
        return
    refused = ",:()\\"
    if toolchains and platform.system() == "Linux":
        refused += " "
    if odd := next((character for character in str(folder) if character in refused), None):
        raise UsageError(
            f"the compiler and the linker cannot use {folder}, whose path holds {odd!r}",
            f"Choose another with {option}.",
        )


@contextmanager
def opened(ctx: Context, root: Path) -> Iterator[Workspace]:
    made = owned.Record(root)
    if root.is_dir() and any(path != made.notes for path in root.iterdir()) and not is_one(root):
        remedy = "Give --build-dir an empty folder, or delete this one if it is what remains of a build."
        raise UsageError(f"{root} holds files that are not a build's", remedy)
    holds.hold(ctx, root)
    made.claim(root / STATE)
    with files.locked(root / LOCK, str(root)):
        if process.end_survivors(root / _RUNNING):
            console.info("Stopped the processes that an earlier run left behind")
        for folder in (root, root / "wheels", made.notes):
            temporary.sweep(folder)
        workspace = Workspace(root)
        foreign = workspace.foreign()
        workspace.state.foreign = list(map(_spelled, foreign))
        workspace.logs.mkdir(exist_ok=True)
        workspace.save()
        try:
            yield workspace
        finally:
            with suppress(OSError):  # A full disk must not hide the error that is on its way.
                _note_own(root, foreign)


def _note_own(root: Path, foreign: list[str]) -> None:
    """Of the state, only what the run has saved is kept."""
    made, saved = owned.Record(root), Workspace(root)
    for path in root.iterdir():
        if path.name not in (*foreign, *_LAYOUT):
            made.claim(path)
    saved.state.foreign = None
    saved.save()
