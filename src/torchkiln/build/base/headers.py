"""Hold a base's headers and modules against the tree's, and let the build's configuration headers follow the base's."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchkiln.unity import commands
from torchkiln.unity.inputs import include_folders
from torchkiln.wheel import zips

INCLUDE = "torch/include"
_SETTING = re.compile(r'(?:#\s*define\s+|#\s*undef\s+|\{")(\w+)')


@dataclass
class Comparison:
    """Headers are named as an ``#include`` names them."""

    of_another_tree: list[str] = field(default_factory=list)
    """PyTorch's own files that the base has in another form than the tree, with or without its patches."""
    third_party: list[str] = field(default_factory=list)
    """The headers of other projects that the base has in another version."""
    only_in_base: list[str] = field(default_factory=list)
    configured: dict[str, Path] = field(default_factory=dict)
    """The build's own copy of each header that CMake wrote from a template."""


def _searched(build: Path, ours: Path) -> list[Path]:
    """The folders that any compile searches. The first command of each target stands for its others."""
    firsts = {one.target: one for one in reversed(commands.load(build))}
    named = (folder for one in firsts.values() for folder in include_folders(tuple(one.words())))
    folders = dict.fromkeys(Path(os.path.normpath(build / folder)) for folder in named)
    return [folder for folder in folders if folder != ours]


def _holds(theirs: Path, ours: Path) -> bool:
    """From 2.10 on, upstream's packaging puts a guard round each header."""
    return ours.is_file() and ours.read_bytes().strip() in theirs.read_bytes()


def compare(base: Path, origin: Path, tree: Path, build: Path, templates: Iterable[str], ours: Path) -> Comparison:
    """`origin` is the unpatched tree. `templates` are the files that CMake reads, and `ours` is our own folder."""
    found = Comparison(of_another_tree=list(_other_modules(base, origin, tree)))
    templated = {Path(name).stem for name in templates if name.endswith(".in")}
    for name, copies in _copies(zips.listing(base / INCLUDE), _searched(build, ours)):
        theirs = base / INCLUDE / name
        in_tree = [path.relative_to(tree) for path in copies if path.is_relative_to(tree)]
        # Upstream writes some of its generated headers among the sources.
        made = [path for path in copies if path.is_relative_to(build)]
        made += [tree / place for place in in_tree if not (origin / place).exists()]
        unpatched = [origin / place for place in in_tree]
        if not copies:
            found.only_in_base.append(name)
        elif made and theirs.name in templated:
            found.configured[name] = made[0]
        elif made or any(_holds(theirs, path) for path in (*copies, *unpatched)):
            continue  # What a generator reads is compared itself, or vouched for by the commit.
        elif any("third_party" not in place.parts for place in in_tree):
            found.of_another_tree.append(name)
        else:
            found.third_party.append(name)
    return found


def _copies(names: Iterable[str], searched: list[Path]) -> Iterator[tuple[str, list[Path]]]:
    """Each header with the files that an ``#include`` of it could find."""
    entries = {folder: {path.name for path in folder.glob("*")} for folder in searched}
    for name in names:
        candidates = (folder / name for folder in searched if name.partition("/")[0] in entries[folder])
        yield name, [path for path in candidates if path.is_file()]


def _other_modules(base: Path, origin: Path, tree: Path) -> Iterator[str]:
    for name in zips.listing(base):
        is_source = name.endswith(".py") and (origin / name).is_file()
        if is_source and not (_holds(base / name, origin / name) or _holds(base / name, tree / name)):
            yield name


def merged(theirs: str, ours: str, own_words: re.Pattern[str]) -> str:
    """Return the base's configuration header, with our line for each setting that concerns the device."""
    own_lines = {match[1]: line for line in ours.splitlines() if (match := _SETTING.search(line))}
    lines = []
    for line in theirs.splitlines():
        match = _SETTING.search(line)
        is_ours = match and own_words.search(match[1])
        lines.append(own_lines.get(match[1], line) if match and is_ours else line)
    return "".join(f"{line}\n" for line in lines)


def build_strings(header: str, own_words: re.Pattern[str]) -> dict[str, str]:
    """Return the device's part of what ``torch.__config__.show()`` lists as its build settings."""
    return {name: value for name, value in re.findall(r'\{"(\w+)", *"([^"]*)"\}', header) if own_words.search(name)}
