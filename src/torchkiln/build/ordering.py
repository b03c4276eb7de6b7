"""The order of ninja's steps: generators wait for what they use, and the longest compiles start first."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import log2
from pathlib import Path
from typing import NamedTuple

from torchkiln.build.ninja import Ninja
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.inspect import ninja as ninja_files

EXPLICIT_ONLY = "CMAKE_ADD_CUSTOM_COMMAND_DEPENDS_EXPLICIT_ONLY"
_SHELL_WORD = re.compile(r'"([^"]+)"|((?:\\ |[^\s"=;])+)')
MANIFEST = "torchkiln-schedule.ninja"
GOAL = "torchkiln_goal"
_LINKS = "torchkiln-schedule"
# An object of a second gets a longer chain than any of the tree's own, and each doubling of its time adds two links.
_SHORTEST_CHAIN = 12
_LONGEST_CHAIN = 40


class Race(NamedTuple):
    generated: str
    needs: str
    """A file that the command names and another step makes, which ninja may not have run yet."""


def _named(command: str, build: Path) -> set[str]:
    """What each word of a command would be called in the manifest, if it were a file."""
    words = [quoted or bare.replace("\\ ", " ") for quoted, bare in _SHELL_WORD.findall(command)]
    folder = Path(words[1] if words[:1] == ["cd"] else build)
    paths = (Path(os.path.normpath(folder / word)) for word in words)
    return {str(path.relative_to(build) if path.is_relative_to(build) else path) for path in paths}


def races(shell: Shell, ninja: Ninja) -> list[Race]:
    """Ask ninja what it would build for each generated file alone, and compare that with the file's command."""
    running = (step for step in ninja_files.steps(ninja.build) if step.rule != "phony")
    steps = [(step.outputs, step.variable("COMMAND")) for step in running]
    made = {name for outputs, _ in steps for name in outputs}
    needed = set(map(os.path.normpath, ninja.inputs()))
    found = []
    for outputs, command in steps:
        if needed.isdisjoint(outputs) or not (used := (_named(command, ninja.build) & made) - set(outputs)):
            continue
        asked = process.run(shell, [ninja.program, "-t", "inputs", "-E", outputs[0]], cwd=ninja.build, env=ninja.env)
        waits_for = map(os.path.normpath, asked.stdout.splitlines())
        found += [Race(outputs[0], name) for name in sorted(used.difference(waits_for))]
    return found


def _words(names: Iterable[str]) -> str:
    return " ".join(name.replace("$", "$$").replace(" ", "$ ").replace(":", "$:") for name in names)


def write_schedule(build_dir: Path, seconds: Mapping[str, float], *, everything: bool) -> None:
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
