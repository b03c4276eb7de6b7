"""Tasks for invoke. Each runs a torchkiln command, with whatever follows ``--`` added to it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task, task

from ci import checkout, signals


def run(*arguments: str) -> None:
    """Run torchkiln with no shell between, and pass its exit status on."""
    try:
        python = checkout.own_python()
    except subprocess.CalledProcessError as failure:
        raise Exit("error: cannot install torchkiln\nremedy: Check the package index, then try again.") from failure
    with subprocess.Popen([python, "-m", "torchkiln", *arguments], env=os.environ | signals.launcher_env()) as child:
        # torchkiln needs a moment to save its state. On Windows Ctrl-C reaches it by itself, and terminate() kills.
        signals.on_stop(lambda *_: None if os.name == "nt" else child.terminate())
    if child.returncode:
        raise Exit(code=child.returncode)


def remainder(context: Context) -> list[str]:
    """The words after ``--``. Invoke joins them with spaces, which would split a path that holds one."""
    return sys.argv[sys.argv.index("--") + 1 :] if context.remainder else []


@task(
    iterable=["artifact", "expect", "gpu"],
    auto_shortflags=False,
    help={
        "artifact": "A wheel, conda package, libtorch archive or tree; may repeat. Default: the last build.",
        "target": "Judge against this target.",
        "expect": "KEY=VALUE that the artifact must meet; may repeat.",
        "gpu": "A GPU that the artifact must serve; may repeat.",
        "strict": "Fail on warnings too.",
        "format": "text, json, markdown or html.",
    },
)
def audit(
    context: Context,
    artifact: Sequence[str] = (),
    target: str = "",
    expect: Sequence[str] = (),
    gpu: Sequence[str] = (),
    strict: bool = False,
    format: str = "text",
) -> None:
    """Audit what was last built, or each --artifact."""
    run(
        "audit",
        *artifact,
        *remainder(context),
        *([f"--target={target}"] if target else []),
        *(f"--expect={value}" for value in expect),
        *(f"--gpu={name}" for name in gpu),
        *(["--strict"] if strict else []),
        *([f"--format={format}"] if format != "text" else []),
    )


def add_task(name: str, summary: str, *command: str) -> None:
    def forward(context: Context) -> None:
        run(*command, *remainder(context))

    forward.__doc__ = summary
    namespace.add_task(Task(forward), name.replace(".", "-"))  # To invoke, a dot separates collections.


namespace = Collection(audit)
add_task("torchkiln", "Run any command: invoke torchkiln -- diff OLD NEW")
for _target in checkout.target_names(Path.cwd()):
    for _stage, (_summary, _command) in checkout.STAGES.items():
        add_task(f"{_stage}-{_target}", f"{_summary}: {_target}.", *_command, _target)
