"""Interpreters and isolated virtual environments, through uv."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from torchkiln.catalog.manylinux import numbers
from torchkiln.core import _ambient, process
from torchkiln.errors import KilnError

RUNNING_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def _uv(*arguments: str | Path, remedy: str | None = None) -> str:
    # The system's certificates serve company mirrors; uv's own list would not.
    env = {"UV_SYSTEM_CERTS": "1", "UV_PYTHON_DOWNLOADS": "never", **_ambient.env()}
    if "PIP_INDEX_URL" in env:
        env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
    return process.run([find_uv_bin(), "--quiet", *arguments], env=env, remedy=remedy).stdout


def find_python(version: str) -> Path:
    """An installed CPython of `version`, such as ``3.12``."""
    if version == RUNNING_VERSION:
        return Path(getattr(sys, "_base_executable", sys.executable))
    pyenv = Path(_ambient.env().get("PYENV_ROOT", Path.home() / ".pyenv"))
    if found := list(pyenv.glob(f"versions/{version}.*/bin/python{version}")):
        return max(found, key=lambda path: numbers(path.parents[1].name))
    result = process.run([find_uv_bin(), "python", "find", "--system", "--no-project", version], check=False)
    if result.returncode:
        raise KilnError(
            f"Python {version} is not installed",
            f"Install it with its headers (uv python install {version}), or choose another with --python.",
        )
    return Path(result.stdout.strip())


def scripts_dir(venv: Path) -> Path:
    return venv / ("Scripts" if os.name == "nt" else "bin")


def python_in(venv: Path) -> Path:
    return scripts_dir(venv) / ("python.exe" if os.name == "nt" else "python")


def create(venv: Path, python: Path) -> Path:
    """Make a new, empty environment at `venv`, replacing any there, and return its interpreter."""
    shutil.rmtree(venv, ignore_errors=True)
    _uv("venv", "--no-project", "--python", python, venv)
    return python_in(venv)


def install(python: Path, arguments: Sequence[str | Path]) -> None:
    """``pip install`` into the environment of `python`."""
    remedy = "Check that the package index can be reached; UV_DEFAULT_INDEX or PIP_INDEX_URL selects a mirror."
    _uv("pip", "install", "--python", python, *arguments, remedy=remedy)


def check(python: Path) -> list[str]:
    """What ``pip check`` objects to."""
    result = process.run([find_uv_bin(), "pip", "check", "--color=never", "--python", python], check=False)
    lines = [line for line in result.stderr.splitlines() if line.startswith(("The package", "error"))]
    return lines if result.returncode else []
