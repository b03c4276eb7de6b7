"""Which commit a release stands for on a remote, and remotes that want a login."""

import base64
import http.server
import json
import subprocess
import threading

import pytest
from msgspec.structs import replace
from support.miniature import git
from support.small_wheels import write

from torchkiln import api, source
from torchkiln.core import files
from torchkiln.model import config, releases
from torchkiln.source import checkouts

PASSWORD = "s3cret-Pa55word"


def commit(folder, names):
    write(folder, names)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Change")
    return git(folder, "rev-parse", "HEAD").strip()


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


def test_in_a_checkout_too_a_copy_that_lacks_the_listed_commit_is_asked_for_the_tag(target, tmp_path):
    ctx = api.load()
    tagged = commit(tmp_path / "remote", {"version.txt": "2.9.1"})
    git(tmp_path / "remote", "tag", "v2.9.1")
    write(tmp_path, {".gitmodules": '[submodule "pytorch"]\n\tpath = pytorch\n\turl = ../absent\n'})
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{releases.release('2.9.1').pins.commit},pytorch")
    assert source.default_release(ctx, None) == "2.9.1"
    origin = source.obtain(ctx, "submodule", target)
    assert (origin.path, origin.commit) == (tmp_path / "pytorch", tagged)


def test_patches_check_takes_a_release(kiln, target, tmp_path):
    commit(tmp_path / "remote", {"version.txt": "2.9.1"})
    git(tmp_path / "remote", "tag", "v2.9.1")
    patch = "Upstream: no\n\n--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1 @@\n+new\n"
    write(tmp_path / "patches/2.9", {"series": "@builtin\nnew.patch\n", "new.patch": patch})
    checked = json.loads(kiln("patches", "check", "--release=2.9", "--format=json").out)["patches"]
    assert [(one["patch"], one["status"]) for one in checked] == [("new.patch", "applies")]


def test_a_release_tarball_is_known_by_its_checksum(target, tmp_path, monkeypatch, capsys):
    commit(tmp_path / "remote", {"version.txt": "2.9.1"})
    tarball = tmp_path / "pytorch-v2.9.1.tar.gz"
    git(tmp_path / "remote", "archive", f"--output={tarball}", "HEAD")
    assert source.obtain(api.load(), str(tarball), target).commit is None
    assert "is not upstream's file of that name" in capsys.readouterr().err
    release = releases.release("2.9.1")
    ours = replace(release, pins=replace(release.pins, sha256=files.sha256(tarball)))
    monkeypatch.setattr(releases, "listed", lambda: [ours])
    assert source.obtain(api.load(), str(tarball), target).commit == release.pins.commit


@pytest.fixture
def server(tmp_path):
    """The port on which the repositories in `tmp_path` are served to those who know the password."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            if self.headers["Authorization"] != "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode():
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="git"')
                self.end_headers()
                return
            first = self.command == "GET"
            output = subprocess.run(
                ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * first, self.path.split("/")[1]],
                input=self.rfile.read(int(self.headers["Content-Length"] or 0)),
                capture_output=True,
                cwd=tmp_path,
                check=False,
            ).stdout
            self.send_response(200)
            self.send_header("Content-Type", f"application/x-git-upload-pack-{'advertisement' if first else 'result'}")
            self.end_headers()
            self.wfile.write(b"001e# service=git-upload-pack\n0000" * first + output)

        do_GET = do_POST = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served.server_port
        served.shutdown()


def test_a_password_reaches_the_submodules_and_is_neither_shown_nor_stored(kiln, target, server, tmp_path, monkeypatch):
    commit(tmp_path / "remote/inner", {"inner.txt": "inner"})
    listing = '[submodule "inner"]\n\tpath = inner\n\turl = ../inner\n'
    commit(tmp_path / "remote", {"version.txt": "2.9.1", "setup.py": "\n", ".gitmodules": listing})
    git(tmp_path, "clone", "--quiet", "remote/inner", "inner")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", f"http://me:{PASSWORD}@127.0.0.1:{server}/remote")
    prepare = ("build", "linux-cpu", "--build-dir=work", "--stop-after=source")
    said = kiln(*prepare, "--ref=main").err + kiln(*prepare, "--ref=nothing", status=1).err
    assert (tmp_path / "work/src/inner/inner.txt").is_file()
    assert PASSWORD not in said
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
