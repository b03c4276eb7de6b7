"""From a conflict to commands that are known to work, because each has been planned."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import asdict, replace

from torchkiln.errors import KilnError, UsageError
from torchkiln.plan._draft import Change, Conflict
from torchkiln.plan._model import Overrides

Planner = Callable[[Overrides], object]
# How many further conflicts one remedy may have to resolve.
_DEPTH = 3


def with_commands(conflict: Conflict, target: str, overrides: Overrides, plan: Planner) -> UsageError:
    found = [one for way in conflict.ways if (one := _working(way, overrides, plan, 0))]
    found = found or list(islice(filter(None, (_working(way, overrides, plan, _DEPTH) for way in conflict.ways)), 1))
    commands = list(dict.fromkeys(command(target, one) for one in found))
    if not commands:
        return UsageError(conflict.message, conflict.remedy)
    heading = "Run this instead:" if len(commands) == 1 else "Run one of these instead:"
    return UsageError(conflict.message, "\n  ".join([f"{conflict.remedy} {heading}", *commands]))


def _working(way: Sequence[Change], overrides: Overrides, plan: Planner, depth: int) -> Overrides | None:
    """The first change that gives a plan. Failing that, the first change with its own conflict resolved in turn."""
    further: list[tuple[Overrides, Conflict]] = []
    for change in way:
        changed = replace(overrides, **change)
        try:
            plan(changed)
        except Conflict as conflict:
            further.append((changed, conflict))
        except KilnError:
            continue
        else:
            return changed
    if not (further and depth):
        return None
    changed, following = further[0]
    kept = [[other for other in more if not other.keys() & way[0].keys()] for more in following.ways]
    return next(filter(None, (_working(more, changed, plan, depth - 1) for more in kept)), None)


def command(target: str, overrides: Overrides) -> str:
    return shlex.join(["torchkiln", "build", target, *_words(overrides)])


def _words(overrides: Overrides) -> Iterator[str]:
    defaults = asdict(Overrides())
    changed = {name: value for name, value in asdict(overrides).items() if value != defaults[name]}
    for name in sorted(changed, key=lambda name: name != "release"):
        if name == "options":
            for option, value in overrides.options.items():
                yield from ("--set", f"{option}={value}")
        elif name == "extensions":
            yield from ("--with", ",".join(overrides.extensions))
        else:
            yield from (f"--{name.replace('_', '-')}", str(changed[name]))
