"""Targets and platforms: the built-in tables, with ``torchkiln.toml`` laid over them."""

import platform as host
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from torchkiln import files
from torchkiln.errors import UsageError, unknown

T = TypeVar("T")
Backend = Literal["cpu", "cuda", "mps"]
CuptiMode = Literal["shared", "bundled", "static", "off"]
Flag = bool | int | str

FILE_NAME = "torchkiln.toml"
MAX_BYTES = 2**20
IF_AVAILABLE = "if-available"
SECTIONS = ("targets", "suites", "skips", "cache", "ci")
_TARGET_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_CASELESS_VALUES = ("backend", "cupti", "platform", "blas", "extends")
_SWITCH_VALUES = {"ON": ("on", "1", "true", "yes", "y"), "OFF": ("off", "0", "false", "no", "n")}
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of settings in which a misspelt key is an error."""


class Platform(Table, frozen=True, kw_only=True):
    name: str
    system: Literal["linux", "darwin", "windows"]
    machine: Literal["x86_64", "aarch64"]
    conda_subdir: str
    runner: str
    page_size: int = 4096
    cross_from: tuple[str, ...] = ()
    """Other platforms that can cross-compile for this one."""


class Waiver(Table, frozen=True, kw_only=True):
    """An audit finding that a target accepts. `file` is a glob; `match` is text in the message."""

    check: str
    reason: str
    file: str = "*"
    match: str = ""


class Target(Table, frozen=True, kw_only=True):
    """What a build must be."""

    name: str
    platform: Platform
    backend: Backend
    description: str = ""
    release: str = "2.6.0"
    python: tuple[str, ...] = ()
    """Empty means the interpreter that runs torchkiln."""
    cuda: str | None = None
    arch: tuple[str, ...] = ()
    cupti: CuptiMode = "off"
    blas: str = "openblas"
    deployment_target: str | None = None
    flags: dict[str, Flag] = {}
    waivers: tuple[Waiver, ...] = ()


class Config(msgspec.Struct, frozen=True):
    targets: dict[str, Target]
    platforms: dict[str, Platform]
    user: dict[str, Any]
    path: Path

    def target(self, name: str) -> Target:
        if name.lower() not in self.targets:
            raise unknown("target", name, self.targets)
        return self.targets[name.lower()]

    def section(self, name: str, shape: type[T], default: T) -> T:
        """A top-level section of the user's file, as the stage that owns it defines it."""
        return convert(self.user[name], shape, f"{self.path}: {name}") if name in self.user else default

    def host(self) -> Platform | None:
        """The platform that torchkiln is running on."""
        machine = host.machine().lower()
        here = (host.system().lower(), _MACHINES.get(machine, machine))
        return next((row for row in self.platforms.values() if (row.system, row.machine) == here), None)


def switch(value: str) -> str | None:
    """``ON`` or ``OFF`` for any of CMake's spellings of them."""
    return next((name for name, words in _SWITCH_VALUES.items() if value.lower() in words), None)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(files.read_text(path, MAX_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        raise UsageError(f"{path} is not valid TOML: {problem}", "Correct the file at that place.") from problem


def convert(value: object, shape: type[T], where: str) -> T:
    """Check parsed TOML or JSON against `shape`."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as problem:
        remedy = 'Correct that entry; docs/configuration.md lists the keys. Versions are strings: "3.12".'
        raise UsageError(f"{where}: {problem}", remedy) from problem


def built_in_flags() -> set[str]:
    """The options that the built-in targets name."""
    tables = read_toml(files.DATA / "targets.toml")
    return {name for row in (tables["defaults"], *tables["targets"].values()) for name in row.get("flags", {})}


def load(folder: Path | None = None) -> Config:
    """The configuration in force in `folder`, by default the working folder."""
    folder = folder or Path.cwd()
    path = next((item for item in sorted(folder.iterdir()) if item.name.lower() == FILE_NAME), None)
    user = fold_keys(read_toml(path), str(path)) if path else {}
    path = path or folder / FILE_NAME
    for name in user.keys() - set(SECTIONS):
        raise unknown(f"section in {path}:", name, SECTIONS)
    built_in = read_toml(files.DATA / "targets.toml")
    platforms = {name: convert({"name": name, **row}, Platform, name) for name, row in built_in["platforms"].items()}
    rows = {name: _overlay(built_in["defaults"], row) for name, row in built_in["targets"].items()}
    changes = convert(user.get("targets", {}), dict[str, dict[str, Any]], f"{path}: targets")
    changes = {name: _normalise(row, f"{path}: targets.{name}") for name, row in fold_keys(changes, str(path)).items()}
    targets = {
        name: _target(name, _resolve(name, rows, changes, built_in["defaults"], path), platforms, path)
        for name in {**rows, **changes}
    }
    return Config(targets, platforms, user, path)


def fold_keys(table: Mapping[str, Any], where: str, *, upper: bool = False) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in table.items():
        name = key.upper() if upper and key.islower() else key if upper else key.lower()
        if name in folded:
            raise UsageError(f"{where}: {key} is given twice, in different letter case", "Keep one of them.")
        folded[name] = value
    return folded


def _normalise(row: Mapping[str, Any], where: str) -> dict[str, Any]:
    """One user's target table, with the spellings that mean the same made the same."""
    clean = {key.replace("-", "_"): value for key, value in fold_keys(row, where).items()}
    known = {*Target.__struct_fields__, "extends"} - {"name"}
    for key in clean.keys() - known:
        raise unknown(f"key in {where}:", key, known)
    for key, value in clean.items():
        if key in _CASELESS_VALUES and isinstance(value, str):
            clean[key] = value.strip().lower()
        elif key in ("python", "arch") and isinstance(value, str):
            clean[key] = [value]
    if "flags" in clean:
        flags = convert(clean["flags"], dict[str, Flag], f"{where}.flags")
        clean["flags"] = {
            name: IF_AVAILABLE if str(value).lower().replace("_", "-") == IF_AVAILABLE else value
            for name, value in fold_keys(flags, where, upper=True).items()
        }
    return clean


def _overlay(base: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    return {**base, **row, "flags": {**base.get("flags", {}), **row.get("flags", {})}}


def _resolve(
    name: str,
    rows: Mapping[str, dict[str, Any]],
    changes: Mapping[str, dict[str, Any]],
    defaults: dict[str, Any],
    path: Path,
) -> dict[str, Any]:
    """Follow `extends` down to a built-in target or the defaults, and lay the changes back on top."""
    chain = [name]
    while (parent := changes.get(chain[-1], {}).get("extends")) is not None:
        if not isinstance(parent, str) or parent not in {**rows, **changes}:
            raise unknown(f"target that {chain[-1]} extends in {path}:", str(parent), {**rows, **changes})
        if parent in chain:
            raise UsageError(f"{path}: targets extend each other: {' -> '.join([*chain, parent])}", "Break the loop.")
        chain.append(parent)
    row = rows.get(chain[-1], defaults)
    for link in reversed(chain):
        row = _overlay(row, changes.get(link, {}))
    row.pop("extends", None)
    return row


def _target(name: str, row: dict[str, Any], platforms: Mapping[str, Platform], path: Path) -> Target:
    where = f"{path}: targets.{name}"
    if not _TARGET_NAME.fullmatch(name):
        raise UsageError(f"{path}: {name!r} cannot name a target", "Use up to 64 letters, digits, '-', '_' or '.'.")
    if "platform" not in row:
        raise UsageError(f"{where} has no platform", 'Start from another target: extends = "linux-cuda".')
    if str(row["platform"]) not in platforms:
        raise unknown(f"platform in {where}:", str(row["platform"]), platforms)
    row = {**row, "name": name, "platform": msgspec.to_builtins(platforms[row["platform"]])}
    target = convert(row, Target, where)
    if not re.fullmatch(r"\d+\.\d+\.\d+", target.release):
        raise UsageError(f"{where}: release {target.release!r} is not a version", 'Write it in full: "2.6.0".')
    for waiver in target.waivers:
        if not waiver.reason.strip():
            raise UsageError(f"{where}: the waiver for {waiver.check} has no reason", "Say why it is acceptable.")
    return target
