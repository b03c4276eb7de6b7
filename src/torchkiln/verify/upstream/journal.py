"""What a run has done so far, appended line by line so that it survives being killed."""

import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.core import files

SCHEMA = 1
Ending = Literal["passed", "skipped", "xfailed", "failed", "crashed", "timeout", "missing"]
FAILURES = ("failed", "crashed", "timeout")


class Opened(msgspec.Struct, frozen=True, tag="opened"):
    schema: int
    key: str
    """Digest of everything that decides what the run does. Another key starts another run."""
    run_id: str


class Collected(msgspec.Struct, frozen=True, tag="collected", omit_defaults=True):
    file: str
    tests: dict[str, str] = {}
    """Test name to device class, in the file's order."""
    error: str = ""
    skipped: str = ""
    """Why the whole file skipped itself."""
    device_fault: str = ""


class Assigned(msgspec.Struct, frozen=True, tag="assigned"):
    """A shard's tests, kept so that it continues with the same ones whatever durations are recorded since."""

    tests: list[str]


class Attempt(msgspec.Struct, frozen=True, tag="attempt", omit_defaults=True):
    test: str
    outcome: Ending
    seconds: float = 0
    cpu_seconds: float = 0
    detail: str = ""
    spoiled: bool = False
    """The process is of no use for further tests."""


class Trouble(msgspec.Struct, frozen=True, tag="trouble"):
    """Something that fails the run and is no single test's fault."""

    message: str


Entry = Opened | Collected | Assigned | Attempt | Trouble


class Journal:
    """Continues the run at `path` if it has the same `key`, and starts one otherwise."""

    def __init__(self, path: Path, key: str) -> None:
        self.path = path
        self.files: dict[str, Collected] = {}
        self.assigned: list[str] | None = None
        self.attempts: dict[str, list[Attempt]] = {}
        self.troubles: list[str] = []
        self.run_id = ""
        self._lock = threading.Lock()
        entries = _read(path)
        first = entries[0] if entries else None
        if not (isinstance(first, Opened) and (first.schema, first.key) == (SCHEMA, key)):
            entries = [Opened(SCHEMA, key, uuid.uuid4().hex)]
        for entry in entries:
            self._apply(entry)
        # Writing it again drops a last line that was cut short.
        files.write_if_changed(path, b"".join(_line(entry) for entry in entries))

    def add(self, entry: Entry) -> None:
        with self._lock, self.path.open("ab") as stream:
            stream.write(_line(entry))
            self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.run_id = entry.run_id
            case Collected():
                self.files[entry.file] = entry
            case Assigned():
                self.assigned = entry.tests
            case Attempt():
                self.attempts.setdefault(entry.test, []).append(entry)
            case Trouble() if entry.message not in self.troubles:
                self.troubles.append(entry.message)


def _line(entry: Entry) -> bytes:
    return msgspec.json.encode(entry) + b"\n"


def _read(path: Path) -> list[Entry]:
    entries: list[Entry] = []
    decoder = msgspec.json.Decoder(Entry)
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError), path.open("rb") as stream:
        for line in stream:
            entries.append(decoder.decode(line))
    return entries
