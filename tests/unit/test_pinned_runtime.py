"""The pinned compiler's newer runtime, beside the oldest that a manylinux_2_28 system has."""

import shlex
from pathlib import Path

import pytest
from support import miniature, tools
from support.running import run_program

from torchkiln import api
from torchkiln.cache import conda
from torchkiln.toolchain import environment, install

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def toolchain():
    plan = api.plan(api.load(), "linux-cpu", api.Overrides(source=str(miniature.MINIATURE)))
    return install.install(
        api.load(), plan.device.tools, plan.toolchain, plan.target, plan.options, environment.inherited({})
    )


@pytest.fixture(scope="module")
def compiled(toolchain, tmp_path_factory):
    made = tmp_path_factory.mktemp("runtime") / "newer_runtime.o"
    code = Path(__file__).with_name("newer_runtime.cpp")
    run_program([toolchain.defines["CMAKE_CXX_COMPILER"], "-std=c++17", "-fPIC", "-c", code, "-o", made])
    return made


@pytest.mark.parametrize("linker", ["mold", "GNU ld"])
def test_newer_functions_share_the_state_of_the_systems_runtime(toolchain, compiled, tmp_path, linker):
    flags = shlex.split(toolchain.defines["CMAKE_SHARED_LINKER_FLAGS"])
    flags = [flag for flag in flags if linker == "mold" or "mold" not in flag]
    compiler, library, program = toolchain.defines["CMAKE_CXX_COMPILER"], tmp_path / "librun.so", tmp_path / "run"
    run_program([compiler, "-shared", *flags, compiled, "-o", library])
    assert (b"mold 2." in library.read_bytes()) == (linker == "mold")
    (tmp_path / "main.c").write_text("int run(int); int main(void) { return run(9); }")
    run_program([toolchain.defines["CMAKE_C_COMPILER"], *flags, tmp_path / "main.c", library, "-o", program])

    this_system = [
        "env",
        "LD_BIND_NOW=1",
        f"LD_PRELOAD={run_program(['g++', '-print-file-name=libstdc++.so']).stdout.strip()}",
    ]
    for system in (tools.old_system(), this_system):
        assert run_program([*system, program]).stdout == "1,5\n0.25\nstd::bad_array_new_length\n10\nour handler\n"
    exported = run_program([compiler.removesuffix("g++") + "nm", "-DC", "--defined-only", library]).stdout
    assert "__throw_bad_array_new_length" not in exported
    assert "std::filesystem::file_size" not in exported


def test_the_record_names_what_was_asked_for_and_not_what_the_tools_run_on(toolchain):
    tools_environment = conda.ensure(api.load(), "tools", ["cmake=3.31.8", "ninja=1.13.2", "ccache=4.14"])
    assert "libcurl" in tools_environment.packages
    assert "libcurl" not in toolchain.versions
    assert toolchain.versions["cmake"] == "3.31.8"
