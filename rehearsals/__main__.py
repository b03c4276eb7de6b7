"""``python -m rehearsals NAME [OPTION ...]`` calls ``main`` of the module NAME in this folder."""

import sys
from pathlib import Path

from ci.runner import run_named

if __name__ == "__main__":
    sys.exit(run_named(Path(__file__).parent, "rehearsal", "nox -s rehearse", sys.argv[1:]))
