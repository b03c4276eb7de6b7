"""Small wheels around the miniature's, for the tests of packages."""

import os
import sysconfig

from packaging.version import Version
from support import artifacts, records, tools, venvs
from support import small_wheels as small
from support.editing import edited, unpacked
from support.files import sha256
from support.running import run_program

PYTHON = venvs.VERSION
MODULE = """
#include <ATen/Registry.h>
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", at::find_operator("abs")->run(-42));
  return module;
}
"""


def as_version(wheel, folder, version):
    return edited(wheel, folder, lambda opened: opened.set_version(version))


def extension(torch, name="torchvision", init="from ._C import answer"):
    """A wheel beside `torch` whose module calls into it. A record that lies there lists it."""
    version = Version(torch.name.split("-")[1])
    with unpacked(torch) as opened:
        source = opened.root / "module.cpp"
        source.write_text(MODULE)
        headers = [f"-I{opened.torch / 'include'}", f"-I{sysconfig.get_path('include')}"]
        flags = [*headers, source, opened.lib / "libtorch_cpu.so", f"{artifacts.ORIGIN}/../torch/lib"]
        module = small.library(opened.root / "_C.so", "", *flags, compiler="g++").read_bytes()
    stem, platform = f"{name}-0.1+{version.local}", "manylinux_2_36_x86_64"
    members = {
        f"{name}/_C.so": module,
        f"{name}/__init__.py": f"import torch\nbuilt_for = '{version}'\n{init}\n".encode(),
        f"{stem}.data/scripts/{name}-answer": f"#!python\nimport {name}\nprint({name}.answer)\n".encode(),
    }
    wheel = artifacts.pack(torch.parent, members, stem, platform, [f"torch=={version}"], python=small.PYTHON)
    if torch.with_name(records.FILE_NAME).exists():
        built = records.read(torch.parent)
        built.extensions.append(built.wheels[0] | {"file": wheel.name, "sha256": sha256(wheel)})
        records.write(torch.parent, built)
    return wheel


def micromamba_program():
    return tools.from_conda("micromamba", ["micromamba=2"]) / "bin/micromamba"


def micromamba(folder, *words):
    """Create ``folder/env`` from the channel ``folder/dist/conda``, and conda-forge after it."""
    forge = os.environ.get("TORCHKILN_CONDA_CHANNEL", "conda-forge")
    channels = ["--override-channels", "-c", folder / "dist/conda", "-c", forge]
    env = {**os.environ, "HOME": str(folder), "MAMBA_ROOT_PREFIX": str(folder / "mamba")}
    return run_program(
        [micromamba_program(), "create", "--no-rc", "--yes", "--prefix", folder / "env", *channels, *words],
        env=env,
    ).stdout
