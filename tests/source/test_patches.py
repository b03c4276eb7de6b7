import json
import os
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import miniature
from support.small_wheels import write

from torchkiln import api
from torchkiln.core import files
from torchkiln.errors import UsageError
from torchkiln.source import diffs
from torchkiln.source.patching import Content, Overlay

OLD = "".join(f"line {n}\n" for n in range(20))
NEW = OLD.replace("line 3\n", "three\n").replace("line 16\n", "sixteen\n")
PATCH = "Spell numbers\n\nUpstream: no\n\n" + diffs.render("a.txt", OLD, NEW)
TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- x\n", "@@\n", "\f\n", "end"]), max_size=12).map("".join)
BACKEND = '[build-system]\nbuild-backend = "scikit_build_core.build"\n'
PREPARE = ("build", "linux-cpu", "--source=tree", "--build-dir=work", "--stop-after=source")


@pytest.fixture
def copy(tmp_path):
    """Where the patched copy of a three-file tree goes."""
    write(tmp_path / "tree", {"version.txt": "9.1.0a0", "pyproject.toml": BACKEND, "a.txt": OLD, "b.txt": "b\n"})
    write(tmp_path / "patches/9.1", {"series": "spell.patch\n", "spell.patch": PATCH})
    return tmp_path / "work/src"


def test_applying_again_leaves_times_alone(kiln, copy, tmp_path):
    kiln(*PREPARE)
    before = (copy / "a.txt").stat().st_mtime_ns
    (tmp_path / "tree/b.txt").write_bytes(b"changed\n")
    kiln(*PREPARE)
    assert ((copy / "a.txt").read_text(), (copy / "a.txt").stat().st_mtime_ns) == (NEW, before)
    assert ((copy / "b.txt").read_text(), (tmp_path / "tree/a.txt").read_text()) == ("changed\n", OLD)


def test_a_hunk_that_has_lost_all_its_context_is_refused(kiln, copy, tmp_path):
    write(tmp_path / "tree", {"a.txt": "if(other)\nelse()\nendif()\n"})
    hunk = "@@ -1,3 +1,3 @@\n if(nvtx)\n-else()\n+elseif(TARGET old)\n message(old)\n"
    write(tmp_path / "patches/9.1", {"spell.patch": f"--- a/a.txt\n+++ b/a.txt\n{hunk}"})
    assert "does not apply" in kiln(*PREPARE, status=1).err


def test_a_conflict_names_patch_and_hunk_and_changes_nothing(kiln, copy, tmp_path):
    kiln(*PREPARE)
    write(tmp_path / "tree", {"a.txt": OLD.replace("line 17", "other"), "b.txt": "changed\n"})
    for said in (kiln(*PREPARE, status=1).err, kiln("patches", "check", "--source=tree", status=1).err):
        assert "spell.patch does not apply: hunk 2 of 2 in a.txt" in said
    assert ((copy / "a.txt").read_text(), (copy / "b.txt").read_text()) == (NEW, "b\n")


def test_a_patch_that_upstream_has_is_reported(kiln, copy, tmp_path):
    write(tmp_path / "tree", {"a.txt": NEW})
    assert "spell.patch is already upstream" in kiln(*PREPARE).err


def test_crlf_and_a_bom_in_the_tree_the_patch_and_the_series(kiln, copy, tmp_path):
    def saved(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    series = saved("spell.patch Backend = CPU\n")
    write(tmp_path, {"tree/a.txt": saved(OLD), "patches/9.1/spell.patch": saved(PATCH), "patches/9.1/series": series})
    kiln(*PREPARE)
    assert (copy / "a.txt").read_bytes() == saved(NEW)


def test_a_series_selects_by_target(kiln, copy, tmp_path):
    write(tmp_path, {"patches/9.1/series": "spell.patch backend=cuda system=linux\n"})
    (verdict,) = json.loads(kiln("patches", "check", "--source=tree", "--format=json").out)["patches"]
    assert verdict["targets"] == ["linux-cuda", "linux-aarch64-cuda"]


def test_edits_are_kept_and_refresh_turns_them_into_patches(kiln, copy, tmp_path):
    kiln(*PREPARE)
    edits = {"a.txt": NEW.replace("three", "drei"), "b.txt": "mine\n"}
    write(copy, edits)
    assert "building with edits" in kiln(*PREPARE).err
    kiln("patches", "refresh", "--source=tree", "--build-dir=work")
    assert (tmp_path / "patches/9.1/spell.patch").read_text().startswith("Spell numbers")
    kiln(*PREPARE, "--build-dir=fresh")
    assert {name: (tmp_path / "fresh/src" / name).read_text() for name in edits} == edits


def test_an_edit_is_never_overwritten(kiln, copy, tmp_path):
    kiln(*PREPARE)
    write(tmp_path, {"work/src/b.txt": "mine\n", "tree/b.txt": "theirs\n"})
    assert "edited" in kiln(*PREPARE, status=1).err
    assert (copy / "b.txt").read_text() == "mine\n"


def test_a_patch_cannot_leave_the_tree():
    with pytest.raises(UsageError, match="not a path inside"):
        diffs.parse("x.patch", PATCH.replace("a.txt", "../a.txt"))


def test_git_and_we_read_each_others_patches(tmp_path):
    miniature.git(tmp_path, "init", "--quiet")
    write(tmp_path, {"a.txt": OLD, "ours.patch": PATCH})
    miniature.git(tmp_path, "add", "a.txt")
    miniature.git(tmp_path, "-c", "core.autocrlf=false", "apply", "ours.patch")
    overlay = Overlay(api.load(), tmp_path)
    assert overlay.read("a.txt").text == NEW
    overlay.apply(diffs.parse("back.patch", miniature.git(tmp_path, "diff", "-R")))
    assert overlay.read("a.txt").text == OLD


@given(TEXTS, TEXTS)
def test_a_rendered_diff_turns_old_into_new(old, new):
    assume(old != new)
    overlay = Overlay(api.load(), miniature.MINIATURE)
    overlay.changes["f"] = Content(old.encode())
    overlay.apply(diffs.parse("x.patch", diffs.render("f", old, new)))
    assert overlay.read("f").text == new


@given(st.integers(0, len(PATCH)), st.integers(0, 9), st.text("@+- \n\\1,/", max_size=4))
def test_a_mangled_patch_is_read_or_refused(at, cut, extra):
    try:
        assert diffs.parse("x.patch", PATCH[:at] + extra + PATCH[at + cut :]).diffs
    except UsageError as problem:
        assert "x.patch" in problem.message


@pytest.mark.parametrize("litter", ["\r", "  ", " \r"])
def test_stray_ends_on_the_lines_that_name_a_file(kiln, copy, tmp_path, litter):
    text = PATCH + diffs.render("run.sh", None, "true\n", (False, True))
    littered = re.sub(r"(?m)^(--- |\+\+\+ |new file mode ).*", lambda line: line[0] + litter, text)
    write(tmp_path, {"patches/9.1/spell.patch": littered.encode()})
    kiln(*PREPARE)
    assert (copy / "a.txt").read_text() == NEW
    assert os.access(copy / "run.sh", os.X_OK)


@pytest.mark.parametrize(
    ("name", "remedy"), [("a$b.patch", "Rename the file"), ("own/a.patch", "no folder"), ("my fix.patch", "no space")]
)
def test_a_bad_name_gets_the_remedy_for_its_fault(kiln, copy, tmp_path, name, remedy):
    write(tmp_path, {"patches/9.1/series": name})
    assert remedy in kiln(*PREPARE, status=2).err


@pytest.mark.parametrize("name", ["patches/9.1/spell.patch", "tree/CMakeLists.txt", "tree/a.txt"])
def test_a_file_past_the_limit_is_refused_unread(kiln, copy, tmp_path, name):
    with (tmp_path / name).open("ab") as stream:
        stream.truncate(files.MAX_TEXT_BYTES + 1)
    early = () if name == "tree/a.txt" else ("--dry-run",)
    assert f"{(tmp_path / name).name} is over the limit" in kiln(*PREPARE, *early, status=2).err


def test_the_list_of_shipped_patches_is_current():
    patches = miniature.REPOSITORY / "patches"
    listed = (files.DATA / "source" / "shipped-patches.txt").read_text().split()
    assert listed == sorted(path.relative_to(patches).as_posix() for path in patches.glob("*/*.patch"))
