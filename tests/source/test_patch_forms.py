"""Patches as git and GNU diff write them, and series as sites keep them."""

import json
import random
import shutil
import subprocess
import tempfile

import pytest
from support.miniature import git
from support.small_wheels import write

from torchkiln import api
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import config
from torchkiln.source import diffs, series
from torchkiln.source.patching import Conflict, Overlay

LINES = "".join(f"line {n}\n" for n in range(30))
NOISE = random.Random(0).randbytes(5000)
BEFORE = {
    "a.txt": LINES,
    "old name.txt": LINES.upper(),
    "gone.txt": "gone\n",
    "run.sh": "true\n",
    "image.bin": b"\0" + NOISE,
    "latin.txt": b"caf\xe9\nold\n",
    "dos.txt": b"one\r\ntwo\r\n",
    "marked.txt": b"\xef\xbb\xbfone\ntwo\n",
}
COMMITS = [
    {"a.txt": LINES.replace("line 3\n", "three\n"), "copy.txt": LINES + "more\n", "gone.txt": None, "empty": ""},
    {"old name.txt": None, "dir/n\u00e9w name.txt": LINES.upper() + "end", "a.txt": LINES.replace("line 3\n", "3\n")},
    {"image.bin": b"\0" + NOISE[:900] + b"new" + NOISE[900:], "new.bin": b"\0\1\2", "new.bat": b"a\r\nb\r\n"},
    {"latin.txt": b"caf\xe9\nnew\n", "dos.txt": b"one\ntwo\n", "marked.txt": b"\xef\xbb\xbf1\ntwo\n"},
]
BACKEND = '[build-system]\nbuild-backend = "scikit_build_core.build"\n'


def held(folder, overlay=None):
    overlay = overlay or Overlay(api.load(), folder)
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if ".git" not in path.parts}
    return {name: content for name in names | overlay.changes.keys() if (content := overlay.read(name))}


def patched(tree, text, **options):
    (tree.parent / "x.patch").write_bytes(text.encode() if isinstance(text, str) else text)
    overlay = Overlay(api.load(), tree)
    return overlay.apply(diffs.read(tree.parent / "x.patch", **options)), overlay


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The tree `old`, and the repository `new` that changes it in every way that git records."""
    base = tmp_path_factory.mktemp("history")
    write(base / "old", BEFORE)
    new = shutil.copytree(base / "old", base / "new")
    git(new, "init", "--quiet")
    git(new, "config", "core.autocrlf", "false")
    for number, changes in enumerate([{}, *COMMITS]):
        write(new, {name: content for name, content in changes.items() if content is not None})
        for name in (name for name, content in changes.items() if content is None):
            (new / name).unlink()
        (new / "run.sh").chmod(0o755 if number else 0o644)
        git(new, "add", "--all")
        git(new, "commit", "--quiet", f"--message=Step {number}\n\n- a list\n+ of things\n @@ in prose")
    return base


@pytest.mark.parametrize(
    "command",
    [
        "format-patch --stdout -C -4",
        "format-patch --stdout --no-signature --no-renames -4",
        "log -p --binary --reverse --stat -4",
        "diff --binary -C HEAD~4",
        "diff --binary --no-prefix HEAD~4",
    ],
)
def test_all_that_git_writes_is_applied(history, command):
    text = subprocess.check_output(["git", *command.split()], cwd=history / "new")
    status, overlay = patched(history / "old", text)
    assert (status, overlay.warnings) == ("applied", {})
    assert held(history / "old", overlay) == held(history / "new")


def test_a_binary_change_that_the_tree_has_or_cannot_take(history, tmp_path):
    text = git(history / "new", "diff", "--binary", "HEAD~4", "--", "*.bin")
    assert patched(history / "new", text)[0] == "upstream"
    write(tmp_path, {"tree/image.bin": b"\0other"})
    with pytest.raises(Conflict, match=r"image\.bin is not the file"):
        patched(tmp_path / "tree", text)


GOOD = diffs.render("a.txt", LINES, LINES.replace("line 9\n", "nine\n"))


@pytest.mark.parametrize(
    "rest",
    [
        "diff --git a/x.bin b/x.bin\nindex 1234567..89abcde 100644\nBinary files a/x.bin and b/x.bin differ\n",
        "Binary files old/x.bin and new/x.bin differ\n",
        "diff --git a/x b/x\nnew file mode 100644\nindex 0000000..89abcde\n",
        "diff --git a/x b/x\nindex 1234567..89abcde 160000\n",
        "-- \n2.39\n\n@@ -1 +1 @@\n-a\n+b\n",
        "*** a/x\n--- b/x\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n",
        "diff a/x b/x\n1c1\n< a\n---\n> b\n",
        "\n+beyond the count\n",
    ],
)
def test_a_part_that_cannot_be_applied_is_never_passed_over(rest):
    with pytest.raises(UsageError, match=r"x\.patch, line"):
        diffs.parse("x.patch", GOOD + rest)


def test_gnu_diffs_way_to_create_and_delete(history):
    epoch, now = "\t1970-01-01 00:00:00.000000000 +0000\n", "\t2025-01-01 00:00:00.000000000 +0000\n"
    text = (
        f"--- old/gone.txt{now}+++ new/gone.txt{epoch}@@ -1 +0,0 @@\n-gone\nOnly in new: other.txt\n"
        f"--- old/made.txt{epoch}+++ new/made.txt{now}@@ -0,0 +1 @@\n+made\n"
    )
    _, overlay = patched(history / "old", text)
    assert (overlay.read("gone.txt"), overlay.read("made.txt").text) == (None, "made\n")
    assert "new/other.txt" in overlay.warnings["x.patch"]


def test_stale_context_applies_with_a_warning_and_never_twice(tmp_path):
    adding = diffs.render("a.txt", LINES, LINES.replace("line 9\n", "line 9\nadded\n"))
    stale = LINES.replace("line 8\n", "eight\n")
    write(tmp_path, {"tree/a.txt": stale})
    _, overlay = patched(tmp_path / "tree", adding)
    assert overlay.read("a.txt").text == stale.replace("line 9\n", "line 9\nadded\n")
    assert "fuzz" in overlay.warnings["x.patch"]
    write(tmp_path, {"tree/a.txt": overlay.read("a.txt").data})
    with pytest.raises(Conflict):
        patched(tmp_path / "tree", adding)


def test_a_removal_without_context_that_does_not_fit_is_a_conflict(history):
    with pytest.raises(Conflict):
        patched(history / "old", "--- a/a.txt\n+++ b/a.txt\n@@ -3 +2,0 @@\n-no such line\n")


def test_a_patch_for_a_folder_survives_a_refresh(kiln, tmp_path):
    tree = {"version.txt": "9.1.0", "pyproject.toml": BACKEND, "a.txt": LINES, "third_party/XNN/a.txt": LINES}
    write(tmp_path / "tree", tree)
    write(tmp_path / "patches/9.1", {"series": "fix.patch -p1 folder=third_party/XNN/\n", "fix.patch": GOOD})
    prepare = ("build", "linux-cpu", "--source=tree", "--stop-after=source", "--build-dir")
    assert "fix.patch" not in kiln(*prepare, "work").err
    edited = (tmp_path / "work/src/third_party/XNN/a.txt").read_text() + "mine\n"
    write(tmp_path, {"work/src/third_party/XNN/a.txt": edited})
    kiln("patches", "refresh", "--source=tree", "--build-dir=work")
    kiln(*prepare, "fresh")
    assert (tmp_path / "patches/9.1/fix.patch").read_text() == GOOD
    assert "nine" in edited
    assert [(tmp_path / "fresh/src" / name).read_text() for name in list(tree)[2:]] == [LINES, edited]


def test_a_site_adds_to_the_built_in_series_or_is_told_what_it_drops(kiln, tmp_path):
    def planned(text):
        write(tmp_path / "patches/2.6", {"series": text, "site.patch": GOOD})
        return json.loads(kiln("build", "linux-cpu", "--source=mirror", "--dry-run", "--format=json").out)

    def warnings():
        return series.load(Shell.here(), "2.6.0").warnings(config.load().target("linux-cpu"), "mirror")

    first, second, *rest = planned("@builtin\n")["source"]["patches"]
    assert planned(f"@builtin\n-{second}\nsite.patch\n")["source"]["patches"] == [first, *rest, "site.patch"]
    assert not warnings()
    assert planned("site.patch\n")["source"]["patches"] == ["site.patch"]
    assert f"lacks its {first}" in warnings()[0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("@builtin\n-0001-typo.patch", "no 0001-typo.patch above"),
        ("@buitlin", "unknown word"),
        ("@builtin\n@builtin", "listed twice"),
        ("site.patch folder=../outside", "cannot use"),
    ],
)
def test_a_bad_line_of_a_series_is_named(kiln, tmp_path, text, complaint):
    write(tmp_path / "patches/2.6", {"series": text, "site.patch": GOOD})
    assert complaint in kiln("build", "linux-cpu", "--dry-run", status=2).err


@pytest.mark.parametrize(
    ("tree", "hunk"),
    [
        ("other\n\n\nplace\n", "@@ -4,4 +4,5 @@\n def one():\n \n+added\n \n def two():\n"),
        ("a\nb\nend\nmore\n", "@@ -1,3 +1,3 @@\n a\n-b\n+c\n end\n\\ No newline at end of file\n"),
    ],
    ids=["only blank context is left", "its unended last line is not the last"],
)
def test_a_hunk_that_git_would_misplace_is_a_conflict(tmp_path, tree, hunk):
    write(tmp_path, {"tree/a.txt": tree})
    with pytest.raises(Conflict, match="hunk 1 of 1"):
        patched(tmp_path / "tree", f"--- a/a.txt\n+++ b/a.txt\n{hunk}")


def test_a_hunk_from_the_top_of_a_file_may_move_without_a_warning(tmp_path):
    changed = LINES.replace("line 2\n", "two\n")
    write(tmp_path, {"tree/a.txt": f"licence\n{LINES}"})
    _, overlay = patched(tmp_path / "tree", diffs.render("a.txt", LINES, changed))
    assert (overlay.read("a.txt").text, overlay.warnings) == (f"licence\n{changed}", {})


def test_a_file_with_both_line_endings_keeps_each(tmp_path):
    mixed = LINES.replace("line 8\n", "line 8\r\n")
    write(tmp_path, {"tree/a.txt": mixed.encode()})
    assert patched(tmp_path / "tree", GOOD)[1].read("a.txt").data == mixed.replace("line 9", "nine").encode()


def test_neither_gits_settings_nor_a_repository_around_change_the_result(tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet")
    settings = "[apply]\nwhitespace = fix\nignoreWhitespace = change\n[core]\nautocrlf = true\n"
    write(tmp_path, {"config": settings, ".gitattributes": "* text eol=crlf\n", "tree/a.txt": LINES})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spaced = LINES.replace("line 9", "nine  ")
    assert patched(tmp_path / "tree", diffs.render("a.txt", LINES, spaced))[1].read("a.txt").data == spaced.encode()
    with pytest.raises(Conflict):
        patched(tmp_path / "tree", GOOD.replace("-line 9", "-line   9"))
