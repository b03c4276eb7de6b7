"""``torchkiln.lock``: the source and every package of a target, by checksum. It names no server."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from torchkiln.core import console, files
from torchkiln.model import stored

FILE_NAME = "torchkiln.lock"
SCHEMA = 1

# These become parts of paths, addresses and commands.
Word = Annotated[str, Meta(pattern=r"^\w[\w.+!-]*\Z")]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class CondaPackage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The keys are those of a channel's ``repodata.json``."""

    name: Word
    version: Word
    build: Word
    build_number: int = 0
    subdir: Word
    fn: Word
    sha256: Sha256
    license: str | None = None
    depends: tuple[str, ...] = ()
    noarch: str | bool | None = None
    python_site_packages_path: str | None = None


class CondaEnvironment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    specs: tuple[str, ...]
    subdir: str | None = None
    """None for packages that run on the build machine."""
    packages: tuple[CondaPackage, ...]


class PythonPackage(Struct, frozen=True, kw_only=True):
    name: Word
    version: Word
    wheel: Word
    sha256: Sha256


class PythonEnvironment(Struct, frozen=True, kw_only=True):
    name: str
    interpreter: str
    """The Python version and the platform that the wheels are for."""
    requirements: tuple[str, ...]
    packages: tuple[PythonPackage, ...]


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str
    release: str
    ref: str | None = None
    commit: str | None = None
    files: dict[str, Sha256] = {}
    """What assembled source is made of."""
    patches: dict[str, Sha256] = {}
    sha256: Sha256
    """Of the patched tree."""
    extensions: dict[str, Sha256] = {}
    """Of the source of each extension of ``--with``."""


class BaseWheel(Struct, frozen=True, kw_only=True):
    name: Word
    sha256: Sha256


class Lock(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything that one target is built and tested from."""

    torchkiln: Word | None = None
    """The version that wrote the entry, whose pins and built-in patches it holds. The first locks do not say."""
    host: str
    """The platform of the build machine."""
    source: Source
    base: BaseWheel | None = None
    conda: tuple[CondaEnvironment, ...]
    python: tuple[PythonEnvironment, ...]


class _File(Struct, frozen=True, kw_only=True):
    schema: int
    targets: dict[str, Lock]


def read(path: Path) -> dict[str, Lock]:
    """By target. A file that does not exist locks none."""
    remedy = "Restore it from version control, or delete it and run `torchkiln lock TARGET`."
    return stored.read(path, _File, SCHEMA, "a lock file", remedy).targets if path.exists() else {}


def write(path: Path, target: str, lock: Lock) -> None:
    """The file's other targets stay."""
    targets = dict(sorted((read(path) | {target: lock}).items()))
    files.write_if_changed(path, console.to_json(_File(schema=SCHEMA, targets=targets)))
