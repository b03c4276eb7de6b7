"""Probes that compile C++ against the build."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

import torch
from probe_support import NotRun, Settings, need_programs, require, run

_EXTENSION = """
#include <ATen/ops/add.h>
#include <torch/csrc/utils/pybind.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("twice", [](const at::Tensor& values) { return at::add(values, values); });
}
"""
_PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(Consumer CXX)
find_package(Torch REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer ${TORCH_LIBRARIES})
"""
_PROGRAM = """
#include <iostream>
#include <torch/torch.h>
int main() {
  auto values = torch::arange(4.0, torch::requires_grad());
  values.pow(2).sum().backward();
  std::cout << "gradient sum " << values.grad().sum().item<int>() << std::endl;
}
"""


def extension(settings: Settings) -> str:
    need_programs("ninja")
    from torch.utils import cpp_extension

    Path("twice.cpp").write_text(_EXTENSION, encoding="utf-8")
    module = cpp_extension.load("twice", ["twice.cpp"], build_directory=str(Path.cwd()), with_cuda=False)
    require(module.twice(torch.arange(3)).tolist() == [0, 2, 4], "the extension computes wrongly")
    return "compiled, loaded and called"


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)


def _moved_prefix() -> Path:
    """A copy elsewhere, with the neighbours that its relative search paths lead to."""
    package, site = Path(torch.__file__).parent, Path("moved").absolute()
    if not (package / "share/cmake/Torch").is_dir() or (package / "lib/libtorch.so").is_symlink():
        raise NotRun("this installation keeps its C++ libraries outside the torch folder")
    kept = (package / "lib", package / "include", package / "share")
    for folder in (*kept, *(package.parent / name for name in ("nvidia", "cusparselt", "torch.libs"))):
        if folder.is_dir():
            shutil.copytree(folder, site / folder.relative_to(package.parent), copy_function=_link_or_copy)
    return site / "torch"


def find_package(settings: Settings) -> str:
    need_programs("cmake", "ninja")
    if settings["cuda"] and not settings["toolkit"]:
        raise NotRun(f"CMake needs a CUDA {settings['cuda']} toolkit for this build; set CUDA_HOME")
    prefix = _moved_prefix()
    Path("CMakeLists.txt").write_text(_PROJECT, encoding="utf-8")
    Path("main.cpp").write_text(_PROGRAM, encoding="utf-8")
    defines = [f"-D{name}={value}" for name, value in settings["toolkit"].items()]
    # An optimised build would only take longer, but MSVC's debug runtime does not mix with torch's.
    kind = "-DCMAKE_BUILD_TYPE=Release" if sys.platform == "win32" else "-DCMAKE_BUILD_TYPE="
    run(["cmake", "-GNinja", "-S.", "-Bbuild", kind, f"-DCMAKE_PREFIX_PATH={prefix.as_posix()}", *defines])
    manifest = Path("build/build.ninja").read_text(encoding="utf-8", errors="replace")
    original = Path(torch.__file__).parent.as_posix()
    require(original not in manifest, f"the moved CMake files still lead to {original}")
    run(["cmake", "--build", "build"])
    env = {**os.environ, "PATH": os.pathsep.join([str(prefix / "lib"), os.environ["PATH"]])}
    output = run([str(Path("build/consumer").absolute())], env)
    require("gradient sum 12" in output, f"the program printed {output!r}")
    return "configured, linked and ran"
