"""Repair by itself, which no command offers: a build gives it only wheels that CMake has made."""

import sysconfig

import msgspec
from support import tools
from support.files import write
from support.small_wheels import cmake, library, pack

from torchkiln import api
from torchkiln.devices import backends
from torchkiln.wheel.archive import unpacked
from torchkiln.wheel.repair import repair_unpacked
from torchkiln.wheel.spec import RepairSpec

PROJECT = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.18)
project(Small C)
set(CMAKE_INSTALL_RPATH "$ORIGIN;${TOOLCHAIN}/lib")
add_library(c10 SHARED empty.c)
add_library(torch_cpu SHARED cpu.c)
target_include_directories(torch_cpu INTERFACE $<INSTALL_INTERFACE:include> ${TOOLCHAIN}/include)
target_link_libraries(torch_cpu PUBLIC c10 ${TOOLCHAIN}/lib/libopenblas.so.0 PRIVATE ${CUDA_LIBRARIES})
target_link_options(torch_cpu PRIVATE -Wl,-z,execstack)
add_library(torch SHARED empty.c)
target_link_libraries(torch PUBLIC torch_cpu)
add_library(torch_global_deps SHARED empty.c)
add_library(shm SHARED empty.c)
add_library(torch_python SHARED empty.c)
target_link_libraries(torch_python torch shm)
add_library(_C MODULE module.c)
set_target_properties(_C PROPERTIES PREFIX "" SUFFIX ${SUFFIX})
target_include_directories(_C PRIVATE ${PYTHON_INCLUDE})
target_link_libraries(_C torch_python)
add_executable(torch_shm_manager main.c)
target_link_libraries(torch_shm_manager torch)
add_library(tensorpipe STATIC empty.c)
install(TARGETS c10 torch_cpu torch EXPORT Caffe2Targets DESTINATION lib)
install(TARGETS torch_python torch_global_deps shm DESTINATION lib)
install(TARGETS tensorpipe EXPORT TensorpipeTargets DESTINATION lib)
install(TARGETS torch_shm_manager DESTINATION bin)
install(TARGETS _C DESTINATION .)
install(EXPORT Caffe2Targets DESTINATION share/cmake/Caffe2)
install(EXPORT TensorpipeTargets DESTINATION share/cmake/Tensorpipe)
""",
    "empty.c": "int nothing;",
    "cpu.c": "int blas(void); int answer(void) { return blas(); }",
    "main.c": "int answer(void); int main(void) { return answer() != 42; }",
    "module.c": """
#include <Python.h>
int answer(void);
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch._C"};
PyMODINIT_FUNC PyInit__C(void) {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", answer());
  return module;
}
""",
}


TORCH_CONFIG = """
include("${CMAKE_CURRENT_LIST_DIR}/../Caffe2/Caffe2Targets.cmake")
set(TORCH_LIBRARIES torch)
"""


def spec(target, folder, **changes):
    """A spec whose libraries come from ``folder/toolchain/lib``. `changes` apply to the target."""
    stated = api.load(folder).config.target(target)
    changes = {"cuda": "12.6", **changes} if stated.cuda else changes  # The toolkit that the tests have.
    return RepairSpec(
        runtime=backends.of(stated).runtime,
        target=msgspec.structs.replace(stated, **changes),
        library_dirs=(folder / "toolchain" / "lib",),
        build_paths=(folder,),
        epoch=1_700_000_000,
    )


def linux(folder, cuda=False):
    """Build with CMake in `folder`, and return the raw wheel and its spec."""
    toolchain, torch = folder / "toolchain", folder / "raw" / "torch"
    write(toolchain, {"LICENSE": "The licence of the BLAS.\n", "include/cblas.h": ""})
    fortran = library(toolchain / "lib/libgfortran.so.5", "int fortran(void) { return 40; }")
    blas = "int fortran(void); int blas(void) { return fortran() + 2; }"
    library(toolchain / "lib/libopenblas.so.0", blas, fortran, f"-Wl,-rpath,{toolchain}/lib")
    write(folder / "source", PROJECT)
    linked = [tools.cuda_lib() / name for name in ("libcudart.so", "libcupti.so")] if cuda else []
    definitions = {
        "TOOLCHAIN": toolchain,
        "CUDA_LIBRARIES": ";".join(map(str, linked)),
        "SUFFIX": sysconfig.get_config_var("EXT_SUFFIX"),
        "PYTHON_INCLUDE": sysconfig.get_path("include"),
        "CMAKE_INSTALL_PREFIX": torch,
        "CMAKE_C_FLAGS": "-Wl,--no-as-needed,--allow-shlib-undefined",
    }
    cmake(folder / "source", folder / "build", definitions, "--target", "install")
    (torch / "lib/libtensorpipe.a").unlink()
    texts = {
        "share/cmake/Torch/TorchConfig.cmake": TORCH_CONFIG,
        "share/cmake/ATen/ATenConfig.cmake": f'set(ATEN_INCLUDE_DIR "{torch}/include")\n',
        "include/torch/torch.h": f"// @generated from {folder}/source\nint answer(void);\n",
    }
    write(torch, texts)
    if not cuda:
        return pack(torch.parent, "linux_x86_64"), spec("linux-cpu", folder)
    base = spec("linux-cuda", folder)
    raw = pack(torch.parent, "linux_x86_64", "2.6.0+cu126", cuda="12.6")
    return raw, msgspec.structs.replace(base, library_dirs=(*base.library_dirs, tools.cuda_lib()))


def repaired(raw, out, spec):
    with unpacked(raw, near=raw.parent) as wheel:
        return repair_unpacked(api.load(), wheel, out, spec)
