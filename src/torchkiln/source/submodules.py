"""Which submodules a tree should have, which it lacks, and whether a build can do without those."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from torchkiln.core import console, files, tables
from torchkiln.core.archives import is_inside
from torchkiln.core.files import text_to_search
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model import targets
from torchkiln.model.context import Context
from torchkiln.model.targets import Target, switch
from torchkiln.source import git, series

Wanted = Callable[[str], bool]
"""Whether a submodule is to be fetched, by its path from the top of the tree."""

_TOP = "third_party"
_DECLARATION = re.compile(r'(?mi)^\s*path\s*=\s*"?(.+?)/?"?\s*$')
# How upstream's CMake files spell a folder of third_party.
_MENTION = re.compile(r"(?:third_party|THIRD_PARTY_ROOT\})/([\w-]+(?:/mkl-dnn)?)")


class Need(tables.Table, frozen=True, kw_only=True):
    """When a build reads a submodule. ``data/source/submodules.toml`` explains the keys."""

    features: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()
    instead: tuple[str, ...] = ()
    backend: str | None = None
    system: str | None = None
    machine: str | None = None
    fetched: bool = False
    unless_file: str | None = None

    def holds(self, target: Target) -> bool:
        settings = {f"{name}={switch(str(value))}" for name, value in target.flags.items()}
        return (
            self.backend in (None, target.backend)
            and self.system in (None, target.platform.system)
            and self.machine in (None, target.platform.machine)
            and settings.isdisjoint(self.ways_out())
            and not (self.instead and "USE_SYSTEM_LIBS=ON" in settings)
            and (not self.asked or any(f"{name}=ON" in settings for name in self.asked))
        )

    def is_fetched(self, target: Target) -> bool:
        return self.holds(target) or (self.fetched and self.backend in (None, target.backend))

    def ways_out(self) -> list[str]:
        return [*(f"{name}=OFF" for name in reversed(self.features)), *self.instead]


class Needs(tables.Table, frozen=True, kw_only=True):
    unused: tuple[str, ...]
    needs: dict[str, Need]

    def of(self, path: str) -> list[Need] | None:
        """The conditions of the submodule at `path` and of those around it. None if no build reads it."""
        name = posixpath.relpath(f"/{path}", f"/{_TOP}")
        if any(fnmatchcase(name, pattern) for pattern in self.unused):
            return None
        return [need for pattern, need in self.needs.items() if fnmatchcase(f"{name}/", f"{pattern}/*")]

    def read_by(self, target: Target, path: str) -> bool:
        conditions = self.of(path)
        return conditions is not None and all(need.holds(target) for need in conditions)


class Submodule(msgspec.Struct, frozen=True):
    path: str
    """From the top of the tree."""
    parent: str
    """The folder of the repository that declares it."""
    pin: str | None
    """The commit that git has recorded for it."""


def table() -> Needs:
    path = files.DATA / "source" / "submodules.toml"
    return tables.convert(tables.read_toml(path), Needs, str(path))


def wanted_by(shell: Shell, target: Target) -> Wanted:
    """The submodules that a build may read, and those that its patches change."""
    known = table()
    patched = series.paths_of(series.load(shell, target.release).select(target, "submodule"))

    def is_wanted(path: str) -> bool:
        conditions = known.of(path)
        is_read = conditions is not None and all(need.is_fetched(target) for need in conditions)
        return is_read or any(name.startswith(f"{path}/") for name in patched)

    return is_wanted


def is_empty(folder: Path) -> bool:
    """Whether `folder` is absent, or holds no file but git's own."""
    for _, folders, names in os.walk(folder):
        folders[:] = set(folders) - {".git"}
        if set(names) - {".git"}:
            return False
    return True


def declared(ctx: Context, root: Path, parent: str = "") -> Iterator[Submodule]:
    """The submodules that git or a ``.gitmodules`` file names, at any depth."""
    listing = root / parent / ".gitmodules"
    if parent and not listing.is_file():
        return
    pins = git.gitlinks(ctx, root / parent)
    named = _DECLARATION.findall(files.read_text(listing)) if listing.is_file() else []
    for name in sorted(name for name in {*pins, *named} if is_inside(name) and "." not in name.split("/")):
        path = posixpath.join(parent, name)
        yield Submodule(path, parent, pins.get(name))
        if not (root / path).is_symlink():
            yield from declared(ctx, root, path)


def _undeclared(root: Path, known: Needs) -> set[str]:
    """A release tarball has no ``.gitmodules``. Its submodules are the known ones that it has or its CMake names."""
    scripts = (root / "CMakeLists.txt", *root.glob("cmake/**/*.cmake"))
    named = {name for path in scripts for name in _MENTION.findall(text_to_search(path))}
    named -= {name for name, need in known.needs.items() if need.unless_file and (root / need.unless_file).exists()}
    there = (path for pattern in known.needs for path in (root / _TOP).glob(pattern) if path.is_dir())
    return {f"{_TOP}/{name}" for name in named & known.needs.keys()} | {p.relative_to(root).as_posix() for p in there}


def check(ctx: Context, root: Path, target: Target, patched_in: Iterable[str] = ()) -> None:
    """Refuse a tree that lacks a submodule which `target` needs. `patched_in` are files that patches write."""
    known, submodules, supplied = table(), list(declared(ctx, root)), list(patched_in)
    paths = {submodule.path for submodule in submodules} or _undeclared(root, known)
    missing: list[str] = []
    for path in sorted(paths):
        named_already = any(path.startswith(f"{outer}/") for outer in missing)
        wanted = known.read_by(target, path) and not any(name.startswith(f"{path}/") for name in supplied)
        if wanted and not named_already and is_empty(root / path):
            missing.append(path)
    if missing:
        raise _incomplete(ctx, root, missing, known)
    for one in submodules:
        if (
            one.pin
            and known.read_by(target, one.path)
            and (head := git.head(ctx, root / one.path)) not in (None, one.pin)
        ):
            console.warn(
                f"{root / one.path} is at {head}, but the checkout pins {one.pin}; it is used as it is. "
                "`git submodule update --init --recursive` moves it"
            )


def _incomplete(ctx: Context, root: Path, missing: list[str], known: Needs) -> KilnError:
    if (root / ".git").exists():
        remedy = f"Run `git submodule update --init --recursive --force -- {_top_level(ctx, root, missing)}` in {root}."
    else:
        remedy = "Use a release's own tarball or a recursive clone: an automatic source archive has no submodules."
    ways = {}
    for path in missing:
        ways[path] = [way for need in reversed(known.of(path) or ()) for way in need.ways_out()]
    steps = []
    if options := dict.fromkeys(f"--set {found[0]}" for found in ways.values() if found):
        steps.append(f"give {' '.join(options)}")
    if others := [path for path, found in ways.items() if not found]:
        steps.append(f"put a file such as a README into {', '.join(others)}, by hand or by a patch")
    remedy += f" If they are left out on purpose, {', and '.join(steps)}."
    return KilnError(f"{root} is incomplete; these submodules are empty or absent: {', '.join(missing)}", remedy)


def _top_level(ctx: Context, root: Path, missing: list[str]) -> str:
    outer = [name for name in git.gitlinks(ctx, root) if any(f"{path}/".startswith(f"{name}/") for path in missing)]
    return " ".join(outer or missing)


def features_without(target: Target, present: Iterable[str]) -> list[str]:
    """The options of `target` that are lost in a tree that has only the folders `present`."""
    known, tops = table(), {"/".join(path.split("/")[:2]) for path in present}
    lost = {
        need.features[-1]
        for name, need in known.needs.items()
        if need.features and "/" not in name and f"{_TOP}/{name}" not in tops and need.holds(target)
    }
    return sorted(name for name in lost if target.flags.get(name) == targets.IF_AVAILABLE)
