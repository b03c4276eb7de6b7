"""The reader and the writer of patches."""

from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import miniature
from support.files import write

from torchkiln import api, source
from torchkiln.api import UsageError
from torchkiln.core import files
from torchkiln.model import config
from torchkiln.source import diffs, upkeep
from torchkiln.source.patching import Content, Overlay

OLD = "".join(f"line {n}\n" for n in range(20))


NEW = OLD.replace("line 3\n", "three\n").replace("line 16\n", "sixteen\n")


PATCH = "Spell numbers\n\nUpstream: no\n\n" + diffs.render("a.txt", OLD, NEW)


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- x\n", "@@\n", "\f\n", "end"]), max_size=12).map("".join)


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


def test_the_list_of_shipped_patches_is_current():
    patches = miniature.REPOSITORY / "patches"
    listed = (files.DATA / "source" / "shipped-patches.txt").read_text().split()
    assert listed == sorted(path.relative_to(patches).as_posix() for path in patches.glob("*/*.patch"))


def test_the_mirror_s_prebuilt_project_is_not_upstream_s(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patch = diffs.render("third_party/cpuinfo/src/init.c", "old\n", "new\n")
    write(tmp_path / "tree", {"version.txt": "9.1.0a0", "third_party/cpuinfo/lib/libcpuinfo.so": ""})
    write(tmp_path / "patches/9.1", {"series": "fix.patch", "fix.patch": patch})
    origin = source.Origin(kind="mirror", path=tmp_path / "tree", release="9.1.0")
    (verdict,) = upkeep.check(api.load(), origin, [replace(config.load().target("linux-cpu"), release="9.1.0")])
    assert "has it prebuilt" in verdict.detail and "source=submodule,path" in verdict.remedy
