import json
import os
import subprocess
import sys
import time

import pytest
from support import miniature

from torchkiln.fetch import _rules, archives, conda

HOLD = """
import sys
from torchkiln.fetch import conda
conda.ensure("held", ["tool"])
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def filled(site, cache):
    site.add_conda("tool", "1", {"bin/tool": "x" * 100_000})
    with _rules.obeying():
        conda.ensure("idle", ["tool"])
        archives.made_once(cache / "sources/tar-0123456789ab", lambda folder: (folder / "file").write_text("text"))
    return cache


def entries(kiln, *words):
    found = json.loads(kiln("cache", *words, "--format", "json").out)["entries"]
    return {f"{entry['part']}/{os.path.basename(entry['path']).partition('-')[0]}": entry for entry in found}  # noqa: PTH119


def test_the_list_counts_a_linked_file_once(filled, kiln):
    listed = entries(kiln, "list")
    assert listed["toolchains/idle"]["bytes"] > 100_000 > listed["conda/packages"]["bytes"]
    assert listed["sources/tar"]["bytes"] == 4 and "tar-0123456789ab" in kiln("cache", "list").out


def test_clean_goes_by_the_last_use_and_leaves_what_is_not_ours(filled, kiln):
    for name in ("downloads/holiday/photo", "tests/mine/test.py", "builds/other-01234567/file"):
        (filled / name).parent.mkdir(parents=True)
        (filled / name).touch()
    for path in filled.rglob("*"):
        os.utime(path, (time.time() - 40 * 86400,) * 2)
    with _rules.obeying():
        archives.made_once(filled / "sources/tar-0123456789ab", pytest.fail)
    before = set(filled.rglob("*"))
    due = entries(kiln, "clean", "--older-than", "30d", "--dry-run")
    assert {"toolchains/idle", "conda/packages"} < set(due) and set(filled.rglob("*")) == before
    assert set(entries(kiln, "clean", "--older-than", "30d")) == set(due)
    assert set(entries(kiln, "list")) == {"sources/tar"}
    kiln("cache", "clean")
    assert not entries(kiln, "list") and not any(filled.glob("toolchains/*"))
    assert len([*filled.rglob("photo"), *filled.rglob("test.py"), *filled.rglob("file")]) == 3


def test_what_a_running_command_uses_is_kept_until_it_dies(filled, kiln):
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        cleaned = entries(kiln, "clean")
        assert cleaned["toolchains/held"]["kept"] == cleaned["conda/packages"]["kept"] == "in use"
        assert conda.is_installed("held", ["tool"]) and not conda.prefix_path("idle", ["tool"]).exists()
        running.kill()
    kiln("cache", "clean")
    assert not entries(kiln, "list")


def test_a_build_folder_with_edits_is_kept(cache, kiln):
    for profile in ("quick", "release"):
        kiln("build", "linux-cpu", "--source", miniature.MINIATURE, "--profile", profile, "--stop-after", "source")
    edited = next(cache.glob("builds/*-quick-*/src/LICENSE"))
    edited.write_text("my work")
    assert "kept: holds edits" in kiln("cache", "clean").out
    assert list(cache.glob("builds/*")) == [edited.parents[1]] and edited.read_text() == "my work"
