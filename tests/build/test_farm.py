"""A real sccache-dist scheduler and two workers on loopback."""

import os
import re
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
from support import servers, tools, venvs
from support.files import sha256
from support.running import in_background

from torchkiln import api
from torchkiln.api import UsageError

TOKEN = "Client7Token7"
SCHEDULER = """public_addr = "127.0.0.1:{port}"
client_auth = {{ type = "token", token = "{token}" }}
server_auth = {{ type = "token", token = "workers" }}
"""
WORKER = """public_addr = "127.0.0.1:{port}"
cache_dir = "{folder}/toolchains"
scheduler_url = "{scheduler}"
builder = {{ type = "overlay", build_dir = "{folder}/build", bwrap_path = "{bwrap}" }}
scheduler_auth = {{ type = "token", token = "workers" }}
"""


@dataclass
class Farm:
    env: dict[str, str]
    workers: dict[Path, subprocess.Popen]
    """By their folders."""


@pytest.fixture
def farm(tmp_path):
    if os.geteuid():
        pytest.skip("sccache-dist's workers run only as root")
    bwrap = tools.system("bwrap", "bubblewrap")
    programs = venvs.create(tmp_path / "sccache", "sccache==0.16.0").parent
    with ExitStack() as stack:

        def start(role, name, text):
            (tmp_path / f"{name}.toml").write_text(text)
            command = [programs / "sccache-dist", role, "--config", tmp_path / f"{name}.toml"]
            env = {"PATH": os.defpath, "SCCACHE_NO_DAEMON": "1", "SCCACHE_LOG": "info"}
            return stack.enter_context(in_background(command, tmp_path / f"{name}.log", env=env))

        port = servers.free_port()
        address, workers = f"http://127.0.0.1:{port}", {}
        start("scheduler", "scheduler", SCHEDULER.format(port=port, token=TOKEN))
        wait_for(lambda: "listening" in (tmp_path / "scheduler.log").read_text())
        for folder in (tmp_path / "first", tmp_path / "second"):
            folder.mkdir()
            text = WORKER.format(port=servers.free_port(), folder=folder, scheduler=address, bwrap=bwrap)
            workers[folder] = start("server", folder.name, text)
        wait_for(lambda: workers_of(address) == 2)
        path = f"{programs}:{os.environ['PATH']}"
        yield Farm({"PATH": path, "TORCHKILN_SCHEDULER": address, "TORCHKILN_SCHEDULER_TOKEN": TOKEN}, workers)


def workers_of(scheduler):
    reply = requests.get(f"{scheduler}/api/v1/scheduler/status", headers={"Accept": "application/json"}, timeout=60)
    return reply.json()["num_servers"]


def wait_for(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def summary(said):
    counts = re.search(r"The farm: (\d+) compiles ran remotely, (\d+) fell back", said)
    assert counts, said
    return int(counts[1]), int(counts[2])


@pytest.mark.slow
@pytest.mark.linux
def test_workers_compile_cxx_and_nvccs_steps_into_the_same_wheel(project, tmp_path, cold, farm):
    build = ("build", "linux-cuda", "--arch=8.0,9.0")
    project.torchkiln(
        *build, "--build-dir", tmp_path / "alone", env={"TORCHKILN_COMPILER_CACHE": str(tmp_path / "own")}
    )
    alone = project.record("linux-cuda").wheels[0].sha256
    said = project.torchkiln(*build, env=cold | farm.env).stderr
    steps = 5  # Of the one CUDA file: cudafe++, and cicc and ptxas for each architecture.
    assert summary(said) == (project.record("linux-cuda").cache["misses"] + steps, 0)
    assert (project.record("linux-cuda").cache["remote"], 0) == summary(said)
    (wheel,) = project.wheels("linux-cuda")
    assert sha256(wheel) == alone
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if os.fsencode(tmp_path) in archive.read(name)]
    kept = [path for one in ("builds", "project/dist") for path in (tmp_path / one).rglob("*") if path.is_file()]
    assert not [path for path in kept if TOKEN.encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.linux
def test_a_worker_that_dies_at_work_does_not_break_the_build(project, cold, farm, cpu):
    def kill_one():
        for folder, worker in farm.workers.items():
            if any(folder.glob("build/builds/*")):
                servers.kill_tree(worker.pid)
                return True
        return build.poll() is not None

    with project.start(sys.executable, "-m", "torchkiln", "build", "linux-cpu", env=cold | farm.env) as build:
        wait_for(kill_one, 900)
        said = build.communicate(timeout=1800)[1]
    assert build.returncode == 0, said
    assert min(summary(said)) > 0
    assert sha256(*project.wheels("linux-cpu")) == sha256(*cpu.wheels("linux-cpu"))


@pytest.mark.linux
def test_doctor_says_what_a_farm_lacks(tmp_path):
    (tmp_path / "torchkiln.toml").write_text(f'[cache]\nscheduler = "http://127.0.0.1:{servers.free_port()}"')
    ctx = api.load(tmp_path, {"PATH": str(tmp_path), "TORCHKILN_CACHE": str(tmp_path / "cache")})
    needs = {need.name: need for need in api.doctor(ctx, api.plan(ctx, "linux-cpu"))}
    assert (needs["sccache"].status, needs["farm"].status) == ("missing", "warning")
    assert "does not answer" in needs["farm"].detail


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"TORCHKILN_SCHEDULER": "farm:10600"}, "not a plain HTTP address"),
        ({"TORCHKILN_SCHEDULER": "https://me:secret@farm"}, "not a plain HTTP address"),
        ({"TORCHKILN_SCHEDULER": "https://farm", "TORCHKILN_DISTCC_HOSTS": "node"}, "both a scheduler and distcc"),
    ],
)
def test_a_farm_that_is_named_wrongly_is_refused(tmp_path, env, cause):
    with pytest.raises(UsageError, match=cause):
        api.plan(api.load(tmp_path, env), "linux-cpu")
