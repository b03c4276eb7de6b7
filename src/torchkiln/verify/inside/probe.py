"""Run one probe. Usage: ``probe.py MODULE.FUNCTION SETTINGS``, in an empty folder.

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
    faulthandler.enable()
    module, function = sys.argv[1].split(".")
    try:
        probe = getattr(importlib.import_module(f"probe_{module}"), function)
        verdict = ["passed", probe(json.loads(sys.argv[2]))]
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
