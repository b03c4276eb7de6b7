"""What a cached folder held when it was complete, kept beside it as ``NAME.manifest``.

A check looks at every file's size and times, and reads the files whose times have changed. After the machine has
been restarted it reads them all, as a power cut can spoil a file and leave its size and times.
"""

import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
import psutil

from torchkiln.core import files, stamps

# Python writes and rewrites these as it runs.
BYTECODE = "__pycache__"
UNRECORDED = "it has no list of its files"
OTHER_KEY = "it was made for another place or other packages"
FOLDER = "folder"


class Item(msgspec.Struct, frozen=True, array_like=True, gc=False):
    content: str
    """Equal for two files that are alike, and for two links to one place."""
    stamp: stamps.Stamp


class _Manifest(msgspec.Struct, frozen=True):
    key: str
    read_at: float
    items: dict[str, Item]

    def by_name(self) -> dict[str, Item]:
        return {os.fsdecode(stored.encode("latin-1")): item for stored, item in self.items.items()}


def path_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.manifest")


def _names(folder: str, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name != BYTECODE:
                yield prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    yield from _names(entry.path, f"{prefix}{entry.name}/")


def _item(path: str, status: os.stat_result) -> Item:
    if stat.S_ISDIR(status.st_mode):
        return Item(FOLDER, (0, 0, 0))
    if stat.S_ISLNK(status.st_mode):
        return Item(f"link {os.readlink(path)!a}", stamps.of(status))  # noqa: PTH115
    return Item(f"{status.st_size} {stamps.crc32(path):x} {status.st_mode & stat.S_IXUSR:o}", stamps.of(status))


def _look(folder: Path, names: Iterable[str], known: Mapping[str, Item]) -> dict[str, Item]:
    return stamps.scan(f"{folder}/", names, known, _item)


def scan(folder: Path) -> dict[str, Item]:
    """Everything under `folder`, each folder before what it holds."""
    return _look(folder, _names(str(folder)), {})


def _write(folder: Path, key: str, items: Mapping[str, Item]) -> None:
    # A name need not be UTF-8, and MessagePack's text must be.
    stored = {os.fsencode(name).decode("latin-1"): item for name, item in items.items()}
    files.write_if_changed(path_of(folder), msgspec.msgpack.encode(_Manifest(key, time.time(), stored)))


def _read(folder: Path) -> _Manifest | None:
    try:
        return msgspec.msgpack.decode(path_of(folder).read_bytes(), type=_Manifest)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
        return None


def is_sealed(folder: Path) -> bool:
    return _read(folder) is not None


def strays(folder: Path) -> Iterator[str]:
    """The files that were added or changed since `folder` was sealed. With no manifest, that is all of them."""
    manifest = _read(folder)
    known = manifest.by_name() if manifest else {}
    for name in _names(str(folder)):
        if name not in known:
            if not stat.S_ISDIR(os.lstat(f"{folder}/{name}").st_mode):
                yield name
        elif (item := _look(folder, [name], known).get(name)) and item.content not in (FOLDER, known[name].content):
            yield name


def seal(folder: Path, key: str = "") -> None:
    """Record `folder` as complete. `key` stands for what it was made from."""
    _write(folder, key, scan(folder))


def fault(folder: Path, key: str | None = "", *, remember: bool = False) -> str | None:
    """Why `folder` cannot be trusted. A `key` of None accepts any.

    With `remember`, files that had to be read are not read the next time.
    """
    if (manifest := _read(folder)) is None:
        return UNRECORDED
    if key not in (None, manifest.key):
        return OTHER_KEY
    restarted = manifest.read_at < psutil.boot_time()
    known = manifest.by_name()
    found = _look(folder, known, {} if restarted else known)
    for name, item in known.items():
        if name not in found:
            return f"{name} is missing"
        if found[name].content != item.content:
            return f"{name} is cut short or changed"
    if remember and (restarted or found != known):
        _write(folder, manifest.key, found)
    return None
