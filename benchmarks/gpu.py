"""On a GPU: a short training, whose losses must agree with the peer's, and the time of some kernels in both."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import pair
from torchkiln.cli import positive
from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.verify import installation

CASES = Path(__file__).with_name("gpu_cases.py")
# Two releases add in different orders, and each step of training enlarges the difference.
TOLERANCES = {"float64": 1e-8, "float32": 1e-2}


def largest_difference(ours: Sequence[float], peer: Sequence[float]) -> float:
    """The largest relative difference of two series of losses. It is infinite if one has a loss that is no number."""
    differences = [abs(a - b) / b for a, b in zip(ours, peer, strict=True)]
    return max(differences) if all(map(math.isfinite, differences)) else math.inf


def _round(installed: installation.Installation) -> Any:
    return json.loads(process.run(Shell.here(), [installed.python, CASES], env=installed.env).stdout)


def fastest(rounds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One side's first round, with each case's least time: a GPU's clock varies by a few percent between rounds."""
    names = rounds[0]["microseconds"]
    return rounds[0] | {"microseconds": {name: min(one["microseconds"][name] for one in rounds) for name in names}}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- gpu", description=__doc__)
    pair.add_arguments(parser)
    parser.add_argument("--rounds", type=positive, default=3, help="the fastest of so many, taken in turns, counts")
    arguments = parser.parse_args(argv)
    with pair.installed(arguments) as both:
        rounds = [list(map(_round, both)) for _ in range(arguments.rounds)]
    ours, peer = map(fastest, zip(*rounds, strict=True))
    apart = {name: largest_difference(ours["losses"][name], peer["losses"][name]) for name in TOLERANCES}
    passed = all(apart[name] <= tolerance for name, tolerance in TOLERANCES.items())
    if arguments.format == "json":
        console.print_json({"ours": ours, "peer": peer, "loss_differences": apart, "passed": passed})
        return int(not passed)
    console.print_text(f"torch {ours['torch']} against {peer['torch']}, on {ours['gpu']}\n")
    rows = [
        (name, f"{mine[0]:.6f}", f"{mine[-1]:.6f}", f"{peer['losses'][name][-1]:.6f}", f"{apart[name]:.1e}")
        for name, mine in ours["losses"].items()
    ]
    console.print_text(console.table(("training", "first loss", "last", "the peer's last", "largest difference"), rows))
    times = [(name, mine, peer["microseconds"][name]) for name, mine in ours["microseconds"].items()]
    rows = [(name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}") for name, a, b in times]
    console.print_text("\n" + console.table(("GPU time", "ours, µs", "peer, µs", "ratio"), rows))
    console.print_text("\nPASS: the losses agree" if passed else "\nFAIL: the losses differ")
    return int(not passed)
