"""The whole audit of a wheel, beside auditwheel and beside merely inflating it."""

import argparse
import sys
from pathlib import Path

from benchmarks import corpus, measure
from torchkiln.cli import add_format, positive
from torchkiln.core import console
from torchkiln.core.units import format_size

OURS, PEER = "torchkiln audit", "auditwheel show"
MODULES = {OURS: ("torchkiln", "audit"), PEER: ("auditwheel", "show"), "python -m zipfile -t": ("zipfile", "-t")}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- audit", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="default: PyTorch 2.14.1 for x86_64 with CUDA")
    parser.add_argument("--rounds", type=positive, default=3, help="the cheapest of so many runs counts")
    add_format(parser)
    arguments = parser.parse_args(argv)
    wheel = arguments.wheel or next(
        corpus.fetch(row["file"])
        for row in corpus.rows()
        if row["file"].startswith("torch-2.14.1") and row["file"].endswith("x86_64.whl")
    )
    rounds = [
        {
            name: measure.cost([sys.executable, "-m", *words, wheel], statuses=(0, 1) if name == OURS else (0,))
            for name, words in MODULES.items()
        }
        for _ in range(arguments.rounds)
    ]
    costs = {name: min(one[name] for one in rounds) for name in MODULES}
    speedup = round(costs[PEER].cpu_seconds / costs[OURS].cpu_seconds, 2)
    if arguments.format == "json":
        listed = {name: cost._asdict() for name, cost in costs.items()}
        console.print_json({"wheel": wheel.name, "machine": measure.machine(), "costs": listed, "speedup": speedup})
    else:
        rows = [(name, f"{c.cpu_seconds:.1f}", format_size(c.peak_bytes)) for name, c in costs.items()]
        console.print_text(console.table((wheel.name, "CPU seconds", "peak memory"), rows))
        console.print_text(f"speedup {speedup} over {PEER}, on {measure.machine()}")
    return 0
