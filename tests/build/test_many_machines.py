import re
import sys

import pytest
from support import miniature, servers, tools
from support.files import sha256
from support.running import run_program

pytestmark = pytest.mark.linux
QUICK = ("build", "linux-cuda", *miniature.build_arguments("cuda"))
# Two targets compile `empty.c`, so even with an empty cache the second can find the first one's object.
TWINS = 1


def valkey(port, *options):
    program = tools.from_conda("valkey", ["valkey-server"]) / "bin/valkey-server"
    return servers.serving(port, program, "--bind", "127.0.0.1", "--port", port, "--save", "", *options)


@pytest.mark.slow
def test_four_shards_leave_nothing_to_compile_and_the_wheel_is_the_same(project, tmp_path, tmp_path_factory):
    port = servers.free_port()

    def job(name, *options):
        env = {"TORCHKILN_REMOTE_CACHE": f"redis://127.0.0.1:{port}", "TORCHKILN_COMPILER_CACHE": str(tmp_path / name)}
        project.torchkiln(*QUICK, "--build-dir", tmp_path / f"build-{name}", *options, env=env)

    with valkey(port):
        for number in "1234":
            job(number, f"--shard={number}/4")
        job("last")
    built = project.record("linux-cuda")
    slices = [path.read_text().split() for path in tmp_path.glob("build-*/logs/shard-*.txt")]
    assert sum(map(len, slices)) == len(set().union(*slices)) == built.objects_compiled
    assert built.cache == {"hits": built.objects_compiled, "misses": 0}
    assert built.wheels[0].sha256 == sha256(*miniature.built(tmp_path_factory, "linux-cuda").wheels("linux-cuda"))


def test_a_cache_that_is_down_full_or_corrupt_never_breaks_the_build(project, tmp_path, cold, cpu):
    port, expected = servers.free_port(), sha256(*cpu.wheels("linux-cpu"))
    env = {**cold, "TORCHKILN_REMOTE_CACHE": f"redis://127.0.0.1:{port}"}
    assert "the remote cache failed" in project.torchkiln("build", "linux-cpu", env=env).stderr
    entries = [path for path in tmp_path.glob("ccache/*/*/*") if path.name != "stats"]
    assert entries
    for path in entries:
        path.write_bytes(path.read_bytes()[:60] + b"corrupt" * 20)
    with valkey(port, "--maxmemory", "1"):
        project.torchkiln("build", "linux-cpu", "--build-dir", tmp_path / "second", env=env)
    assert project.record("linux-cpu").cache["hits"] <= TWINS
    assert sha256(*project.wheels("linux-cpu")) == expected


@pytest.mark.slow
def test_the_tuned_compiler_makes_the_same_wheel_as_the_plain_one(project, tmp_path):
    def build(folder):
        env = {"TORCHKILN_COMPILER_CACHE": str(tmp_path / f"cache-{len(folder)}")}
        project.torchkiln("build", "linux-cpu", "--set=CMAKE_CXX_FLAGS=-v", "--build-dir", tmp_path / folder, env=env)
        assert project.record("linux-cpu").cache["hits"] <= TWINS
        log = (project.path / "dist/linux-cpu/logs/compile.log").read_text()
        return "ggc-min-heapsize=1000000" in log, sha256(*project.wheels("linux-cpu"))

    (tuned, wheel), (plain, plain_wheel) = build("tuned"), build("a space")
    assert (tuned, plain, wheel) == (True, False, plain_wheel)

    spy = tmp_path / "spy-conda-linux-gnu-g++"
    spy.write_text('#!/bin/sh\necho "$@"; cat /proc/self/maps\n')
    spy.chmod(0o755)
    said = run_program([tmp_path / "tuned/compiler-launcher", spy, "-c"]).stdout
    assert said.startswith("-c --param=ggc-min-heapsize")
    assert "huge-pages.so" in said


@pytest.mark.slow
def test_nvccs_steps_get_the_tuned_heap(project, tmp_path, cold):
    root = tmp_path / "tuned"
    verbose = "--set=CMAKE_CUDA_FLAGS=-Xcompiler=-v"
    project.torchkiln("build", "linux-cuda", *miniature.build_arguments("cuda"), verbose, "--build-dir", root, env=cold)
    log = (project.path / "dist/linux-cuda/logs/compile.log").read_text()
    assert "ggc-min-heapsize=1000000" in log

    # nvcc first asks its host compiler what it is, and starts that as it starts cicc and ptxas.
    spy = tmp_path / "g++"
    spy.write_text(f'#!/bin/sh\ncat /proc/self/maps > "{tmp_path}/maps"\n')
    spy.chmod(0o755)
    nvcc = re.search(r"CMAKE_CUDA_COMPILER:\w+=(.*)", (root / "build/CMakeCache.txt").read_text())[1]
    (tmp_path / "a.cu").touch()
    run_program(
        [root / "nvcc-steps/launcher", nvcc, f"-ccbin={spy}", "-E", tmp_path / "a.cu"], cwd=root / "build", check=False
    )
    assert "huge-pages.so" in (tmp_path / "maps").read_text()


def test_a_distcc_farm_compiles(project, tmp_path, cold):
    port, log = servers.free_port(), tmp_path / "distccd.log"
    options = ["--daemon", "--no-detach", "--log-stderr", "--listen=127.0.0.1", "--allow=127.0.0.1", f"--port={port}"]
    # distccd may run as another user, who cannot read our cache, so both sides use the system's compiler.
    compilers = ("--set=CMAKE_C_COMPILER=/usr/bin/gcc", "--set=CMAKE_CXX_COMPILER=/usr/bin/g++")
    with log.open("w") as stream, servers.serving(port, tools.system("distccd", "distcc"), *options, stderr=stream):
        env = {**cold, "TORCHKILN_DISTCC_HOSTS": f"127.0.0.1:{port}/2"}
        project.torchkiln("build", "linux-cpu", *compilers, env=env)
    assert "COMPILE_OK" in log.read_text()
    python = miniature.install(*project.wheels("linux-cpu"), tmp_path / "venv")
    assert run_program([python, "-I", "-c", "import torch; print(torch.call('sum_up_to', 4))"]).stdout == "10.0\n"


def test_a_further_python_recompiles_only_the_bindings(project, tmp_path):
    other = "3.12" if sys.version_info[:2] != (3, 12) else "3.13"
    path = f"{tools.from_conda('python', [f'python={other}']) / 'bin'}:/usr/bin:/bin"
    pythons = f"--python={sys.version_info.major}.{sys.version_info.minor},{other}"
    project.torchkiln("build", "linux-cpu", pythons, env={"PATH": path})
    assert len(project.wheels("linux-cpu")) == 2
    log = (project.path / "dist/linux-cpu/logs/compile.log").read_text()
    targets = {line.split("/")[2] for line in log.splitlines() if "] Building" in line}
    assert targets == {"torch_python.dir", "_C.dir"}
