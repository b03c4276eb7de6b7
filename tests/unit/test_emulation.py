"""The emulated Arm machine is a baseline one, with the libraries of every manylinux system."""

import pytest
from support import tools
from support.running import run_program

from torchkiln import api
from torchkiln.cache import venvs
from torchkiln.verify import emulation

pytestmark = [pytest.mark.linux, pytest.mark.network]
CODE = """
#include <stdexcept>
extern "C" int count() { static int n; return __atomic_add_fetch(&n, 1, __ATOMIC_SEQ_CST); }
extern "C" int caught() { try { throw std::runtime_error("7"); } catch (std::exception& e) { return *e.what() - '0'; } }
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return emulation.install(api.load(), tmp_path_factory.mktemp("arm") / "env", venvs.RUNNING_VERSION, ["six"])


def call(python, folder, function, *flags):
    (folder / "code.cpp").write_text(CODE)
    run_program([tools.cross_gcc("g++"), "-shared", "-fPIC", *flags, "code.cpp", "-o", "libcode.so"], cwd=folder)
    code = f"import ctypes; print(ctypes.CDLL('./libcode.so').{function}())"
    return run_program([python, "-S", "-c", code], cwd=folder, check=False)


def test_a_library_with_its_own_runpath_finds_the_cxx_runtime(python, tmp_path):
    assert call(python, tmp_path, "caught", "-Wl,--enable-new-dtags,-rpath,$ORIGIN").stdout == "7\n"


def test_the_atomics_of_armv8_1_are_illegal_instructions(python, tmp_path):
    assert call(python, tmp_path, "count", "-march=armv8-a").stdout == "1\n"
    assert "Illegal instruction" in call(python, tmp_path, "count", "-march=armv8.1-a").stderr
