"""The tree's PEP 517 back end: what it needs, and its way to a configured build folder and to a raw wheel.

It runs in an environment whose path never changes, so that no build command does.
"""

import os
import re
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from pyproject_hooks import BuildBackendHookCaller

from torchkiln.build import no_network
from torchkiln.build.workspace import Workspace
from torchkiln.cache import folders, venvs
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.core.tables import read_toml
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.toolchains import tables
from torchkiln.toolchain import failures

_SCIKIT_BUILD = "scikit_build_core.build"
# Older trees import pkg_resources and distutils' commands, which later versions of setuptools lack.
_SETUPTOOLS = ("setuptools>=77,<80", "numpy", "pyyaml", "typing-extensions")
# The toolchain's own are used.
_TOOLS = re.compile(r"(cmake|ninja)\b(?!-)", re.IGNORECASE)
_SUFFIX = "SETUPTOOLS_EXT_SUFFIX"
# In a cross build, 2.13's setup.py would pack only a module that is named for the running Python.
_AS_THE_TARGET = f"""
import os, runpy, sys, sysconfig
sysconfig.get_config_vars()["EXT_SUFFIX"] = os.environ["{_SUFFIX}"]
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# NNPACK is told that six lies in the environment's own folder.
_BRING_SIX = """
import os, six, sysconfig
link = os.path.join(sysconfig.get_path("purelib"), "six.py")
os.path.exists(link) or os.symlink(six.__file__, link)
"""
Settings = Mapping[str, str | list[str]]

_HEADERS = "import sysconfig as s; print(s.get_path('include')); print(s.get_config_var('MULTIARCH') or '-')"
Strings = Mapping[str, str]
_NOTHING = "torchkiln_nothing"
# What setup.py asks Python before it calls CMake. Older trees take these under other names.
_ASK_PYTHON = """
import numpy, sysconfig
print(sysconfig.get_path("include"), numpy.get_include(), sysconfig.get_path("purelib"), sep="\\n")
"""


def _build_system(source: Path) -> dict[str, Any]:
    path = source / "pyproject.toml"
    system: dict[str, Any] = (read_toml(path) if path.is_file() else {}).get("build-system", {})
    return system


def name_of(source: Path) -> str:
    """The PEP 517 back end that the tree names, or the one that the standard gives a tree that names none."""
    return str(_build_system(source).get("build-backend", "setuptools.build_meta:__legacy__"))


def uses_scikit_build(source: Path) -> bool:
    """Releases before 2.14 use setuptools, unless a patch has changed that."""
    return name_of(source) == _SCIKIT_BUILD


def requirements(ctx: Context, source: Path) -> list[str]:
    """What the build's environment holds. NNPACK would download six while it configures."""
    listed = [line for line in _build_system(source).get("requires", []) if not _TOOLS.match(line)]
    if ctx.machines_tools:
        return [*of_any_version(uses_scikit_build(source)), *listed]
    return [*(tables().backend if uses_scikit_build(source) else _SETUPTOOLS), *listed, "six"]


def of_any_version(scikit_build: bool) -> list[str]:
    """What a machine must have for a back end. Our pins do not hold for it; the tree's own limits do."""
    if scikit_build:
        return ["scikit-build-core>=1.0", "numpy", "pyyaml", "typing-extensions", "six"]
    return ["setuptools", "wheel", "numpy", "pyyaml", "typing-extensions", "six"]


def run_logged(shell: Shell, command: process.Command, cwd: Path, env: Mapping[str, str], log: Path) -> None:
    status = process.run_logged(shell, command, log, cwd=cwd, env=env)
    no_network.check(log)
    if status:
        raise failures.explain(f"the {log.stem} step", log.read_text("utf-8", "replace"), log)


def call_backend(
    shell: Shell,
    workspace: Workspace,
    tree: Path,
    settings: Mapping[str, str | list[str]],
    env: Mapping[str, str],
    log: Path,
    runner: Callable[[Shell, process.Command, Path, Mapping[str, str], Path], None] = run_logged,
) -> Path:
    """Have the back end of `tree` build a wheel, with its output in `log`."""
    out = workspace.root / "raw"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        as_target = ["-c", _AS_THE_TARGET] if _SUFFIX in env else []
        runner(shell, [cmd[0], "-u", "-s", *as_target, *cmd[1:]], tree, {**env, **(extra_environ or {})}, log)

    python = str(venvs.python_in(workspace.venv))
    hooks = BuildBackendHookCaller(str(tree), name_of(tree), runner=run, python_executable=python)
    with warnings.catch_warnings(action="ignore"):  # The back end's warnings are for the tree's authors.
        return out / hooks.build_wheel(str(out), settings)


def ensure_venv(ctx: Context, workspace: Workspace, python: Path) -> None:
    interpreter = venvs.ensure(ctx, workspace.venv, python, requirements(ctx, workspace.source))
    if ctx.machines_tools:
        process.run(ctx, [interpreter, "-I", "-B", "-c", _BRING_SIX])


def include_dir(shell: Shell, python: Path) -> tuple[Path, str]:
    """The folder of Python's headers, and the name of the one for this processor."""
    folder, multiarch = process.run(shell, [python, "-I", "-c", _HEADERS]).stdout.splitlines()
    if not Path(folder, "Python.h").is_file():
        raise KilnError(f"{python} has no Python.h", "Install its headers, such as Debian's python3-dev.")
    return Path(folder), multiarch


def header_env(ctx: Context, python: Path) -> dict[str, str]:
    """Debian keeps one of Python's headers where a compiler with its own sysroot does not look."""
    include, multiarch = include_dir(ctx, python)
    real = include.parent / multiarch / include.name / "pyconfig.h"
    if not real.is_file():
        return {}
    shim = ctx.cache_dir / "toolchains" / "python-headers"
    files.write_if_changed(shim / real.relative_to(include.parent), real.read_bytes())
    return {"CPATH": str(shim)}


def _run_scikit_build(
    shell: Shell, workspace: Workspace, settings: Settings, env: Mapping[str, str], log: Path
) -> Path:
    """Run scikit-build-core once, with its output in `log`, and return the wheel that it made."""
    return call_backend(shell, workspace, workspace.source, {"build-dir": str(workspace.build), **settings}, env, log)


class Backend(Protocol):
    def configure(self, shell: Shell, workspace: Workspace, defines: Strings, env: Strings, log: Path) -> None: ...

    def build_wheel(
        self, shell: Shell, workspace: Workspace, defines: Strings, env: Strings, log: Path, jobs: int
    ) -> Path: ...


def of(source: Path) -> Backend:
    return _ScikitBuild() if uses_scikit_build(source) else _Setuptools()


def scikit_build_settings(defines: Strings) -> dict[str, str | list[str]]:
    listed = {f"cmake.define.{name}": value for name, value in defines.items() if name != "CMAKE_BUILD_TYPE"}
    return {"cmake.build-type": defines.get("CMAKE_BUILD_TYPE", "Release"), **listed}


class _ScikitBuild:
    def configure(self, shell: Shell, workspace: Workspace, defines: Strings, env: Strings, log: Path) -> None:
        """scikit-build-core cannot stop after configuring, but it can build a target that does nothing."""
        nothing = {"build.targets": [_NOTHING], "install.components": [_NOTHING]}
        _run_scikit_build(shell, workspace, scikit_build_settings(defines) | nothing, env, log).unlink()

    def build_wheel(
        self, shell: Shell, workspace: Workspace, defines: Strings, env: Strings, log: Path, jobs: int
    ) -> Path:
        settings = scikit_build_settings(defines) | {"build.tool-args": [f"-j{jobs}"]}
        return _run_scikit_build(shell, workspace, settings, env, log)


class _Setuptools:
    """CMake is called as ``setup.py`` would call it. ``setup.py`` then finds all compiled, and only packages.

    It packages whatever lies in its tree, so it gets a fresh copy each time, into which CMake installs.
    """

    def configure(self, shell: Shell, workspace: Workspace, defines: Strings, env: Strings, log: Path) -> None:
        python = venvs.python_in(workspace.venv)
        said = process.run(shell, [python, "-I", "-c", _ASK_PYTHON], env=env).stdout
        headers, numpy_headers, packages = said.splitlines()
        prefixes = [defines.get("CMAKE_PREFIX_PATH"), Path(packages).as_posix()]
        everything = {
            "BUILD_PYTHON": "ON",
            "CMAKE_BUILD_TYPE": "Release",
            **dict.fromkeys(("NUMPY_INCLUDE_DIR", "Python_NumPy_INCLUDE_DIR"), Path(numpy_headers).as_posix()),
            "PYTHON_INCLUDE_DIR": defines.get("Python_INCLUDE_DIR", Path(headers).as_posix()),
            "TORCH_BUILD_VERSION": env["PYTORCH_BUILD_VERSION"],
            **dict.fromkeys(("Python_EXECUTABLE", "Python3_EXECUTABLE", "PYTHON_EXECUTABLE"), str(python)),
            **defines,
            "CMAKE_INSTALL_PREFIX": (_staging(workspace) / "torch").as_posix(),
            "CMAKE_PREFIX_PATH": ";".join(filter(None, prefixes)),
        }
        options = [f"-D{name}={value}" for name, value in everything.items()]
        folders = ["-S", str(workspace.source), "-B", str(workspace.build)]
        run_logged(
            shell, [env["CMAKE_EXECUTABLE"], "--no-warn-unused-cli", *folders, *options], workspace.root, env, log
        )

    def build_wheel(
        self, shell: Shell, workspace: Workspace, defines: Strings, env: Strings, log: Path, jobs: int
    ) -> Path:
        tree = _staging(workspace)
        folders.remove_tree(tree)
        # Some of the installed files go into the source folder, so the copy is made after that.
        install = [env["CMAKE_EXECUTABLE"], "--install", str(workspace.build)]
        run_logged(shell, install, workspace.root, env, log.with_name("install.log"))
        shutil.copytree(workspace.source, tree, symlinks=True, dirs_exist_ok=True)
        forestall_nccl(tree)
        for earlier in (path for kind in ("bdist", "lib", "temp") for path in workspace.build.glob(f"{kind}.*-*")):
            folders.remove_tree(earlier)
        _link_folder(shell, tree / "build", workspace.build)
        try:
            return call_backend(shell, workspace, tree, {}, _beside(env, _for_setup_py(defines, jobs)), log)
        finally:
            folders.remove_tree(tree)


def _staging(workspace: Workspace) -> Path:
    return workspace.root / "stage"


def forestall_nccl(tree: Path) -> None:
    """Even for a CPU build, 2.7 reads a pin that tarballs lack, and then clones NCCL unless its folder exists."""
    (tree / "third_party" / "nccl").mkdir(parents=True, exist_ok=True)
    for pin in (tree / ".ci/docker/ci_commit_pins" / name for name in ("nccl-cu11.txt", "nccl-cu12.txt")):
        if not pin.exists():
            files.write_if_changed(pin, "unused\n")


def _beside(env: Strings, added: Strings) -> dict[str, str]:
    """`env` with `added`, in the form from which ``hook.cmake`` restores it."""
    checked = {f"TORCHKILN_CHECKED_{name}": env[name] for name in added if name in env}
    return {**env, **added, **checked, "TORCHKILN_FOR_SETUP_PY": ";".join(added)}


def _link_folder(shell: Shell, link: Path, target: Path) -> None:
    if os.name == "nt":  # A junction needs no privilege, where a symbolic link does.
        process.run(shell, ["cmd.exe", "/d", "/c", "mklink", "/j", link, target])
    else:
        link.symlink_to(target)


def _for_setup_py(defines: Strings, jobs: int) -> dict[str, str]:
    """setup.py compiles one small module itself. Its check of the submodules is left out, as ours has run."""
    env = {"DISTUTILS_USE_SDK": "1", "MAX_JOBS": str(jobs), "USE_SYSTEM_LIBS": "1", "USE_SYSTEM_NCCL": "1"}
    if compiler := defines.get("CMAKE_C_COMPILER"):
        cxx = defines.get("CMAKE_CXX_COMPILER", compiler)
        env |= {
            "CC": process.quote([compiler]),
            "CXX": process.quote([cxx]),
            "LDFLAGS": defines.get("CMAKE_MODULE_LINKER_FLAGS", ""),
        }
    return env
