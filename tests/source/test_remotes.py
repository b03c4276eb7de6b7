"""Which commit a release stands for on a remote, and remotes that want a login."""

import base64
import http.server
import json
import subprocess
import threading

import pytest
from support.files import write
from support.miniature import commit, git

from torchkiln import api

PASSWORD = "s3cret-Pa55word"


@pytest.fixture(autouse=True)
def remote(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "remote").as_uri())


def test_in_a_checkout_too_a_copy_that_lacks_the_listed_commit_is_asked_for_the_tag(prepared, tmp_path):
    (listed,) = (row.commit for row in api.releases(api.load()) if row.release == "2.9.1")
    tagged = commit(tmp_path / "remote", {"version.txt": "2.9.1", "setup.py": "\n"})
    git(tmp_path / "remote", "tag", "v2.9.1")
    write(tmp_path, {".gitmodules": '[submodule "pytorch"]\n\tpath = pytorch\n\turl = ../absent\n'})
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{listed},pytorch")
    made = prepared()
    assert (made.version, made.source.commit) == ("2.9.1+cpu", tagged)
    assert (tmp_path / "pytorch/version.txt").is_file()


def test_patches_check_takes_a_release(kiln, tmp_path):
    commit(tmp_path / "remote", {"version.txt": "2.9.1"})
    git(tmp_path / "remote", "tag", "v2.9.1")
    patch = "Upstream: no\n\n--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1 @@\n+new\n"
    write(tmp_path / "patches/2.9", {"series": "@builtin\nnew.patch\n", "new.patch": patch})
    checked = json.loads(kiln("patches", "check", "--release=2.9", "--format=json").out)["patches"]
    assert [(one["patch"], one["status"]) for one in checked] == [("new.patch", "applies")]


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


def test_a_password_reaches_the_submodules_and_is_neither_shown_nor_stored(kiln, server, tmp_path, monkeypatch):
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
