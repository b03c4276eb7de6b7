"""``data/releases/``: what each PyTorch release needs, what goes with it, and what its official wheels have."""

import re
from functools import cache
from typing import Literal

from msgspec.structs import replace

from torchkiln.core import files
from torchkiln.core.tables import Table, convert, read_toml
from torchkiln.errors import UsageError
from torchkiln.model import versions
from torchkiln.model.versions import is_between, series_of, version_of

DEFAULT = "2.14.1"
LATEST = "latest"
SUFFIX = r"(?:(?:a|b|rc)(?:0|[1-9][0-9]{0,3}))?(?:\.dev(?:0|[1-9][0-9]{0,13}))?"
"""What may follow a release in the version of a tree that is not released, in PEP 440's normal form."""
_PYPI_PLATFORM = "linux-x86_64"
_FOLDER = files.DATA / "releases"


class Pythons(Table, frozen=True, kw_only=True):
    lowest: str
    highest: str
    free_threaded: tuple[str, ...]


class Tools(Table, frozen=True, kw_only=True):
    """The C++ standard, and the oldest GCC and CMake."""

    cxx: int
    gcc: str
    cmake: str


class Cuda(Table, frozen=True, kw_only=True):
    lowest: str
    below: str
    default: str
    official: tuple[str, ...]
    """The toolkits that upstream builds the release with."""
    pypi: str
    pypi_on_arm: bool = True
    """Whether the wheel on PyPI for Arm Linux is built with that toolkit too, and is not for the CPU alone."""
    libraries: dict[str, str]
    """What upstream's wheel on PyPI for x86-64 Linux requires. It is built with the toolkit `pypi`."""
    bindings: bool = True
    """Whether that wheel requires ``cuda-bindings``."""
    arch_below: str = "99.9"
    """The first architecture that the release was not made for."""
    arch_suffixes: str
    """The letters that its CMake reads after an architecture."""
    cufile: bool = True
    """Whether a Linux build links cuFile unless it is told not to."""
    cupti_on_windows: bool = True
    static_cupti: bool = True

    def allows(self, toolkit: str) -> bool:
        return version_of(self.lowest) <= version_of(toolkit) < version_of(self.below)


class Options(Table, frozen=True, kw_only=True):
    """The CMake options that came and went with a release."""

    gained: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()


class Pins(Table, frozen=True, kw_only=True):
    """What differs between 2.7.0 and 2.7.1."""

    proved: Literal["built", "configured", "planned"] = "planned"
    """How far torchkiln has been run on the real source."""
    commit: str | None = None
    sha256: str | None = None
    """Of upstream's ``pytorch-vVERSION.tar.gz``."""
    triton: str
    no_triton_for: tuple[str, ...] = ()
    """Pythons for which PyPI has no wheel of that Triton, and which no marker can tell from others."""


class Row(Table, frozen=True, kw_only=True):
    """One file: a release such as 2.7, with its versions."""

    backend: Literal["scikit-build-core", "setuptools"]
    """With the built-in patches. A build finds the back end from its tree."""
    python: Pythons
    tools: Tools
    triton_platforms: tuple[str, ...]
    options: Options = Options()
    cuda: Cuda
    versions: dict[str, Pins]


class Release(Table, frozen=True, kw_only=True):
    """The facts that one version is held to."""

    version: str
    nearest: str
    """The listed version whose facts these are. It is `version` itself if that is listed."""
    row: Row
    pins: Pins
    """The commit and the checksum are None unless `version` is listed."""

    @property
    def has_row(self) -> bool:
        return series_of(self.version) == series_of(self.nearest)

    @property
    def absent_options(self) -> set[str]:
        """The options that came after this release, or went with it or before it."""
        return {
            name
            for version, row in _rows().items()
            for name in (row.options.lost if version_of(version) <= version_of(self.nearest) else row.options.gained)
            if row is not self.row or name in row.options.lost
        }

    def libraries(self, toolkit: str, platform: str = _PYPI_PLATFORM) -> dict[str, str]:
        """The versions on PyPI of the NVIDIA libraries that are not part of the toolkit, such as ``cudnn``."""
        cuda = self.row.cuda
        if (toolkit, platform) == (cuda.pypi, _PYPI_PLATFORM):
            return cuda.libraries
        series = toolkits().series(toolkit)
        if platform not in series.platforms:
            return {}
        if series is toolkits().series(cuda.pypi):
            newer = {name: max(one, cuda.libraries[name], key=version_of) for name, one in series.libraries.items()}
            return cuda.libraries | newer
        same = {name: cuda.libraries[name] for name in series.as_the_release if name in cuda.libraries}
        return series.libraries | series.otherwise | same


class Series(Table, frozen=True, kw_only=True):
    """The toolkits of one major version."""

    platforms: tuple[str, ...]
    libraries: dict[str, str]
    otherwise: dict[str, str] = {}
    as_the_release: tuple[str, ...] = ()
    bindings: str | None = None


class OfficialCode(Table, frozen=True, kw_only=True):
    """From this toolkit and this release on."""

    platform: str
    toolkit: str
    release: str = "0"
    architectures: str


class Toolkits(Table, frozen=True, kw_only=True):
    """``toolkits.toml``, which explains its keys."""

    published: tuple[str, ...]
    majors: dict[str, Series]
    architectures: dict[str, dict[str, str]]
    official: tuple[OfficialCode, ...]

    def official_code(self, platform: str, toolkit: str, release: str) -> str:
        """The architectures of upstream's wheel; nothing if there is no such wheel."""
        found = ""
        for row in self.official:
            is_reached = is_between(toolkit, row.toolkit, None) and is_between(release, row.release, None)
            if row.platform == platform and is_reached:
                found = row.architectures
        return found

    def series(self, toolkit: str) -> Series:
        """One beyond those that are listed is taken to be like the nearest."""
        earlier = (major for major in reversed(self.majors) if version_of(major) <= version_of(toolkit))
        return self.majors[next(earlier, min(self.majors))]


@cache
def toolkits() -> Toolkits:
    return convert(read_toml(_FOLDER / "toolkits.toml"), Toolkits, "toolkits.toml")


@cache
def _rows() -> dict[str, Row]:
    """Each listed version with its row, oldest first."""
    rows = [convert(read_toml(path), Row, str(path)) for path in _FOLDER.glob("[0-9]*.toml")]
    found = {version: row for row in rows for version in row.versions}
    return {version: found[version] for version in sorted(found, key=version_of)}


def listed() -> list[Release]:
    return [release(version) for version in _rows()]


def newest_of_each_series() -> list[str]:
    return list({series_of(version): version for version in _rows()}.values())


def release(version: str) -> Release:
    """The facts of `version`, or else of the newest listed version before it, or else of the oldest."""
    rows = _rows()
    nearest = next((name for name in reversed(rows) if version_of(name) <= version_of(version)), next(iter(rows)))
    pins = rows[nearest].versions[nearest]
    if nearest != version:
        pins = replace(pins, proved="planned", commit=None, sha256=None)
    return Release(version=version, nearest=nearest, row=rows[nearest], pins=pins)


def split_suffix(text: str) -> tuple[str, str]:
    """``2.17.0`` and ``.dev20261230`` for ``2.17.0.dev20261230``. Any other text comes back whole, with no suffix."""
    found = re.fullmatch(rf"v?(\d+\.\d+\.\d+)({SUFFIX})", text.strip().lower())
    return (found[1], found[2]) if found else (text, "")


def resolve(text: str) -> str:
    """The full version that ``X.Y.Z``, ``X.Y`` (its newest) or ``latest`` stands for."""
    word = text.strip().lower().removeprefix("v")
    if word == LATEST:
        return list(_rows())[-1]
    if split_suffix(word)[1]:
        remedy = f"Name a release here, and build that version with --release {word} --ref COMMIT."
        raise UsageError(f"{text!r} is a version from before a release", remedy)
    if "+" in word:
        remedy = "Give what is before the + as the release, and what follows it with --local-version."
        raise UsageError(f"{text!r} is not a PyTorch release", remedy)
    if not re.fullmatch(r"(0|[1-9][0-9]{0,3})(\.(0|[1-9][0-9]{0,3})){1,2}", word):
        raise UsageError(
            f"{text!r} is not a PyTorch release", f"Give 2.9, 2.9.1 or {LATEST}; `torchkiln releases` lists them."
        )
    if word != series_of(word):
        return word
    return next((name for name in reversed(_rows()) if series_of(name) == word), f"{word}.0")


@cache
def pypi_wheels() -> dict[str, str]:
    """The SHA-256 of each Linux wheel of a listed release on PyPI, by its name."""
    lines = (line.split() for line in files.read_text(_FOLDER / "wheels.txt").splitlines() if not line.startswith("#"))
    return {name: sha256 for sha256, name in lines}


class OfficialFeature(Table, frozen=True, kw_only=True):
    name: str
    option: str
    effect: str
    unasked: bool = False
    platforms: tuple[str, ...] | None = None
    backend: str | None = None
    since: str | None = None
    below: str | None = None


@cache
def official_table() -> tuple[OfficialFeature, ...]:
    path = files.DATA / "releases" / "official.toml"
    return convert(read_toml(path)["features"], tuple[OfficialFeature, ...], path.name)


def official_features(release: str, platform: str, backend: str) -> list[OfficialFeature]:
    """Those of the official wheel for this platform and back end."""
    return [
        feature
        for feature in official_table()
        if (feature.platforms is None or platform in feature.platforms)
        and feature.backend in (None, backend)
        and versions.is_between(release, feature.since, feature.below)
    ]
