"""An extension's source: a folder, an archive, a repository, an sdist of the index, or Debian's copy of a tag."""

import re
import shutil
from collections.abc import Iterable
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from torchkiln.build.extension import sdists
from torchkiln.cache import download, folders, rules
from torchkiln.core import console, files
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import extensions
from torchkiln.model.context import Context
from torchkiln.model.versions import is_between
from torchkiln.source import checkouts, git, snapshot

DEFAULT = "submodule"
"""Upstream's tag, and nothing in its place."""
# A requirement on torch itself, in whatever version, and not on torchvision or torch-scatter.
TORCH = r"torch(?![\w.-])"
_GIT = "git+"
_PROJECT_FILES = ("setup.py", "pyproject.toml")


class Source(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """That of the known extension, or else of the folder."""
    path: Path
    row: extensions.Row | None
    version: str | None
    """Known extensions are told their version. Others state their own."""

    def requires(self) -> list[str]:
        """What its wheel needs beside torch. An sdist states that, and a repository does not."""
        stated = HeaderParser().parsestr(files.text_to_search(self.path / "PKG-INFO")).get_all("Requires-Dist", [])
        lines = (line for line in stated if "extra ==" not in line and not re.match(TORCH, line, re.IGNORECASE))
        return [*(self.row.requires if self.row else ()), *lines]

    def contents(self, ctx: Context) -> dict[str, str]:
        """Each file's digest, less what git ignores and what an earlier build left there."""
        names = (name for name in snapshot.source_files(ctx, self.path) if ".egg-info/" not in name)
        return {name: seen.sha256 for name, seen in snapshot.scan(self.path, names, {}).items()}

    def digest(self, ctx: Context) -> str:
        return files.digest(self.contents(ctx))

    def copy_to(self, ctx: Context, folder: Path) -> str:
        """Return the `digest_as_copied` of what was in fact copied."""
        folders.remove_tree(folder)
        names = list(self.contents(ctx))
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.path / name, folder / name, follow_symlinks=(self.path / name).is_file())
        return _through_links(folder, names)

    def digest_as_copied(self, ctx: Context) -> str:
        """Here a link to a file counts as that file, wherever it lies."""
        return _through_links(self.path, self.contents(ctx))


def _through_links(folder: Path, names: Iterable[str]) -> str:
    def held(path: Path) -> object:
        return (files.sha256(path), path.stat().st_mode) if path.is_file() else snapshot.link_target(path)

    return files.digest({name: held(folder / name) for name in names})


class Wanted(msgspec.Struct, frozen=True, kw_only=True):
    """A source as it is known before anything is fetched. It has a `path`, an `address` or else a `version`."""

    name: str
    row: extensions.Row | None = None
    version: str | None = None
    path: Path | None = None
    address: str | None = None
    choice: str = DEFAULT
    variables: dict[str, str] = {}

    def __str__(self) -> str:
        if self.path or self.address:
            return str(self.path or git.public_address(self.address or ""))
        if self.row is None or self.row.remote is None:
            return f"{self.name} {self.version}, from the package index"
        return f"{self.name} {self.version}, from {'Debian' if self.choice == 'mirror' else 'its repository'}"


def wanted(shell: Shell, what: str, choice: str, release: str) -> Wanted:
    """`what` is ``extension``'s argument, `choice` is ``--source``, and `release` is PyTorch's."""
    is_known = what.strip().lower() in extensions.table().extensions
    if is_known or not (what.startswith(_GIT) or shell.path(what).exists()):
        if re.search(r"[/\\]|\.(gz|zip)$", what.partition(":")[0]):
            raise UsageError(f"{what} does not exist", "Give an extension's name, its folder, its sdist or git+URL.")
        return named(shell, extensions.asked(what), choice, release)
    if choice not in (DEFAULT, "auto"):
        raise UsageError(f"--source is given, but {what} is the source", "Leave --source out.")
    if what.startswith(_GIT):
        last = urlsplit(what).path.partition("@")[0].rstrip("/").rpartition("/")[2]
        return Wanted(name=last.removesuffix(".git") or "extension", address=what.removeprefix(_GIT))
    path = shell.path(what).resolve()
    if path.is_dir():
        found = _of_folder(path)
        return Wanted(name=found.name, row=found.row, path=path)
    return Wanted(name=re.split(r"-\d|\.(?:tar|tgz|zip)", path.name)[0], path=path)


def named(shell: Shell, asked: extensions.Asked, choice: str, release: str) -> Wanted:
    name, row = asked.name, asked.row
    known = Wanted(name=name, row=row, variables=asked.variables)
    if choice.lower() not in (DEFAULT, "auto", "mirror"):
        given = shell.path(choice).resolve()
        if not given.exists():
            raise UsageError(f"{given} does not exist", "Give --source submodule, mirror, auto, a folder or a tarball.")
        if asked.version:
            raise UsageError(f"{name} has both a version and a --source", "Leave one of them out.")
        return replace(known, path=given)
    version = asked.version or (row and row.version_for(release))
    if not version:
        raise UsageError(
            f"torchkiln knows no version of {name} for PyTorch {release}",
            f"Name one as {name}==VERSION, or give --source a folder or a tarball.",
        )
    listed = row.sdists.get(version) if row else None
    if listed and not is_between(release, listed.since, None):
        raise UsageError(f"{name} {version} needs PyTorch {listed.since} or later", "Leave the version out.")
    return replace(known, version=version, choice=choice.lower())


def obtain(ctx: Context, one: Wanted) -> Source:
    if one.address:
        folder = _cloned(ctx, one.name, one.address)
    elif one.path:
        folder = _unpacked(ctx, one.name, one.path) if one.path.is_file() else one.path
    elif one.row and one.row.remote:
        folder = _fetched(ctx, one.name, one.version or "", one.choice)
    else:
        folder = _unpacked(ctx, one.name, sdists.fetch(ctx, one.name, one.version or "", one.row))
    found = _of_folder(folder)
    if one.row and found.name != one.name:
        raise UsageError(f"{one} is not {one.name}'s source: it has no {one.row.marker}", "Name its top folder.")
    return found if found.row else replace(found, name=one.name)


def _of_folder(folder: Path) -> Source:
    if not any((folder / name).is_file() for name in _PROJECT_FILES):
        raise UsageError(f"{folder} has no {' or '.join(_PROJECT_FILES)}", "Name the extension's top folder.")
    for name, row in extensions.table().extensions.items():
        if (folder / row.marker).is_file():
            # Upstream leaves a0 in this file even at a release's tag.
            stated = re.match(r"\s*(\d+(\.\d+)+(\.post\d+)?)", files.text_to_search(folder / "version.txt"))
            return Source(name=name, path=folder, row=row, version=stated[1] if stated else None)
    return Source(name=folder.name, path=folder, row=None, version=None)


def _cloned(ctx: Context, name: str, address: str) -> Path:
    """As with pip, ``@REF`` may follow the repository's path."""
    parts = urlsplit(address)
    if not parts.scheme or parts.fragment:
        remedy = "Write git+https://HOST/PATH or git+https://HOST/PATH@REF. For a subfolder, clone it and give that."
        raise UsageError(f"git+{git.public_address(address)} is not the address of a repository", remedy)
    ref = parts.path.partition("@")[2]
    remote = address.removesuffix(f"@{ref}")
    folder = ctx.cache_dir / "sources" / f"git-{files.digest(git.public_address(remote), ref)[:12]}"
    try:
        checkout = checkouts.Checkout(folder=folder, remote=remote, ref=ref or "HEAD", is_release=False)
        return checkouts.place(ctx, checkout, current=True)
    except git.Unreachable as problem:
        raise KilnError(f"cannot get {name}: {problem.message}", "Check the address and the network.") from problem


def _fetched(ctx: Context, name: str, version: str, choice: str) -> Path:
    row, variable = extensions.table().extensions[name], f"TORCHKILN_{name.upper()}_REMOTE"
    remedy = f"Set {variable} to a copy of its repository, or give `torchkiln extension` a folder or a tarball."
    if choice != "mirror":
        remote = ctx.env.get(variable) or row.remote or ""
        folder = ctx.cache_dir / "sources" / f"{name}-{version}-{files.digest(remote)[:8]}"
        try:
            checkout = checkouts.Checkout(folder=folder, remote=remote, ref=f"v{version}", is_release=True)
            return checkouts.place(ctx, checkout)
        except git.Unreachable as problem:
            may_fall_back = choice == "auto" and version in row.mirror
            if not may_fall_back and ctx.offline:
                raise rules.Absent([f"the source of {name} {version}"]) from None
            if not may_fall_back:
                if version in row.mirror:
                    remedy += f" For Debian's copy, run: torchkiln extension {name} --source mirror --torch WHEEL"
                raise KilnError(f"cannot get {name} {version}: {problem.message}", remedy) from problem
            console.warn(f"{problem.message}; using Debian's copy of {name} {version}")
    if version not in row.mirror:
        raise UsageError(f"the mirror has {name} {', '.join(row.mirror)}, and this torch needs {version}", remedy)
    return _unpacked(ctx, name, download.from_debian(ctx, row.mirror[version].file, row.mirror[version].sha256))


def _unpacked(ctx: Context, name: str, tarball: Path) -> Path:
    def below_the_top(member: str) -> list[str]:
        return [rest] if (rest := member.partition("/")[2]) else []

    folder = ctx.cache_dir / "sources" / f"{name}-{files.sha256(tarball)[:8]}"
    return folders.made_once(ctx, folder, lambda into: folders.unpack(tarball, into, below_the_top))
