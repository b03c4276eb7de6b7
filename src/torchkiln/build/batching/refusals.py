"""Clashes that the analysis missed and the compiler refused, read from a build's log.

These only ever take a file out of its batch. That a batch compiled is never a reason to keep it.
"""

import re
from pathlib import Path

from torchkiln.build.batching import units

_FAILED_UNIT = re.compile(rf"^FAILED: [^\n]*?({units.PREFIX}[\w.+-]+?)\.(?:o|obj) *\n[^\n]*\n", re.MULTILINE)
_ERROR = re.compile(r"^(\S+?)[:(]\d+[^\n]*?\berror(?: \w+)?: ([^\n]*)", re.MULTILINE)
_NEXT_STEP = re.compile(r"^\[\d+/\d+\] ", re.MULTILINE)
# Later errors are mostly echoes of the first.
_PER_UNIT = 2


def from_log(log: str, root: Path, build_dir: Path) -> dict[str, str]:
    """Source, relative to the tree `root` -> the compiler's complaint."""
    refused: dict[str, str] = {}
    for failure in _FAILED_UNIT.finditer(log):
        unit = build_dir / failure[1]
        following = _NEXT_STEP.search(log, failure.end())
        output = log[failure.end() : following.start() if following else None]
        members = [path.relative_to(root).as_posix() for path in units.sources_of(unit) if path.is_relative_to(root)]
        found: dict[str, str] = {}
        for error in _ERROR.finditer(output):
            # The member that was being read is the last one named ahead of the message, by file and line.
            before = output[: error.start(2)]
            places = {max(before.rfind(f"{m}:"), before.rfind(f"{m}(")): m for m in members}
            if places and max(places) >= 0 and len(found) < _PER_UNIT:
                found.setdefault(places[max(places)], f"the compiler: {error[2][:100].strip()}")
        refused |= found
    return refused
