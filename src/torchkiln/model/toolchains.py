"""``data/toolchains.toml``: the components of a toolchain, and facts about toolkits."""

import re
from collections.abc import Mapping
from functools import cache
from itertools import starmap

from torchkiln.core import files
from torchkiln.core.tables import Table, convert, read_toml

Fact = str | bool


class Component(Table, frozen=True, kw_only=True):
    name: str
    when: dict[str, Fact | list[str]] = {}
    """Facts of ``toolchain/spec.py``, with a value or a list of them; and `flag`, an option that is not off."""
    packages: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    foreign: bool = False
    linked: bool = False
    with_tools: bool = False
    path: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    defines: dict[str, str] = {}
    flags: dict[str, tuple[str, ...]] = {}
    link: tuple[str, ...] = ()
    env: dict[str, str] = {}
    libstdcxx: str | None = None
    subdir: str | None = None
    unless: dict[str, Fact | list[str]] = {}
    """Conditions like those of `when`, which exclude the component if they all hold."""

    def applies(self, facts: Mapping[str, Fact], requested: Mapping[str, str]) -> bool:
        def holds(key: str, wanted: Fact | list[str]) -> bool:
            if key == "flag":
                return requested.get(str(wanted), "OFF") != "OFF"
            return facts.get(key) in wanted if isinstance(wanted, list) else facts.get(key) == wanted

        excluded = self.unless and all(starmap(holds, self.unless.items()))
        return all(starmap(holds, self.when.items())) and not excluded


class ToolkitStep(Table, frozen=True, kw_only=True):
    since: str
    adds: str = ""
    drops: str = ""


class SiteLibrary(Table, frozen=True, kw_only=True):
    libraries: tuple[str, ...]
    headers: tuple[str, ...]
    version: tuple[str, ...] = ()
    variable: str | None = None
    """The environment variable that by custom names its folder."""
    oldest: str | None = None
    debian: str | None = None
    """Debian's package."""


class Program(Table, frozen=True, kw_only=True):
    oldest: str
    below: str | None = None
    debian: str


class HostTool(Table, frozen=True, kw_only=True):
    sources: tuple[str, ...]
    defines: dict[str, str]
    programs: str
    variable: str
    result: str = ""


class Blas(Table, frozen=True, kw_only=True):
    option: str
    info: str | None = None


class Tables(Table, frozen=True, kw_only=True):
    backend: tuple[str, ...]
    toolkits: tuple[ToolkitStep, ...]
    blas: dict[str, Blas]
    needs_source: dict[str, str]
    makes_target: dict[str, str] = {}
    components: tuple[Component, ...]
    site: dict[str, SiteLibrary] = {}
    programs: dict[str, Program] = {}
    debian_python: dict[str, str] = {}
    host_tools: dict[str, HostTool] = {}


@cache
def tables() -> Tables:
    return convert(read_toml(files.DATA / "toolchains.toml"), Tables, "toolchains.toml")


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace each ``{name}`` that `values` knows, and leave the others for later."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)


def toolkit_specs(version: str, system: str) -> list[str]:
    """The packages of the CUDA toolkit that a native build installs."""
    facts: dict[str, Fact] = {"backend": "cuda", "own_toolkit": False, "cross": False, "cuda": version}
    chosen = (p for p in tables().components if p.name == "toolkit" and p.applies(facts | {"system": system}, {}))
    return [fill(spec, {"cuda_version": version}) for component in chosen for spec in component.packages]
