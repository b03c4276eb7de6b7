"""The audit of a whole environment, beside importing its packages: the other way to learn whether they load."""

import argparse
import sys
from pathlib import Path

from benchmarks import measure
from torchkiln import api
from torchkiln.cache import venvs
from torchkiln.cli import add_format, positive
from torchkiln.core import console
from torchkiln.core.units import format_size

STACK = ("torch==2.6.0", "torchvision==0.21.0", "torchaudio==2.6.0")
OTHERS = ("scipy", "pandas", "scikit-learn", "pyarrow", "opencv-python-headless", "numba")
OURS, LIMIT_SECONDS = "torchkiln audit", 5


def main(argv: list[str]) -> int:
    ctx = api.load()
    parser = argparse.ArgumentParser(prog="nox -s bench -- environment", description=__doc__)
    parser.add_argument("venv", type=Path, help="if it does not exist, 6 GB of packages are installed there")
    parser.add_argument("--rounds", type=positive, default=3, help="the cheapest of so many runs counts")
    add_format(parser)
    arguments = parser.parse_args(argv)
    venv = arguments.venv.absolute()
    if not venv.exists():
        venvs.install(ctx, venvs.create(ctx, venv, Path(sys.executable)), [*STACK, *OTHERS])
    commands = {
        OURS: [sys.executable, "-m", "torchkiln", "audit", venv, "--gpu=h100"],
        "import": [venvs.python_in(venv), "-c", "import torch, torchvision, torchaudio"],
    }
    costs = {name: min(measure.cost(words) for _ in range(arguments.rounds)) for name, words in commands.items()}
    size = sum(path.lstat().st_size for path in venv.rglob("*"))
    if arguments.format == "json":
        listed = {name: cost._asdict() for name, cost in costs.items()}
        console.print_json({"bytes": size, "machine": measure.machine(), "costs": listed})
    else:
        rows = [(name, f"{cost.cpu_seconds:.1f}", format_size(cost.peak_bytes)) for name, cost in costs.items()]
        console.print_text(console.table((format_size(size), "CPU seconds", "peak memory"), rows))
        console.print_text(f"the limit is {LIMIT_SECONDS} CPU seconds, on {measure.machine()}")
    return int(costs[OURS].cpu_seconds >= LIMIT_SECONDS)
