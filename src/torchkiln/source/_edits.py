"""Whether a tree that torchkiln made holds work of the user's, which would be lost with it."""

from pathlib import Path

from torchkiln.source import _added, git, snapshot, submodule, tree


def in_working_copy(folder: Path) -> bool:
    state = tree.read_state(folder)
    edited = state.edits(snapshot.scan(folder, state.written, state.copy_files))
    return bool(edited or _added.in_copy(folder, state.written))


def in_checkout(folder: Path) -> bool:
    """A changed or new file, a commit, a branch or a stash. A missing file is not work."""
    if (head := git.head(folder)) is None:
        return False
    changes = (git.ask(folder, "status", "--porcelain", "--ignore-submodules=none") or "").splitlines()
    return (
        any(not line.startswith(" D") for line in changes)
        or bool(git.ask(folder, "for-each-ref", "refs/heads", "refs/stash"))
        or head != git.ask(folder, "rev-parse", "--verify", "--quiet", submodule._PLACED)
    )
