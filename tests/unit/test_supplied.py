"""How a site's library is found and laid out for the build."""

import os
from pathlib import Path

import pytest
from support.files import write
from support.running import run_program

from torchkiln import api
from torchkiln.api import KilnError
from torchkiln.toolchain import environment, site
from torchkiln.toolchain.supplied import Supplied

PATH = {"PATH": os.environ["PATH"]}


@pytest.fixture
def planned(tmp_path):
    def plan(table="", target="linux-cpu", env=None, **overrides):
        (tmp_path / "torchkiln.toml").write_text(f"[targets.{target}.toolchain]\n{table}")
        return api.plan(api.load(tmp_path, PATH | (env or {})), target, api.Overrides(source="submodule", **overrides))

    return plan


def supplied(plan):
    return Supplied(
        api.load(), plan.device.tools, plan.toolchain, plan.target, plan.options, environment.inherited(PATH)
    )


@pytest.mark.parametrize(
    ("c", "cxx"),
    [("gcc", "g++"), ("/g++/bin/aarch64-linux-gnu-gcc-12", "/g++/bin/aarch64-linux-gnu-g++-12"), ("clang", "clang++")],
)
def test_the_compiler_for_the_other_language(c, cxx):
    assert (Path(site.partner(cxx, "c")), Path(site.partner(c, "c++"))) == (Path(c), Path(cxx))


@pytest.mark.linux
def test_a_sites_library_is_known_by_its_version_and_its_bytes(planned, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_CACHE", str(tmp_path / "cache"))
    home = tmp_path / "nccl"
    macros = "#define NCCL_MAJOR 2\n#define NCCL_MINOR 21\n#define NCCL_PATCH 5\n"
    write(home, {"include/nccl.h": macros, "include/stdio.h": "", "lib64/code.c": "int answer = ANSWER;"})
    plan = planned(f'nccl = "{home}"\nbundle = false', "linux-cuda")
    with pytest.raises(KilnError, match=rf"no libnccl\.so for x86_64 under {home}"):
        supplied(plan)

    def with_library(answer):
        flags = ["-shared", f"-DANSWER={answer}", "-Wl,-soname,libnccl.so.2"]
        run_program(["gcc", *flags, "code.c", "-o", "libnccl.so.2"], cwd=home / "lib64")
        return supplied(plan)

    first = with_library(1)
    folder = first.lay_out()
    assert (first.versions, first.outside) == ({"nccl": "2.21.5"}, (home / "lib64/*",))
    assert sorted(path.name for path in folder.glob("*/*")) == ["libnccl.so", "libnccl.so.2", "nccl.h"]
    assert with_library(1).lay_out() == folder
    assert with_library(2).lay_out() != folder


def test_a_folder_in_a_variable_that_is_not_set_plans_and_does_not_build(planned):
    with pytest.raises(KilnError, match=r"\$BLAS_DIR/x86, which is not set"):
        supplied(planned('blas = "$BLAS_DIR/x86"'))


@pytest.mark.linux
def test_a_compiler_that_needs_a_variable_says_so_and_works_once_it_is_passed(planned, tmp_path):
    for name in ("gcc", "g++"):
        needs = '[ -n "$LD_LIBRARY_PATH" ] || { echo "libisl.so.23: cannot open shared object file" >&2; exit 127; }'
        write(tmp_path, {f"gcc/bin/{name}": f'#!/bin/sh\n{needs}\nexec {name} "$@"\n'})
        (tmp_path / "gcc/bin" / name).chmod(0o755)
    table, env = 'compiler = "$GCC_ROOT"\n', {"GCC_ROOT": str(tmp_path / "gcc"), "LD_LIBRARY_PATH": str(tmp_path)}
    with pytest.raises(KilnError, match=r"libisl\.so\.23") as refusal:
        supplied(planned(table, env=env))
    assert "toolchain.variables" in refusal.value.remedy
    found = supplied(planned(f'{table}variables = ["LD_LIBRARY_PATH"]', env=env))
    assert (found.words["cc"], Path(found.words["openmp_runtime"]).name) == (f"{tmp_path}/gcc/bin/gcc", "libgomp.so.1")
