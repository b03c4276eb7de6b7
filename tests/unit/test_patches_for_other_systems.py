"""The patches for macOS, Windows and Arm, as far as this machine can run them: real code, with cross compilers."""

import re
from pathlib import Path

import pytest
from support import tools
from support.files import write
from support.running import run_program

from torchkiln import api, source
from torchkiln.build import configure
from torchkiln.cache import conda
from torchkiln.core.shell import Shell
from torchkiln.model import config
from torchkiln.source import series
from torchkiln.source.patching import Overlay

pytestmark = pytest.mark.linux

START = "cmake_minimum_required(VERSION 3.18)\nproject(Torch C CXX)\n"
# What libnop does.
TEMPLATE_KEYWORD = """
struct Value { template <class T> int Construct(T) { return 0; } };
template <class V> int make(V value) { return value.template Construct(1); }
int made() { return make(Value()); }
"""


@pytest.fixture(scope="module")
def tree():
    return source.obtain(api.load(), "mirror", config.load().target("linux-cpu")).path


def patched(tree, target, path, without=None):
    overlay = Overlay(api.load(), tree)
    for entry in series.load(Shell.here(), "2.6.0").select(config.load().target(target), "submodule"):
        if not (without and entry.name.startswith(without)):
            overlay.apply(entry.read())
    assert not overlay.warnings
    return overlay.read(path).text


def block(text, condition):
    """The outermost `if` of a CMake file that has this condition."""
    return re.search(rf"(?ms)^if\({re.escape(condition)}\)\n.*?^endif\(\)\n", text)[0]


def build(folder, files, *defines):
    """The output of the step that failed, or None."""
    write(folder, files)
    ninja = f"-DCMAKE_MAKE_PROGRAM={tools.cmake().with_name('ninja')}"
    for step in (["-S.", "-Bbuild", "-GNinja", ninja, *defines], ["--build", "build"]):
        if (done := run_program([tools.cmake(), *step], cwd=folder, check=False)).returncode:
            return done.stdout + done.stderr
    return None


def clang(driver="clang", cxx="clang++"):
    static = "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"
    return f"-DCMAKE_C_COMPILER={tools.llvm(driver)}", f"-DCMAKE_CXX_COMPILER={tools.llvm(cxx)}", static


def test_tensorpipe_compiles_with_a_clang_that_refuses_libnops_templates(tree, tmp_path):
    def attempt(name, without):
        text = patched(tree, "osx-mps", "cmake/Dependencies.cmake", without)
        script = START + "macro(torch_update_find_cuda_flags)\nendmacro()\n"
        files = {
            "CMakeLists.txt": script + block(text, "USE_DISTRIBUTED AND USE_TENSORPIPE"),
            "third_party/tensorpipe/CMakeLists.txt": "add_library(tensorpipe OBJECT variant.cc)\n",
            "third_party/tensorpipe/variant.cc": TEMPLATE_KEYWORD,
        }
        return build(tmp_path / name, files, *clang(), "-DUSE_DISTRIBUTED=ON", "-DUSE_TENSORPIPE=ON")

    assert "missing-template-arg-list-after-template-kw" in attempt("before", "0022")
    assert attempt("after", None) is None


def test_gloo_takes_a_shared_libuv_without_tensorpipe(tree, tmp_path):
    write(tmp_path / "libuv", {"include/uv.h": "#define FROM_THE_TOOLCHAIN 1\n", "lib/libuv.so": ""})
    gloo = block((tree / "third_party/gloo/cmake/Dependencies.cmake").read_text(), "USE_LIBUV")

    def attempt(name, without):
        text = patched(tree, "osx-mps", "cmake/Dependencies.cmake", without)
        ours = block(text, "USE_DISTRIBUTED AND NOT USE_TENSORPIPE AND NOT WIN32")
        files = {
            "CMakeLists.txt": f"{START}{ours}add_subdirectory(gloo)\n",
            "gloo/CMakeLists.txt": f"{gloo}add_library(gloo OBJECT uv.c)\ntarget_link_libraries(gloo PRIVATE uv_a)\n",
            "gloo/uv.c": "#include <uv.h>\nint found = FROM_THE_TOOLCHAIN;\n",
        }
        found = (f"-DCMAKE_PREFIX_PATH={tmp_path / 'libuv'}", f"-DPKG_CONFIG_EXECUTABLE={tmp_path / 'absent'}")
        return build(tmp_path / name, files, *clang(), *found, "-DUSE_DISTRIBUTED=ON", "-DUSE_LIBUV=ON")

    assert "pkg" in attempt("before", "0023").lower()
    assert attempt("after", None) is None


def test_the_import_library_for_extensions_is_torchs(tree, tmp_path):
    script = f"""{START}
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${{CMAKE_BINARY_DIR}}/lib)
add_library(torch_python INTERFACE)
add_library(Python::Module INTERFACE IMPORTED)
add_library(functorch MODULE functorch.c)
set_target_properties(functorch PROPERTIES LIBRARY_OUTPUT_DIRECTORY functorch)
include(Wheel.cmake)
add_dependencies(functorch torch_extension_module)
"""
    windows = (
        *clang("clang-cl", "clang-cl"),
        *("-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_LINKER={tools.llvm('lld-link')}", "-DCMAKE_BUILD_TYPE=Release"),
        *(f"-DCMAKE_AR={tools.llvm('llvm-lib')}", f"-DCMAKE_RC_COMPILER={tools.llvm('llvm-rc')}"),
        *("-DCMAKE_MODULE_LINKER_FLAGS=/noentry /nodefaultlib /manifest:no", "-DCMAKE_C_STANDARD_LIBRARIES="),
        "-DBUILD_FUNCTORCH=ON",
    )

    def import_library(name, without):
        files = {
            "CMakeLists.txt": script,
            "Wheel.cmake": patched(tree, "win-cuda", "cmake/Wheel.cmake", without),
            "torch/csrc/stub.c": "__declspec(dllexport) int of_torch(void) { return 1; }\n",
            "functorch.c": "__declspec(dllexport) int of_functorch(void) { return 2; }\n",
        }
        assert build(tmp_path / name, files, *windows) is None
        return (tmp_path / name / "build/lib/_C.lib").read_bytes()

    assert b"of_torch" not in import_library("before", "0024")
    assert b"of_torch" in import_library("after", None)


def test_xnnpack_compiles_for_arm_with_the_pinned_compiler(tree, tmp_path):
    ctx = api.load()
    pinned = api.plan(ctx, "linux-aarch64-cuda", api.Overrides(source="mirror")).toolchain
    gcc = conda.ensure(ctx, "compiler", pinned.packages["compiler"].specs).path / "bin/aarch64-conda-linux-gnu-gcc"
    folders = ("XNNPACK/include", "XNNPACK/src", "pthreadpool/include", "FP16/include")

    def errors(file, *flags):
        words = [gcc, "-fsyntax-only", *(f"-I{tree / 'third_party' / name}" for name in folders), *flags, file]
        return re.findall(r"error: .*", run_program(words, check=False).stderr)

    kernel = tree / "third_party/XNNPACK/src/u8-vclamp/u8-vclamp-neon-u64.c"
    assert "incompatible pointer type" in errors(kernel)[0]
    assert not errors(kernel, *(flag for part in pinned.components for flag in part.flags.get("CMAKE_C_FLAGS", ())))

    name = "third_party/XNNPACK/src/reference/unary-elementwise.cc"
    (tmp_path / "patched.cc").write_text(patched(tree, "linux-aarch64-cuda", name))
    assert "static_cast" in errors(tree / name, "-std=c++14")[0]
    assert not errors(tmp_path / "patched.cc", "-std=c++14")


def test_shared_inline_functions_do_not_come_from_the_kernels_for_sve(tmp_path):
    code = "inline int compiled_for() {{ return {}; }}\nint {}() {{ return compiled_for(); }}\n"
    files = {
        "CMakeLists.txt": f"{START}add_executable(torch_cpu Add.cpp.SVE256.cpp Add.cpp.DEFAULT.cpp)\n",
        "Add.cpp.SVE256.cpp": code.format(9, "with_sve"),
        "Add.cpp.DEFAULT.cpp": code.format(8, "main"),
    }

    def version(name, *defines):
        assert build(tmp_path / name, files, *defines) is None
        return run_program([tmp_path / name / "build/torch_cpu"], check=False).returncode

    assert version("upstream") == 9
    assert version("ours", f"-DCMAKE_PROJECT_Torch_INCLUDE={Path(configure.__file__).with_name('hook.cmake')}") == 8
