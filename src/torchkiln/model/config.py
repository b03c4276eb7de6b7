"""The configuration in force: the built-in tables and ``torchkiln.toml``, all of it checked when it is loaded."""

import platform as host
from pathlib import Path
from typing import Any

import msgspec

from torchkiln.core import secrets
from torchkiln.core.tables import fold_keys, read_toml
from torchkiln.errors import unknown
from torchkiln.model import sections
from torchkiln.model import targets as target_tables
from torchkiln.model.sections import CacheSettings, CiSettings, Skip, Suite
from torchkiln.model.targets import Platform, Target

FILE_NAME = "torchkiln.toml"
SECTIONS = ("targets", "suites", "skips", "cache", "ci")
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


class Config(msgspec.Struct, frozen=True):
    targets: dict[str, Target]
    platforms: dict[str, Platform]
    path: Path
    cache: CacheSettings = CacheSettings()
    ci: dict[str, CiSettings] = {}
    suites: dict[str, Suite] = {}
    skips: tuple[Skip, ...] = ()

    def target(self, name: str) -> Target:
        if name.lower() not in self.targets:
            if target_tables.ROCM.search(name):
                raise target_tables.no_backend(f"the target {name!r}", "ROCm")
            raise unknown("target", name, self.targets)
        return self.targets[name.lower()]

    def host(self) -> Platform | None:
        """The platform that torchkiln is running on."""
        machine = host.machine().lower()
        here = (host.system().lower(), _MACHINES.get(machine, machine))
        return next((row for row in self.platforms.values() if (row.system, row.machine) == here), None)


def load(folder: Path = Path()) -> Config:
    """The configuration in force in `folder`."""
    folder = folder.absolute()
    path = next((item for item in sorted(folder.iterdir()) if item.name.lower() == FILE_NAME), None)
    user = fold_keys(read_toml(path), str(path)) if path else {}
    _learn_secrets(user)  # Before any check, whose error may repeat a value.
    path = path or folder / FILE_NAME
    if extra := sorted(user.keys() - set(SECTIONS)):
        raise unknown(f"section in {path}:", extra[0], SECTIONS)
    targets, platforms = target_tables.read(user.get("targets", {}), path)
    return Config(
        targets,
        platforms,
        path,
        cache=sections.cache(user.get("cache", {}), f"{path}: cache"),
        ci=sections.ci(user.get("ci", {}), f"{path}: ci", targets),
        suites=sections.suites(user.get("suites", {}), f"{path}: suites"),
        skips=sections.skips(user.get("skips", []), f"{path}: skips"),
    )


def _learn_secrets(user: dict[str, Any]) -> None:
    waiting = list(user.items())
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += [(name, item) for item in value]
        else:
            secrets.learn_settings({name: value})
