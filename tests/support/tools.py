"""Real programs that the tests share. Each is installed on first use and then comes from the cache."""

import os
import shutil
from functools import cache
from pathlib import Path

from torchkiln.core import files, process
from torchkiln.fetch import conda

CUDA = "12.6"
LLVM = "19"


@cache
def llvm(program):
    """An LLVM program: clang, clang++, clang-cl, ld.lld, ld64.lld, lld-link, llvm-readobj and so on.

    There is no SDK or C library for other systems, so compile with -nostdlib and call the linker itself.
    """
    folder = conda.ensure("llvm", [f"clang-{LLVM}", f"lld={LLVM}", f"llvm-tools={LLVM}"]).path / "bin"
    return folder / (f"{program}-{LLVM}" if program.startswith("clang") else program)


@cache
def cuda_prefix():
    """A conda prefix with nvcc, the CUDA runtime, CUPTI and the driver's stub."""
    specs = [f"{name}={CUDA}" for name in ("cuda-nvcc-impl", "cuda-cupti-dev", "cuda-driver-dev")]
    return conda.ensure("nvcc", specs).path


def nvcc():
    return cuda_prefix() / "bin" / "nvcc"


def cuda_lib():
    """The folder with libcudart.so, libcupti.so and stubs/libcuda.so. Headers are in ../include."""
    return cuda_prefix() / "targets" / "x86_64-linux" / "lib"


@cache
def static_cupti():
    """A real libcupti_static.a. conda-forge's is from CUDA 12.8."""
    return next(conda.ensure("cupti-static", ["cuda-cupti-static=12.8"]).path.rglob("libcupti_static.a"))


def cross_gcc(program="gcc"):
    """A program of Debian's aarch64 GNU toolchain: gcc, g++, ld, readelf and so on."""
    return debian(f"aarch64-linux-gnu-{program}", "g++-aarch64-linux-gnu")


@cache
def debian(program, package):
    """`program` from PATH, after installing Debian's `package` if it is not there."""
    with files.locked(files.cache_dir() / "apt.lock", "apt"):
        if not shutil.which(program):
            env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            remedy = f"Install it as root: apt-get install {package}"
            # Hosted CI runners have sudo with no password.
            root = ["sudo", "--non-interactive"] if os.geteuid() else []
            for words in (["update"], ["install", "--yes", "--no-install-recommends", package]):
                process.run([*root, "apt-get", "-oDPkg::Lock::Timeout=300", *words], env=env, remedy=remedy)
    return Path(shutil.which(program))
