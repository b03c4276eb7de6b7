"""Applying patches in memory. A hunk may have moved, but its context must match exactly."""

import difflib
import stat
from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchkiln.errors import KilnError
from torchkiln.source.diffs import FileDiff, Hunk, Patch, split_lines

_BOM = "\ufeff"


class Content(msgspec.Struct, frozen=True):
    data: bytes
    executable: bool = False

    @property
    def text(self) -> str:
        """The file as a patch sees it: no BOM, and LF line endings."""
        return self.data.decode(errors="surrogateescape").removeprefix(_BOM).replace("\r\n", "\n")

    def holding(self, text: str) -> "Content":
        """`text`, saved the way this file is."""
        if 2 * self.data.count(b"\r\n") > self.data.count(b"\n"):
            text = text.replace("\n", "\r\n")
        mark = _BOM if self.data.startswith(_BOM.encode()) else ""
        return Content((mark + text).encode(errors="surrogateescape"), self.executable)


Changes = dict[str, Content | None]


class Conflict(KilnError):
    """A patch neither applies nor is in the tree already."""


class _Misfit(Exception):
    pass


def read_content(path: Path) -> Content | None:
    return Content(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR)) if path.is_file() else None


class Overlay:
    """A tree on disk, which is only read, under the changes that patches have made so far."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.changes: Changes = {}

    def read(self, path: str) -> Content | None:
        return self.changes[path] if path in self.changes else read_content(self.root / path)

    def apply(self, patch: Patch) -> str:
        """Apply all of `patch` or none of it. The result is ``applied`` or ``upstream``."""
        undo = [diff.reverse() for diff in reversed(patch.diffs)]
        try:
            changes, drift = self._attempt(patch.diffs)
        except _Misfit as misfit:
            if self._drift(undo) is not None:
                return "upstream"
            raise Conflict(
                f"{patch.name} does not apply: {misfit}",
                "Use the release that the series was written for, or bring the patch up to date "
                "(docs/patches.md says how).",
            ) from None
        # In repetitive code a patch that is already in can fit a second time, further away.
        if drift and (back := self._drift(undo)) is not None and back < drift:
            return "upstream"
        self.changes |= changes
        return "applied"

    def _drift(self, diffs: Sequence[FileDiff]) -> int | None:
        try:
            return self._attempt(diffs)[1]
        except _Misfit:
            return None

    def _attempt(self, diffs: Sequence[FileDiff]) -> tuple[Changes, int]:
        """The changes, and by how many lines in all the hunks have moved."""
        changes: Changes = {}
        drift = 0

        def current(path: str) -> Content | None:
            return changes[path] if path in changes else self.read(path)

        for diff in diffs:
            before = current(diff.old) if diff.old else Content(b"")
            if before is None:
                raise _Misfit(f"{diff.old} is not in the tree")
            if diff.new and diff.new != diff.old and current(diff.new) is not None:
                raise _Misfit(f"it creates {diff.new}, which the tree already has")
            text, moved = _apply_hunks(before.text, diff)
            drift += moved
            if diff.new is None and text:
                raise _Misfit(f"it deletes {diff.old}, which holds more than the patch expects")
            if diff.old:
                changes[diff.old] = None
            if diff.new:
                executable = before.executable if diff.executable is None else diff.executable
                changes[diff.new] = Content(before.holding(text).data, executable)
        return changes, drift


def _apply_hunks(text: str, diff: FileDiff) -> tuple[str, int]:
    lines = split_lines(text)
    result: list[str] = []
    done = offset = drift = 0
    for number, hunk in enumerate(diff.hunks, 1):
        stated = hunk.old_start - 1 if hunk.old else hunk.old_start
        found = _find(lines, hunk, stated + offset, done)
        if found is None:
            where = f"hunk {number} of {len(diff.hunks)} in {diff.old or diff.new} (line {hunk.old_start})"
            raise _Misfit(f"{where} {_explain(lines, hunk)}")
        offset = found - stated
        drift += abs(offset)
        result += lines[done:found] + hunk.reverse().old
        done = found + len(hunk.old)
    return "".join(result + lines[done:]), drift


def _find(lines: list[str], hunk: Hunk, expected: int, earliest: int) -> int | None:
    """The matching place nearest to `expected`. Context on one side only ties a hunk to the file's edge."""
    old = hunk.old
    last = len(lines) - len(old)
    if not old:
        return expected if earliest <= expected <= last else None
    leads, trails = hunk.lines[0][0] == " ", hunk.lines[-1][0] == " "
    places: Sequence[int] = range(earliest, last + 1)
    if leads and not trails:
        places = places[-1:]
    elif trails and not leads and hunk.old_start <= 1:
        places = range(earliest, 1)
    matches = (at for at in places if lines[at : at + 1] == old[:1] and lines[at : at + len(old)] == old)
    return min(matches, key=lambda at: abs(at - expected), default=None)


def _explain(lines: list[str], hunk: Hunk) -> str:
    if hunk.reverse().old and _find(lines, hunk.reverse(), 0, 0) is not None:
        return "is already in the tree, but the rest of the patch is not"
    old = hunk.old
    best = difflib.SequenceMatcher(None, lines, old, autojunk=False).find_longest_match()
    if not best.size:
        return "matches nothing in the file"
    if best.size == len(old):
        return f"matches at line {best.a + 1}, which is not at the file's edge or after the hunk before it"
    step = -1 if best.b else best.size
    at = best.a + step
    found = repr(lines[at].rstrip("\n")) if 0 <= at < len(lines) else "nothing"
    return f"expects {old[best.b + step].rstrip(chr(10))!r} where line {at + 1} has {found}"
