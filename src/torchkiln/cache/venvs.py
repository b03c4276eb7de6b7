"""Interpreters and isolated virtual environments, through uv."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from torchkiln.cache import download, holds, installed, manifest, pypi, rules
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.versions import Python, version_of

_THREADING = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
RUNNING_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}{_THREADING}"


def find_python(ctx: Context, version: str) -> Path:
    """A CPython of `version`, such as ``3.12``, or ``3.13t`` for a free-threaded one. uv fetches one that is absent."""
    if found := installed_python(ctx, version):
        return found
    if ctx.machines_tools:
        raise KilnError(f"Python {version} is not installed", f"Debian's package is python{version}-dev.")
    if ctx.offline:
        raise rules.Absent([f"Python {version}"])
    console.step(f"Fetching Python {version}")
    remedy = (
        "Check the network; UV_PYTHON_INSTALL_MIRROR selects a mirror. "
        "Or install that Python with its headers, or choose another with --python."
    )
    pypi.uv(ctx, "python", "install", "--no-bin", "--no-registry", version, remedy=remedy, pythons=True)
    if found := installed_python(ctx, version):
        return found
    raise KilnError(f"uv has installed Python {version}, and does not find it", "Check UV_PYTHON_PREFERENCE.")


def installed_python(shell: Shell, version: str) -> Path | None:
    if version == RUNNING_VERSION:
        return Path(getattr(sys, "_base_executable", sys.executable))
    wanted = Python.of(version)
    pyenv = Path(shell.env.get("PYENV_ROOT", shell.home / ".pyenv"))
    named = pyenv.glob(f"versions/{wanted.version}.*/bin/python{version}")
    # A free-threaded Python also goes by the name without the t.
    if found := [path for path in named if not path.with_name(f"{path.name}t").exists()]:
        return max(found, key=lambda path: version_of(path.parents[1].name))
    request = version if wanted.free_threaded else f"{version}+gil"
    result = process.run(shell, [find_uv_bin(), "python", "find", "--system", "--no-project", request], check=False)
    return None if result.returncode else Path(result.stdout.strip())


def scripts_dir(venv: Path) -> Path:
    return venv / ("Scripts" if os.name == "nt" else "bin")


def python_in(venv: Path) -> Path:
    return scripts_dir(venv) / ("python.exe" if os.name == "nt" else "python")


def create(ctx: Context, venv: Path, python: Path) -> Path:
    """Make a new, empty environment at `venv`, replacing any there, and return its interpreter."""
    holds.hold(ctx)
    shutil.rmtree(venv, ignore_errors=True)
    pypi.uv(ctx, "venv", "--no-project", "--python", python, venv)
    if ctx.machines_tools:
        installed.of(ctx, python).lend_to(ctx, python_in(venv))
    return python_in(venv)


def install(ctx: Context, python: Path, arguments: Sequence[str | Path]) -> None:
    """``pip install`` into the environment of `python`.

    Offline or under a lock, only fetched wheels are used, and uv holds each that it takes to its checksum.
    An environment that has the machine's packages gets only the files among `arguments`.
    """
    holds.hold(ctx)
    if ctx.machines_tools and installed.are_lent_to(ctx, python):
        _install_beside_the_machines(ctx, python, arguments)
        return
    if not (ctx.lock or ctx.offline):
        pypi.uv(ctx, "pip", "install", "--python", python, *arguments, remedy=pypi.INDEX_REMEDY)
        return
    holds.hold(ctx, pypi.folder(ctx))
    wheels = pypi.on_record(ctx)
    links = (f'<a href="{wheel.as_uri()}#sha256={sha256}">{wheel.name}</a>\n' for wheel, sha256 in wheels.items())
    with download.scratch_folder(ctx) as scratch:
        page = scratch / "wheels.html"
        page.write_text("".join(links), "utf-8")
        _install_files(ctx, python, "--find-links", page, *arguments)


def _install_beside_the_machines(ctx: Context, python: Path, arguments: Sequence[str | Path]) -> None:
    wheels = [word for word in arguments if isinstance(word, Path)]
    requirements = [word for word in arguments if isinstance(word, str) and not word.startswith("-")]
    installed.of(ctx, python).require(requirements)
    if wheels:
        _install_files(ctx, python, "--no-deps", *wheels)


def _install_files(ctx: Context, python: Path, *arguments: str | Path) -> None:
    # uv's own configuration could name more folders of wheels, which have no checksums.
    only_these = ("--offline", "--no-index", "--no-cache", "--no-config")
    pypi.uv(ctx, "pip", "install", "--python", python, *only_these, *arguments, remedy=rules.FETCH_REMEDY)


def ensure(ctx: Context, venv: Path, python: Path, requirements: Sequence[str]) -> Path:
    """An environment at `venv` with `requirements`, made anew if they changed or it is damaged.

    Return its interpreter. The caller sees to it that no other process is using the environment.
    """
    wheels = wheels_for(ctx, python, requirements)
    key = files.digest(venv.absolute(), python, requirements, wheels and list(map(files.sha256, wheels)))
    if ctx.machines_tools:
        key = files.digest(key, installed.of(ctx, python))
    fault = manifest.fault(venv, key, remember=True)
    if fault or not python_in(venv).exists():
        if venv.is_dir() and fault:
            console.step(f"Making {venv} again: {fault}")
        manifest.path_of(venv).unlink(missing_ok=True)
        if wheels:
            _install_files(ctx, create(ctx, venv, python), "--no-deps", *wheels)
        else:  # Hard links would carry damage back into uv's cache.
            install(ctx, create(ctx, venv, python), ["--link-mode=copy", "--", *requirements])
        manifest.seal(venv, key)
    for bytecode in list(venv.rglob(manifest.BYTECODE)):  # No manifest vouches for it.
        shutil.rmtree(bytecode)
    return python_in(venv)


def wheels_for(ctx: Context, python: Path, requirements: Sequence[str]) -> list[Path] | None:
    """The files that `ensure` installs, fetched and verified.

    None if uv must fetch for itself: it can build a package that has no wheel, and it knows more kinds of login.
    None, too, if the packages are the machine's.
    """
    if ctx.machines_tools:
        return None
    try:
        return pypi.obtain(ctx, pypi.Wanted(python, tuple(requirements)))
    except (pypi.NoWheel, download.LoginRefused):
        if ctx.lock or ctx.offline:
            raise
        return None


def as_locked(ctx: Context, requirements: Sequence[str], foreign: Sequence[str]) -> Sequence[str]:
    """Under a lock, the exact versions that `requirements` stand for with uv's options `foreign`."""
    return pypi.pins(pypi.packages_of(ctx, for_platform(ctx, requirements, foreign))) if ctx.lock else requirements


def for_platform(ctx: Context, requirements: Sequence[str], foreign: Sequence[str]) -> pypi.Wanted:
    return pypi.Wanted(find_python(ctx, RUNNING_VERSION), tuple(requirements), tuple(foreign))


def check(shell: Shell, python: Path) -> list[str]:
    """What ``pip check`` objects to."""
    result = process.run(shell, [find_uv_bin(), "pip", "check", "--color=never", "--python", python], check=False)
    lines = [line for line in result.stderr.splitlines() if line.startswith(("The package", "error"))]
    return lines if result.returncode else []
