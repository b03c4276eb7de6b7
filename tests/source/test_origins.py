import functools
import hashlib
import http.server
import io
import shutil
import socket
import tarfile
import threading

import pytest
from support import machine, miniature
from support.files import write
from support.miniature import git

from torchkiln import api

PREPARE = ("build", "linux-cpu", "--stop-after=source")


def test_the_repository_pins_upstreams_release(tmp_path):
    ctx = api.load(tmp_path)
    listed = {row.release: row.commit for row in api.releases(ctx)}
    entry = git(miniature.REPOSITORY, "ls-files", "--stage", "pytorch").split()
    assert entry[:2] == ["160000", listed[api.targets(ctx)[0].release]]


def test_the_submodule_is_shallow_at_the_pin_or_at_a_ref(project, tmp_path):
    remote = tmp_path / "remote"
    (remote / "later.txt").write_text("later")
    git(remote, "add", ".")
    git(remote, "commit", "--quiet", "--message=Later")
    assert "Source: the submodule" in project.torchkiln(*PREPARE).stderr
    assert git(project.tree, "rev-parse", "--is-shallow-repository") == "true\n"
    project.torchkiln(*PREPARE, "--ref=main", "--build-dir", tmp_path / "work")
    assert (tmp_path / "work/src/later.txt").is_file()
    assert not (project.tree / "later.txt").exists()
    assert "cannot fetch nothing" in project.torchkiln(*PREPARE, "--ref=nothing", status=1).stderr


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A Debian mirror on loopback with one tarball, and a recipe that pins it."""
    served = tmp_path / "served"
    tarball = shutil.make_archive(served / "tree", "gztar", miniature.MINIATURE)
    digest = hashlib.sha256((served / tarball).read_bytes()).hexdigest()
    (tmp_path / "2.6.0.toml").write_text(f'[[pieces]]\nfile = "tree.tar.gz"\nsha256 = "{digest}"\ntake."" = ""\n')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        machine.with_recipes(monkeypatch, tmp_path)
        write(tmp_path, {"patches/2.6/series": ""})
        monkeypatch.setenv("TORCHKILN_DEBIAN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", (tmp_path / "no-remote").as_uri())
        monkeypatch.chdir(tmp_path)
        yield served / "tree.tar.gz"
        server.shutdown()


def test_auto_falls_back_to_the_mirror_and_says_so(archive, prepared, tmp_path):
    made = prepared("--source=auto")
    assert (made.source.kind, (tmp_path / "work/src/CMakeLists.txt").is_file()) == ("mirror", True)
    said = made.said
    assert "warning: Source: the mirror, because" in said
    assert "is PyTorch 2.6.0. It lacks USE_FBGEMM, USE_ITT" in said


@pytest.mark.parametrize("words", ["--release=2.14.1", "--ref=v2.14.1"])
def test_auto_does_not_put_the_mirror_in_place_of_a_release_that_is_stated(archive, kiln, words):
    assert "the mirror has PyTorch 2.6.0, not 2.14.1" in kiln(*PREPARE, "--source=auto", words, status=1).err


def test_auto_tries_a_silent_remote_three_times(archive, prepared, monkeypatch):
    machine.with_patience(monkeypatch, to_connect=0.1, to_progress=60)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", f"git://127.0.0.1:{silent.getsockname()[1]}/x")
        made = prepared("--source=auto")
    assert (made.source.kind, made.said.count("trying again")) == ("mirror", 2)


def test_the_mirror_refuses_a_changed_or_absent_file(archive, kiln, tmp_path):
    archive.write_bytes(b"changed")
    assert "but the pin is" in kiln(*PREPARE, "--source=mirror", status=1).err
    archive.unlink()
    assert "answers 404" in kiln(*PREPARE, "--source=mirror", status=1).err
    assert not any(path.is_dir() for path in tmp_path.glob("cache/sources/mirror-*"))


def test_bad_tarballs(archive, kiln, tmp_path):
    archive.write_bytes(archive.read_bytes()[:-200])
    assert "not a readable archive" in kiln(*PREPARE, "--source", archive, status=2).err
    with tarfile.open(archive, "w") as escaping:
        escaping.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    assert "outside it" in kiln(*PREPARE, "--source", archive, status=2).err
    assert not list(tmp_path.rglob("escaped"))
