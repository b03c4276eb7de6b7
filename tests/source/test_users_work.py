"""Commits, branches, stashes and files of the user's are kept at any depth, and a build says that it has them."""

import shutil
from pathlib import Path

import pytest
from support.files import write
from support.miniature import commit, git

from torchkiln import api

DEEP = "outer/deep"


@pytest.fixture(scope="module")
def remotes(tmp_path_factory):
    """`top` has the submodule `outer`, which has `deep`."""
    folder = tmp_path_factory.mktemp("remotes")
    for name, inner in (("deep", None), ("outer", "deep"), ("top", "outer")):
        write(folder / name, {"version.txt": "9.1.0", "setup.py": "\n"})
        git(folder / name, "init", "--quiet", "--initial-branch=main")
        if inner:
            git(folder / name, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", f"../{inner}")
        commit(folder / name, {"a.c": "upstream\n"})
    return folder


@pytest.fixture
def fetch(remotes, prepared, cache, tmp_path, monkeypatch):
    """Follows the branch of a copy of the remotes, and gives the record of the source."""
    shutil.copytree(remotes, tmp_path, dirs_exist_ok=True)
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "top").as_uri())
    return lambda: prepared("--ref=main").source


@pytest.fixture
def top(fetch):
    """The checkout in the cache."""
    return Path(fetch().location)


def holds_work(checkout):
    (entry,) = (entry for entry in api.list_cache(api.load()) if entry.path == checkout)
    return entry.kept == "holds edits"


def advance(tmp_path, text):
    """Upstream changes `deep`, and pins that."""
    commit(tmp_path / "deep", {"a.c": text})
    for name, inner in (("outer", "deep"), ("top", "outer")):
        pin = git(tmp_path / inner, "rev-parse", "HEAD").strip()
        git(tmp_path / name, "update-index", "--cacheinfo", f"160000,{pin},{inner}")
        git(tmp_path / name, "commit", "--quiet", "--message=Pin")


def test_submodules_follow_the_branch_until_the_user_commits_in_one(fetch, top, tmp_path):
    advance(tmp_path, "later\n")
    assert not fetch().modified
    assert (top / DEEP / "a.c").read_text() == "later\n"
    assert not holds_work(top)
    commit(top / DEEP, {"a.c": "our fix\n"})
    fetch()
    advance(tmp_path, "latest\n")
    assert fetch().modified
    assert (tmp_path / "work/src" / DEEP / "a.c").read_text() == "our fix\n"
    shutil.rmtree(top / DEEP)
    fetch()
    assert (top / DEEP / "a.c").read_text() == "our fix\n"


def test_submodules_that_git_itself_cloned_follow_too(fetch, top, tmp_path):
    shutil.rmtree(top / "outer")
    shutil.rmtree(top / ".git/modules")
    git(top, "submodule", "--quiet", "update", "--init", "--recursive", "--depth=1")
    assert not holds_work(top)
    advance(tmp_path, "later\n")
    fetch()
    assert (top / DEEP / "a.c").read_text() == "later\n"


@pytest.mark.parametrize("edited", [False, True])
def test_a_submodule_that_the_branch_drops_goes_unless_it_holds_work(fetch, top, tmp_path, edited):
    if edited:
        write(top / DEEP, {"a.c": "our fix\n"})
    git(tmp_path / "top", "rm", "--quiet", "outer")
    git(tmp_path / "top", "commit", "--quiet", "--message=Drop")
    assert fetch().modified == (top / DEEP / "a.c").exists() == edited


def stash(folder):
    write(folder, {"a.c": "put aside\n"})
    git(folder, "stash", "--quiet")


def branch(folder):
    git(folder, "branch", "fix")


def commit_left_behind(folder):
    commit(folder, {"a.c": "our fix\n"})
    git(folder, "checkout", "--quiet", "HEAD~")


def stash_with_no_files(folder):
    stash(folder)
    shutil.rmtree(folder)


@pytest.mark.parametrize("work", [stash, branch, commit_left_behind, stash_with_no_files])
def test_history_in_a_submodule_keeps_the_checkout_and_is_not_built(fetch, top, work):
    work(top / DEEP)
    assert holds_work(top)
    assert not fetch().modified


def test_every_difference_from_the_commit_is_marked(fetch, top, tmp_path, prepared):
    write(top, {"torchkiln.lock": "{}", "__pycache__/a.pyc": ""})
    assert not fetch().modified
    git(top / DEEP, "update-index", "--assume-unchanged", "setup.py")
    for root in (top, tmp_path / "work/src"):
        for name in ("a.c", "new.h", f"{DEEP}/a.c", f"{DEEP}/new.h", f"{DEEP}/setup.py"):
            path = root / name
            before = path.read_bytes() if path.exists() else None
            path.write_text("ours\n")
            made = prepared("--ref=main")
            assert made.source.modified, path
            assert name in made.said
            path.unlink() if before is None else path.write_bytes(before)
            assert not fetch().modified, path
    (top / "a.c").unlink()  # A fetch would restore it.
    assert prepared("--source", top).source.modified
