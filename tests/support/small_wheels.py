"""Raw wheels of PyTorch's shape around a few lines of C, with the faults that a real build leaves in them."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import msgspec
from support import tools
from support.running import run_program

from torchkiln import api
from torchkiln.devices import backends
from torchkiln.model import config
from torchkiln.wheel.archive import unpacked
from torchkiln.wheel.repair import repair_unpacked
from torchkiln.wheel.spec import RepairSpec

PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"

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


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def library(path, code="int nothing;", *flags, compiler="gcc"):
    """An ELF library that needs every library among `flags`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", f"-Wl,-soname,{path.name},--no-as-needed", "-o", path]
    subprocess.run([compiler, *options, "-xc", "-", "-xnone", *flags], input=code, text=True, check=True)
    return path


def pack(root, platform, version="2.6.0+cpu", requires=(), cuda=None):
    """Zip the folder `root` into a wheel beside it, adding the Python files and the metadata."""
    info, tag = f"torch-{version}.dist-info", f"{PYTHON}-{PYTHON}-{platform}"
    fields = ["Metadata-Version: 2.1", "Name: torch", f"Version: {version}", "Summary: A small torch"]
    fields += ["License: BSD-3-Clause", "Requires-Python: >=3.9", *(f"Requires-Dist: {r}" for r in requires)]
    contents = {
        "torch/__init__.py": "from torch._C import answer\ndef main():\n    print(answer)\n",
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\ngit_version = 'abc123'\n",
        f"{info}/METADATA": "\n".join(fields) + "\n\nThe description.\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n\n",
        f"{info}/LICENSE": "The licence of torch.\n",
        f"{info}/entry_points.txt": "[console_scripts]\ntorchrun = torch:main\n",
    }
    write(root, contents)
    path = root.parent / f"torch-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file in root.rglob("*"):
            archive.write(file, file.relative_to(root))
    return path


def unpack(path, folder):
    """Unzip with the modes that an installer would set."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777)
    return folder


def spec(target, folder, **changes):
    """A spec whose libraries come from ``folder/toolchain/lib``. `changes` apply to the target."""
    stated = config.load(folder).target(target)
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


def cmake(source, build, definitions, *arguments):
    program = tools.cmake()
    run_program([program, "-S", source, "-B", build, *(f"-D{k}={v}" for k, v in definitions.items())])
    run_program([program, "--build", build, *arguments])


def run_cxx_consumer(prefix, folder):
    """Build and run a C++ program against the Torch in `prefix`, and return what it prints."""
    contents = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(Use CXX)\n"
        "find_package(Torch REQUIRED)\nadd_executable(use use.cpp)\ntarget_link_libraries(use torch)\n",
        "use.cpp": 'extern "C" {\n#include <torch/torch.h>\nint printf(const char*, ...);\n}\n'
        'int main() { printf("%d", answer()); }\n',
    }
    write(folder, contents)
    cmake(folder, folder / "build", {"CMAKE_PREFIX_PATH": prefix})
    return run_program([folder / "build" / "use"]).stdout


def run_python(site, code, **variables):
    """Run `code` with only `site` added to the interpreter's own library."""
    env = {**os.environ, "PYTHONPATH": str(site), **variables}
    return run_program([sys.executable, "-S", "-B", "-c", code], env=env, cwd=site).stdout.strip()


def repaired(raw, out, spec):
    with unpacked(raw, near=raw.parent) as wheel:
        return repair_unpacked(api.load(), wheel, out, spec)
