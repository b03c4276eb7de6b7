"""``patches/<major.minor>/series``: which patches a release takes, in which order, for which targets."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import get_args

import msgspec

from torchkiln.core import files
from torchkiln.core.archives import is_inside
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError, closest, unknown
from torchkiln.model.targets import Backend, Target
from torchkiln.source import diffs
from torchkiln.source.origin import Kind

FILE_NAME = "series"
PATCH_NAME = re.compile(r"\w[\w.+-]*\.(patch|diff|mbox)", re.IGNORECASE)
_BUILT_IN = "@builtin"
# It lists the patches that come with torchkiln. In a fork, the user's own lie among them.
_SHIPPED = files.DATA / "source" / "shipped-patches.txt"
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
    folder: str = ""
    """Where in the tree the patch applies."""
    strip: int = 1
    """How many leading folders its paths lose, as with ``patch -p``."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_shipped(self) -> bool:
        """Whether it is one of the patches that come with torchkiln, and has not been changed."""
        name = f"{self.path.parent.name}/{self.name}"
        ours = _built_in_folder() / name
        return name in _shipped() and ours.is_file() and diffs.read(ours).sha256 == diffs.read(self.path).sha256

    def read(self) -> diffs.Patch:
        return diffs.read(self.path, self.folder, self.strip)


class Series(msgspec.Struct, frozen=True):
    folder: Path
    entries: tuple[Entry, ...]
    dropped: tuple[Entry, ...] = ()
    """The built-in patches that the working folder's series lacks without saying so."""

    def select(self, target: Target, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if _is_for(entry, target, kind)]

    def warnings(self, target: Target, kind: str) -> list[str]:
        lost = [entry.name for entry in self.dropped if _is_for(entry, target, kind)]
        if not lost:
            return []
        names = lost[0] + (f" and {len(lost) - 1} more" if lost[1:] else "")
        return [
            f"{self.folder / FILE_NAME} replaces the built-in series, and lacks its {names}. To keep those patches, "
            f"make {_BUILT_IN} its first line; a line -NAME.patch after that leaves one out"
        ]


def _is_for(entry: Entry, target: Target, kind: str) -> bool:
    facts = {
        "target": target.name,
        "backend": target.backend,
        "system": target.platform.system,
        "machine": target.platform.machine,
        "source": kind,
    }
    return all(facts[key] in values for key, values in entry.selectors.items())


def paths_of(entries: Iterable[Entry]) -> list[str]:
    """The files that these patches change."""
    paths = []
    for entry in entries:
        with suppress(KilnError):  # Applying the series reports a damaged patch.
            paths += entry.read().paths
    return paths


def own_folder(shell: Shell, release: str) -> Path:
    """Where the working folder keeps its series for `release`."""
    return shell.folder / "patches" / ".".join(release.split(".")[:2])


def _built_in_folder() -> Path:
    packaged = files.DATA / "patches"
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "patches"


def _shipped() -> list[str]:
    return files.read_text(_SHIPPED).split()


def refuse_if_stranded(shell: Shell, target: Target, kind: str) -> None:
    """A working folder whose patches are all for other releases would be built without them."""
    wanted = own_folder(shell, target.release) / FILE_NAME
    others = sorted(wanted.parents[1].glob(f"[0-9]*.[0-9]*/{FILE_NAME}"))
    for other in (path.parent for path in others if not wanted.is_file()):
        entries = load(shell, other.name).select(target, kind)
        own = [entry.name for entry in entries if f"{other.name}/{entry.name}" not in _shipped()]
        if own:
            raise UsageError(
                f"{other / FILE_NAME} has {', '.join(own)} for PyTorch {other.name}, "
                f"and there is no series for {target.release}",
                f"Give --release {other.name}, or carry the patches over to {wanted}. "
                f"If this release needs none, write the line {_BUILT_IN} there.",
            )


def load(shell: Shell, release: str) -> Series:
    """The working folder's series for `release`, else the built-in one, else an empty one."""
    own = own_folder(shell, release)
    ours = _built_in_folder() / own.name / FILE_NAME
    base = _read(ours, ()).entries if ours.is_file() else ()
    if (own / FILE_NAME).is_file() and own.resolve() != ours.parent.resolve():
        return _read(own / FILE_NAME, base)
    return Series(ours.parent if ours.is_file() else own, base)


def _read(path: Path, base: tuple[Entry, ...]) -> Series:
    """`base` is what ``@builtin`` stands for."""
    entries: dict[str, Entry] = {}
    extends = False
    for number, line in enumerate(files.read_text(path).split("\n"), 1):
        words = re.sub(r" ?([=,]) ?", r"\1", " ".join(line.partition("#")[0].split())).split()
        if not words:
            continue
        name, where = words[0], f"{path}, line {number}"
        if name[0] in "@-" and words[1:]:
            raise UsageError(f"{where}: {name} takes no selectors", "Put it on a line of its own.")
        if name.startswith("-"):
            _leave_out(name[1:], entries, where)
            continue
        if name.startswith("@") and name.lower() != _BUILT_IN:
            raise unknown(f"word in {where}:", name, [_BUILT_IN])
        extends |= name.startswith("@")
        added = base if name.startswith("@") else [_entry(path, words, where)]
        for entry in added:
            if entry.name.lower() in entries:
                remedy = f"Keep one line; commas join a selector's values, and -{entry.name} drops a built-in patch."
                raise UsageError(f"{where}: {entry.name} is listed twice", remedy)
            entries[entry.name.lower()] = entry
    dropped = () if extends else tuple(entry for entry in base if entry.name.lower() not in entries)
    return Series(path.parent, tuple(entries.values()), dropped)


def _leave_out(name: str, entries: dict[str, Entry], where: str) -> None:
    if entries.pop(name.lower(), None) is None:
        guess = closest(name, (entry.name for entry in entries.values()))
        remedy = f"Did you mean -{guess}?" if guess else f"Put it after {_BUILT_IN}, or remove it."
        raise UsageError(f"{where}: there is no {name} above this line to leave out", remedy)


def _entry(path: Path, words: list[str], where: str) -> Entry:
    name, folder, strip, rest = words[0], "", 1, []
    if not PATCH_NAME.fullmatch(name):
        raise UsageError(f"{where}: {name!r} is not a patch's name", _naming_remedy(name))
    if not path.with_name(name).is_file():
        raise UsageError(f"{where}: {name} does not exist", "Add the file, or remove the line.")
    for word in words[1:]:
        key, _, value = word.partition("=")
        if re.fullmatch(r"-p\d", word):
            strip = int(word[2])
        elif key.lower() != "folder":
            rest.append(word)
        elif folder or not value or not is_inside(folder := posixpath.normpath(value.replace("\\", "/"))):
            raise UsageError(f"{where}: cannot use {word!r}", "Give one folder, by its path from the top of the tree.")
    return Entry(path.with_name(name), _selectors(rest, where), "" if folder == "." else folder, strip)


def _naming_remedy(name: str) -> str:
    if "/" in name or "\\" in name:
        return "Put the file beside the series, and write its name with no folder."
    if not name.lower().endswith((".patch", ".diff", ".mbox")):
        return "Write NAME.patch, NAME.diff or NAME.mbox, with no space in the name."
    return "Rename the file: start with a letter or a digit, and use only those and . _ + -"


def _selectors(words: list[str], where: str) -> dict[str, tuple[str, ...]]:
    selectors: dict[str, tuple[str, ...]] = {}
    for word in words:
        key, _, listed = word.lower().partition("=")
        if key not in SELECTORS:
            raise unknown(f"selector in {where}:", key, [*SELECTORS, "folder"])
        values = tuple(listed.split(","))
        if not all(values) or key in selectors:
            raise UsageError(f"{where}: cannot use {word!r}", f"Give {key} once: {key}=VALUE[,VALUE].")
        for value in values:
            if SELECTORS[key] and value not in SELECTORS[key]:
                raise unknown(f"{key} in {where}:", value, SELECTORS[key])
        selectors[key] = values
    return selectors
