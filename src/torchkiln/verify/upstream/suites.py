"""Which tests to run, and which are known to fail: the built-in tables and the user's."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchkiln import config, files
from torchkiln.config import Table
from torchkiln.errors import UsageError, unknown
from torchkiln.source.archives import is_inside

SCOPES = ("target", "python", "blas", "release")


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
    if word.startswith(tuple("<>=!~")):
        return bool(fact) and fact[0].isdigit() and SpecifierSet(word).contains(fact)
    return f"{fact}.".startswith(f"{word.lower()}.")


def matches(test: str, pattern: str) -> bool:
    """``*`` and ``?`` are wild. Brackets are not, as pytest puts them in names."""
    return fnmatchcase(test, pattern.replace("[", "[[]"))


def _keys_folded(row: Mapping[str, Any], where: str) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in config.fold_keys(row, where).items()}


def load_suite(settings: config.Config, name: str) -> Suite:
    built_in = config.read_toml(files.DATA / "suites.toml")
    where = f"{settings.path}: suites"
    rows = built_in["suites"] | config.fold_keys(settings.section("suites", dict[str, dict[str, Any]], {}), where)
    if name.lower() not in rows:
        raise unknown("suite", name, rows)
    where = f"{where}.{name}"
    suite = config.convert(_keys_folded(rows[name.lower()], where), Suite, where)
    names = [PurePosixPath(file.replace("\\", "/")) for file in suite.files]
    if not names or not all(file.name and is_inside(str(file)) for file in names):
        raise UsageError(f"{where}: files must name files in upstream's test folder", 'Write files = ["test_nn.py"].')
    return msgspec.structs.replace(
        suite,
        files=tuple(dict.fromkeys(str(file.with_suffix(".py")) for file in names)),
        requirements=(*built_in["requirements"], *suite.requirements),
    )


def load_skips(settings: config.Config) -> list[Skip]:
    where = f"{settings.path}: skips"
    rows = config.read_toml(files.DATA / "skips.toml")["skips"] + settings.section("skips", list[dict[str, Any]], [])
    skips = [config.convert(_keys_folded(row, where), Skip, where) for row in rows]
    for skip in skips:
        if not (skip.reason.strip() and skip.pattern.strip()):
            raise UsageError(f"{where}: {skip.pattern!r} needs a pattern and a reason", "Say why it is skipped.")
        for word in (word for key in SCOPES for word in skip.scope(key)):
            try:
                _within("0", word)
            except InvalidSpecifier as problem:
                raise UsageError(f"{where}: {word!r} is not a range of versions", 'Write ">=2.6,<2.8".') from problem
    return skips
