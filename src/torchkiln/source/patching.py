"""Applying patches in memory. A hunk may have moved, and its outer lines of context may have changed."""

import difflib
import itertools
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from torchkiln.core.files import refuse_if_huge
from torchkiln.errors import KilnError
from torchkiln.source.diffs import FileDiff, Hunk, Patch, split_lines

_BOM = "\ufeff"
# As GNU patch does, a hunk may ignore this many lines of context at each end.
_FUZZ = 2


class Content(msgspec.Struct, frozen=True):
    data: bytes
    executable: bool = False

    @property
    def text(self) -> str:
        """The file as a patch sees it: no BOM, and LF line endings."""
        return self.data.decode(errors="surrogateescape").removeprefix(_BOM).replace("\r\n", "\n")


Changes = dict[str, Content | None]


class Conflict(KilnError):
    """A patch neither applies nor is in the tree already."""

    def __init__(self, message: str, remedy: str, path: str | None = None) -> None:
        super().__init__(message, remedy)
        self.path = path
        """The file that is absent, or in which a hunk does not fit."""


class _Misfit(Exception):
    def __init__(self, reason: str, path: str | None = None) -> None:
        super().__init__(reason)
        self.path = path


class _Fit(msgspec.Struct):
    changes: Changes = {}
    drift: int = 0
    """By how many lines in all the hunks have moved."""
    fuzz: int = 0
    """The most lines of context that any hunk had to ignore at one end."""
    fuzzy: list[str] = []


def read_content(path: Path) -> Content | None:
    return Content(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR)) if path.is_file() else None


class Overlay:
    """A tree on disk, which is only read, under the changes that patches have made so far."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.changes: Changes = {}
        self.warnings: dict[str, str] = {}
        """For each patch that was applied but needs a look, why."""

    def read(self, path: str) -> Content | None:
        if path in self.changes:
            return self.changes[path]
        refuse_if_huge(self.root / path)
        return read_content(self.root / path)

    def apply(self, patch: Patch) -> str:
        """Apply all of `patch` or none of it. The result is ``applied`` or ``upstream``."""
        back = self._undo(patch)
        try:
            fit = self._attempt(patch.diffs)
        except _Misfit as misfit:
            if back and not back.fuzz:
                return "upstream"
            raise _conflict(patch, str(misfit), misfit.path) from None
        # A patch that is already in can fit a second time: further away in repetitive code, or with more fuzz.
        if back and (back.fuzz, back.drift) < (fit.fuzz, fit.drift):
            if back.fuzz:
                raise _conflict(patch, "the tree seems to have its change already, among other lines")
            return "upstream"
        notes = []
        if fit.fuzzy:
            notes.append(f"applies only with fuzz, so check that it is still right at {', '.join(fit.fuzzy)}")
        if patch.unwritten:
            notes.append(f"names {', '.join(patch.unwritten)} without the content, which `diff -N` would include")
        if notes:
            self.warnings[patch.name] = f"{patch.name} {'; it '.join(notes)}"
        self.changes |= fit.changes
        return "applied"

    def _undo(self, patch: Patch) -> _Fit | None:
        """How the reverse of `patch` fits, if that shows anything: a hunk with no lines to look for fits anywhere."""
        undo = [diff.reverse() for diff in reversed(patch.diffs)]
        if any(not hunk.old for diff in undo if diff.old for hunk in diff.hunks if self._has_lines(diff.old)):
            return None
        try:
            return self._attempt(undo)
        except _Misfit:
            return None

    def _has_lines(self, path: str) -> bool:
        return bool((content := self.read(path)) and content.data)

    def _attempt(self, diffs: Sequence[FileDiff]) -> _Fit:
        fit = _Fit()

        def seen(changes: Changes, path: str) -> Content | None:
            return changes[path] if path in changes else self.read(path)

        for _, commit in itertools.groupby(diffs, lambda diff: diff.commit):
            at_start = dict(fit.changes)
            for diff in commit:
                before = seen(at_start if diff.copies else fit.changes, diff.old) if diff.old else Content(b"")
                if before is None and [hunk.old_start for hunk in diff.hunks] == [0]:
                    before = Content(b"")  # Some tools give a new file's name on both sides.
                if before is None:
                    raise _Misfit(f"{diff.old} is not in the tree", diff.old)
                if diff.new and diff.new != diff.old and seen(fit.changes, diff.new) is not None:
                    raise _Misfit(f"it creates {diff.new}, which the tree already has")
                data = _changed(before, diff, fit)
                if diff.new is None and Content(data).text:
                    raise _Misfit(f"it deletes {diff.old}, which holds more than the patch expects")
                if diff.old and not diff.copies:
                    fit.changes[diff.old] = None
                if diff.new:
                    executable = before.executable if diff.executable is None else diff.executable
                    fit.changes[diff.new] = Content(data, executable)
        return fit


def _conflict(patch: Patch, reason: str, path: str | None = None) -> Conflict:
    return Conflict(
        f"{patch.name} does not apply: {reason}",
        "Use the release that the series was written for, or bring the patch up to date (docs/sources.md says how).",
        path,
    )


def _changed(before: Content, diff: FileDiff, fit: _Fit) -> bytes:
    if diff.binary:
        try:
            return diff.binary.apply(before.data)
        except ValueError as problem:
            raise _Misfit(f"{diff.old or diff.new} {problem}") from None
    text = before.data.decode(errors="surrogateescape")
    quoted = any(line[1:2] == _BOM for hunk in diff.hunks for line in hunk.lines if line[0] != "+")
    mark = _BOM if text.startswith(_BOM) and not quoted else ""
    ending = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    lines = _apply_hunks(split_lines(text.removeprefix(mark)), ending, diff, fit)
    return (mark + "".join(lines)).encode(errors="surrogateescape")


def _plain(line: str) -> str:
    return line.replace("\r\n", "\n")


def _apply_hunks(saved: list[str], ending: str, diff: FileDiff, fit: _Fit) -> list[str]:
    """Line endings do not count in a match. New lines get the file's, unless the hunk has the file's exactly."""
    lines = list(map(_plain, saved))
    result: list[str] = []
    done = offset = 0
    for number, whole in enumerate(diff.hunks, 1):
        for fuzz, hunk in _loosened(whole):
            stated = hunk.old_start - 1 if hunk.old else hunk.old_start
            if (found := _find(lines, hunk, stated + offset, done, whole)) is not None:
                fit.fuzz = max(fit.fuzz, fuzz)
                fit.fuzzy += [f"{diff.new or diff.old} line {found + 1}"] if fuzz else []
                break
        else:
            where = f"hunk {number} of {len(diff.hunks)} in {diff.old or diff.new} (line {whole.old_start})"
            raise _Misfit(f"{where} {_explain(lines, whole)}", diff.old)
        offset = found - stated
        fit.drift += abs(offset)
        exact = saved[found : found + len(hunk.old)] == hunk.old if hunk.old else not saved
        result += saved[done:found]
        done = found
        for line in hunk.lines:
            if line[0] == "+":
                result.append(line[1:] if exact else _plain(line[1:]).replace("\n", ending))
            else:
                result += [saved[done]] if line[0] == " " else []
                done += 1
    return result + saved[done:]


def _context(lines: Iterable[str]) -> int:
    return len(list(itertools.takewhile(lambda line: line[0] == " ", lines)))


def _loosened(hunk: Hunk) -> Iterator[tuple[int, Hunk]]:
    """`hunk`, and then with less and less context, for as long as some context and some text are left."""
    yield 0, hunk
    sides = _context(hunk.lines), _context(reversed(hunk.lines))
    for fuzz in range(1, min(_FUZZ, max(sides)) + 1):
        front, back = (max(fuzz + side - max(sides), 0) for side in sides)
        shorter = Hunk(hunk.old_start + front, hunk.new_start + front, hunk.lines[front : len(hunk.lines) - back])
        if "".join(shorter.old).strip() and any(line[0] == " " for line in shorter.lines):
            yield fuzz, shorter


def _find(lines: list[str], hunk: Hunk, expected: int, earliest: int, whole: Hunk) -> int | None:
    """The matching place nearest to `expected`. Context on one side only ties `whole` to the file's edge."""
    old = list(map(_plain, hunk.old))
    last = len(lines) - len(old)
    if not old:
        return expected if earliest <= expected <= last else None
    leads, trails = whole.lines[0][0] == " ", whole.lines[-1][0] == " "
    places: Sequence[int] = range(earliest, last + 1)
    if leads and not trails:
        places = places[-1:]
    elif trails and not leads and whole.old_start <= 1:
        places = range(earliest, 1)
    matches = (at for at in places if lines[at : at + 1] == old[:1] and lines[at : at + len(old)] == old)
    return min(matches, key=lambda at: abs(at - expected), default=None)


def _explain(lines: list[str], hunk: Hunk) -> str:
    if hunk.reverse().old and _find(lines, hunk.reverse(), 0, 0, hunk) is not None:
        return "is already in the tree, but the rest of the patch is not"
    old = list(map(_plain, hunk.old))
    best = difflib.SequenceMatcher(None, lines, old, autojunk=False).find_longest_match()
    if not best.size:
        return "matches nothing in the file"
    if best.size == len(old):
        return f"matches at line {best.a + 1}, which is not at the file's edge or after the hunk before it"
    step = -1 if best.b else best.size
    at = best.a + step
    found = repr(lines[at].rstrip("\n")) if 0 <= at < len(lines) else "nothing"
    return f"expects {old[best.b + step].rstrip(chr(10))!r} where line {at + 1} has {found}"
