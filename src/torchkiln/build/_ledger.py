"""What the files of a build held when they were last known to be good. A file is read only if its status changed."""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from zlib_ng import zlib_ng

from torchkiln.build.ninja import Ninja, cached_value
from torchkiln.core import _ambient, _stopping, files
from torchkiln.errors import KilnError

_DEPS_HEADER = len(b"# ninjadeps\n") + 4
_NOT_A_PATH = 1 << 31


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size: int
    modified: int
    changed: int
    checksum: int | None
    """None if the run was being stopped, and had no time to read the file."""

    def holds_the_same(self, other: "Entry") -> bool:
        if self.checksum is None or other.checksum is None:
            return (self.size, self.modified) == (other.size, other.modified)
        return (self.size, self.checksum) == (other.size, other.checksum)


class Ledger(msgspec.Struct, kw_only=True):
    build: dict[str, Entry] = {}
    source: dict[str, Entry] = {}
    outside: dict[str, Entry] = {}
    """The compilers, and the headers and libraries of the machine that the build has read."""
    generated: set[str] = set()
    """The files of `source` that builds have written."""
    closed: bool = False
    """False while a run is under way, and so after one that was killed."""


def read(path: Path) -> Ledger | None:
    with suppress(FileNotFoundError, zlib_ng.error, ValueError):
        return msgspec.msgpack.decode(zlib_ng.decompress(path.read_bytes()), type=Ledger)
    return None


def write(path: Path, ledger: Ledger) -> None:
    """Compression gives it a checksum of its own."""
    files.write_if_changed(path, zlib_ng.compress(msgspec.msgpack.encode(ledger), 1))


def names_in(folder: str, prefix: str = "") -> Iterator[str]:
    """The regular files under `folder`, apart from git's and our own notes."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in (".git", ".torchkiln") or not entry.name.isprintable():
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from names_in(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file(follow_symlinks=False):
                yield prefix + entry.name


def _checksum(path: str) -> int:
    value = 0
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 - there are some 50,000 of them
        while block := stream.read(2**20):
            value = zlib_ng.crc32(block, value)
    return value


def scan(prefix: str, names: Iterable[str], earlier: Mapping[str, Entry]) -> dict[str, Entry]:
    """Those of `names` that can be read with `prefix` before them."""
    found = {}
    for name in names:
        with suppress(OSError):
            status = os.stat(prefix + name)  # noqa: PTH116
            stamp, known = (status.st_size, status.st_mtime_ns, status.st_ctime_ns), earlier.get(name)
            if known and (known.size, known.modified, known.changed) == stamp and known.checksum is not None:
                found[name] = known
            else:
                found[name] = Entry(*stamp, None if _stopping.requested.is_set() else _checksum(prefix + name))
    return found


def differing(before: Mapping[str, Entry], now: Mapping[str, Entry]) -> set[str]:
    """The files of `before` that are gone or hold something else."""
    return {name for name, entry in before.items() if name not in now or not entry.holds_the_same(now[name])}


def _headers(deps: bytes) -> Iterator[str]:
    """The paths in ``.ninja_deps``. ``ninja -t deps`` would repeat each for every object, in over 100 MB of text."""
    offset = _DEPS_HEADER
    while offset + 4 <= len(deps):
        (size,) = struct.unpack_from("=I", deps, offset)
        if not size & _NOT_A_PATH:
            yield deps[offset + 4 : offset + size].rstrip(b"\0").decode(errors="replace")
        offset += 4 + (size & ~_NOT_A_PATH)


def outside_inputs(build: Path, root: Path) -> set[str]:
    """The files outside the build folder `root` that the objects and libraries in `build` were made from."""
    names: set[str] = set()
    with suppress(OSError, KilnError):  # The tree is not configured, or nothing is compiled yet.
        names.update(cached_value(build, f"CMAKE_{language}_COMPILER") for language in ("C", "CXX", "CUDA"))
        names.update(_headers((build / ".ninja_deps").read_bytes()))
        if not _stopping.requested.is_set():
            names.update(Ninja.of(build, _ambient.env()).inputs())
    paths = {os.path.normpath(build / name) for name in names if name}
    return {path for path in paths if not path.startswith(f"{root}{os.sep}") and path.isprintable()}
