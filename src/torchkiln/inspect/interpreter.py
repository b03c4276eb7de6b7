"""Find the Python environment that a path stands for. Its interpreter is never run."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from torchkiln.core.shell import Shell

_PROGRAM = re.compile(r"python(3(\.\d+t?)?)?(\.exe)?", re.IGNORECASE)
_PROGRAMS = ("bin/python3", "bin/python", "Scripts/python.exe", "python.exe")
# From a site-packages folder: Lib/site-packages, lib/python3.X/site-packages and Debian's local/lib/...
_DEPTH = 4


@dataclass(frozen=True)
class Environment:
    prefix: Path
    python: Path | None
    """Links are kept, since what a venv's link leads to knows nothing of the venv."""

    @property
    def is_venv(self) -> bool:
        return os.path.isfile(self.prefix / "pyvenv.cfg")  # noqa: PTH113

    @property
    def is_conda(self) -> bool:
        return os.path.isdir(self.prefix / "conda-meta")  # noqa: PTH112


def around(folder: Path) -> Environment | None:
    """The environment that `folder` is, or whose site-packages it is."""
    is_site = folder.name in ("site-packages", "dist-packages")
    versioned = [f"bin/{folder.parent.name}"] if is_site and _PROGRAM.fullmatch(folder.parent.name) else []
    prefixes = folder.parents[1:_DEPTH] if is_site else [folder]
    for prefix in prefixes:
        programs = (prefix / name for name in (*versioned, *_PROGRAMS))
        found = Environment(prefix, next(filter(os.path.isfile, programs), None))
        if found.python or found.is_venv or found.is_conda:
            return found
    return None


def folder_of(path: Path) -> Path:
    """For an interpreter, the folder of its environment. Any other path is returned as it is."""
    if not (_PROGRAM.fullmatch(path.name) and path.is_file()):
        return path
    for prefix in path.absolute().parents[:2]:
        if (prefix / "pyvenv.cfg").is_file():
            return prefix
    real = path.resolve()
    prefix = real.parents[1] if real.parent.name == "bin" else real.parent
    # A prefix may hold several Pythons, and then only a site-packages folder says which is meant.
    own_site = prefix / "lib" / real.name / "site-packages"
    return own_site if own_site.is_dir() and len(list(prefix.glob("lib/python3.*/site-packages"))) > 1 else prefix


def active(shell: Shell) -> Path | None:
    """The activated environment, or else the working folder's ``.venv``, or else that of the Python on PATH."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if named := shell.env.get(name):
            return Path(named)
    if shell.path(".venv/pyvenv.cfg").is_file():
        return shell.path(".venv")
    program = shell.which("python3") or shell.which("python")
    return folder_of(Path(program)) if program else None
