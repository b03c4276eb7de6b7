"""``python -m ci [STEP]`` runs one step of a workflow. The step may also be named in ``KILN_STEP``."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ci import checks, choices, machine, matrices, release, steps
from torchkiln.core import console
from torchkiln.errors import KilnError, unknown

STEPS: dict[str, Callable[[], int]] = {
    "plan": matrices.plan,
    "canary": matrices.canary,
    "prepare": machine.prepare,
    "summary": checks.summary,
    **{name: partial(steps.run, name) for name in steps.STEPS},
    "gather": release.gather,
    "publish": release.publish,
}


def main(argv: list[str]) -> int:
    if os.name == "nt":  # The usual folder is too deep for upstream's object files.
        os.environ.setdefault("TORCHKILN_CACHE", f"{Path.cwd().drive}\\k")
    try:
        name = argv[0] if argv else choices.setting("STEP")
        if name not in STEPS:
            raise unknown("step", name, STEPS)
        return STEPS[name]()
    except KilnError as problem:
        console.error(problem.message, problem.remedy)
        return problem.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
