"""What manylinux tags promise, and the lowest tag that a set of symbol versions meets."""

import re
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

import msgspec
from packaging.version import Version

from torchkiln.core import files
from torchkiln.model.versions import UNKNOWN, version_of


class _Policy(msgspec.Struct, frozen=True):
    glibc: str
    ceilings: dict[str, str]
    alias: str | None = None


class _Table(msgspec.Struct, frozen=True):
    baseline: tuple[str, ...]
    policies: tuple[_Policy, ...]
    oldest: dict[str, str]
    named: dict[str, str]


@cache
def _table() -> _Table:
    return msgspec.convert(tomllib.loads(files.read_text(files.DATA / "manylinux.toml")), _Table)


def is_baseline(soname: str) -> bool:
    """Whether every manylinux system has this library."""
    return any(fnmatchcase(soname, pattern) for pattern in _table().baseline)


def promised_glibc(platform_tag: str) -> Version | None:
    """2.17 for ``manylinux2014_x86_64``; None for a tag that is not manylinux."""
    if match := re.match(r"manylinux_([0-9]{1,4})_([0-9]{1,4})_", platform_tag):
        return Version(f"{match[1]}.{match[2]}")
    alias = platform_tag.partition("_")[0]
    return next((version_of(policy.glibc) for policy in _table().policies if policy.alias == alias), None)


def newest_versions(symbol_versions: Iterable[str]) -> dict[str, Version]:
    """The highest version in each family that tags limit: 2.17 for ``GLIBC`` and 3.4.19 for ``GLIBCXX``."""
    families = {"GLIBC", *_table().policies[0].ceilings}
    newest: dict[str, Version] = {}
    for name in symbol_versions:
        spelled = f"GLIBC_{_table().named[name]}" if name in _table().named else name
        family, _, version = spelled.partition("_")
        if family in families and re.fullmatch(r"[0-9.]+", version):
            newest[family] = max(newest.get(family, UNKNOWN), version_of(version))
    return newest


def exceeding(symbol_versions: Iterable[str], glibc: Version) -> list[str]:
    """The newest version of each family that a system with this glibc may lack."""
    policies = _table().policies
    below = [policy for policy in policies if version_of(policy.glibc) <= glibc] or policies[:1]
    known = glibc <= version_of(policies[-1].glibc)
    ceilings = {family: version_of(text) for family, text in below[-1].ceilings.items() if known}
    ceilings["GLIBC"] = glibc
    found = []
    for family, version in sorted(newest_versions(symbol_versions).items()):
        judged = Version(f"{version.major}.{version.minor}") if family == "GLIBC" else version
        if judged > ceilings.get(family, version):
            found.append(f"{family}_{version}")
    return found


def lowest_tag(symbol_versions: Iterable[str], machine: str) -> str | None:
    """Such as ``manylinux_2_28_x86_64``; None when the versions are newer than every policy."""
    names = set(symbol_versions)
    oldest = version_of(_table().oldest.get(machine, "0"))
    for policy in _table().policies:
        glibc = version_of(policy.glibc)
        if glibc >= oldest and not exceeding(names, glibc):
            return f"manylinux_{glibc.major}_{glibc.minor}_{machine}"
    return None
