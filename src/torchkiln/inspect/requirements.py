"""What an installed package requires, directly or not, and what its environment has for each requirement."""

from collections.abc import Mapping
from typing import NamedTuple

from torchkiln.inspect import claims as claims_reader
from torchkiln.inspect.claims import Claims, Dependency
from torchkiln.inspect.site_packages import Distribution


class Required(NamedTuple):
    by: str
    dependency: Dependency
    installed: Distribution | None


def follow(claims: Claims, installed: Mapping[str, Distribution]) -> list[Required]:
    """The package's own requirements come first."""
    tag = next(iter(claims.wheel_tags), "")
    found = [Required(claims.name or "torch", one, installed.get(one.name)) for one in claims.dependencies]
    followed = {(claims.name, "")}
    for _, dependency, distribution in found:
        for extra in ("", *dependency.extras):
            if distribution is None or (dependency.name, extra) in followed:
                continue
            followed.add((dependency.name, extra))
            lines = tuple(line for line in distribution.requirements if _may_hold(line, extra))
            further, _ = claims_reader.evaluate(lines, claims.system, claims.machine, tag, extra)
            found += (Required(dependency.name, one, installed.get(one.name)) for one in further)
    return found


def _may_hold(line: str, extra: str) -> bool:
    """Most lines are for other extras, and parsing them all would be slow."""
    return extra in line.lower().partition(";")[2] if extra else "extra ==" not in line
