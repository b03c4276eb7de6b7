"""Bringing a checkout and its submodules to their commits. Marks tell what we placed from what the user moved."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from torchkiln.cache import folders
from torchkiln.core import console, files
from torchkiln.core.archives import is_inside
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.source import git, submodules, work
from torchkiln.source.submodules import Wanted

_AT_ONCE = 8


class _Due(msgspec.Struct, frozen=True):
    """A submodule that has to be checked out."""

    folder: Path
    store: Path
    """Its git folder, which may not exist yet."""
    address: str
    pin: str


def move(ctx: Context, folder: Path, commit: str) -> None:
    """Check `commit` out, without its submodules. Git refuses if that would overwrite an edit."""
    git.run(ctx, folder, "update-ref", work.MOVING, commit)
    head = git.head(ctx, folder)
    if head == commit:
        return
    if head:
        _take_leave(ctx, folder, _pins(ctx, folder, head), _pins(ctx, folder, commit))
    remedy = f"Commit or stash any edits in {folder}, and run the same command."
    options = ("--quiet", "--detach", "--no-recurse-submodules", "--no-overwrite-ignore")
    git.run(ctx, folder, "checkout", *options, commit, remedy=remedy)


def finish(ctx: Context, folder: Path) -> None:
    git.run(ctx, folder, "update-ref", work.PLACED, work.MOVING)
    git.run(ctx, folder, "update-ref", "-d", work.MOVING)


def _pins(ctx: Context, folder: Path, commit: str) -> dict[str, str]:
    listing = git.run(ctx, folder, "ls-tree", "-r", "-z", commit).stdout
    return {path: pin for pin, path in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", listing)}


def _take_leave(ctx: Context, folder: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """A submodule that is at its old pin may follow. One that the new commit drops goes, unless it holds work."""
    for path, pin in old.items():
        inner = folder / path
        if is_inside(path) and not inner.is_symlink() and git.head(ctx, inner) == pin:
            git.run(ctx, inner, "update-ref", work.PLACED, pin)
            if path not in new and not work.is_in(ctx, inner):
                folders.remove_tree(inner)


def fill(ctx: Context, top: Path, remote: str, wanted: Wanted) -> None:
    """Bring each wanted submodule to its pin, unless the user has moved it. What has arrived stays if another fails."""
    parents = [top]
    while parents:
        pins = {parent: _submodules_of(ctx, parent, top, wanted) for parent in parents}
        _bring_all(ctx, [one for parent in parents for one in _due_in(ctx, parent, pins[parent])], remote)
        inner = (parent / path for parent in parents for path in pins[parent])
        parents = [folder for folder in inner if (folder / ".gitmodules").is_file()]


def is_behind(ctx: Context, top: Path, wanted: Wanted) -> bool:
    """Whether a wanted submodule has files of ours that are not those of its pin."""
    inner = ((top / one.path, one.pin) for one in submodules.declared(ctx, top) if one.pin and wanted(one.path))
    return any(not submodules.is_empty(folder) and _is_due(ctx, folder, pin) for folder, pin in inner)


def _submodules_of(ctx: Context, parent: Path, top: Path, wanted: Wanted) -> dict[str, str]:
    pins = {path: pin for path, pin in git.gitlinks(ctx, parent).items() if is_inside(path)}
    plain = (path for path in pins if not (parent / path).is_symlink())
    return {path: pins[path] for path in plain if wanted((parent / path).relative_to(top).as_posix())}


def _due_in(ctx: Context, parent: Path, pins: dict[str, str]) -> list[_Due]:
    paths = [path for path, pin in pins.items() if _is_due(ctx, parent / path, pin)]
    if not paths:
        return []
    listing = git.ask(ctx, parent, "config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$")
    names = {path.rstrip("/"): name for name, path in re.findall(r"submodule\.([^\0]+)\.path\n([^\0]+)", listing or "")}
    remedy = f"Correct {parent / '.gitmodules'}."
    git.run(ctx, parent, "submodule", "--quiet", "init", "--", *paths, remedy=remedy)
    stores = git.store_of(ctx, parent) / "modules"
    due = []
    for path in paths:
        name = names.get(path, "")
        address = git.ask(ctx, parent, "config", f"submodule.{name}.url")
        if not address or not is_inside(name):
            raise KilnError(f"the submodule {parent / path} has no usable name and address", remedy)
        due.append(_Due(parent / path, stores / name, address, pins[path]))
    return due


def _is_due(ctx: Context, folder: Path, pin: str) -> bool:
    if submodules.is_empty(folder):
        return True
    head = git.head(ctx, folder)
    if head == pin:
        return False
    placed, moving = work.marks(ctx, folder)
    if head is None:  # Its first checkout was interrupted, or it is damaged.
        return moving is not None and placed is None
    return head in (placed, moving)


def _bring_all(ctx: Context, due: list[_Due], remote: str) -> None:
    halted = threading.Event()

    def bring(one: _Due) -> None:
        try:
            if not halted.is_set():
                _bring(ctx, one, remote)
        except BaseException:
            halted.set()
            raise

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            for outcome in [pool.submit(bring, one) for one in due]:
                outcome.result()
        finally:
            halted.set()


def _bring(ctx: Context, one: _Due, remote: str) -> None:
    """`git submodule update` would fetch a branch before the pin, and could stall where nothing can watch it."""
    if not one.store.is_dir():
        with folders.staged(one.store, one.store.with_name(f"{one.store.name}.part")) as scratch:
            git.run(ctx, scratch, "init", "--quiet", "--bare")
            git.in_store(ctx, scratch, "remote", "add", "--", "origin", one.address)
            git.in_store(ctx, scratch, "config", "core.bare", "false")
    head, placed, moving = (git.named_in(ctx, one.store, name) for name in ("HEAD", work.PLACED, work.MOVING))
    if head and head not in (placed, moving, one.pin):
        _connect(ctx, one)
        _write_out(ctx, one.folder, head)  # The user's own commit, whose files are gone.
        return
    if one.pin not in (head, placed, moving):
        console.step(f"Fetching the submodule {one.folder.name}")
        git.fetch(ctx, one.store, one.address, one.pin, remote)
    git.in_store(ctx, one.store, "update-ref", work.MOVING, one.pin)
    if head is None or submodules.is_empty(one.folder):
        _connect(ctx, one)
        _write_out(ctx, one.folder, one.pin)
    else:
        move(ctx, one.folder, one.pin)
    finish(ctx, one.folder)


def _connect(ctx: Context, one: _Due) -> None:
    """By relative paths, as git does it, so that the checkout can be moved."""
    if (one.folder / ".git").is_dir():
        return
    git.in_store(ctx, one.store, "config", "core.worktree", _relative(one.folder, one.store))
    files.write_if_changed(one.folder / ".git", f"gitdir: {_relative(one.store, one.folder)}\n")


def _relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def _write_out(ctx: Context, folder: Path, commit: str) -> None:
    """For a submodule that has no files, or only those of a first checkout that was interrupted."""
    (git.store_of(ctx, folder) / "index.lock").unlink(missing_ok=True)
    wanted = () if git.head(ctx, folder) == commit else ("--detach", commit)
    git.run(ctx, folder, "checkout", "--quiet", "--force", "--no-recurse-submodules", *wanted)
