"""The table of releases, and what is made of its rows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.files import sha256
from support.miniature import commit, git

from torchkiln import api, plan, source
from torchkiln.api import UsageError
from torchkiln.devices import backends
from torchkiln.inputs import obtain
from torchkiln.model import config, lockfile, releases
from torchkiln.source import checkouts


@pytest.mark.parametrize("target", ["linux-cpu", "linux-cuda", "win-cuda"])
def test_a_commit_that_turns_out_to_be_the_default_release_is_planned_as_that(tmp_path, target):
    target = config.load(tmp_path).target(target)
    fetched = plan.SourceSpec(kind="submodule", release="2.14.1", patches=(), present=True)
    by_ref, plain = (
        backends.make_plan(api.load(), target, None, api.Overrides(ref=ref), fetched) for ref in ("0f" * 20, None)
    )
    assert replace(by_ref, overrides=plain.overrides) == plain


@given(st.text("0129.vV ", max_size=7))
def test_any_spelling_of_a_release_is_a_full_version_or_refused(text):
    try:
        version = releases.resolve(text)
    except UsageError as problem:
        assert problem.remedy
    else:
        assert releases.resolve(version) == version
        assert version.count(".") == 2
        assert releases.release(version).nearest in [row.version for row in releases.listed()]


@pytest.mark.parametrize(("ref", "version"), [("v2.17.0", "2.17.0"), ("nightly", "2.17.0.dev20250101")])
def test_a_lock_s_commit_keeps_the_version_of_its_ref(cache, tmp_path, monkeypatch, ref, version):
    head = commit(remote := tmp_path / "remote", {"version.txt": "2.17.0a0\n"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", remote.as_uri())
    ctx = api.load()
    git(remote, "tag", "v2.17.0")
    git(remote, "branch", "nightly")
    source = lockfile.Source(kind="submodule", release="2.17.0", ref=ref, commit=head, sha256="0" * 64)
    lock = lockfile.Lock(host=ctx.config.host().name, source=source, conda=(), python=())
    locked = ctx.obeying(lock=lock)
    assert obtain.settle(locked, api.plan(locked, "linux-cpu")).version == f"{version}+cpu"


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "remote").as_uri())
    return replace(config.load().target("linux-cpu"), release="2.9.1")


def test_upstreams_tags_stand_for_the_listed_commits(target, monkeypatch):
    monkeypatch.delenv("TORCHKILN_PYTORCH_REMOTE")
    for ref in (None, "v2.9.1"):
        checkout = checkouts.locate(api.load(), "2.9.1", ref)
        assert (checkout.ref, checkout.fallback) == ("d38164a545b4a4e4e0cf73ce67173f70574890b6", None)
    assert checkouts.locate(api.load(), "2.16.0", None).ref == "v2.16.0"


def test_a_fork_gives_the_listed_commit_if_it_has_it_and_its_own_tag_on_request(target, tmp_path, monkeypatch):
    listed = commit(tmp_path / "remote", {"version.txt": "2.9.1"})
    tagged = commit(tmp_path / "remote", {"fork.txt": "ours"})
    git(tmp_path / "remote", "tag", "v2.9.1")
    assert source.obtain(api.load(), "submodule", target).commit == tagged
    known = releases.release("2.9.1")
    monkeypatch.setattr(releases, "listed", lambda: [replace(known, pins=replace(known.pins, commit=listed))])
    assert source.obtain(api.load(), "submodule", target).commit == listed
    assert source.obtain(api.load(), "submodule", target, "v2.9.1").commit == tagged


def test_a_release_tarball_is_known_by_its_checksum(target, tmp_path, monkeypatch, capsys):
    commit(tmp_path / "remote", {"version.txt": "2.9.1"})
    tarball = tmp_path / "pytorch-v2.9.1.tar.gz"
    git(tmp_path / "remote", "archive", f"--output={tarball}", "HEAD")
    assert source.obtain(api.load(), str(tarball), target).commit is None
    assert "is not upstream's file of that name" in capsys.readouterr().err
    release = releases.release("2.9.1")
    ours = replace(release, pins=replace(release.pins, sha256=sha256(tarball)))
    monkeypatch.setattr(releases, "listed", lambda: [ours])
    assert source.obtain(api.load(), str(tarball), target).commit == release.pins.commit
