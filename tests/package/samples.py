"""Small wheels around the miniature's, for the tests of packages."""

import os
import sysconfig

from msgspec.structs import replace
from packaging.version import Version
from support import artifacts
from support import small_wheels as small
from support.running import run_program

from torchkiln import api
from torchkiln.cache import conda, download, venvs
from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.model import record
from torchkiln.wheel import archive

PYTHON = venvs.RUNNING_VERSION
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


def edited(wheel, folder, change):
    """A copy of `wheel` with a true RECORD, after `change` has had it unpacked."""
    with archive.unpacked(wheel, folder) as opened:
        change(opened)
        return opened.pack(folder, opened.tags[0].platform, 10**9)


def as_version(wheel, folder, version):
    return edited(wheel, folder, lambda opened: opened.set_version(Version(version)))


def extension(torch, name="torchvision", init="from ._C import answer"):
    """A wheel beside `torch` whose module calls into it. A record that lies there lists it."""
    version = archive.parse_name(torch)[1]
    with archive.unpacked(torch, torch.parent) as opened:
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
    if built := record.beside(torch):
        listed = replace(built.wheels[0], file=wheel.name, sha256=files.sha256(wheel))
        record.write(torch.parent, replace(built, extensions=(*built.extensions, listed)))
    return wheel


def micromamba_program():
    return conda.ensure(api.load(), "micromamba", ["micromamba=2"]).path / "bin/micromamba"


def micromamba(folder, *words):
    """Create ``folder/env`` from the channel ``folder/dist/conda``, and conda-forge after it."""
    shell = Shell.here()
    channels = ["--override-channels", "-c", folder / "dist/conda", "-c", download.conda_channel(shell)]
    env = {**os.environ, "HOME": str(folder), "MAMBA_ROOT_PREFIX": str(folder / "mamba")}
    return run_program(
        [micromamba_program(), "create", "--no-rc", "--yes", "--prefix", folder / "env", *channels, *words],
        env=env,
    ).stdout
