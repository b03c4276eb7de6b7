"""scikit-build-core, in an environment whose path never changes, so that no build command does."""

import json
import shutil
import subprocess
import tomllib
from collections.abc import Mapping
from pathlib import Path

from torchkiln import files, process, venvs
from torchkiln.build import failures
from torchkiln.build.parts import tables
from torchkiln.build.workspace import Workspace
from torchkiln.errors import KilnError

Settings = Mapping[str, str | list[str]]

_CALL = (
    "import json, sys, scikit_build_core.build as backend\n"
    "with open(sys.argv[2], encoding='utf-8') as settings: backend.build_wheel(sys.argv[1], json.load(settings))"
)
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
    listed = out / "settings.json"
    listed.write_text(json.dumps({"build-dir": str(workspace.build), **settings}), encoding="utf-8")
    command: process.Command = [venvs.python_in(workspace.venv), "-u", "-s", "-c", _CALL, out, listed]
    with (
        log.open("wb") as stream,
        subprocess.Popen(
            command, cwd=workspace.source, env=env, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
        ) as child,
    ):
        try:
            child.wait()
        except BaseException:
            process.kill_tree(child.pid)
            raise
    if child.returncode:
        raise failures.explain(f"the {log.stem} step", log.read_text("utf-8", "replace"), log)
    return next(out.glob("*.whl"))
