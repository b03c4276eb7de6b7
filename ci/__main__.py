"""``python -m ci [STEP]`` runs one step of a workflow. The step may also be named in ``KILN_STEP``."""

import sys
from collections.abc import Callable
from functools import partial

from ci import checks, release, steps
from torchkiln.core import console
from torchkiln.errors import KilnError, unknown

STEPS: dict[str, Callable[[], int]] = {
    "plan": steps.plan,
    "summary": checks.summary,
    **{name: partial(steps.run, name) for name in steps.STEPS},
    "gather": release.gather,
    "publish": release.publish,
}


def main(argv: list[str]) -> int:
    try:
        name = argv[0] if argv else steps.setting("STEP")
        if name not in STEPS:
            raise unknown("step", name, STEPS)
        return STEPS[name]()
    except KilnError as problem:
        console.error(problem.message, problem.remedy)
        return problem.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
