"""What the files of a build held when they were last known to be good. A file is read only if its status changed."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.build.ninja import Ninja
from torchkiln.core import files, stamps, stopping
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.inspect import ninja
from torchkiln.model.context import Context

# A power cut can empty a file this young and leave its status, and a coarse clock can hide a second write to it.
_YOUNG_NS = 120 * 10**9
_CMAKE_SETTING = re.compile(r"^CMAKE_\w+:(?!INTERNAL|STATIC)\w+=(.+)", re.MULTILINE)
_PATH = re.compile(r"(?:\b[A-Z]:)?/[^\s;,=\"]+")
_LIBRARY = re.compile(r"\.(so|dylib|dll)(\.|$)", re.IGNORECASE)


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size: int
    modified: int
    changed: int
    checksum: int | None
    """None if the run was being stopped, and had no time to read the file."""

    @property
    def stamp(self) -> stamps.Stamp | None:
        return None if self.checksum is None else (self.size, self.modified, self.changed)

    def holds_the_same(self, other: "Entry") -> bool:
        if self.checksum is None or other.checksum is None:
            return (self.size, self.modified) == (other.size, other.modified)
        return (self.size, self.checksum) == (other.size, other.checksum)


class Ledger(msgspec.Struct, kw_only=True):
    build: dict[str, Entry] = {}
    source: dict[str, Entry] = {}
    outside: dict[str, Entry] = {}
    """The machine's files that the build has read: compilers, headers, libraries and CMake files."""
    folders: dict[str, str] = {}
    """The machine's folders that compiles search, each with a digest of the names of its headers."""
    generated: set[str] = set()
    """The files of `source` that builds have written."""
    foreign: set[str] = set()
    """The files of `build` that came between two runs, and that no step has written."""
    overtaken: bool = False
    """Whether a source was edited during the run, which may have read it before that."""
    edited: set[str] = set()
    """The sources that this has left with other contents, and headers that came too late to be read."""
    closed: bool = False
    """False while a run is under way, and so after one that was killed."""


def read(path: Path) -> Ledger | None:
    with suppress(FileNotFoundError, zlib.error, msgspec.DecodeError):
        ledger = msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=Ledger)
        settled = path.stat().st_mtime_ns - _YOUNG_NS
        for entries in (ledger.build, ledger.source):
            entries |= {name: replace(entry, changed=0) for name, entry in entries.items() if entry.changed > settled}
        return ledger
    return None


def write(path: Path, ledger: Ledger) -> None:
    """Compression gives it a checksum of its own."""
    files.write_if_changed(path, zlib.compress(msgspec.msgpack.encode(ledger), 1))


def names_in(folder: str, prefix: str = "") -> Iterator[str]:
    """The files and links to files under `folder`, apart from git's and our own notes."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in (".git", ".torchkiln") or not entry.name.isprintable():
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from names_in(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                yield prefix + entry.name


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(*stamps.of(status), None if stopping.requested.is_set() else stamps.crc32(path))


def scan(prefix: str, names: Iterable[str], earlier: Mapping[str, Entry]) -> dict[str, Entry]:
    """Those of `names` that can be read with `prefix` before them."""
    return stamps.scan(prefix, names, earlier, _entry, follow_links=True, skipping=(OSError,))


def differing(before: Mapping[str, Entry], now: Mapping[str, Entry]) -> set[str]:
    """The files of `before` that are gone or hold something else."""
    return {name for name, entry in before.items() if name not in now or not entry.holds_the_same(now[name])}


def read_by_compiles(build: Path) -> set[str]:
    """The absolute path of each object in `build`, of its source and of its headers."""
    return {os.path.normpath(build / name) for name in ninja.ever_read(build)}


def words_of_steps(build: Path) -> str:
    """The flags of the compiles and the links, and the commands of the generators."""
    names = ("FLAGS", "LINK_FLAGS", "COMMAND")
    return "\n".join({step.variable(name) for step in ninja.steps(build) for name in names})


def outside_inputs(shell: Shell, build: Path, root: Path) -> set[str]:
    """The files outside the build folder `root` that the objects and libraries in `build` were made from."""
    names: set[str] = set()
    with suppress(OSError, KilnError):  # The tree is not configured, or nothing is compiled yet.
        for value in _CMAKE_SETTING.findall((build / "CMakeCache.txt").read_text("utf-8", "replace")):
            names.update(_PATH.findall(value), [value])  # Flags name files too.
        names.update(_PATH.findall(words_of_steps(build)))
        names.update(ninja.ever_read(build))
        if not stopping.requested.is_set():
            names.update(Ninja.of(shell, build, shell.env).inputs("all", "build.ninja"))
    paths = {Path(name if Path(name).is_absolute() else os.path.normpath(build / name)) for name in names}
    # A folder inside may be a link to one outside.
    inside = {folder for folder in {path.parent for path in paths} if folder.resolve().is_relative_to(root)}
    return {str(path) for path in paths if path.parent not in inside and str(path).isprintable() and path.is_file()}


def bundleable(ctx: Context, folders: Iterable[Path]) -> dict[str, stamps.Stamp]:
    """The status of the shared libraries that repair may copy from `folders`. Those in the cache are pinned."""
    found = {}
    for folder in folders:
        if folder.is_relative_to(ctx.cache_dir):
            continue
        for path in folder.glob("*"):
            if _LIBRARY.search(path.name) and path.is_file():
                found[ascii(str(path))] = stamps.of(path.stat())
    return found
