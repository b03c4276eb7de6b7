"""Run one probe. Usage: ``probe.py MODULE.FUNCTION SETTINGS``, in an empty folder.
At its time limit the process prints its stacks and ends itself.

A probe returns what it saw, raises `NotRun`, or fails. The verdict goes to ``verdict.json``.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import sys
import traceback
from pathlib import Path

from probe_support import NotRun, Wrong


def main() -> None:
    settings = json.loads(sys.argv[2])
    faulthandler.enable()
    faulthandler.dump_traceback_later(settings["timeout"], exit=True)
    module, function = sys.argv[1].split(".")
    try:
        probe = getattr(importlib.import_module(f"probe_{module}"), function)
        verdict = ["passed", probe(settings)]
    except NotRun as reason:
        verdict = ["not run", str(reason)]
    except Wrong as reason:
        verdict = ["failed", str(reason)]
    except Exception as problem:
        traceback.print_exc()
        verdict = ["failed", f"{type(problem).__name__}: {problem}"]
    Path("verdict.json").write_text(json.dumps(verdict), encoding="utf-8")


if __name__ == "__main__":
    main()
