"""Run one of a folder's programs by name, as ``python -m benchmarks`` and ``python -m rehearsals`` do."""

import importlib
import re
from pathlib import Path

from torchkiln.core import console
from torchkiln.errors import KilnError, UsageError, unknown


def run_named(folder: Path, kind: str, command: str, argv: list[str]) -> int:
    """Call ``main(options)`` of the module that `argv` names first. `kind` and `command` are for messages."""
    known = sorted(path.stem for path in folder.glob("[a-z]*.py") if re.search(rb"(?m)^def main\(", path.read_bytes()))
    try:
        if not argv or argv[0].startswith("-"):
            raise UsageError(f"name a {kind} first", f"{command} -- {'|'.join(known)} [--help]")
        if argv[0].lower() not in known:
            raise unknown(kind, argv[0], known)
        status: int = importlib.import_module(f"{folder.name}.{argv[0].lower()}").main(argv[1:])
        return status
    except KilnError as problem:
        console.error(problem.message, problem.remedy)
        return problem.exit_code
    except KeyboardInterrupt:
        return 130
