"""What the steps of planning share, and how they refuse: with commands that work, because each has been planned."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from torchkiln.errors import KilnError, UsageError
from torchkiln.model import releases
from torchkiln.model.base import Base
from torchkiln.model.releases import Release
from torchkiln.model.versions import version_of
from torchkiln.plan.choices import Overrides
from torchkiln.plan.tree import TreeFacts

Change = dict[str, Any]
"""New values for fields of `Overrides`."""
Planner = Callable[[Overrides], object]
# How many further conflicts one remedy may have to resolve.
_DEPTH = 3


class Conflict(UsageError):
    """Settings that do not fit together. Each way out lists changes to try, the best first."""

    def __init__(self, message: str, remedy: str, *ways: Sequence[Change]) -> None:
        super().__init__(message, remedy)
        self.ways = ways


class Refusal(UsageError):
    """A conflict with the changes that resolve it. Its remedy shows them as commands, after `advice`."""

    def __init__(self, conflict: Conflict, target: str, asked: Overrides, alternatives: Sequence[Overrides]) -> None:
        commands = list(dict.fromkeys(_command(target, one) for one in alternatives))
        heading = "Run this instead:" if len(commands) == 1 else "Run one of these instead:"
        remedy = "\n  ".join([f"{conflict.remedy} {heading}", *commands]) if commands else conflict.remedy
        super().__init__(conflict.message, remedy)
        self.advice, self.asked, self.alternatives = conflict.remedy or "", asked, alternatives


class Draft(msgspec.Struct, frozen=True, kw_only=True):
    overrides: Overrides
    release: Release
    is_sure: bool
    """False while the release is a guess, because only the fetched source can tell. Its limits are not applied."""
    tree: TreeFacts
    base: Base | None
    """The wheel that ``--base`` names, or an official one that has been fetched."""
    cross: bool
    warnings: list[str]

    def holds(self, limit: str) -> bool:
        """Whether a ``lower`` or ``upper`` limit of the row binds. A release beyond the rows may be beyond it too."""
        if self.release.has_row:
            return self.is_sure
        is_older = version_of(self.release.version) < version_of(self.release.nearest)
        return self.is_sure and is_older == (limit == "upper")

    def setting(self, name: str, value: str) -> Change:
        return {"options": self.overrides.options | {name: value}}

    def other_releases(self, **more: Any) -> list[Change]:
        """The nearest first, and newer before older."""
        own, versions = version_of(self.release.version), releases.newest_of_each_series()
        newer = [version for version in versions if version_of(version) > own]
        older = [version for version in reversed(versions) if version_of(version) < own]
        source = None if (self.overrides.source or "").lower() == "mirror" else self.overrides.source
        return [{"release": version, "ref": None, "source": source, **more} for version in (*newer, *older)]


def with_commands(conflict: Conflict, target: str, overrides: Overrides, plan: Planner) -> Refusal:
    found = [one for way in conflict.ways if (one := _working(way, overrides, plan, 0))]
    found = found or list(islice(filter(None, (_working(way, overrides, plan, _DEPTH) for way in conflict.ways)), 1))
    return Refusal(conflict, target, overrides, found)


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


def _command(target: str, overrides: Overrides) -> str:
    return shlex.join(["torchkiln", "build", target, *_words(overrides)])


def _words(overrides: Overrides) -> Iterator[str]:
    defaults = asdict(Overrides())
    changed = {name: value for name, value in asdict(overrides).items() if value != defaults[name]}
    for name in sorted(changed, key=lambda name: name != "release"):
        if name == "options":
            for option, value in overrides.options.items():
                yield from ("--set", f"{option}={value}")
        elif name == "nightly":
            yield "--nightly"
        elif name == "extensions":
            yield from ("--with", ",".join(overrides.extensions))
        else:
            yield from (f"--{name.replace('_', '-')}", str(changed[name]))
