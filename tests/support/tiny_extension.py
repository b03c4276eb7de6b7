"""A small extension, with a CUDA kernel if its torch has CUDA."""

import shutil
from pathlib import Path

from support import miniature
from support.files import write

# It reads the variables that torch.utils.cpp_extension and torchvision read, and has their quiet fallback.
SETUP = """
import os, subprocess, torch
from setuptools import Extension, setup

home, objects, libraries, folders = torch.__path__[0], [], ["torch_cpu"], []
if os.environ.get("FORCE_CUDA") == "1" and not os.environ.get("FALL_BACK"):
    cuda, codes = os.environ["CUDA_HOME"], []
    assert os.path.isfile(f"{cuda}/include/cuda_runtime.h")
    for arch in os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "").split(";"):
        number = arch.removesuffix("+PTX")
        kinds = ["sm", "compute"] if "+" in arch else ["sm"]
        codes += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
    nvcc = [f"{cuda}/bin/nvcc", "-ccbin", os.environ["CC"], "-Xcompiler=-fPIC"]
    subprocess.run([*nvcc, "-c", "kernel.cu", *codes], check=True)
    objects, libraries, folders = ["kernel.o"], [*libraries, "cudart"], [f"{cuda}/lib64"]
module = Extension(
    "tinyext._C", ["module.cpp"], include_dirs=[f"{home}/include"], library_dirs=[f"{home}/lib", *folders],
    libraries=libraries, extra_objects=objects,
)
setup(name="tinyext", version="1.0", packages=["tinyext"], install_requires=["torch>=2"], ext_modules=[module])
"""


MODULE = """
#include <ATen/Registry.h>
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tinyext._C"};
PyMODINIT_FUNC PyInit__C() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", at::find_operator("abs")->run(-42));
  PyModule_AddStringConstant(module, "compiler", __VERSION__);
  return module;
}
"""


TINY = {
    "setup.py": SETUP,
    "module.cpp": MODULE,
    "kernel.cu": "__global__ void fill(float* x) { *x = 1; }\n",
    "tinyext/__init__.py": "import torch\nfrom tinyext._C import answer, compiler\n",
}


def torch_here(tmp_path_factory, tmp_path, target):
    shutil.copytree(miniature.built(tmp_path_factory, target).path / "dist", tmp_path / "dist")
    write(tmp_path / "tiny", TINY)
    return next(Path(tmp_path, "dist", target).glob("torch-*.whl"))
