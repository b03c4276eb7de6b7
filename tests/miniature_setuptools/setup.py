"""Drives CMake and packages its results in the way of releases before 2.14."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup

if not os.environ.get("USE_SYSTEM_LIBS") and not Path("third_party/fbgemm/CMakeLists.txt").exists():
    sys.exit("Could not find third_party/fbgemm")
if not Path("third_party/nccl").exists():
    subprocess.check_call(["git", "clone", "http://127.0.0.1:9/nccl.git", "third_party/nccl"])
if not (Path("build/CMakeCache.txt").exists() and Path("build/build.ninja").exists()):
    sys.exit("setup.py would now configure with options of its own")
subprocess.check_call(["cmake", "--build", ".", "--target", "install", "--", "-j", os.environ["MAX_JOBS"]], cwd="build")

search_path = "@loader_path/lib" if sys.platform == "darwin" else "$ORIGIN/lib"
extra = os.environ.get("PYTORCH_EXTRA_INSTALL_REQUIREMENTS", "").split("|")
setup(
    name="torch",
    version=os.environ["PYTORCH_BUILD_VERSION"],
    python_requires=">=3.9",
    install_requires=[line.strip() for line in extra if line.strip()],
    packages=["torch"],
    package_data={"torch": ["lib/*", "include/**/*.h", "share/cmake/**/*.cmake"]},
    ext_modules=[
        Extension(
            "torch._C",
            ["torch/csrc/stub.c"],
            libraries=["torch_python"],
            library_dirs=["torch/lib"],
            extra_link_args=[] if os.name == "nt" else [f"-Wl,-rpath,{search_path}"],
        )
    ],
)
