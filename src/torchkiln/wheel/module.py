"""A stack installed in a prefix, and the module file that puts it on a user's PATH."""

import re
from collections.abc import Sequence
from pathlib import Path

from torchkiln.cache import pypi, venvs
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.context import Context
from torchkiln.wheel.conda_package import python_of
from torchkiln.wheel.stacks import Stack

NAME = "pytorch"
FILES = "modulefiles"
"""The folder for ``module use``."""
# Lmod turns a Tcl file into Lua, and quotes little on the way, not even a space in the file's path.
# A colon would split PATH.
_UNQUOTABLE = re.compile(r"""[ :;"'`$\\{}\[\]\x00-\x1f]""")
_MODULE_NAME = re.compile(r"\w[\w.+/-]*")


def check(out: Path, needs: Sequence[str]) -> None:
    if found := _UNQUOTABLE.search(str(out)):
        raise UsageError(f"a module file cannot name {out}, which has {found[0]!r} in it", "Use another --out.")
    for name in needs:
        if not _MODULE_NAME.fullmatch(name):
            raise UsageError(f"{name!r} is not the name of a module", "Give one such as python/3.12.")


def version_of(stack: Stack) -> str:
    """Such as ``2.7.0-cpu-py3.12``. Environment Modules would read a plus sign as one of its variants."""
    return f"{(stack.torch.facts.version or '0').replace('+', '-')}-py{python_of(stack.torch)}"


def interpreter_for(ctx: Context, stack: Stack, given: Path | None) -> Path:
    torch = stack.torch
    if torch.facts.system == "windows":
        raise UsageError(f"{torch.artifact.path.name} is for Windows, which has no modules", "Use --as conda.")
    if given and not given.is_file():
        raise UsageError(f"there is no Python at {given}", "Give --python the path of an interpreter.")
    python = given or venvs.find_python(ctx, python_of(torch))
    home = ctx.env.get("HOME")
    if home and python.resolve().is_relative_to(home):
        console.warn(f"the module runs {python}, which is in your home folder; give --python one that all can read")
    return python


def prefix_for(stack: Stack, python: Path, added: Sequence[str], out: Path) -> Path:
    """Other wheels get another prefix, so that jobs which are running keep their files."""
    digest = files.digest(sorted(map(files.sha256, stack.wheels)), python, sorted(added))
    return out / NAME / f"{version_of(stack)}-{digest[:8]}"


def install(ctx: Context, stack: Stack, python: Path, added: Sequence[str], prefix: Path) -> None:
    """Make an environment that can be renamed once it has been checked."""
    console.step(f"Installing {', '.join(wheel.name for wheel in stack.wheels)}")
    remedy = "Give --python an interpreter that runs here."
    pypi.uv(ctx, "venv", "--no-project", "--relocatable", "--python", python, prefix, remedy=remedy)
    # Its users cannot write bytecode there, and a hard link would tie it to uv's cache.
    options = ["--compile-bytecode", "--link-mode=copy"]
    venvs.install(ctx, venvs.python_in(prefix), [*options, "--", *stack.wheels, *added])


def check_imports(shell: Shell, stack: Stack, prefix: Path) -> None:
    names = ["torch"]
    for extension in stack.extensions:
        found = (re.fullmatch(r"(\w+)/__init__\.py", member) for member in extension.artifact.members)
        names += [match[1] for match in found if match]
    statement = f"import {', '.join(names)}"
    done = process.run(shell, [venvs.python_in(prefix), "-I", "-c", statement], check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise KilnError(
            f"`{statement}` fails in the prefix, so no module file was written: {reason}",
            "Package it on a machine that can run it, with the modules loaded that it was built with.",
        )


def text(stack: Stack, prefix: Path, needs: Sequence[str]) -> str:
    """The module file, in Tcl, which both Lmod and Environment Modules read."""
    python = python_of(stack.torch)
    site = prefix / f"lib/python{python}/site-packages"
    held = ", ".join(f"{one.facts.name} {one.facts.version}" for one in (stack.torch, *stack.extensions))
    lines = [
        "#%Module1.0",
        "# Written by torchkiln.",
        f'module-whatis "{held}, for Python {python}"',
        f"conflict {NAME}",
        *(f"depends-on {name}" for name in needs),
        f'prepend-path PATH "{prefix / "bin"}"',
        f'prepend-path CMAKE_PREFIX_PATH "{site / "torch"}"',
        f'setenv PYTORCH_SITE_PACKAGES "{site}"',
    ]
    return "\n".join([*lines, ""])
