"""Changing one file's content with ``git apply``, which works on a scratch copy of it."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from torchkiln.core.files import refuse_if_huge
from torchkiln.model.context import Context
from torchkiln.source import git
from torchkiln.source.diffs import Binary, Hunk

# As GNU patch does, a hunk may ignore this many lines of context at each end.
_FUZZ = 2
_HEAD = "diff --git a/file b/file\n"
_NAMES = "--- a/file\n+++ b/file\n"
# Neither the user's settings nor a repository around the scratch folder has a say in the result.
_ISOLATED = ("--git-dir=none", "-c", "core.autocrlf=false", "-c", f"core.attributesFile={os.devnull}")
_OPTIONS = ("--verbose", "--whitespace=nowarn", "--no-ignore-whitespace")


class Applied(NamedTuple):
    data: bytes
    drift: int = 0
    """By how many lines in all the hunks have moved."""
    fuzz: int = 0
    """How many lines of context a hunk was allowed to ignore at each end."""
    fuzzy_lines: tuple[str, ...] = ()


class Refused(Exception):
    def __init__(self, hunk: int) -> None:
        self.hunk = hunk
        """The index of the first hunk that does not fit."""


def binary(ctx: Context, before: bytes | None, change: Binary) -> bytes | None:
    """The new content, or None unless both contents are those that the diff names."""
    creates = "new file mode 100644\n" if before is None else ""
    return _run(ctx, before, _HEAD + creates + change.text)[0]


def text(ctx: Context, before: bytes, hunks: Sequence[Hunk]) -> Applied:
    """Apply `hunks` with as much of their context as fits. Each keeps at least one line at each end that has one."""
    movable = [_movable(hunk) for hunk in hunks]
    patch = _HEAD + _NAMES + "".join(hunk.text for hunk in movable)
    widths = [max(_context(hunk.lines), _context(reversed(hunk.lines))) for hunk in hunks]
    options = ["--unidiff-zero"] if 0 in widths else []
    widest = max(*widths, 1)
    for fuzz in range(min(_FUZZ + 1, widest)):
        after, said = _run(ctx, before, patch, *options, f"-C{widest - fuzz}")
        if after is not None:
            _check_places(after.decode(errors="surrogateescape"), hunks)
            drift = sum(map(int, re.findall(r"\(offset -?(\d+) line", said)))
            return Applied(after, drift, fuzz, tuple(re.findall(r"to apply fragment at (\d+)", said)))
    failed = re.findall(r"patch failed: file:(\d+)", said)
    raise Refused(next((index for index, hunk in enumerate(movable) if str(hunk.old_start) in failed), 0))


def _movable(hunk: Hunk) -> Hunk:
    """Git ties a hunk for line 1 to the top of the file, even if its context says only that it began there."""
    return replace(hunk, old_start=2) if hunk.old_start == 1 and _context(hunk.lines) else hunk


def _context(lines: Iterable[str]) -> int:
    return len(list(itertools.takewhile(lambda line: line[0] == " ", lines)))


def _check_places(after: str, hunks: Sequence[Hunk]) -> None:
    """Git lets blank lines alone place a hunk, and joins a hunk's unended last line to what follows it."""
    for index, hunk in enumerate(hunks):
        is_joined = hunk.new and not hunk.new[-1].endswith("\n") and not after.endswith(hunk.new[-1])
        if is_joined or not _stands_by_text(after, hunk):
            raise Refused(index)


def _stands_by_text(after: str, hunk: Hunk) -> bool:
    """Whether a hunk that removes no text has come to stand beside the nearest text of its context."""
    if any(line[0] == "-" and line[1:].strip() for line in hunk.lines):
        return True
    changes = [at for at, line in enumerate(hunk.lines) if line[0] != " "]
    texts = [at for at, line in enumerate(hunk.lines) if line[0] == " " and line.strip()]
    if not changes or not texts:
        return True
    spans = (hunk.lines[min(at, changes[0]) : max(at, changes[-1]) + 1] for at in texts)
    return any("".join(replace(hunk, lines=span).new) in after for span in spans)


def _run(ctx: Context, before: bytes | None, patch: str, *options: str) -> tuple[bytes | None, str]:
    """The patched content, which is None if git refuses, and what git said."""
    with tempfile.TemporaryDirectory(prefix="torchkiln-patch-") as name:
        folder = Path(name)
        if before is not None:
            (folder / "file").write_bytes(before)
        (folder / "patch").write_bytes(patch.encode(errors="surrogateescape"))
        done = git.run(ctx, folder, *_ISOLATED, "apply", *_OPTIONS, *options, "patch", check=False)
        if done.returncode:
            return None, done.stderr
        refuse_if_huge(folder / "file")
        return (folder / "file").read_bytes(), done.stderr
