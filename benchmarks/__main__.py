"""``python -m benchmarks NAME [OPTION ...]`` calls ``main`` of the module NAME in this folder."""

import sys
from pathlib import Path

from ci.runner import run_named

if __name__ == "__main__":
    sys.exit(run_named(Path(__file__).parent, "benchmark", "nox -s bench", sys.argv[1:]))
