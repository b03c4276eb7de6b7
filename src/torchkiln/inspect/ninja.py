"""What ninja's files in a build folder say: the steps of ``build.ninja``, and the headers in ``.ninja_deps``."""

import os
import re
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_STEP = re.compile(r"^build ((?:[^:$\n]|\$.)+): (\S+)(.*)((?:\n  .*)*)", re.MULTILINE)
_WORD = re.compile(r"(?:[^ $]|\$.)+")
_ESCAPE = re.compile(r"\$(.)")
# CMake names a rule for its language, its action, its target and the build type.
_LINK_RULE = re.compile(r"[A-Z]+_(SHARED_LIBRARY|MODULE_LIBRARY|STATIC_LIBRARY|EXECUTABLE)_LINKER__")
_OBJECT = re.compile(r"CMakeFiles[/\\]([^/\\]+)\.dir[/\\]")
_DEPS_HEADER = len(b"# ninjadeps\n") + 4
_LIST_OF_FILES = 1 << 31


def target_of(output: str) -> str:
    """Return the CMake target that an object file belongs to, or an empty string."""
    match = _OBJECT.search(output)
    return match[1] if match else ""


def _paths(written: str) -> tuple[str, ...]:
    words = (word for word in _WORD.findall(written) if word != "|" and not word.startswith("${"))
    return tuple(os.path.normpath(_ESCAPE.sub(r"\1", word)) for word in words)


@dataclass(frozen=True, eq=False)
class Step:
    """One ``build`` statement. A real manifest has tens of thousands, so each part is taken apart when it is read."""

    _outputs: str
    rule: str
    _inputs: str
    _variables: str

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return _paths(self._outputs)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """Those whose change makes the step run again."""
        return _paths(self._inputs.partition(" || ")[0])

    @cached_property
    def waits_for(self) -> tuple[str, ...]:
        """Those that only have to exist first."""
        return _paths(self._inputs.partition(" || ")[2])

    @property
    def links(self) -> str | None:
        """``SHARED_LIBRARY``, ``MODULE_LIBRARY``, ``STATIC_LIBRARY`` or ``EXECUTABLE``, if the step makes one."""
        match = _LINK_RULE.match(self.rule)
        return match[1] if match else None

    def variable(self, name: str) -> str:
        """Return a variable of the step as it is written, or an empty string."""
        return self._variables.partition(f"\n  {name} = ")[2].partition("\n")[0]


def steps(build: Path) -> list[Step]:
    """Return the steps of a folder that CMake has configured, and none for another."""
    manifest = build / "build.ninja"
    text = manifest.read_text("utf-8", "replace") if manifest.is_file() else ""
    return [Step(*parts) for parts in _STEP.findall(text)]


def _records(build: Path) -> Iterator[tuple[bool, memoryview]]:
    """``ninja -t deps`` would repeat each path for every object, in gigabytes of text."""
    log = build / ".ninja_deps"
    data = memoryview(log.read_bytes() if log.is_file() else b"")
    start = _DEPS_HEADER
    while start + 4 <= len(data):
        (head,) = struct.unpack_from("=I", data, start)
        end = start + 4 + (head & ~_LIST_OF_FILES)
        if end > len(data):
            return
        yield bool(head & _LIST_OF_FILES), data[start + 4 : end]
        start = end


def _path(record: memoryview) -> str:
    """It is followed by padding and a checksum."""
    return bytes(record[:-4]).rstrip(b"\0").decode(errors="replace")


def ever_read(build: Path) -> list[str]:
    """Return each object that was compiled in `build`, its source and its headers, as ninja names them."""
    return [_path(record) for is_list, record in _records(build) if not is_list]


def read_for(build: Path, objects: Collection[str]) -> set[str]:
    """Return the files that the compiler opened when it last made `objects`."""
    paths: list[str] = []
    latest: dict[int, memoryview] = {}
    for is_list, record in _records(build):
        if is_list:  # The object's number, its time, and the numbers of its files.
            latest[struct.unpack_from("=I", record)[0]] = record[12:]
        else:
            paths.append(_path(record))
    numbers: set[int] = set()
    for number, listed in latest.items():
        if paths[number] in objects:
            numbers.update(listed.cast("I"))
    return {paths[number] for number in numbers}
