"""The unit files that CMake writes into a build folder, read back."""

import os
import re
from pathlib import Path

PREFIX = "batch-"
_INCLUDE = re.compile(r'^#include "(.+)"$', re.M)


def included(path: Path) -> list[Path]:
    text = path.read_text(encoding="utf-8", errors="replace")
    return [Path(os.path.normpath(path.parent / name)) for name in _INCLUDE.findall(text)]


def sources_of(path: Path) -> list[Path]:
    """The sources that compiling `path` compiles: a unit's members, or else the file itself."""
    # Units lie at the top of the build folder. XNNPACK has sources with such names too.
    is_unit = path.name.startswith(PREFIX) and path.is_file() and path.with_name("compile_commands.json").is_file()
    return included(path) if is_unit else [path]


def members(build_dir: Path) -> dict[Path, list[Path]]:
    """Each unit file of a configured build, with its sources."""
    return {path: included(path) for path in sorted(build_dir.glob(f"{PREFIX}*")) if path.is_file()}
