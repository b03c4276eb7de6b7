"""How long each step of a build took, from ninja's log."""

from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    """One command. Times are seconds since the start of the ninja run that made it."""

    outputs: tuple[str, ...]
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def parse(text: str) -> list[Step]:
    """The latest step behind each output. A line that an interrupted run left unfinished is passed over."""
    latest: dict[str, tuple[int, int, str]] = {}
    for line in text.split("\n"):
        fields = line.rstrip("\r").split("\t")
        if len(fields) == 5 and all(f.isascii() and f.isdigit() and len(f) < 16 for f in fields[:2]):
            start, end = int(fields[0]), int(fields[1])
            if start <= end:
                latest[fields[3]] = (start, end, fields[4])
    # A command with several outputs is logged once for each.
    commands: dict[tuple[int, int, str], list[str]] = {}
    for output, command in latest.items():
        commands.setdefault(command, []).append(output)
    return [Step(tuple(outputs), start / 1000, end / 1000) for (start, end, _), outputs in commands.items()]


def steps(build_dir: Path) -> list[Step]:
    """Empty where nothing has been built yet."""
    try:
        return parse((build_dir / ".ninja_log").read_bytes().decode(errors="replace"))
    except FileNotFoundError:
        return []


def durations(build_dir: Path) -> dict[str, float]:
    """Output, as ninja names it -> seconds."""
    return {output: step.seconds for step in steps(build_dir) for output in step.outputs}
