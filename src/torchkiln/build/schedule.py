"""A ninja manifest that names the objects to compile, and makes the longest of them start first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import log2
from pathlib import Path

from torchkiln.core import files

MANIFEST = "torchkiln-schedule.ninja"
GOAL = "torchkiln_goal"
_LINKS = "torchkiln-schedule"
# An object of a second gets a longer chain than any of the tree's own, and each doubling of its time adds two links.
_SHORTEST_CHAIN = 12
_LONGEST_CHAIN = 40


def _words(names: Iterable[str]) -> str:
    return " ".join(name.replace("$", "$$").replace(" ", "$ ").replace(":", "$:") for name in names)


def write(build_dir: Path, seconds: Mapping[str, float], *, everything: bool) -> None:
    """`GOAL` builds the objects in `seconds`, and with `everything` the rest of the tree.

    ninja starts the step with the longest chain of steps behind it, however long each takes. So a chain is added
    that longer objects join earlier. Its links exist and wait only for order, so none of them ever runs.
    """
    joining = defaultdict(list)
    for name, cost in seconds.items():
        joining[min(_SHORTEST_CHAIN + round(2 * log2(max(cost, 1))), _LONGEST_CHAIN)].append(name)
    lines = ["include build.ninja", "rule torchkiln_link", "  command = never", "  generator = 1"]
    earlier: list[str] = []
    for length in range(_LONGEST_CHAIN, 0, -1):
        link = f"{_LINKS}/{length}"
        files.write_if_changed(build_dir / link, "")
        lines.append(f"build {link}: torchkiln_link || {_words([*earlier, *joining[length]])}")
        earlier = [link]
    lines.append(f"build {GOAL}: phony {_words([*earlier, 'all'] if everything else earlier)}\n")
    files.write_if_changed(build_dir / MANIFEST, "\n".join(lines))
