"""What a run has done so far, appended line by line so that it survives being killed."""

import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.core import console, files

SCHEMA = 1
Ending = Literal["passed", "skipped", "xfailed", "failed", "crashed", "timeout", "missing"]
FAILURES = ("failed", "crashed", "timeout")


class Opened(msgspec.Struct, frozen=True, tag="opened"):
    schema: int
    key: str
    """Digest of everything that decides what the run does. Another key starts another run."""
    run_id: str
    inputs: dict[str, str] = {}
    """A digest for each kind of input, so that the user can be told which one changed."""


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
    split: str = ""
    """Digest of all the shards' tests."""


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
    """Continues the run at `path` if it has the same `key` and `inputs`, and starts one otherwise."""

    def __init__(self, path: Path, key: str, inputs: Mapping[str, str] | None = None) -> None:
        self.path = path
        self.files: dict[str, Collected] = {}
        self.assigned: list[str] | None = None
        self.split = ""
        self.attempts: dict[str, list[Attempt]] = {}
        self.troubles: list[str] = []
        self.run_id = ""
        self._lock = threading.Lock()
        entries = _read(path)
        first = entries[0] if entries else None
        new = Opened(SCHEMA, key, uuid.uuid4().hex, dict(inputs or {}))
        if not isinstance(first, Opened):
            entries = [new]
        elif (first.schema, first.key, first.inputs) != (new.schema, new.key, new.inputs):
            changed = [name for name, digest in new.inputs.items() if first.inputs.get(name) != digest]
            console.info(
                f"The stopped run is not continued, because of a change in {', '.join(changed) or 'its inputs'}"
            )
            entries = [new]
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
                self.assigned, self.split = entry.tests, entry.split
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
