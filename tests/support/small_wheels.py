"""Raw wheels of PyTorch's shape around a few lines of C, with the faults that a real build leaves in them."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from support import tools
from support.files import write
from support.running import run_program

PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"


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
