"""An aarch64 Python on an x86_64 Linux machine, through qemu."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from torchkiln.cache import conda, venvs
from torchkiln.core import files
from torchkiln.model.context import Context
from torchkiln.model.targets import Platform
from torchkiln.model.versions import Python

_QEMU = ("qemu", ("qemu-execve-aarch64",), None)
_SYSROOT = "aarch64-conda-linux-gnu/sysroot"
# It has no extension of ARMv8.0. qemu's default has them all, and would run code that real machines cannot.
_PROCESSOR = "cortex-a53"
# Every manylinux system has these, and the sysroot does not.
_RUNTIME = ("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1")


def serves(host: Platform | None, platform_tag: str, machine: str | None) -> bool:
    return host is not None and host.name == "linux-x86_64" and "linux" in platform_tag and machine == "aarch64"


def environments(version: str) -> list[tuple[str, Sequence[str], str | None]]:
    """The label, the specs and the platform of the conda packages that emulate Python `version`."""
    python = Python.of(version)
    threading = ["python-freethreading"] if python.free_threaded else []
    return [_QEMU, ("python", [f"python={python.version}", "libstdcxx", *threading], "linux-aarch64")]


def uv_options(version: str) -> tuple[str, ...]:
    """What makes uv choose wheels for the emulated Python."""
    return ("--python-platform", "aarch64-manylinux_2_34", "--python-version", version)


def command(ctx: Context, root: Path | None = None) -> list[str]:
    """What goes in front of an aarch64 program. It gets glibc 2.34, or the system that is in `root`."""
    prefix = conda.ensure(ctx, *_QEMU).path
    return [str(prefix / "bin/qemu-execve-aarch64"), "-cpu", _PROCESSOR, "-L", str(root or prefix / _SYSROOT)]


def install(ctx: Context, folder: Path, version: str, requirements: Sequence[str | Path]) -> Path:
    """Install `requirements` in `folder`, and return a script that stands in for the interpreter."""
    qemu, prefix = (conda.ensure(ctx, *one).path for one in environments(version))
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--target", str(folder / "site"), *uv_options(version), "--only-binary=:all:"]
    venvs.install(ctx, venvs.find_python(ctx, venvs.RUNNING_VERSION), [*options, *requirements])
    root = _lay_system(folder / "root", qemu / _SYSROOT, prefix)
    words = [*command(ctx, root), "-E", f"PYTHONPATH={folder / 'site'}", str(prefix / f"bin/python{version}")]
    return files.write_script(folder / "bin" / "python", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')


def _lay_system(root: Path, sysroot: Path, prefix: Path) -> Path:
    """The C++ runtime goes where the loader looks last, as on a real machine, so that no search path can hide it."""
    (root / "lib64").mkdir(parents=True)
    (root / "lib").symlink_to("lib64")
    (root / "usr").symlink_to(sysroot / "usr")
    for library in (*sysroot.glob("lib64/*"), *(prefix / "lib" / name for name in _RUNTIME)):
        (root / "lib64" / library.name).symlink_to(library)
    return root
