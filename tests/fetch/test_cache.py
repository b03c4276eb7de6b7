import os

import pytest
from support import miniature
from support.files import write
from support.records import cache_entries

from torchkiln import api
from torchkiln.api import UsageError


def test_a_build_folder_with_edits_is_kept(cache, kiln):
    for profile in ("quick", "release"):
        kiln("build", "linux-cpu", "--source", miniature.MINIATURE, "--profile", profile, "--stop-after", "source")
    edited = next(cache.glob("builds/*-quick-*/src/LICENSE"))
    edited.write_text("my work")
    assert "kept: holds edits" in kiln("cache", "clean").out
    assert list(cache.glob("builds/*")) == [edited.parents[1]] and edited.read_text() == "my work"


def test_a_project_with_a_lock_is_no_build_folder(cache, kiln, tmp_path):
    mine = {"torchkiln.lock": "{}", "venv/mine.py": "mine"}
    write(project := tmp_path / "project", mine)
    words = ("build", "linux-cpu", "--source", miniature.MINIATURE, "--stop-after=source", "--build-dir", project)
    assert "not a build's" in kiln(*words, status=2).err
    held = {path.relative_to(project).as_posix(): path.read_text() for path in project.rglob("*") if path.is_file()}
    assert held == mine


@pytest.mark.parametrize("parent", ["builds", "toolchains", "conda", "."])
def test_what_a_killed_clean_left_is_listed_and_removed(cache, kiln, parent):
    write(left := cache / parent / ".removed.abcdef-1-0.part", {"folder/object.o": "compiled"})
    assert [entry["bytes"] for entry in cache_entries(kiln, "list").values()] == [8]
    kiln("cache", "clean", "--older-than", "30d")
    assert not left.exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows guesses the home folder of any name")
def test_a_cache_under_the_home_of_nobody_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no home folder for ~no-such-user"):
        api.load(tmp_path, {"TORCHKILN_CACHE": "~no-such-user/kiln"})


def test_the_default_cache_follows_the_contexts_variables(tmp_path):
    home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path / "home"))
    assert api.load(tmp_path, home).cache_dir.is_relative_to(tmp_path / "home")
    assert api.load(tmp_path, home | {"TORCHKILN_CACHE": "~/kiln"}).cache_dir == tmp_path / "home/kiln"
    named = dict.fromkeys(("XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path / "named"))
    assert api.load(tmp_path, home | named).cache_dir.is_relative_to(tmp_path / "named/torchkiln")


@pytest.mark.linux
def test_doctor_fails_for_a_cache_that_cannot_be_written(cache, kiln):
    cache.write_text("a file")
    assert f"{cache} is not a folder" in kiln("doctor", "linux-cpu", "--source", "mirror", status=1).out
