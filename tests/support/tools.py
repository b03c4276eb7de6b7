"""Real programs that the tests share. Each is installed on first use and then comes from the cache."""

import os
import shutil
from functools import cache
from pathlib import Path

import pytest

from torchkiln import api
from torchkiln.cache import conda

CUDA = "12.6"
LLVM = "19"
REQUIRE_ALL = "TORCHKILN_TESTS_REQUIRE_TOOLS"


def from_conda(label, specs, subdir=None):
    """A prefix with these packages of conda-forge. Builds keep theirs in the same cache, so each is fetched once."""
    return conda.ensure(api.load(), label, specs, subdir).path


@cache
def patchelf():
    return from_conda("patchelf", ["patchelf=0.19"]) / "bin/patchelf"


@cache
def llvm(program):
    """An LLVM program: clang, clang++, clang-cl, ld.lld, ld64.lld, lld-link, llvm-readobj and so on.

    There is no SDK or C library for other systems, so compile with -nostdlib and call the linker itself.
    """
    folder = from_conda("llvm", [f"clang-{LLVM}", f"lld={LLVM}", f"llvm-tools={LLVM}"]) / "bin"
    return folder / (f"{program}-{LLVM}" if program.startswith("clang") else program)


@cache
def offload_tool(program):
    """clang-offload-bundler or llvm-readelf, of an LLVM that knows all of AMD's processors that we list."""
    return from_conda("offload", ["clang-tools=21", "llvm-tools=21"]) / "bin" / program


@cache
def cuda_prefix():
    """A conda prefix with nvcc, the CUDA runtime, CUPTI and the driver's stub."""
    specs = [f"{name}={CUDA}" for name in ("cuda-nvcc-impl", "cuda-cupti-dev", "cuda-driver-dev")]
    return from_conda("nvcc", specs)


def nvcc():
    return cuda_prefix() / "bin" / "nvcc"


def cuda_lib():
    """The folder with libcudart.so, libcupti.so and stubs/libcuda.so. Headers are in ../include."""
    return cuda_prefix() / "targets" / "x86_64-linux" / "lib"


@cache
def static_cupti():
    """A real libcupti_static.a. conda-forge's is from CUDA 12.8."""
    return next(from_conda("cupti-static", ["cuda-cupti-static=12.8"]).rglob("libcupti_static.a"))


def cross_gcc(program="gcc"):
    """A program of Debian's aarch64 GNU toolchain: gcc, g++, ld, readelf and so on."""
    return system(f"aarch64-linux-gnu-{program}", "g++-aarch64-linux-gnu")


def system(program, package):
    """A program that no package index serves. Without it the test is skipped, or fails if all tools are required."""
    if found := shutil.which(program):
        return Path(found)
    return _lacking(program, package)


def system_file(path, package):
    """The same for a file, such as a header."""
    return Path(path) if Path(path).exists() else _lacking(path, package)


def _lacking(what, package):
    missing = pytest.fail if os.environ.get(REQUIRE_ALL) else pytest.skip
    return missing(f"this test needs {what}, which Debian has in the package {package}")


@cache
def cmake():
    return from_conda("tools", ["cmake=3.31.8", "ninja=1.13.2", "ccache=4.14"]) / "bin/cmake"


def ninja():
    return cmake().with_name("ninja")


@cache
def put_compiler_on_path():
    """Tests compile as a user would, with the machine's GCC. A machine that has none gets conda-forge's."""
    if not shutil.which("g++"):
        prefix = from_conda("gxx", ["gxx=12", "gcc=12", "binutils", "make"])
        os.environ["PATH"] += f"{os.pathsep}{prefix / 'bin'}"


@cache
def old_system():
    """The words that start a program on the least that manylinux_2_28 promises: glibc 2.28 and GCC 7's runtime."""
    prefix = from_conda("old-system", ["sysroot_linux-64=2.28", "libstdcxx-ng=7.5.0", "libgcc-ng=7.5.0"])
    libc = prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    # conda's compilers and interpreters name their own, newer runtime in a search path. What is loaded first wins.
    first = f"LD_PRELOAD={prefix}/lib/libgcc_s.so.1 {prefix}/lib/libstdc++.so.6"
    loader = [libc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", f"{libc}:{prefix}/lib"]
    return ["env", "LD_BIND_NOW=1", first, *loader]
