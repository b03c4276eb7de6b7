"""A series of patches over a tree that is only read: which of them apply, and what their files become."""

import difflib
import itertools
import stat
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.core.files import refuse_if_huge
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.source import git_apply
from torchkiln.source.diffs import FileDiff, Hunk, Patch, split_lines

_BOM = "\ufeff"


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

    def __init__(self, ctx: Context, root: Path) -> None:
        self.ctx = ctx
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
        try:
            fit = self._attempt(patch.diffs)
        except _Misfit as misfit:
            back = self._undo(patch)
            if back and not back.fuzz:
                return "upstream"
            raise _conflict(patch, str(misfit), misfit.path) from None
        # A patch that is already in can fit a second time: further away in repetitive code, or with more fuzz.
        back = self._undo(patch) if fit.fuzz or fit.drift else None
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
                data = _changed(self.ctx, before, diff, fit)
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


def _changed(ctx: Context, before: Content, diff: FileDiff, fit: _Fit) -> bytes:
    if diff.binary:
        data = git_apply.binary(ctx, before.data if diff.old else None, diff.binary)
        if data is None:
            path = diff.old or diff.new
            raise _Misfit(f"{path} is not the file that the binary diff was made from, or that diff is damaged")
        return data
    if not diff.hunks:
        return before.data
    text = before.data.decode(errors="surrogateescape")
    quoted = any(line.startswith(_BOM) for hunk in diff.hunks for line in hunk.old)
    mark = _BOM if text.startswith(_BOM) and not quoted else ""
    return (mark + _patched(ctx, text.removeprefix(mark), diff, fit)).encode(errors="surrogateescape")


def _patched(ctx: Context, saved: str, diff: FileDiff, fit: _Fit) -> str:
    """Line endings do not count in a match. New lines get the file's, unless the hunks have the file's exactly."""
    if not saved or all(hunk.old and "".join(hunk.old) in saved for hunk in diff.hunks):
        return _apply_hunks(ctx, saved, diff, fit)
    hunks = tuple(replace(hunk, lines=tuple(map(_plain, hunk.lines))) for hunk in diff.hunks)
    result = _apply_hunks(ctx, _plain(saved), replace(diff, hunks=hunks), fit)
    ending = "\r\n" if 2 * saved.count("\r\n") > saved.count("\n") else "\n"
    as_saved = {_plain(line): line for line in split_lines(saved)}
    return "".join(as_saved.get(line) or line.replace("\n", ending) for line in split_lines(result))


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n")


def _apply_hunks(ctx: Context, text: str, diff: FileDiff, fit: _Fit) -> str:
    try:
        applied = git_apply.text(ctx, text.encode(errors="surrogateescape"), diff.hunks)
    except git_apply.Refused as refusal:
        hunk = diff.hunks[refusal.hunk]
        where = f"hunk {refusal.hunk + 1} of {len(diff.hunks)} in {diff.old or diff.new} (line {hunk.old_start})"
        raise _Misfit(f"{where} {_explain(text, hunk)}", diff.old) from None
    fit.drift += applied.drift
    fit.fuzz = max(fit.fuzz, applied.fuzz)
    if applied.fuzz:
        path = diff.new or diff.old
        fit.fuzzy += [f"{path} line {line}" for line in applied.fuzzy_lines] or [f"the edge of {path}"]
    return applied.data.decode(errors="surrogateescape")


def _explain(text: str, hunk: Hunk) -> str:
    if hunk.new and "".join(hunk.new) in text:
        return "is already in the tree, but the rest of the patch is not"
    lines, old = split_lines(text), hunk.old
    best = difflib.SequenceMatcher(None, lines, old, autojunk=False).find_longest_match()
    if not best.size:
        return "matches nothing in the file"
    if best.size == len(old):
        return f"matches at line {best.a + 1}, which is not at the file's edge, or which another hunk changes"
    step = -1 if best.b else best.size
    at = best.a + step
    found = repr(lines[at].rstrip("\n")) if 0 <= at < len(lines) else "nothing"
    return f"expects {old[best.b + step].rstrip(chr(10))!r} where line {at + 1} has {found}"
