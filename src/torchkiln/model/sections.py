"""The ``[cache]``, ``[ci]``, ``[suites]`` and ``[[skips]]`` sections of ``torchkiln.toml``."""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchkiln.core import files
from torchkiln.core.archives import is_inside
from torchkiln.core.tables import Table, convert, fold_keys, plain_keys, read_toml
from torchkiln.errors import UsageError, unknown

MAX_JOBS = 256
SCOPES = ("target", "python", "blas", "release")
_Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)]
_LABEL = re.compile(r"[\w.-]{1,100}", re.ASCII)


class CacheSettings(Table, frozen=True, kw_only=True):
    """The ``[cache]`` section."""

    max_size: str = "20G"
    remote: str | None = None
    read_only: bool = False
    distcc_hosts: str | None = None
    scheduler: str | None = None
    """The address of an sccache-dist scheduler."""


class CiSettings(Table, frozen=True, kw_only=True):
    """``[ci.TARGET]``"""

    runner: str | None = None
    gpu_runner: str | None = None
    compile_shards: _Count | None = None
    test_shards: _Count = 2
    jobs: _Count | None = None
    """How many compiles run at once; by default what the runner's cores and memory allow."""
    suite: str = "smoke"
    probes: tuple[str, ...] = ()
    """The probes that the test job runs; by default all."""
    source: Literal["submodule", "mirror"] = "submodule"
    """CI never takes ``auto``, so that a slow remote cannot change what is built."""
    disk_gb: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """The free space that a job insists on; by default what ``doctor`` asks for."""


class Suite(Table, frozen=True, kw_only=True):
    files: tuple[str, ...]
    description: str = ""
    select: tuple[str, ...] = ("*",)
    one_python: bool = False
    """Of a build's wheels, only the first is tested."""
    requirements: tuple[str, ...] = ()


class Skip(Table, frozen=True, kw_only=True):
    pattern: str
    reason: str
    link: str = ""
    run: bool = True
    """The test still runs, so that it is noticed once it passes. False is for tests that hang."""
    target: str | tuple[str, ...] = ()
    python: str | tuple[str, ...] = ()
    blas: str | tuple[str, ...] = ()
    release: str | tuple[str, ...] = ()

    def scope(self, key: str) -> tuple[str, ...]:
        value: str | tuple[str, ...] = getattr(self, key)
        return (value,) if isinstance(value, str) else value

    def applies(self, facts: Mapping[str, str]) -> bool:
        return all(any(_within(facts[key], word) for word in self.scope(key)) for key in SCOPES if self.scope(key))


def _within(fact: str, word: str) -> bool:
    version = re.sub(r"(?<=\d)t$", "", fact)  # 3.13 and ranges cover 3.13t too.
    if word.startswith(tuple("<>=!~")):
        return bool(fact) and fact[0].isdigit() and SpecifierSet(word).contains(version)
    return word.lower() == fact or f"{version}.".startswith(f"{word.lower()}.")


def _tables(section: object, where: str) -> dict[str, dict[str, Any]]:
    rows = fold_keys(convert(section, dict[str, dict[str, Any]], where), where)
    return {name: plain_keys(row, f"{where}.{name}") for name, row in rows.items()}


def cache(section: object, where: str) -> CacheSettings:
    return convert(plain_keys(convert(section, dict[str, Any], where), where), CacheSettings, where)


def ci(section: object, where: str, targets: Collection[str]) -> dict[str, CiSettings]:
    found = {}
    for name, row in _tables(section, where).items():
        if name not in targets:
            raise unknown(f"target in {where}:", name, targets)
        found[name] = own = convert(row, CiSettings, f"{where}.{name}")
        for label in (own.runner, own.gpu_runner, own.suite):
            if label is not None and not _LABEL.fullmatch(label):
                raise UsageError(
                    f"{where}.{name}: {label!r} is not a plain name", "Use letters, digits, '-', '_' and '.'."
                )
    return found


def suites(section: object, where: str) -> dict[str, Suite]:
    """The built-in suites and the user's, each with the requirements that all of them share."""
    built_in = read_toml(files.DATA / "suites.toml")
    rows = built_in["suites"] | _tables(section, where)
    return {name: _suite(row, f"{where}.{name}", built_in["requirements"]) for name, row in rows.items()}


def _suite(row: Mapping[str, Any], where: str, shared: list[str]) -> Suite:
    suite = convert(row, Suite, where)
    names = [PurePosixPath(file.replace("\\", "/")) for file in suite.files]
    if not names or not all(file.name and is_inside(str(file)) for file in names):
        raise UsageError(f"{where}: files must name files in upstream's test folder", 'Write files = ["test_nn.py"].')
    for line in suite.requirements:
        try:
            Requirement(line)
        except InvalidRequirement as problem:
            raise UsageError(
                f"{where}: the requirement {line!r} is malformed", 'Write it as "scipy>=1.10".'
            ) from problem
    return msgspec.structs.replace(
        suite,
        files=tuple(dict.fromkeys(str(file.with_suffix(".py")) for file in names)),
        requirements=(*shared, *suite.requirements),
    )


def skips(section: object, where: str) -> tuple[Skip, ...]:
    rows = read_toml(files.DATA / "skips.toml")["skips"] + convert(section, list[dict[str, Any]], where)
    skips = tuple(convert(plain_keys(row, where), Skip, where) for row in rows)
    for skip in skips:
        if not (skip.reason.strip() and skip.pattern.strip()):
            raise UsageError(f"{where}: {skip.pattern!r} needs a pattern and a reason", "Say why it is skipped.")
        for word in (word for key in SCOPES for word in skip.scope(key)):
            try:
                _within("0", word)
            except InvalidSpecifier as problem:
                raise UsageError(f"{where}: {word!r} is not a range of versions", 'Write ">=2.6,<2.8".') from problem
    return skips
