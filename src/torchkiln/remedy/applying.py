"""Carry steps out in an environment."""

import subprocess
import sys
from collections.abc import Sequence

from uv import find_uv_bin

from torchkiln.audit.findings import Step
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError


def is_automatic(step: Step) -> bool:
    """A driver needs an administrator, and a variable has to be set in the user's own shell."""
    return bool(step.command) and step.kind not in ("driver", "other")


def run(shell: Shell, command: Sequence[str]) -> None:
    """Its output is shown as it comes, since a build takes hours."""
    console.step(process.quote(command))
    programs = {"torchkiln": [sys.executable, "-m", "torchkiln"], "uv": [shell.which("uv") or find_uv_bin()]}
    words = [*programs.get(command[0], command[:1]), *command[1:]]
    env = {"UV_SYSTEM_CERTS": "1", **shell.env}
    with process.Child(shell, words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout
        for line in child.stdout:
            console.info(f"    {line.decode(errors='replace').rstrip()}")
        if status := child.wait():
            raise KilnError(
                f"{process.quote(command)} failed with status {status}",
                "Its output is above. Correct the cause, and run the same command.",
            )
