"""``patches/<major.minor>/series``: which patches a release takes, in which order, for which targets."""

import re
from pathlib import Path
from typing import get_args

import msgspec

from torchkiln.config import Backend, Target
from torchkiln.core import _ambient, files
from torchkiln.errors import UsageError, unknown
from torchkiln.source.origin import Kind

FILE_NAME = "series"
PATCH_NAME = re.compile(r"\w[\w.+-]*\.patch", re.IGNORECASE)
# Target names are not checked: a series is shared by folders whose torchkiln.toml files differ.
SELECTORS: dict[str, tuple[str, ...]] = {
    "target": (),
    "backend": get_args(Backend),
    "system": ("linux", "darwin", "windows"),
    "machine": ("x86_64", "aarch64"),
    "source": get_args(Kind),
}


class Entry(msgspec.Struct, frozen=True):
    path: Path
    selectors: dict[str, tuple[str, ...]]

    @property
    def name(self) -> str:
        return self.path.name


class Series(msgspec.Struct, frozen=True):
    folder: Path
    entries: tuple[Entry, ...]

    def select(self, target: Target, kind: str) -> list[Entry]:
        facts = {
            "target": target.name,
            "backend": target.backend,
            "system": target.platform.system,
            "machine": target.platform.machine,
            "source": kind,
        }
        return [entry for entry in self.entries if all(facts[key] in values for key, values in entry.selectors.items())]


def own_folder(release: str) -> Path:
    """Where the working folder keeps its series for `release`."""
    return _ambient.folder() / "patches" / ".".join(release.split(".")[:2])


def load(release: str) -> Series:
    """The working folder's series for `release`, else the built-in one, else an empty one."""
    own = own_folder(release)
    packaged = files.DATA / "patches"
    built_in = packaged if packaged.is_dir() else Path(__file__).parents[3] / "patches"
    for folder in (own, built_in / own.name):
        if (folder / FILE_NAME).is_file():
            return Series(folder, _read(folder / FILE_NAME))
    return Series(own, ())


def _read(path: Path) -> tuple[Entry, ...]:
    entries: dict[str, Entry] = {}
    for number, line in enumerate(files.read_text(path).split("\n"), 1):
        words = re.sub(r" ?([=,]) ?", r"\1", " ".join(line.partition("#")[0].split())).split()
        if not words:
            continue
        name, where = words[0], f"{path}, line {number}"
        if not PATCH_NAME.fullmatch(name):
            raise UsageError(f"{where}: {name!r} is not a patch's name", "Write NAME.patch, with no folder.")
        if name.lower() in entries:
            raise UsageError(f"{where}: {name} is listed twice", "Keep one line; commas join a selector's values.")
        if not path.with_name(name).is_file():
            raise UsageError(f"{where}: {name} does not exist", "Add the file, or remove the line.")
        entries[name.lower()] = Entry(path.with_name(name), _selectors(words[1:], where))
    return tuple(entries.values())


def _selectors(words: list[str], where: str) -> dict[str, tuple[str, ...]]:
    selectors: dict[str, tuple[str, ...]] = {}
    for word in words:
        key, _, listed = word.lower().partition("=")
        if key not in SELECTORS:
            raise unknown(f"selector in {where}:", key, SELECTORS)
        values = tuple(listed.split(","))
        if not all(values) or key in selectors:
            raise UsageError(f"{where}: cannot use {word!r}", f"Give {key} once: {key}=VALUE[,VALUE].")
        for value in values:
            if SELECTORS[key] and value not in SELECTORS[key]:
                raise unknown(f"{key} in {where}:", value, SELECTORS[key])
        selectors[key] = values
    return selectors
