"""``data/toolchains.toml``: the components of a toolchain, and facts about toolkits and releases."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache

import msgspec

from torchkiln.catalog.manylinux import numbers
from torchkiln.core import files
from torchkiln.core._tables import Table

Fact = str | bool


class Component(Table, frozen=True, kw_only=True):
    name: str
    when: dict[str, Fact | list[str]] = {}
    """Any of `system`, `platform`, `backend`, `blas`, `cuda`, `cupti`, `profile`, `release`, `source`, `cross`
    and `own_toolkit`, with a value or a list of them; and `flag`, an option that must not be off."""
    packages: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    programs: dict[str, str] = {}
    foreign: bool = False
    linked: bool = False
    path: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    defines: dict[str, str] = {}
    flags: dict[str, tuple[str, ...]] = {}
    link: tuple[str, ...] = ()
    env: dict[str, str] = {}
    libstdcxx: str | None = None
    subdir: str | None = None

    def applies(self, facts: Mapping[str, Fact], requested: Mapping[str, str]) -> bool:
        for key, wanted in self.when.items():
            if key == "flag":
                holds = requested.get(str(wanted), "OFF") != "OFF"
            else:
                holds = facts[key] in wanted if isinstance(wanted, list) else facts[key] == wanted
            if not holds:
                return False
        return True


class ToolkitStep(Table, frozen=True, kw_only=True):
    since: str
    adds: str = ""
    drops: str = ""


class Release(Table, frozen=True, kw_only=True):
    cuda_from: str = "11.0"
    cuda_below: str | None = None
    triton: str | None = None


class Blas(Table, frozen=True, kw_only=True):
    option: str
    info: str | None = None


class Tables(Table, frozen=True, kw_only=True):
    backend: str
    toolkits: tuple[ToolkitStep, ...]
    releases: dict[str, Release]
    blas: dict[str, Blas]
    needs_source: dict[str, str]
    parts: tuple[Component, ...] = msgspec.field(name="components")

    def nearest_release(self, version: str) -> str:
        """The newest row that is not after `version`, or else the oldest."""
        names = sorted(self.releases, key=numbers)
        return next((name for name in reversed(names) if numbers(name) <= numbers(version)[:2]), names[0])

    def release(self, version: str) -> Release:
        return self.releases[self.nearest_release(version)]


@cache
def tables() -> Tables:
    return msgspec.convert(tomllib.loads(files.read_text(files.DATA / "toolchains.toml")), Tables)


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace each ``{name}`` that `values` knows, and leave the others for later."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)


def toolkit_specs(version: str, system: str) -> list[str]:
    """The packages of the CUDA toolkit that a native build installs."""
    facts: dict[str, Fact] = {"backend": "cuda", "own_toolkit": False, "cross": False, "cupti": "shared"}
    chosen = (p for p in tables().parts if p.name == "toolkit" and p.applies(facts | {"system": system}, {}))
    return [fill(spec, {"cuda_version": version}) for component in chosen for spec in component.packages]
