"""``cache list`` and ``cache clean``, on a cache that its own functions have filled with a few bytes."""

import errno
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.files import write
from support.records import cache_entries

from torchkiln import api
from torchkiln.build import workspace
from torchkiln.cache import conda, folders
from torchkiln.wheel import elf

HOLD = """
import sys
from torchkiln import api
from torchkiln.cache import conda
conda.ensure(api.load(), "held", ["tool"])
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def filled(site, cache):
    site.add_conda("tool", "1", {"bin/tool": "x" * 100_000})
    with api.load().holding() as ctx:
        conda.ensure(ctx, "idle", ["tool"])
        folders.made_once(ctx, cache / "sources/tar-0123456789ab", lambda folder: (folder / "file").write_text("text"))
    return cache


def test_the_list_counts_a_linked_file_once(filled, kiln):
    listed = cache_entries(kiln, "list")
    assert listed["toolchains/idle"]["bytes"] > 100_000 > listed["conda/packages"]["bytes"]
    assert listed["sources/tar"]["bytes"] == 4 and "tar-0123456789ab" in kiln("cache", "list").out


def test_clean_goes_by_the_last_use_and_leaves_what_is_not_ours(filled, kiln):
    for name in ("downloads/holiday/photo", "tests/mine/test.py", "builds/other-01234567/file"):
        (filled / name).parent.mkdir(parents=True)
        (filled / name).touch()
    for path in filled.rglob("*"):
        os.utime(path, (time.time() - 40 * 86400,) * 2)
    with api.load().holding() as ctx:
        folders.made_once(ctx, filled / "sources/tar-0123456789ab", pytest.fail)
    before = set(filled.rglob("*"))
    due = cache_entries(kiln, "clean", "--older-than", "30d", "--dry-run")
    assert {"toolchains/idle", "conda/packages"} < set(due) and set(filled.rglob("*")) == before
    assert set(cache_entries(kiln, "clean", "--older-than", "30d")) == set(due)
    assert set(cache_entries(kiln, "list")) == {"sources/tar"}
    kiln("cache", "clean")
    assert not cache_entries(kiln, "list") and not any(filled.glob("toolchains/*"))
    assert len([*filled.rglob("photo"), *filled.rglob("test.py"), *filled.rglob("file")]) == 3


def test_what_a_running_command_uses_is_kept_until_it_dies(filled, kiln):
    ctx = api.load()
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        cleaned = cache_entries(kiln, "clean")
        assert cleaned["toolchains/held"]["kept"] == cleaned["conda/packages"]["kept"] == "in use"
        assert (conda.prefix_path(ctx, "held", ["tool"]) / "bin/tool").exists()
        assert not conda.prefix_path(ctx, "idle", ["tool"]).exists()
        running.kill()
    kiln("cache", "clean")
    assert not cache_entries(kiln, "list")


@pytest.mark.parametrize("order", ["before", "after"])
def test_folders_of_the_users_with_names_like_ours_stay(site, cache, kiln, order):
    def use():
        with api.load().holding() as ctx:
            folders.made_once(ctx, cache / "sources/tar-0123456789ab", lambda folder: (folder / "file").touch())

    names = ["downloads/imagenet-20240115/labels", "sources/thesis-20250301/main.tex", "tests/20250412/notes"]
    names += ["sources/thesis-20250301.manifest", "sources/thesis-20250301.lock", "downloads/0123456789abcdef/file"]
    names += ["ccache/a/stats", "pypi/wheels/mine.whl", "conda/packages/mine.conda", "batching/jobs"]
    if order == "after":
        use()
    write(cache, dict.fromkeys(names, "mine"))
    if order == "before":
        use()
    assert set(cache_entries(kiln, "clean")) == {"sources/tar"}
    assert all((cache / name).read_text() == "mine" for name in names)


def test_a_cache_with_no_record_is_cleaned_by_its_manifests_and_checksums(filled, kiln):
    listed = set(cache_entries(kiln, "list"))
    shutil.rmtree(filled / ".torchkiln-made")
    assert set(cache_entries(kiln, "list")) == listed
    with api.load().holding() as ctx:
        conda.ensure(ctx, "idle", ["tool"])
    assert set(cache_entries(kiln, "clean")) == listed and not any(filled.rglob("tool*.*"))


@pytest.mark.parametrize(
    "name", ["sources/tar-*/file", "sources/tar-*/added", "toolchains/idle-*/added", "downloads/*/added"]
)
def test_a_folder_of_ours_with_work_in_it_is_kept(filled, kiln, name):
    pattern, _, last = name.rpartition("/")
    path = next(filter(Path.is_dir, filled.glob(pattern))) / last
    path.write_text("my work")
    assert "kept: holds edits" in kiln("cache", "clean").out
    assert path.read_text() == "my work"


def test_a_build_folder_is_kept_for_a_file_that_no_run_made(cache, kiln):
    for name in ("plain", "noted"):
        with api.load().holding() as ctx, workspace.opened(ctx, cache / "builds" / name) as opened:
            (opened.root / "launcher").touch()
    write(opened.root, {"notes.txt": "mine"})
    with api.load().holding() as ctx, workspace.opened(ctx, opened.root):
        pass
    kiln("cache", "clean")
    assert [path.name for path in cache.glob("builds/*")] == ["noted"]


def test_a_file_that_cannot_be_removed_is_named_in_full(filled, kiln, monkeypatch):
    def unlink(path, *, dir_fd=None, real=os.unlink):
        if Path(path).name == "file":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        real(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink)
    for _ in range(2):
        assert re.search(r"Permission denied: .*sources.*tar-0123456789ab", kiln("cache", "clean", status=1).err)


def test_a_tool_is_installed_again_after_a_clean(site, kiln):
    site.add_conda("patchelf", "0.19", {"bin/patchelf": "program"})
    for _ in range(2):
        with api.load().holding() as ctx:
            assert elf._patchelf(ctx).is_file()
        kiln("cache", "clean")
