"""A cross build's generators run on the build machine."""

from pathlib import Path

import pytest
from support import tools
from support.files import write
from support.running import run_program

from torchkiln import api
from torchkiln.cache import conda
from torchkiln.toolchain import environment, generators, install
from torchkiln.toolchain.device import DeviceTools

pytestmark = pytest.mark.linux
START = "cmake_minimum_required(VERSION 3.18)\nproject(stand_in C)\n"
# As in the real projects, protobuf's CMake files are in a subfolder, and its program has a versioned name.
TREE = {
    "third_party/protobuf/cmake/CMakeLists.txt": f"{START}add_executable(protoc main.c)\n"
    "set_target_properties(protoc PROPERTIES VERSION 3.13.0.0)",
    "third_party/protobuf/cmake/main.c": '#include <stdio.h>\nint main(void) { puts("protoc"); }',
    "third_party/sleef/CMakeLists.txt": f"{START}set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)\n"
    "add_executable(mkrename main.c)\nadd_library(sleef library.c)",
    "third_party/sleef/main.c": '#include <stdio.h>\nint main(void) { puts("mkrename"); }',
    "third_party/sleef/library.c": "#error Only the generators are needed.",
}


def test_protoc_and_sleefs_generators_are_built_from_the_tree(tmp_path):
    ctx = api.load()

    def packages(source):
        return api.plan(ctx, "linux-aarch64-cuda", api.Overrides(source=source)).toolchain.packages

    assert "host_compiler" not in packages("mirror")
    compiler = conda.ensure(ctx, "host_compiler", packages("submodule")["host_compiler"].specs).path
    toolchain = install.Toolchain(
        folders={"tools": tools.cmake().parents[1], "host_compiler": compiler},
        device=DeviceTools(),
        defines={},
        env=environment.inherited({"PATH": "/usr/bin:/bin"}) | {"CFLAGS": "-march=armv8-a"},
        library_dirs=(),
        versions={},
        cupti=None,
    )
    write(tmp_path, TREE)
    defines = generators.build(ctx, toolchain, tmp_path, tmp_path / "host", ())
    assert run_program([defines["CAFFE2_CUSTOM_PROTOC_EXECUTABLE"]]).stdout == "protoc\n"
    assert run_program([Path(defines["NATIVE_BUILD_DIR"], "bin/mkrename")]).stdout == "mkrename\n"
    assert generators.build(ctx, toolchain, tmp_path, tmp_path / "host", defines) == {}
