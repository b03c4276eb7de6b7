"""scikit-build-core, in an environment whose path never changes, so that no build command does."""

import json
import shutil
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyproject_hooks import BuildBackendHookCaller

from torchkiln.build.workspace import Workspace
from torchkiln.catalog.toolchains import tables
from torchkiln.core import files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import venvs
from torchkiln.toolchain import failures

Settings = Mapping[str, str | list[str]]

_BACKEND = "scikit_build_core.build"
_HEADERS = "import sysconfig as s; print(s.get_path('include')); print(s.get_config_var('MULTIARCH') or '-')"


def ensure_venv(workspace: Workspace, python: Path) -> None:
    project = tomllib.loads(files.read_text(workspace.source / "pyproject.toml"))
    requirements = [tables().backend, *project["build-system"].get("requires", [])]
    stamp, wanted = workspace.venv / "torchkiln-installed", json.dumps([str(python), requirements])
    if not (stamp.is_file() and files.read_text(stamp) == wanted and venvs.python_in(workspace.venv).exists()):
        venvs.install(venvs.create(workspace.venv, python), ["--", *requirements])
        files.write_if_changed(stamp, wanted)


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
    """Run the backend once, with its output in `log`, and return the wheel that it made."""
    out = workspace.root / "raw"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        command, whole_env = [cmd[0], "-u", "-s", *cmd[1:]], {**env, **(extra_environ or {})}
        with (
            log.open("wb") as stream,
            subprocess.Popen(
                command, cwd=cwd, env=whole_env, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            ) as child,
        ):
            try:
                child.wait()
            except BaseException:
                process.kill_tree(child.pid)
                raise
        if child.returncode:
            raise failures.explain(f"the {log.stem} step", log.read_text("utf-8", "replace"), log)

    python = str(venvs.python_in(workspace.venv))
    hooks = BuildBackendHookCaller(str(workspace.source), _BACKEND, runner=run, python_executable=python)
    return out / hooks.build_wheel(str(out), {"build-dir": str(workspace.build), **settings})
