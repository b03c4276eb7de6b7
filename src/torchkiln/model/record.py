"""``build.json``: what went into a wheel, kept beside it for the later stages."""

from pathlib import Path

import msgspec

from torchkiln.core import console, owned
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import stored
from torchkiln.model.targets import Backend, CuptiMode, Waiver

FILE_NAME = "build.json"
SCHEMA = 1
UNFINISHED = "unfinished.txt"
"""In an output folder from the start of a build until its wheels are delivered."""


class PatchRecord(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    sha256: str
    status: str = "applied"
    """``applied``, or ``upstream`` when the tree already had it."""


class SourceRecord(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    """``submodule``, ``mirror`` or ``path``."""
    release: str
    commit: str | None = None
    sha256: str
    """Digest of the tree as it was built, patches and local edits included."""
    location: str | None = None
    """The checkout or tarball, for ``path`` and ``submodule``."""
    patches: tuple[PatchRecord, ...] = ()
    modified: bool = False
    """Whether the tree differs from its commit and patches."""


class WheelRecord(msgspec.Struct, frozen=True, kw_only=True):
    file: str
    python: str
    sha256: str
    bytes: int
    edits: tuple[str, ...] = ()
    """The symbols that repair rebound in the wheel's binaries."""


class UsedRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A compiler or library of the site's own that the build used."""

    name: str
    version: str | None = None
    path: str
    sha256: str


class ProbeRecord(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    status: str
    """``passed`` or ``not run``."""
    detail: str
    """What it saw, or why it did not run."""
    wheel: str


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """Something that the official wheel has, and what a user meets without it."""

    feature: str
    effect: str


class BaseRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The wheel that a build took its CPU libraries from."""

    name: str
    sha256: str
    kept: tuple[str, ...] = ()
    """Its files that every wheel of the build has."""
    features: dict[str, bool] = {}
    """What those were built with, which holds over `BuildRecord.effective`."""


class BuildRecord(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    torchkiln: str
    target: str
    platform: str
    backend: Backend
    profile: str
    version: str
    cuda: str | None = None
    arch: tuple[str, ...] = ()
    cupti: CuptiMode = "off"
    blas: str = "openblas"
    cpu: str | None = None
    """The oldest processor that it runs on, if that is not the platform's baseline."""
    deployment_target: str | None = None
    source: SourceRecord
    base: BaseRecord | None = None
    toolchain: dict[str, str] = {}
    """Package or tool name to version."""
    requested: dict[str, str] = {}
    """CMake option to ``ON``, ``OFF``, ``if-available`` or a value."""
    effective: dict[str, str] = {}
    left_out: dict[str, str] = {}
    """Features taken "if available" that this build lacks, with the reason."""
    differs_from_official: tuple[Difference, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    timings: dict[str, float] = {}
    """Wall seconds by stage, summed over every run that contributed."""
    peak_memory_bytes: int = 0
    objects_compiled: int = 0
    """Objects that the last run handed to the compiler or its cache."""
    cache: dict[str, int] = {}
    """The compiler cache's ``hits`` and ``misses`` in the last run."""
    batches: dict[str, int] = {}
    """How many unity groups of the build were ``proved``, and how many ``unproved``."""
    wheels: tuple[WheelRecord, ...] = ()
    probes: tuple[ProbeRecord, ...] = ()
    """The probes that ended the build, for each of `wheels`."""
    extensions: tuple[WheelRecord, ...] = ()
    """The wheels in this folder that were built against `wheels`."""
    site: tuple[UsedRecord, ...] = ()
    """What came from the machine and not from pinned packages."""
    outside: tuple[str, ...] = ()
    """Patterns of the site's libraries that the wheel loads from where they are."""
    packages: dict[str, str] = {}
    """The file name of each conda package of the toolchain, indirect ones included, to its SHA-256."""


def write(folder: Path, record: BuildRecord) -> None:
    owned.Record(folder).write(folder / FILE_NAME, console.to_json(record))


def read(path: Path) -> BuildRecord:
    remedy = f"Use the {FILE_NAME} that the build wrote, or move this one away."
    return stored.read(path, BuildRecord, SCHEMA, "a build record", remedy)


def beside(artifact: Path) -> BuildRecord | None:
    """The record in the artifact's folder, if it lists this artifact."""
    path = artifact.parent / FILE_NAME
    if not path.is_file():
        return None
    record = read(path)
    return record if any(wheel.file == artifact.name for wheel in record.wheels) else None


def has_builds(shell: Shell, dist: Path = Path("dist")) -> bool:
    return any(any(shell.path(dist).glob(f"*/{name}")) for name in (FILE_NAME, UNFINISHED))


def last_built(shell: Shell, target: str | None = None, dist: Path = Path("dist")) -> list[Path]:
    """The wheels of the newest build under `dist`, of `target` if one is named. That build must have succeeded."""
    dist = shell.path(dist)
    found = (path for name in (FILE_NAME, UNFINISHED) for path in dist.glob(f"*/{name}"))
    records = [path for path in found if target in (None, path.parent.name)]
    if not records:
        raise UsageError(
            f"nothing has been built in {dist / target if target else dist}",
            f"Name an artifact, or build one: torchkiln build {target or 'TARGET'}",
        )
    newest = max(records, key=lambda path: path.stat().st_mtime_ns)
    if (newest.parent / UNFINISHED).exists():
        earlier = [*newest.parent.glob("*.whl"), *newest.parent.glob("previous/*/*.whl")]
        raise UsageError(
            f"the last build in {newest.parent} failed or has not finished",
            "Run that build again" + (f", or name an earlier wheel, such as {earlier[0]}" if earlier else "."),
        )
    return [newest.parent / wheel.file for wheel in read(newest).wheels]
