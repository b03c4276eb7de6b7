"""What a purge or a power cut did is repaired, and what the user did is kept and recorded."""

import os
import shutil
from pathlib import Path

import pytest
from support.files import write
from support.miniature import git

TEXT = "first = 1\nsecond = 2\n"
FILES = {"version.txt": "9.1.0", "setup.py": "\n", "a.py": TEXT}
PREPARE = ("build", "linux-cpu", "--build-dir=work", "--stop-after=source")
REMNANTS = {"cut short": TEXT[:10], "emptied": "", "zeroed": "\0" * len(TEXT)}


@pytest.fixture
def prepare(cache, prepared, tmp_path):
    """Returns the digest of the copy of a small tree."""
    write(tmp_path / "tree", FILES)
    return lambda: prepared("--source=tree").source.sha256


@pytest.fixture
def pinned(cache, tmp_path, monkeypatch):
    """The option that names the commit of a remote that has one submodule."""
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    for name in ("inner", "remote"):
        write(tmp_path / name, FILES)
        git(tmp_path / name, "init", "--quiet")
        if name == "remote":
            git(tmp_path / name, "submodule", "--quiet", "add", (tmp_path / "inner").as_uri())
        git(tmp_path / name, "add", ".")
        git(tmp_path / name, "commit", "--quiet", "--message=Start")
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "remote").as_uri())
    commit = git(tmp_path / "remote", "rev-parse", "HEAD").strip()
    return f"--ref={commit}"


def rewrite(path, text, later=0):
    status = path.stat()
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + later * 10**9))


@pytest.mark.parametrize("how", REMNANTS)
def test_a_damaged_file_of_the_copy_is_restored(prepare, tmp_path, how):
    sound = prepare()
    rewrite(tmp_path / "work/src/a.py", REMNANTS[how])
    assert prepare() == sound
    assert (tmp_path / "work/src/a.py").read_text() == TEXT


@pytest.mark.parametrize(("text", "later"), [(TEXT[:10], 5), (TEXT.replace("2", "3"), 0)], ids=["shorter", "old time"])
def test_an_edit_is_not_taken_for_damage(prepare, tmp_path, text, later):
    sound = prepare()
    rewrite(tmp_path / "work/src/a.py", text, later)
    assert prepare() == prepare() != sound
    assert (tmp_path / "work/src/a.py").read_text() == text


def test_without_its_notes_a_damaged_copy_is_refused(prepare, kiln, tmp_path):
    sound, copy = prepare(), tmp_path / "work/src"
    rewrite(copy / "a.py", "")
    shutil.rmtree(copy / ".torchkiln")
    assert f"delete {copy}." in kiln(*PREPARE, "--source=tree", status=1).err
    shutil.rmtree(copy)
    assert prepare() == sound


def test_a_cached_checkout_is_repaired_and_keeps_its_edits(prepared, pinned):
    checkout = Path(prepared(pinned).source.location)
    rewrite(checkout / "a.py", REMNANTS["cut short"])
    rewrite(checkout / "inner/a.py", REMNANTS["zeroed"])
    (checkout / "inner/setup.py").unlink()
    rewrite(checkout / "setup.py", "", later=5)
    prepared(pinned)
    assert {name: (checkout / "inner" / name).read_text() for name in FILES} == FILES
    assert ((checkout / "a.py").read_text(), (checkout / "setup.py").read_text()) == (TEXT, "")


@pytest.mark.parametrize("lost", [".git/HEAD", ".git/index", ".git/modules/inner/index", "inner/.git"])
def test_a_checkout_that_git_cannot_read_is_refused(kiln, prepared, pinned, tmp_path, lost):
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "commit", "--quiet", "--allow-empty", "--message=A repository around the cache")
    checkout = Path(prepared(pinned).source.location)
    (checkout / lost).unlink()
    said = kiln(*PREPARE, pinned, status=1).err
    assert "git cannot read" in said
    assert f"delete {checkout}," in said


def test_a_file_gone_from_the_users_checkout_is_named(prepared, pinned, tmp_path):
    (tmp_path / "remote/inner/a.py").unlink()
    assert "lacks: inner/a.py" in prepared("--source=remote").said
    assert not (tmp_path / "remote/inner/a.py").exists()
