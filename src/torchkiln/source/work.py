"""What a checkout and its submodules hold beyond their commits."""

import re
from collections.abc import Iterator
from pathlib import Path

from torchkiln.model.context import Context
from torchkiln.source import git, submodules

# Marks the commit that we checked out in full. A HEAD elsewhere is the user's doing.
PLACED = "refs/torchkiln/placed"
# Marks a move to another commit that is not complete.
MOVING = "refs/torchkiln/moving"
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
# The entries of a reflog that make no commit.
_MOVES = ("checkout: ", "clone: ", "reset: ")


def marks(ctx: Context, folder: Path) -> tuple[str | None, str | None]:
    """The commits that `PLACED` and `MOVING` name."""
    placed, moving = (git.ask(ctx, folder, "rev-parse", "--verify", "--quiet", mark) for mark in (PLACED, MOVING))
    return placed, moving


def is_in(ctx: Context, top: Path) -> bool:
    """A changed or new file, a commit, a branch or a stash, at any depth. A missing file is not work."""
    if git.head(ctx, top) not in marks(ctx, top):
        return True
    repositories = [folder for folder in _folders(ctx, top) if git.head(ctx, folder)]
    if any(state != " D" for folder in repositories for state in _changes(ctx, folder).values()):
        return True
    # A submodule's history stays in its parent's git folder when its files are gone.
    stores = {store for folder in repositories for store in _stores_below(git.store_of(ctx, folder))}
    return any(_has_history(ctx, store) for store in stores)


def differences(ctx: Context, top: Path) -> Iterator[str]:
    """The files that are not as the commit of `top` has them, and the submodules that are not at their pins."""
    for folder in _folders(ctx, top):
        if git.head(ctx, folder):
            names = [name for name in _changes(ctx, folder) if not _is_left_out(ctx, folder, name)]
            yield from ((folder / name).relative_to(top).as_posix() for name in names)
        else:
            yield folder.relative_to(top).as_posix()


def _folders(ctx: Context, top: Path) -> list[Path]:
    inner = (top / one.path for one in submodules.declared(ctx, top) if one.pin)
    return [top, *(folder for folder in inner if not submodules.is_empty(folder))]


def _is_left_out(ctx: Context, folder: Path, name: str) -> bool:
    return not (folder / name).exists() and name in git.gitlinks(ctx, folder, name)


def _changes(ctx: Context, folder: Path) -> dict[str, str]:
    """Git's two letters for each name. Files that it was told not to look at are compared too."""
    status = git.ask(ctx, folder, *_STATUS)
    if status is None:  # Nothing shows that the folder is unchanged.
        return {".": "??"}
    found = {entry[3:].rstrip("/"): entry[:2] for entry in status.split("\0") if entry}
    listing = git.ask(ctx, folder, "ls-files", "-v", "--stage", "-z") or ""
    for blob, name in re.findall(r"(?:^|\0)[a-zS] 100\d+ (\w+) \d\t([^\0]+)", listing):
        if not (folder / name).exists():
            found[name] = " D"
        elif git.ask(ctx, folder, "hash-object", "--", name) != blob:
            found[name] = " M"
    return found


def _stores_below(folder: Path) -> Iterator[Path]:
    if (folder / "HEAD").is_file():
        yield folder
        yield from _stores_below(folder / "modules")
    elif folder.is_dir() and not folder.is_symlink():
        for inner in folder.iterdir():
            yield from _stores_below(inner)


def _has_history(ctx: Context, store: Path) -> bool:
    def lines(*query: str) -> list[str]:
        return git.run(ctx, store, *git.IN_STORE, *query, check=False).stdout.splitlines()

    # A clone makes one branch itself, which is level with the remote's.
    branches = lines("for-each-ref", "--format=%(upstream:trackshort)", "refs/heads", "refs/stash")
    steps = lines("log", "--walk-reflogs", "--no-show-signature", "--format=%gs", "HEAD", "--")
    return (
        any(state != "=" for state in branches)
        or any(step and not step.startswith(_MOVES) for step in steps)
        or any(store.glob("worktrees/*"))
    )
