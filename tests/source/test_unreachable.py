"""A remote that refuses, is silent or stalls stops the command, and what has arrived is kept."""

import http.server
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from support import machine
from support.files import write
from support.miniature import git
from support.records import cache_entries
from support.servers import free_port

PREPARE = ("build", "linux-cpu", "--build-dir=work", "--stop-after=source")


class Server(http.server.ThreadingHTTPServer):
    """Serves the repositories in a folder. `faults` lists, for each, what becomes of its next packs."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.faults, self.packs, self.ended = folder, {}, Counter(), threading.Event()


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        name, first = self.path.split("/")[1], self.command == "GET"
        output = subprocess.run(
            ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * first, name],
            input=self.rfile.read(int(self.headers["Content-Length"] or 0)),
            capture_output=True,
            cwd=self.server.folder,
            check=False,
        ).stdout
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{'advertisement' if first else 'result'}")
        self.end_headers()
        if first or b"PACK" not in output:
            self.wfile.write(b"001e# service=git-upload-pack\n0000" * first + output)
            return
        self.server.packs[name] += 1
        fault = next(self.server.faults.get(name, iter(())), None)
        if fault == "slow":
            for start in range(0, len(output), 2**16):
                self.wfile.write(output[start : start + 2**16])
                time.sleep(0.1)
            return
        self.wfile.write(output[: len(output) // 2] if fault else output)
        if fault == "stall":
            self.server.ended.wait()

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


def repository(folder, files, submodules=()):
    write(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    for name in submodules:
        git(folder, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", f"../{name}")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Change")


@pytest.fixture
def server(tmp_path, monkeypatch):
    served = tmp_path / "served"
    for name in ("first", "second"):
        repository(served / name, {"name.txt": name})
    repository(served / "top", {"version.txt": "2.6.0", "setup.py": "\n"}, ["first", "second"])
    git(served / "top", "tag", "v2.6.0")
    git(served / "top", "tag", "v2.14.1")
    write(tmp_path, {"patches/2.6/series": ""})
    with Server(served) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.chdir(tmp_path)
        machine.with_patience(monkeypatch, to_connect=2, to_progress=3)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", f"http://127.0.0.1:{running.server_port}/top")
        yield running
        running.ended.set()
        running.shutdown()


def test_the_default_stops_and_gives_the_command_for_the_mirror(kiln, server, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHKILN_PYTORCH_REMOTE", f"http://127.0.0.1:{free_port()}/top")
    assert json.loads(kiln(*PREPARE, "--dry-run", "--format=json").out)["source"]["kind"] == "submodule"
    for more in ((), ("--source", "submodule", "--ref=v2.6.0")):
        said = kiln(*PREPARE, *more, status=1).err
        assert shlex.split(said.splitlines()[-1]) == ["torchkiln", *PREPARE, "--source", "mirror"]
        assert "lacks USE_FBGEMM" in said
    assert "--source mirror" in kiln("patches", "check", status=1).err.splitlines()[-1]
    assert "cannot stand in, as the mirror has PyTorch 2.6.0" in kiln(*PREPARE, "--release=2.9", status=1).err
    assert not list(tmp_path.glob("cache/sources/mirror-*"))


def test_a_branchs_last_fetch_is_used_only_on_request(kiln, server):
    kiln(*PREPARE, "--ref=main")
    (server.folder / "top").rename(server.folder / "gone")
    assert "as it was last fetched, give --source auto" in kiln(*PREPARE, "--ref=main", status=1).err
    kiln(*PREPARE, "--ref=main", "--source=auto")
    kiln(*PREPARE, "--ref=main", "--offline")


@pytest.mark.network
def test_upstreams_tests_do_not_come_from_a_branchs_last_fetch(kiln, server, tmp_path, monkeypatch):
    write(tmp_path / "site/torch", {"__init__.py": "", "version.py": "__version__ = '2.6.0'"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    kiln(*PREPARE, "--ref=main")
    (server.folder / "top").rename(server.folder / "gone")
    assert "as it was last fetched" in kiln("test", "--python", sys.executable, "--ref=main", status=1).err


@pytest.mark.skipif(os.name == "nt", reason="it sends a POSIX signal")
def test_an_interrupt_keeps_what_has_arrived(kiln, server, tmp_path):
    server.faults["second"] = iter(["stall"])
    with subprocess.Popen([sys.executable, "-m", "torchkiln", *PREPARE]) as child:
        while not (server.packs["second"] and any(tmp_path.glob("cache/sources/*/first/name.txt"))):
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
    assert child.returncode
    kiln(*PREPARE)
    assert (server.packs["first"], server.packs["second"]) == (1, 2)


def test_a_stall_stops_the_command_and_costs_only_what_had_not_arrived(kiln, server, tmp_path):
    server.faults["second"] = iter(["stall"])
    said = kiln(*PREPARE, status=1).err
    assert "second cannot be fetched from (no progress in 3 s)" in said
    assert said.endswith("--source mirror\n")
    kiln(*PREPARE)
    assert (tmp_path / "work/src/second/name.txt").read_text() == "second"
    assert (server.packs["first"], server.packs["second"]) == (1, 2)
    assert [entry["kept"] for entry in cache_entries(kiln, "list").values() if entry["part"] == "sources"] == [None]


def test_a_slow_fetch_is_no_stall(kiln, server, tmp_path, monkeypatch):
    machine.with_patience(monkeypatch, to_connect=2, to_progress=2.5)
    repository(server.folder / "top", {"large.bin": os.urandom(40 * 2**16)})
    server.faults["top"] = iter(["slow"])
    kiln(*PREPARE, "--ref=main")
    assert (tmp_path / "work/src/large.bin").is_file()


def test_a_broken_connection_is_tried_three_times(kiln, server, tmp_path):
    server.faults["top"] = iter(["break"] * 5)
    assert "cannot be fetched from" in kiln(*PREPARE, "--ref=main", status=1).err
    assert server.packs["top"] == 3
    kiln(*PREPARE, "--ref=main")
    assert (tmp_path / "work/src/first/name.txt").is_file()
