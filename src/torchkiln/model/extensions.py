"""``data/extensions/``: the extensions that are known by name, and their options."""

import re
from collections.abc import Iterable
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchkiln.core import files
from torchkiln.core.tables import Table, convert, read_toml
from torchkiln.errors import UsageError, unknown
from torchkiln.model import releases
from torchkiln.model.versions import is_between

_NAME = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII)
_SETTING = re.compile(r"[A-Za-z_]\w*=.*", re.ASCII)


class Option(Table, frozen=True, kw_only=True):
    name: str
    on: tuple[str, ...] = ()
    below: str | None = None
    shows: str
    sources: str | None = None
    packages: tuple[str, ...] = ()
    toolkit: tuple[str, ...] = ()


class Tarball(Table, frozen=True, kw_only=True):
    file: str
    sha256: str


class Sdist(Tarball, frozen=True, kw_only=True):
    since: str | None = None
    below: str | None = None


class Row(Table, frozen=True, kw_only=True):
    remote: str | None = None
    marker: str
    versions: dict[str, str] = {}
    lowest_arch: str | None = None
    needs_cuda: bool = False
    cpu_seconds: int | None = None
    gigabytes_per_job: int | None = None
    build_requires: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    env: dict[str, str] = {}
    options: tuple[Option, ...] = ()
    mirror: dict[str, Tarball] = {}
    sdists: dict[str, Sdist] = {}
    probe: str = ""

    def version_for(self, release: str) -> str | None:
        """A release of PyTorch that is not listed takes the answer of the nearest one."""
        suiting = (version for version, one in self.sdists.items() if is_between(release, one.since, one.below))
        return max(suiting, key=Version, default=self.versions.get(releases.release(release).nearest))


class _Table(Table, frozen=True, kw_only=True):
    on_upstreams_index: tuple[str, ...]
    options: tuple[Option, ...]
    extensions: dict[str, Row]


@cache
def table() -> _Table:
    rows = {path.stem: read_toml(path) for path in sorted((files.DATA / "extensions").glob("*.toml"))}
    return convert(read_toml(files.DATA / "extensions.toml") | {"extensions": rows}, _Table, "extensions.toml")


class Asked(Table, frozen=True):
    """``NAME[==VERSION][:VARIABLE=VALUE]...``"""

    name: str
    version: str | None = None
    settings: tuple[str, ...] = ()

    @property
    def row(self) -> Row | None:
        return table().extensions.get(self.name)

    @property
    def variables(self) -> dict[str, str]:
        return dict(setting.split("=", 1) for setting in self.settings)

    def __str__(self) -> str:
        return ":".join([f"{self.name}=={self.version}" if self.version else self.name, *self.settings])


def asked(text: str) -> Asked:
    """A project that is not known by name needs its version, so that a slip of the finger runs no stranger's code."""
    project, *settings = text.strip().split(":")
    name, is_exact, version = (part.strip() for part in project.partition("=="))
    if not _NAME.fullmatch(name) or not (is_exact or canonicalize_name(name) in table().extensions):
        problem = unknown("extension", project, table().extensions)
        problem.remedy = f"{problem.remedy} Give any other project of the package index as NAME==VERSION."
        raise problem
    if not all(map(_SETTING.fullmatch, settings)):
        raise UsageError(f"{text} does not end in variables", f"Write {project}:VARIABLE=VALUE.")
    try:
        return Asked(canonicalize_name(name), str(Version(version)) if is_exact else None, tuple(settings))
    except InvalidVersion:
        raise UsageError(f"{version!r} is not a version of {name}", f"Write it as in {name}==1.2.3.") from None


def check(names: Iterable[str], *, cross: bool) -> None:
    """Refuse what ``build --with`` could not carry out, before torch is compiled."""
    seen = set()
    for name in (asked(text).name for text in names):
        if name in seen:
            raise UsageError(f"--with names {name} twice", "Name it once.")
        seen.add(name)
        if cross:
            raise UsageError(
                f"{name} cannot be cross-built, because its build imports torch",
                f"Leave --with out, and run `torchkiln extension {name} --torch WHEEL` on such a machine.",
            )
