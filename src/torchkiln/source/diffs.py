"""Reading and writing git-style unified diffs. Lines keep their ending, which is always LF here."""

import codecs
import difflib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.core.archives import is_inside
from torchkiln.errors import UsageError

CONTEXT_LINES = 3
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_NAMES = re.compile(r'diff --git ("a/.*"|a/.*) ("b/.*"|b/.*)')
_EXTENDED = re.compile(
    r"(index|old mode|new mode|new file mode|deleted file mode|(?:dis)?similarity index"
    r"|rename from|rename to|copy from|copy to|Binary files|GIT binary) (.*)"
)
_NO_FILE = "/dev/null"
_NO_NEWLINE = "\\ No newline at end of file\n"


class Hunk(msgspec.Struct, frozen=True):
    old_start: int
    new_start: int
    lines: tuple[str, ...]
    """Each starts with a space, ``-`` or ``+``."""

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    def reverse(self) -> "Hunk":
        swap = {"+": "-", "-": "+", " ": " "}
        return Hunk(self.new_start, self.old_start, tuple(swap[line[0]] + line[1:] for line in self.lines))


class FileDiff(msgspec.Struct, frozen=True):
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a deleted file."""
    hunks: tuple[Hunk, ...]
    executable: bool | None = None

    def reverse(self) -> "FileDiff":
        return FileDiff(self.new, self.old, tuple(hunk.reverse() for hunk in self.hunks))


class Patch(msgspec.Struct, frozen=True):
    name: str
    sha256: str
    header: str
    diffs: tuple[FileDiff, ...]

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for diff in self.diffs for path in (diff.old, diff.new) if path))


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this leaves form feeds and the like inside their lines."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def read(path: Path) -> Patch:
    return parse(path.name, files.read_text(path))


def parse(name: str, text: str) -> Patch:
    text = text if text.endswith("\n") else f"{text}\n"
    reader = _Reader(name, split_lines(text))
    while reader.line and not reader.at_diff():
        reader.take()
    header = "".join(reader.lines[: reader.position])
    diffs = []
    while reader.line and reader.line != "-- \n":  # git format-patch signs off with this line
        if reader.at_diff():
            diffs.append(reader.file_diff())
        elif reader.line.strip() and reader.line[0] in "+-@ ":
            raise reader.error("this line lies outside any hunk, so the counts in the @@ line above are wrong")
        else:
            reader.take()
    if not diffs:
        raise UsageError(f"{name} holds no diff", "Write it with `git diff`, or take it out of the series.")
    return Patch(name, hashlib.sha256(text.encode()).hexdigest(), header, tuple(diffs))


class _Reader:
    def __init__(self, name: str, lines: list[str]) -> None:
        self.name = name
        self.lines = lines
        self.position = 0

    @property
    def line(self) -> str:
        """The next line; empty at the end."""
        return self.lines[self.position] if self.position < len(self.lines) else ""

    def take(self) -> str:
        line = self.line
        self.position += 1
        return line

    def error(self, reason: str) -> UsageError:
        remedy = "Write the patch again with `git diff --no-renames` or `torchkiln patches refresh`."
        return UsageError(f"{self.name}, line {min(self.position + 1, len(self.lines))}: {reason}", remedy)

    def at_names(self) -> bool:
        return [line[:4] for line in self.lines[self.position : self.position + 2]] == ["--- ", "+++ "]

    def at_diff(self) -> bool:
        return self.line.startswith("diff --git ") or self.at_names()

    def path(self, word: str) -> str | None:
        """The path in a ``---`` or ``+++`` line, less its first folder."""
        word = word.rstrip("\n").partition("\t")[0]
        if word.startswith('"'):
            try:
                word = codecs.decode(word[1:-1].encode(), "unicode_escape").encode("latin-1").decode()
            except UnicodeError:
                raise self.error(f"cannot read the name {word}") from None
        if word == _NO_FILE:
            return None
        path = word.partition("/")[2]
        if word.startswith("/") or not is_inside(path) or "." in path.split("/"):
            raise self.error(f"{word!r} is not a path inside the tree, written as a/PATH or b/PATH")
        return path

    def file_diff(self) -> FileDiff:
        old = new = None
        facts: dict[str, str] = {}
        if not self.at_names():
            if names := _GIT_NAMES.match(self.line):
                old, new = self.path(names[1]), self.path(names[2])
            self.take()
            facts = self.extended_header()
            old = None if "new file mode" in facts else old
            new = None if "deleted file mode" in facts else new
        if self.at_names():
            old = self.path(self.line[4:])
            self.take()
            new = self.path(self.line[4:])
            self.take()
            if not self.line.startswith("@@"):
                raise self.error("a hunk should start here")
            if old and new and "rename from" not in facts:
                old = new  # as in `diff -u file.orig file`
        if not (old or new):
            raise self.error("the diff names no file")
        hunks = []
        while self.line.startswith("@@"):
            hunks.append(self.hunk())
        mode = facts.get("new mode") or facts.get("new file mode")
        return FileDiff(old, new, tuple(hunks), mode.endswith("755") if mode else None)

    def extended_header(self) -> dict[str, str]:
        facts = {}
        while fact := _EXTENDED.match(self.line):
            if fact[1].startswith(("copy", "Binary", "GIT")) or re.search(r"\b1[26]0000$", fact[2]):
                raise self.error("a patch can change text files only: no binaries, copies, links or submodules")
            facts[fact[1]] = fact[2]
            self.take()
        return facts

    def hunk(self) -> Hunk:
        numbers = _HUNK.match(self.line)
        if not numbers:
            raise self.error("cannot read this @@ line")
        self.take()
        old_start, old_left, new_start, new_left = (int(number or 1) for number in numbers.groups())
        lines: list[str] = []
        while old_left or new_left:
            line = " \n" if self.line == "\n" else self.line  # Editors strip the space of an empty line.
            old_left -= line.startswith((" ", "-"))
            new_left -= line.startswith((" ", "+"))
            if not line.startswith((" ", "-", "+")) or min(old_left, new_left) < 0:
                raise self.error("the hunk does not have the number of lines that its @@ line gives")
            self.take()
            if self.line.startswith("\\"):
                self.take()
                line = line.removesuffix("\n")
            lines.append(line)
        return Hunk(old_start, new_start, tuple(lines))


def render(path: str, old: str | None, new: str | None, modes: tuple[bool, bool] = (False, False)) -> str:
    """The diff that turns `old` into `new`. None is no file; `modes` says which of the two is executable."""
    if old == new and (old is None or modes[0] == modes[1]):
        return ""
    before, after = ("100755" if executable else "100644" for executable in modes)
    text = f"diff --git a/{path} b/{path}\n"
    if old is None:
        text += f"new file mode {after}\n"
    elif new is None:
        text += f"deleted file mode {before}\n"
    elif before != after:
        text += f"old mode {before}\nnew mode {after}\n"
    names = (_NO_FILE if old is None else f"a/{path}", _NO_FILE if new is None else f"b/{path}")
    return text + "".join(_unified(old or "", new or "", *names))


def _unified(old: str, new: str, old_name: str, new_name: str) -> Iterator[str]:
    for line in difflib.unified_diff(split_lines(old), split_lines(new), old_name, new_name, n=CONTEXT_LINES):
        yield line if line.endswith("\n") else f"{line}\n{_NO_NEWLINE}"
