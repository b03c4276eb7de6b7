"""Each target's sources as a file-by-file build would compile and link them, whatever units it has at present."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchkiln.errors import UsageError
from torchkiln.inspect import ninja
from torchkiln.unity import commands, units
from torchkiln.unity.commands import Flags
from torchkiln.unity.layout import SAFE_PATH
from torchkiln.unity.pack import origin

_LISTING = "torchkiln-sources.txt"
_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")


@dataclass(frozen=True, eq=False)
class Source:
    position: int
    """In the link of its target."""
    compiled: Path
    flags: Flags
    kind: str
    """A digest of the file's own settings in CMake."""
    name: str = ""
    """From the top of the tree. Empty for what cannot be in a proved unit."""
    copies: str = ""

    @cached_property
    def setting(self) -> tuple[str, str, str]:
        """What the members of a unit have in common."""
        return self.kind, self.copies, self.compiled.suffix

    @cached_property
    def instructions(self) -> Flags | None:
        """The options that choose the processor's instructions; None if they are not known."""
        return tuple(word for word in self.flags if word.startswith("-m")) if self.flags else None


Link = list[Source]


def _listed(build: Path) -> list[tuple[str, str, Path | None]]:
    """Target, kind and file. What a generator expression lists has no file."""
    if not (build / _LISTING).is_file():
        remedy = "Configure it: torchkiln build TARGET --stop-after generate"
        raise UsageError(f"{build} has no list of its sources", remedy)
    rows = (line.split("\t", 2) for line in (build / _LISTING).read_text("utf-8", "replace").splitlines())
    return [(target, kind, Path(file) if file else None) for target, kind, file in rows]


def _archived(build: Path) -> set[str]:
    """A linker takes an archive's objects only as it needs them, and would take a unit whole."""
    archives = (step for step in ninja.steps(build) if step.links == "STATIC_LIBRARY")
    return {ninja.target_of(name) for step in archives for name in step.inputs}


def links(root: Path) -> dict[str, Link]:
    """By target, for the configured build in the folder `root`."""
    build, tree = root / "build", root / "src"
    archived = _archived(build)
    listed = [row for row in _listed(build) if row[0] not in archived]
    own = {(one.target, one.source): one.flags() for one in commands.load(build) if one.target not in archived}
    unit_files = units.members(build)
    of_units = {(target, kind, file.suffix): own[target, file] for target, kind, file in listed if file in unit_files}
    found: dict[str, Link] = defaultdict(list)
    for target, kind, file in listed:
        link = found[target]
        if file is None:
            link.append(Source(len(link), Path(), (), ""))
            continue
        flags = own.get((target, file), of_units.get((target, kind, file.suffix)))
        if flags is None or file in unit_files:
            continue
        name, copies = origin(file, tree, build)
        if not (name and kind and flags and file.suffix in _SUFFIXES and SAFE_PATH.fullmatch(name)):
            name, copies = "", ""
        link.append(Source(len(link), file, flags, kind, name, copies))
    return dict(found)
