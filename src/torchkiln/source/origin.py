"""An unpatched PyTorch tree."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from torchkiln.core import files
from torchkiln.errors import UsageError

Kind = Literal["submodule", "mirror", "path"]
VERSION_FILE = "version.txt"


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    kind: Kind
    path: Path
    release: str
    commit: str | None = None
    location: str | None = None
    """The checkout or tarball that the user knows the tree by."""

    @property
    def key(self) -> str:
        """A short name for the build folder that belongs to this origin."""
        return "mirror" if self.location is None else short_hash(self.location)


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def release_of(tree: Path, known_as: Path | None = None) -> str:
    """The release in the tree's version file. Upstream leaves ``a0`` there even at a release tag."""
    remedy = "Name the top folder of a PyTorch checkout, or a release tarball."
    if not (tree / VERSION_FILE).is_file():
        raise UsageError(f"{known_as or tree} is not PyTorch's source: it has no {VERSION_FILE}", remedy)
    match = re.match(r"\s*(\d+\.\d+\.\d+)", files.read_text(tree / VERSION_FILE))
    if not match:
        raise UsageError(f"{VERSION_FILE} in {known_as or tree} does not start with a version", remedy)
    return match[1]
