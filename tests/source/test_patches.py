import json
import os
import re

import pytest
from support import diffs
from support.files import write

OLD = "".join(f"line {n}\n" for n in range(20))
NEW = OLD.replace("line 3\n", "three\n").replace("line 16\n", "sixteen\n")
PATCH = "Spell numbers\n\nUpstream: no\n\n" + diffs.unified("a.txt", OLD, NEW)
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


def test_a_patch_cannot_leave_the_tree(kiln, copy, tmp_path):
    write(tmp_path, {"patches/9.1/spell.patch": PATCH.replace("a.txt", "../a.txt")})
    assert "not a path inside" in kiln(*PREPARE, status=2).err


@pytest.mark.parametrize("litter", ["\r", "  ", " \r"])
def test_stray_ends_on_the_lines_that_name_a_file(kiln, copy, tmp_path, litter):
    text = PATCH + "diff --git a/run.sh b/run.sh\nnew file mode 100755\n" + diffs.unified("run.sh", None, "true\n")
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
        stream.truncate(64 * 2**20 + 1)
    early = () if name == "tree/a.txt" else ("--dry-run",)
    assert f"{(tmp_path / name).name} is over the limit" in kiln(*PREPARE, *early, status=2).err
