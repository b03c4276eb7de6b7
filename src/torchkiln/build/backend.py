"""The tree's build back end, in an environment whose path never changes, so that no build command does."""

from collections.abc import Mapping
from pathlib import Path

from torchkiln.build import _pep517
from torchkiln.build.workspace import Workspace
from torchkiln.core import files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import venvs

Settings = Mapping[str, str | list[str]]

_HEADERS = "import sysconfig as s; print(s.get_path('include')); print(s.get_config_var('MULTIARCH') or '-')"


def ensure_venv(workspace: Workspace, python: Path) -> None:
    venvs.ensure(workspace.venv, python, _pep517.requirements(workspace.source))


def include_dir(python: Path) -> tuple[Path, str]:
    """The folder of Python's headers, and the name of the one for this processor."""
    folder, multiarch = process.run([python, "-I", "-c", _HEADERS]).stdout.splitlines()
    if not Path(folder, "Python.h").is_file():
        raise KilnError(f"{python} has no Python.h", "Install its headers, such as Debian's python3-dev.")
    return Path(folder), multiarch


def header_env(python: Path) -> dict[str, str]:
    """Debian keeps one of Python's headers where a compiler with its own sysroot does not look."""
    include, multiarch = include_dir(python)
    real = include.parent / multiarch / include.name / "pyconfig.h"
    if not real.is_file():
        return {}
    shim = files.cache_dir() / "toolchains" / "python-headers"
    files.write_if_changed(shim / real.relative_to(include.parent), real.read_bytes())
    return {"CPATH": str(shim)}


def build_wheel(workspace: Workspace, settings: Settings, env: Mapping[str, str], log: Path) -> Path:
    """Run scikit-build-core once, with its output in `log`, and return the wheel that it made."""
    return _pep517.call(workspace, workspace.source, {"build-dir": str(workspace.build), **settings}, env, log)
