"""``python -m benchmarks NAME [OPTION ...]`` calls ``main`` of the module NAME in this folder."""

import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from torchkiln.core import console
from torchkiln.errors import KilnError, UsageError, unknown


def _benchmarks() -> dict[str, ModuleType]:
    names = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names if "_" not in name}
    return {name: module for name, module in modules.items() if hasattr(module, "main")}


def main(argv: list[str]) -> int:
    known = _benchmarks()
    try:
        if not argv or argv[0].startswith("-"):
            raise UsageError("name a benchmark first", f"nox -s bench -- {'|'.join(known)} [--help]")
        if argv[0].lower() not in known:
            raise unknown("benchmark", argv[0], known)
        status: int = known[argv[0].lower()].main(argv[1:])
        return status
    except KilnError as problem:
        console.error(problem.message, problem.remedy)
        return problem.exit_code
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
