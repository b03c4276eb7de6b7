"""An aarch64 Python on an x86_64 Linux machine, through qemu."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from torchkiln.config import Platform
from torchkiln.core import files
from torchkiln.fetch import conda, venvs


def serves(host: Platform | None, platform_tag: str, machine: str | None) -> bool:
    return host is not None and host.name == "linux-x86_64" and "linux" in platform_tag and machine == "aarch64"


def command() -> list[str]:
    """What goes in front of an aarch64 program. It gets glibc 2.34."""
    prefix = conda.ensure("qemu", ["qemu-execve-aarch64"]).path
    return [str(prefix / "bin/qemu-execve-aarch64"), "-L", str(prefix / "aarch64-conda-linux-gnu/sysroot")]


def install(folder: Path, version: str, requirements: Sequence[str | Path]) -> Path:
    """Install `requirements` in `folder`, and return a script that stands in for the interpreter."""
    prefix = conda.ensure("python", [f"python={version}", "libstdcxx"], "linux-aarch64").path
    shutil.rmtree(folder, ignore_errors=True)
    foreign = [
        "--python-platform",
        "aarch64-manylinux_2_34",
        "--python-version",
        version,
        "--only-binary=:all:",
    ]
    venvs.install(venvs.find_python(venvs.RUNNING_VERSION), ["--target", folder / "site", *foreign, *requirements])
    words = [*command(), "-E", f"PYTHONPATH={folder / 'site'}", str(prefix / f"bin/python{version}")]
    script = folder / "bin" / "python"
    files.write_if_changed(script, f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    script.chmod(0o755)
    return script
