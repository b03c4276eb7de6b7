import os
import shutil

import pytest
from support import indexes

from torchkiln import api
from torchkiln.api import KilnError
from torchkiln.cache import conda, rules
from torchkiln.model import lockfile

TOOL = ("tool", ["tool"])


@pytest.fixture(autouse=True)
def channel(site):
    site.add_conda("library", "1", {"lib/data": "first"})
    site.add_conda("tool", "1", {"bin/tool": "a program", "etc/home": indexes.PLACEHOLDER}, ["library"])


def lock_of(packages):
    source = lockfile.Source(kind="path", release="2.7.0", sha256="0" * 64)
    environment = lockfile.CondaEnvironment(name="tool", specs=("tool",), packages=packages)
    return lockfile.Lock(host="any", source=source, conda=(environment,), python=())


def test_packages_come_with_checksums_and_licences_and_no_login(site, cache, monkeypatch):
    monkeypatch.setenv("TORCHKILN_CONDA_CHANNEL", site.address.replace("://", "://me:MadeUp1@") + "/channel")
    prefix = conda.ensure(api.load(), *TOOL)
    assert prefix.packages == {"library": "1=0", "tool": "1=0"} and prefix.path == conda.prefix_path(api.load(), *TOOL)
    assert prefix.records[1].sha256 == indexes.sha256(site.files["/channel/noarch/tool-1-0.tar.bz2"])
    assert (prefix.path / conda.LICENCES / "tool/LICENSE").read_text() == "The licence of tool"
    assert all(request.login for request in site.requests)
    assert not [path for path in cache.rglob("*") if path.is_file() and b"MadeUp1" in path.read_bytes()]


def test_damage_that_a_hard_link_shares_is_seen_and_repaired_offline(site, cache):
    ctx = api.load()
    program = conda.ensure(ctx, *TOOL).path / "bin/tool"
    assert conda.damage(ctx, *TOOL) is None and program.stat().st_nlink > 1
    os.truncate(program, 2)
    os.truncate(cache / "conda/packages/library-1-0/info/licenses/LICENSE", 2)
    assert "bin/tool is cut short" in conda.damage(ctx, *TOOL)
    site.requests.clear()
    offline = ctx.obeying(offline=True)
    conda.ensure(offline, *TOOL)
    assert program.read_text() == "a program" and conda.damage(ctx, *TOOL) is None and not site.requests
    assert (program.parents[1] / ".licenses/library/LICENSE").read_text() == "The licence of library"


def test_a_copied_cache_is_linked_again_for_its_new_place(cache, tmp_path, monkeypatch):
    conda.ensure(api.load(), *TOOL)
    monkeypatch.setenv("TORCHKILN_CACHE", str(shutil.move(cache, tmp_path / "elsewhere")))
    assert conda.damage(api.load(), *TOOL) is None
    offline = api.load().obeying(offline=True)
    path = conda.ensure(offline, *TOOL).path
    assert (path / "etc/home").read_text() == path.as_posix()


def test_a_lock_is_obeyed_without_solving(site, cache):
    ctx = api.load()
    old = conda.packages_of(ctx, *TOOL)
    site.add_conda("library", "2", {"lib/data": "second"})
    new = conda.solve(ctx, ["tool"], None)
    shutil.rmtree(cache)
    site.requests.clear()
    locked = ctx.obeying(lock=lock_of(old))
    first = conda.ensure(locked, *TOOL).path
    with pytest.raises(rules.OutOfDate, match="lacks the conda packages tool=2"):
        conda.ensure(locked, "tool", ["tool=2"])
    locked = ctx.obeying(lock=lock_of(new))
    second = conda.ensure(locked, *TOOL).path
    assert first == conda.prefix_path(ctx, *TOOL)
    assert [(path / "lib/data").read_text() for path in (first, second)] == ["first", "second"]
    assert not [request for request in site.requests if "repodata" in request.path]


def test_what_the_channel_lacks_is_an_error_with_a_remedy():
    with pytest.raises(KilnError, match="cannot install tool=9") as refusal:
        conda.ensure(api.load(), "tool", ["tool=9"])
    assert "TORCHKILN_CONDA_CHANNEL" in refusal.value.remedy
