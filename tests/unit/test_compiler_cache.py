"""What stands before a compiler: its identity in the cache, the cache's folder, and the script for a farm."""

import json
import os
import shutil
import sys

import pytest
from support.files import append, write_script
from support.running import run_program

from torchkiln import api
from torchkiln.build import compiler_cache, workspace
from torchkiln.build.scripts import remote
from torchkiln.toolchain.device import DeviceTools
from torchkiln.toolchain.identity import of_compilers


@pytest.mark.linux
def test_a_compiler_is_known_by_all_that_it_runs_and_is_given(tmp_path):
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    (tmp_path / "flags").write_text("-ffinite-math-only")
    inner = f'#!/bin/sh\nexec {shutil.which("g++")} -B{tmp_path}/own $(cat {tmp_path}/flags) "$@"\n'
    write_script(tmp_path / "inner", inner)
    outer = write_script(tmp_path / "c++", f'#!/bin/sh\nexec {tmp_path}/inner "$@"\n')
    for name in ("as", "cc1plus"):
        write_script(tmp_path / "own" / name, "#!/bin/sh\n")

    def identity(passed=None, **packages):
        settings = {"CMAKE_CXX_COMPILER": str(outer)}
        return of_compilers(api.load(), DeviceTools(), settings, env, passed or {}, packages, msvc=False)["CXX"]

    assert identity() == identity(toolkit={"cuda-nvcc.conda": "1"})
    seen = [identity(), identity({"SITE_FLAGS": "-O0"}), identity(compiler={"binutils.conda": "1"})]
    for name, more in (("flags", " -fno-finite-math-only"), ("inner", "#"), ("own/as", "#"), ("own/cc1plus", "#")):
        append(tmp_path / name, more)
        seen.append(identity())
    assert len(set(seen)) == len(seen)


@pytest.mark.linux
def test_a_relative_compiler_cache_is_taken_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_COMPILER_CACHE", "cc")
    env = compiler_cache.environment(api.load(), workspace.Workspace(tmp_path / "b"))
    assert env["CCACHE_DIR"] == str(tmp_path / "cc")


@pytest.mark.linux
@pytest.mark.parametrize(("flag", "tally"), [("-O2", "sent\n"), ("-march=native", ""), ("--coverage", "")])
def test_without_sccaches_server_all_is_compiled_here_and_some_is_never_sent(tmp_path, flag, tally):
    (tmp_path / "one.c").write_text("int one(void) { return 1; }\n")
    (tmp_path / "tally").touch()
    env = {"SCCACHE_SERVER_UDS": "absent"}
    settings = {"sccache": "absent", "env": env, "hidden": [], "scratch": ".", "tally": "tally"}
    command = [sys.executable, remote.__file__, "gcc", flag, "-o", "one.o", "-c", "one.c"]
    run_program(command, cwd=tmp_path, env={**os.environ, remote.SETTINGS: json.dumps(settings)})
    assert (tmp_path / "one.o").read_bytes().startswith(b"\x7fELF")
    assert (tmp_path / "tally").read_text() == tally
