"""Reading and writing unified diffs, as git and GNU diff write them. Lines keep their ending."""

import codecs
import difflib
import hashlib
import posixpath
import re
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.core.archives import is_inside
from torchkiln.errors import UsageError

CONTEXT_LINES = 3
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_EXTENDED = re.compile(
    r"(index|old mode|new mode|new file mode|deleted file mode|(?:dis)?similarity index"
    r"|rename from|rename to|copy from|copy to) (.*)"
)
# Where a commit's message starts in a mailbox, in the output of `git log` or in Mercurial's.
_MESSAGE = re.compile(r"From[ :]|Subject:|commit [0-9a-f]{7}|[0-9a-f]{7,64} |# HG changeset")
# Changes that a file mentions and does not hold in a form that we read. Passing over one would lose it.
_UNREAD = {
    r"@@ -\d": "this hunk does not follow the names of its file",
    r"(Binary files|Files|Symbolic links) .* differ\s*$": "the change to this file is not in the patch",
    r"Submodule .* [0-9a-f]+\.\.+[0-9a-f]+": "a patch cannot move a submodule; patch its files instead",
    r"diff --(cc|combined) ": "the combined diff of a merge cannot be applied",
    r"\*{15}( |$)(?=.*\n\*\*\* \d)|\d+(,\d+)?[acd]\d+(,\d+)?\n[<>] ": "this diff is not in the unified format",
}
# The time by which `diff -N` marks the side that has no file.
_EPOCH = re.compile(r"\t(1970-01-01|1969-12-31) ")
_CONVERTED = re.compile(r"(?m)^(diff --git |@@ -\d).*\r$")
# Git's names for no file and for an empty one.
_NOTHING = r"0+|e69de29\w*|473a0f4\w*"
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

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]

    @property
    def text(self) -> str:
        head = f"@@ -{self.old_start},{len(self.old)} +{self.new_start},{len(self.new)} @@\n"
        return head + "".join(map(_ended, self.lines))

    def reverse(self) -> "Hunk":
        swap = {"+": "-", "-": "+", " ": " "}
        return Hunk(self.new_start, self.old_start, tuple(swap[line[0]] + line[1:] for line in self.lines))


class Binary(msgspec.Struct, frozen=True):
    old_id: str
    new_id: str
    """Git's names for the two contents."""
    forward: str
    backward: str
    """The encoded changes in the two directions. Git writes both, and needs only the first."""

    @property
    def text(self) -> str:
        return f"index {self.old_id}..{self.new_id}\nGIT binary patch\n{self.forward}"

    def reverse(self) -> "Binary":
        return Binary(self.new_id, self.old_id, self.backward, self.forward)


class FileDiff(msgspec.Struct, frozen=True):
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a deleted file."""
    hunks: tuple[Hunk, ...]
    executable: bool | None = None
    copies: bool = False
    """Whether `old` stays, where it is another file than `new`."""
    binary: Binary | None = None
    commit: int = 0
    """Which of the patch's commits this belongs to."""

    def reverse(self) -> "FileDiff":
        hunks = tuple(hunk.reverse() for hunk in self.hunks)
        old = self.new if self.copies else self.old
        return FileDiff(self.new, old, hunks, binary=self.binary and self.binary.reverse(), commit=self.commit)


class Patch(msgspec.Struct, frozen=True):
    name: str
    sha256: str
    header: str
    diffs: tuple[FileDiff, ...]
    unwritten: tuple[str, ...] = ()
    """Files that ``diff -r`` found on one side only, and did not write out."""

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for diff in self.diffs for path in (diff.old, diff.new) if path))


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this leaves form feeds and the like inside their lines."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def read(path: Path, folder: str = "", strip: int = 1) -> Patch:
    return parse(path.name, _text_of(path), folder, strip)


def _text_of(path: Path) -> str:
    """A patch may quote a file in any encoding and with any line ending, so its bytes are kept where they can be."""
    raw = path.read_bytes() if path.is_file() and path.stat().st_size <= files.MAX_TEXT_BYTES else b""
    if b"\n" not in raw:
        return files.read_text(path)
    text = raw.decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n") if _CONVERTED.search(text) else text


def parse(name: str, text: str, folder: str = "", strip: int = 1) -> Patch:
    """Every diff in `text`. Their paths lose `strip` leading folders and are then taken from `folder`."""
    text = text if text.endswith("\n") else f"{text}\n"
    reader = _Reader(name, split_lines(text), folder, strip)
    reader.message()
    header = "".join(reader.lines[: reader.position])
    diffs = []
    while reader.line:
        if reader.at_diff():
            diffs.append(reader.file_diff())
        elif reader.at_message():
            reader.message()
        elif reader.line.strip() and reader.line[0] in "+-@ ":
            raise reader.error("this line lies outside any hunk, so the counts in the @@ line above are wrong")
        else:
            reader.pass_over()
    if not diffs:
        raise UsageError(
            f"{name} holds no diff", "Write it with `git diff`, save it as UTF-8, or take it out of the series."
        )
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
    unwritten = tuple(map("/".join, re.findall(r"(?m)^Only in (\S+): (\S+)\s*$", text)))
    return Patch(name, digest, header, tuple(diffs), unwritten)


def _changes_content(index: str) -> bool:
    """`index` is what follows that word in a git diff."""
    ids = re.match(r"(\w+)\.\.(\w+)", index)
    return bool(ids and not all(re.fullmatch(_NOTHING, name) for name in ids.groups()))


class _Reader:
    def __init__(self, name: str, lines: list[str], folder: str, strip: int) -> None:
        self.name, self.lines, self.folder, self.strip = name, lines, folder, strip
        self.position = self.commit = 0

    @property
    def line(self) -> str:
        """The next line; empty at the end."""
        return self.lines[self.position] if self.position < len(self.lines) else ""

    def take(self) -> str:
        line = self.line
        self.position += 1
        return line

    def error(self, reason: str) -> UsageError:
        remedy = "Write the patch again with `git diff --binary`, `diff -Nru` or `torchkiln patches refresh`."
        return UsageError(f"{self.name}, line {min(self.position + 1, len(self.lines))}: {reason}", remedy)

    def at_names(self) -> bool:
        return [line[:4] for line in self.lines[self.position : self.position + 2]] == ["--- ", "+++ "]

    def at_diff(self) -> bool:
        return self.line.startswith("diff --git ") or self.at_names()

    def at_message(self) -> bool:
        """A mail's signature starts with two dashes, as a removed line can; but no line of a hunk follows it."""
        return bool(_MESSAGE.match(self.line) or re.match(r"-- *\r?\n(\n*$|\n*[^-+ @\n])", self.ahead()))

    def ahead(self) -> str:
        return "".join(self.lines[self.position : self.position + 2])

    def message(self) -> None:
        self.commit += 1
        while self.line and not self.at_diff():
            self.pass_over()

    def pass_over(self) -> None:
        for pattern, reason in _UNREAD.items():
            if re.match(pattern, self.ahead(), re.MULTILINE):
                raise self.error(reason)
        self.take()

    def path(self, word: str, strip: int) -> str | None:
        """The place in the tree of a name in the patch."""
        name, tab, _ = word.rstrip("\r\n").partition("\t")
        word = name if tab else name.rstrip(" ")  # Git puts a tab after a name that has spaces of its own.
        if word.startswith('"'):
            try:
                word = codecs.decode(word[1:-1].encode(), "unicode_escape").encode("latin-1").decode()
            except UnicodeError:
                raise self.error(f"cannot read the name {word}") from None
        if word == _NO_FILE:
            return None
        path = "/".join(part for part in word.split("/")[strip:] if part not in ("", "."))
        if word.startswith("/") or not is_inside(path) or not path.isprintable():
            raise self.error(f"{word!r} is not a path inside the tree, written as a/PATH or b/PATH")
        return posixpath.join(self.folder, path)

    def file_diff(self) -> FileDiff:
        old, new, strip, facts = (None, None, self.strip, {}) if self.at_names() else self.git_header()
        hunks: tuple[Hunk, ...] = ()
        if self.at_names():
            named, hunks = self.names_and_hunks(strip)
            if "rename from" not in facts and "copy from" not in facts:
                old, new = named
        binary = self.binary(facts.get("index", "")) if self.line.rstrip() == "GIT binary patch" else None
        mode = facts.get("new mode") or facts.get("new file mode")
        if not (old or new):
            raise self.error("the diff names no file")
        if not (hunks or binary) and (_changes_content(facts.get("index", "")) or (old == new and not mode)):
            raise self.error(f"the change to {new or old} is not in the patch")
        executable = mode.endswith("755") if mode else None
        return FileDiff(old, new, hunks, executable, "copy from" in facts, binary, self.commit)

    def names_and_hunks(self, strip: int) -> tuple[tuple[str | None, str | None], tuple[Hunk, ...]]:
        """Read from the ``---`` line on. A side that has no file has no name."""
        is_new, is_deleted = (bool(_EPOCH.search(line)) for line in split_lines(self.ahead()))
        old, new = (self.path(self.take()[4:], strip) for _ in range(2))
        if not self.line.startswith("@@"):
            raise self.error("a hunk should start here")
        hunks = []
        while self.line.startswith("@@"):
            hunks.append(self.hunk())
        old = old and (new or old)  # Two names are one file, as in `diff -u file.orig file`.
        if is_new and not any(hunk.old_start for hunk in hunks):
            old = None
        if is_deleted and not any(hunk.new_start for hunk in hunks):
            new = None
        return (old, new), tuple(hunks)

    def git_header(self) -> tuple[str | None, str | None, int, dict[str, str]]:
        """The two paths, how many folders the names lose, and the lines after ``diff --git``."""
        names = self.take().removeprefix("diff --git ").strip()
        facts = {}
        while fact := _EXTENDED.match(self.line.rstrip()):
            if re.search(r"(^| )1[26]0000$", fact[2]) and not fact[1].endswith(("from", "to")):
                raise self.error("a patch can change files only, not symbolic links or submodules")
            facts[fact[1]] = fact[2]
            self.take()
        # Names may hold spaces, but without a rename the two are the same but for their first folders.
        same = re.fullmatch(r'("?)(?:[^/]+/)?(.+) (\1(?:[^/]+/)?\2)', names)
        old, new = (facts.get(f"rename {end}") or facts.get(f"copy {end}") for end in ("from", "to"))
        if old and new:
            strip = 0 if names == f"{old} {new}" else self.strip
            return self.path(old, max(strip - 1, 0)), self.path(new, max(strip - 1, 0)), strip, facts
        strip = 0 if same and names == f"{same[3]} {same[3]}" else self.strip  # git diff --no-prefix
        path = self.path(same[3], strip) if same else None
        return None if "new file mode" in facts else path, None if "deleted file mode" in facts else path, strip, facts

    def binary(self, index: str) -> Binary:
        self.take()
        ids = re.match(r"(\w{40,})\.\.(\w{40,})", index)
        forward = self.binary_block()
        if not ids or not forward:
            raise self.error("cannot read this binary diff")
        return Binary(ids[1], ids[2], forward, self.binary_block())

    def binary_block(self) -> str:
        start = re.match(r"(?:literal|delta) (\d{1,18})\s", self.line)
        if not start:
            return ""
        if int(start[1]) > files.MAX_TEXT_BYTES:
            raise self.error(f"this binary diff is over the limit of {files.MAX_TEXT_BYTES // 2**20} MiB")
        lines = []
        while line := self.take().strip():
            lines.append(line)
        return "\n".join(lines) + "\n\n"

    def hunk(self) -> Hunk:
        numbers = _HUNK.match(self.line)
        if not numbers:
            raise self.error("cannot read this @@ line")
        self.take()
        old_start, old_left, new_start, new_left = (int(number or 1) for number in numbers.groups())
        lines: list[str] = []
        while old_left or new_left:
            line = (
                f" {self.line}" if self.line in ("\n", "\r\n") else self.line
            )  # Editors strip the space of an empty line.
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
    lines = difflib.unified_diff(split_lines(old or ""), split_lines(new or ""), *names, n=CONTEXT_LINES)
    return text + "".join(map(_ended, lines))


def _ended(line: str) -> str:
    return line if line.endswith("\n") else f"{line}\n{_NO_NEWLINE}"
