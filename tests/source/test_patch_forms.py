"""Patches as git and GNU diff write them, and series as sites keep them."""

import os
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import diffs
from support.files import write
from support.miniature import git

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
PROJECT = {"version.txt": "9.1.0", "pyproject.toml": BACKEND}
PREPARE = ("build", "linux-cpu", "--build-dir=work", "--stop-after=source")
COPY = Path("work/src")


def held(folder):
    """Each file's bytes, and whether it may be run."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not {".git", ".torchkiln"} & set(path.parts))
    return {path.relative_to(folder): (path.read_bytes(), os.access(path, os.X_OK)) for path in paths}


@pytest.fixture
def apply(kiln, tmp_path):
    """Patch a tree into the fresh folder ``work/src``, and return what was said."""

    def run(tree, text, status=0):
        shutil.rmtree(tmp_path / "work", ignore_errors=True)
        write(tree, PROJECT)
        write(tmp_path / "patches/9.1", {"series": "x.patch\n", "x.patch": text})
        return kiln(*PREPARE, "--source", tree, status=status).err

    return run


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The tree `old`, and the repository `new` that changes it in every way that git records."""
    base = tmp_path_factory.mktemp("history")
    write(base / "old", BEFORE | PROJECT)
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
def test_all_that_git_writes_is_applied(apply, history, command):
    text = subprocess.check_output(["git", *command.split()], cwd=history / "new")
    assert "x.patch" not in apply(history / "old", text)
    assert held(COPY) == held(history / "new")


def test_a_binary_change_that_the_tree_has_or_cannot_take(apply, history, tmp_path):
    text = git(history / "new", "diff", "--binary", "HEAD~4", "--", "*.bin")
    assert "x.patch is already upstream" in apply(history / "new", text)
    write(tmp_path, {"tree/image.bin": b"\0other"})
    assert "image.bin is not the file" in apply(tmp_path / "tree", text, status=1)


GOOD = diffs.unified("a.txt", LINES, LINES.replace("line 9\n", "nine\n"))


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
def test_a_part_that_cannot_be_applied_is_never_passed_over(apply, history, rest):
    assert "x.patch, line" in apply(history / "old", GOOD + rest, status=2)


def test_gnu_diffs_way_to_create_and_delete(apply, history):
    epoch, now = "\t1970-01-01 00:00:00.000000000 +0000\n", "\t2025-01-01 00:00:00.000000000 +0000\n"
    text = (
        f"--- old/gone.txt{now}+++ new/gone.txt{epoch}@@ -1 +0,0 @@\n-gone\nOnly in new: other.txt\n"
        f"--- old/made.txt{epoch}+++ new/made.txt{now}@@ -0,0 +1 @@\n+made\n"
    )
    assert "new/other.txt" in apply(history / "old", text)
    assert ((COPY / "gone.txt").exists(), (COPY / "made.txt").read_text()) == (False, "made\n")


def test_stale_context_applies_with_a_warning_and_never_twice(apply, tmp_path):
    adding = diffs.unified("a.txt", LINES, LINES.replace("line 9\n", "line 9\nadded\n"))
    stale = LINES.replace("line 8\n", "eight\n")
    write(tmp_path, {"tree/a.txt": stale})
    assert "fuzz" in apply(tmp_path / "tree", adding)
    assert (COPY / "a.txt").read_text() == stale.replace("line 9\n", "line 9\nadded\n")
    shutil.copy(COPY / "a.txt", tmp_path / "tree")
    assert "does not apply" in apply(tmp_path / "tree", adding, status=1)


def test_a_removal_without_context_that_does_not_fit_is_a_conflict(apply, history):
    removal = "--- a/a.txt\n+++ b/a.txt\n@@ -3 +2,0 @@\n-no such line\n"
    assert "does not apply" in apply(history / "old", removal, status=1)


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


def test_a_site_adds_to_the_built_in_series_or_is_told_what_it_drops(planned, tmp_path):
    def with_series(text):
        write(tmp_path / "patches/2.6", {"series": text, "site.patch": GOOD})
        made = planned("linux-cpu --source=mirror")
        return made["source"]["patches"], made["said"]

    first, second, *rest = with_series("@builtin\n")[0]
    assert with_series(f"@builtin\n-{second}\nsite.patch\n") == ([first, *rest, "site.patch"], "")
    patches, said = with_series("site.patch\n")
    assert patches == ["site.patch"]
    assert f"lacks its {first}" in said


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
def test_a_hunk_that_git_would_misplace_is_a_conflict(apply, tmp_path, tree, hunk):
    write(tmp_path, {"tree/a.txt": tree})
    assert "hunk 1 of 1" in apply(tmp_path / "tree", f"--- a/a.txt\n+++ b/a.txt\n{hunk}", status=1)


def test_a_hunk_from_the_top_of_a_file_may_move_without_a_warning(apply, tmp_path):
    changed = LINES.replace("line 2\n", "two\n")
    write(tmp_path, {"tree/a.txt": f"licence\n{LINES}"})
    assert "x.patch" not in apply(tmp_path / "tree", diffs.unified("a.txt", LINES, changed))
    assert (COPY / "a.txt").read_text() == f"licence\n{changed}"


def test_a_file_with_both_line_endings_keeps_each(apply, tmp_path):
    mixed = LINES.replace("line 8\n", "line 8\r\n")
    write(tmp_path, {"tree/a.txt": mixed.encode()})
    apply(tmp_path / "tree", GOOD)
    assert (COPY / "a.txt").read_bytes() == mixed.replace("line 9", "nine").encode()


def test_neither_gits_settings_nor_a_repository_around_change_the_result(apply, tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet")
    settings = "[apply]\nwhitespace = fix\nignoreWhitespace = change\n[core]\nautocrlf = true\n"
    write(tmp_path, {"config": settings, ".gitattributes": "* text eol=crlf\n", "tree/a.txt": LINES})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spaced = LINES.replace("line 9", "nine  ")
    apply(tmp_path / "tree", diffs.unified("a.txt", LINES, spaced))
    assert (COPY / "a.txt").read_bytes() == spaced.encode()
    assert "does not apply" in apply(tmp_path / "tree", GOOD.replace("-line 9", "-line   9"), status=1)
