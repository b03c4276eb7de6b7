"""What the SBOM of a wheel lists."""

from typing import Literal

import msgspec
from packageurl import PackageURL

Role = Literal["wheel", "source", "base", "third-party", "archive", "patch", "bundled", "static"]


class Component(msgspec.Struct, frozen=True, kw_only=True):
    """Something that went into a wheel."""

    role: Role
    name: str
    path: str = ""
    """Its place in the source tree, or in the wheel if it is bundled."""
    version: str | None = None
    purl: str | None = None
    sha256: str | None = None
    licence: str | None = None
    """An SPDX expression."""
    used: bool = True
    """False for a part of the source of which the wheel holds nothing."""
    notes: tuple[tuple[str, str], ...] = ()
    children: tuple["Component", ...] = ()


def purl(kind: str, name: str, version: str | None, **qualifiers: str) -> str:
    """A package URL. `name` may start with a namespace and a slash."""
    namespace, _, last = name.rpartition("/")
    return PackageURL(kind, namespace or None, last, version, qualifiers).to_string()
