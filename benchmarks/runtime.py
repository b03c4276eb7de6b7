"""A few operators, a training step and the import, in our wheel and in the official one."""

import argparse
import json
from pathlib import Path

from benchmarks import measure, pair
from torchkiln.cli import positive
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.verify import installation

CASES = Path(__file__).with_name("runtime_cases.py")


def _round(installed: installation.Installation) -> dict[str, float]:
    # The import is timed with its bytecode cached.
    env = {**installed.env, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    seconds = json.loads(process.run(Shell.here(), [installed.python, CASES], env=env).stdout)
    return seconds | {"import torch": measure.cost([installed.python, "-c", "import torch"], env=env).cpu_seconds}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- runtime", description=__doc__)
    pair.add_arguments(parser)
    parser.add_argument("--rounds", type=positive, default=5, help="the fastest of so many, taken in turns, counts")
    arguments = parser.parse_args(argv)
    with pair.installed(arguments) as both:
        rounds = [list(map(_round, both)) for _ in range(arguments.rounds)]
    best = {name: [min(one[side][name] for one in rounds) for side in (0, 1)] for name in rounds[0][0]}
    if arguments.format == "json":
        cases = {name: {"ours": ours, "peer": peer} for name, (ours, peer) in best.items()}
        console.print_json({"wheels": [one.name for one in both], "machine": measure.machine(), "seconds": cases})
    else:
        rows = [(name, f"{a * 1e3:.3f}", f"{b * 1e3:.3f}", f"{a / b:.2f}") for name, (a, b) in best.items()]
        console.print_text(console.table(("CPU time, one thread", "ours, ms", "peer, ms", "ratio"), rows))
    return 0
