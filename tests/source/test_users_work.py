"""Commits, branches, stashes and files of the user's are kept at any depth, and a build says that it has them."""

import json
import shutil

import pytest
from support.miniature import git
from support.small_wheels import write

from torchkiln import api, source
from torchkiln.build import provenance
from torchkiln.inputs.obtain import settle
from torchkiln.model import config
from torchkiln.model.sbom import Component
from torchkiln.source import tree
from torchkiln.wheel import cyclonedx

DEEP = "outer/deep"


def commit(folder, files):
    write(folder, files)
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Change")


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
def obtain(remotes, tmp_path, monkeypatch):
    """Gives the origin for the branch of a copy of the remotes."""
    shutil.copytree(remotes, tmp_path, dirs_exist_ok=True)
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "top").as_uri())
    return lambda: source.obtain(api.load(), "submodule", config.load().target("linux-cpu"), "main")


def prepare(origin, tmp_path):
    return source.prepare(api.load(), origin, config.load().target("linux-cpu"), tmp_path / "src")


def advance(tmp_path, text):
    """Upstream changes `deep`, and pins that."""
    commit(tmp_path / "deep", {"a.c": text})
    for name, inner in (("outer", "deep"), ("top", "outer")):
        pin = git(tmp_path / inner, "rev-parse", "HEAD").strip()
        git(tmp_path / name, "update-index", "--cacheinfo", f"160000,{pin},{inner}")
        git(tmp_path / name, "commit", "--quiet", "--message=Pin")


def test_submodules_follow_the_branch_until_the_user_commits_in_one(obtain, tmp_path):
    top = obtain().path
    advance(tmp_path, "later\n")
    assert not prepare(obtain(), tmp_path).record.modified
    assert (top / DEEP / "a.c").read_text() == "later\n"
    assert not tree.checkout_holds_work(api.load(), top)
    commit(top / DEEP, {"a.c": "our fix\n"})
    obtain()
    advance(tmp_path, "latest\n")
    assert prepare(obtain(), tmp_path).record.modified
    assert (tmp_path / "src" / DEEP / "a.c").read_text() == "our fix\n"
    shutil.rmtree(top / DEEP)
    obtain()
    assert (top / DEEP / "a.c").read_text() == "our fix\n"


def test_submodules_that_git_itself_cloned_follow_too(obtain, tmp_path):
    top = obtain().path
    shutil.rmtree(top / "outer")
    shutil.rmtree(top / ".git/modules")
    git(top, "submodule", "--quiet", "update", "--init", "--recursive", "--depth=1")
    assert not tree.checkout_holds_work(api.load(), top)
    advance(tmp_path, "later\n")
    assert (obtain().path / DEEP / "a.c").read_text() == "later\n"


@pytest.mark.parametrize("edited", [False, True])
def test_a_submodule_that_the_branch_drops_goes_unless_it_holds_work(obtain, tmp_path, edited):
    top = obtain().path
    if edited:
        write(top / DEEP, {"a.c": "our fix\n"})
    git(tmp_path / "top", "rm", "--quiet", "outer")
    git(tmp_path / "top", "commit", "--quiet", "--message=Drop")
    assert prepare(obtain(), tmp_path).record.modified == (top / DEEP / "a.c").exists() == edited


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
def test_history_in_a_submodule_keeps_the_checkout_and_is_not_built(obtain, tmp_path, work):
    origin = obtain()
    work(origin.path / DEEP)
    assert tree.checkout_holds_work(api.load(), origin.path)
    assert not prepare(obtain(), tmp_path).record.modified


def test_every_difference_from_the_commit_is_marked(obtain, tmp_path, capsys):
    origin = obtain()
    write(origin.path, {"torchkiln.lock": "{}", "__pycache__/a.pyc": ""})
    assert not prepare(origin, tmp_path).record.modified
    git(origin.path / DEEP, "update-index", "--assume-unchanged", "setup.py")
    for root in (origin.path, tmp_path / "src"):
        for name in ("a.c", "new.h", f"{DEEP}/a.c", f"{DEEP}/new.h", f"{DEEP}/setup.py"):
            path = root / name
            before = path.read_bytes() if path.exists() else None
            path.write_text("ours\n")
            assert prepare(origin, tmp_path).record.modified, path
            assert name in capsys.readouterr().err
            path.unlink() if before is None else path.write_bytes(before)
            assert not prepare(origin, tmp_path).record.modified, path
    (origin.path / "a.c").unlink()
    assert prepare(origin, tmp_path).record.modified


def test_the_sbom_carries_the_mark(obtain, tmp_path):
    ctx = api.load()
    plan = settle(ctx, api.plan(ctx, "linux-cpu", api.Overrides(ref="main")))

    def sbom():
        part = provenance.of_source(api.load(), plan, prepare(plan.source.origin, tmp_path)).source
        (listed,) = json.loads(cyclonedx.render(Component(role="wheel", name="torch"), [part], 0))["components"]
        return {note["name"]: note["value"] for note in listed["properties"]}

    assert "torchkiln:modified" not in sbom()
    write(tmp_path / "src", {"a.c": "ours\n"})
    assert sbom()["torchkiln:modified"] == "true"
