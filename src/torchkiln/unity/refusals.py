"""Clashes that the analysis missed and the compiler refused.

These only ever take a file out of its batch. That a batch compiled is never a reason to keep it.
"""

import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.toolchain import failures
from torchkiln.unity import commands, units

_FILE = "batches-refused.json"
_ERROR = re.compile(r"^(\S+?)[:(]\d+[^\n]*?\berror(?: \w+)?: ([^\n]*)", re.MULTILINE)
# Later errors are mostly echoes of the first.
_PER_UNIT = 2
_SHOWN = 5


def load(work: Path) -> dict[str, str]:
    """Source -> the compiler's complaint, for the build in the folder `work`."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((work / _FILE).read_bytes(), type=dict[str, str])
    return {}


def suspects(output: str, members: list[str], limit: int = _PER_UNIT) -> dict[str, str]:
    """The members that a unit's errors point at, or all of them if none is named."""
    found: dict[str, str] = {}
    first = None
    for error in _ERROR.finditer(output):
        complaint = f"the compiler: {error[2][:100].strip()}"
        first = first or complaint
        # The member that was being read is the last one named ahead of the message, by file and line.
        before = output[: error.start(2)]
        places = {max(before.rfind(f"{m}:"), before.rfind(f"{m}(")): m for m in members}
        if max(places) >= 0:
            found.setdefault(places[max(places)], complaint)
        if len(found) == limit:
            break
    return found or (dict.fromkeys(members, first) if first else {})


def remember(work: Path, found: Mapping[str, str]) -> dict[str, str]:
    """Store `found` for the build in the folder `work`, and return what is new."""
    known = load(work)
    fresh = {source: why for source, why in found.items() if source not in known}
    files.write_if_changed(work / _FILE, console.to_json(known | fresh))
    return fresh


def _compiles_alone(shell: Shell, unit: commands.Command, source: Path, env: Mapping[str, str]) -> bool:
    scratch = Path(unit.directory, f"{unit.output}.alone")
    try:
        words = unit.words_for(source, scratch)
        return not process.run(shell, words, cwd=Path(unit.directory), env=env, check=False).returncode
    finally:
        scratch.unlink(missing_ok=True)


def _members(unit: commands.Command, tree: Path) -> list[str]:
    return [path.relative_to(tree).as_posix() for path in units.sources_of(unit.source)]


def at_fault(shell: Shell, unit: commands.Command, output: str, tree: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The members to take out of a unit that failed; none if the first suspect fails alone too.

    All leave after a crash or an assembler's error, which point at no member, and when a unit fails a second time.
    """
    members, mark = _members(unit, tree), Path(unit.directory, f"{unit.output}.refused")
    complaint = failures.first_error(output).partition("\n")[0][:100].strip() or "it failed without a word"
    everyone = dict.fromkeys(members, f"the compiler: {complaint}")
    found = suspects(output, members) or everyone
    if not _compiles_alone(shell, unit, tree / next(iter(found)), env):
        return {}
    if mark.exists():
        return everyone | found
    mark.touch()
    return found


def _refused_by_linker(output: str, by_object: Mapping[str, commands.Command], tree: Path) -> dict[str, str]:
    """A linker takes a unit out of an archive whole, with members that it would have left there."""
    found: dict[str, str] = {}
    for name, unit in by_object.items():
        if f"({posixpath.basename(name)})" in output:
            found |= dict.fromkeys(_members(unit, tree), "the linker: it failed on this unit, which is in an archive")
    return found


def learn(shell: Shell, log: str, tree: Path, build_dir: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Store and return the sources that may fail only in their unity groups; none if anything else in `log` failed."""
    listed = commands.load(build_dir)
    by_object = {c.object: c for c in listed if units.sources_of(c.source) != [c.source]}
    found: dict[str, str] = {}
    for name, output in failures.failed_steps(log):
        if unit := by_object.get(name.replace("\\", "/")):
            blamed = at_fault(shell, unit, output, tree, env)
        else:
            blamed = _refused_by_linker(output, by_object, tree)
        if not blamed:
            return {}
        found |= blamed
    return remember(build_dir.parent, found)


def announce(reasons: Mapping[str, str], log: Path) -> None:
    """Say which sources are compiled alone, and why. Beyond the first few, only `log` has them."""
    lines = [f"Compiling {source} on its own: {why}" for source, why in reasons.items()]
    for line in lines[:_SHOWN]:
        console.info(line)
    if len(lines) > _SHOWN:
        files.write_if_changed(log, "".join(f"{line}\n" for line in lines))
        console.info(f"So are {len(lines) - _SHOWN} more sources; the list is in {log}")
