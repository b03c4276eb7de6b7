"""A base: a finished wheel whose CPU libraries a build keeps."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from torchkiln.model.targets import CuptiMode

OFFICIAL = "official"
Kept = Literal["CPU libraries", "CPU libraries and the bindings"]


class Base(Struct, frozen=True, kw_only=True):
    """Until an official wheel is fetched, these are the facts that ``data/releases/`` has of it."""

    name: str
    sha256: str | None
    """None until upstream's own index has been asked."""
    path: Path | None = None
    is_official: bool = False
    label: str | None = None
    """The part of upstream's own index that serves it, such as ``cpu``. None for PyPI, and for a file."""
    version: str
    platform: str
    python: str
    cuda: str | None = None
    cupti: CuptiMode = "off"
    features: dict[str, bool] = {}
    """By CMake option, as far as its bytes settle them."""
    old_abi: bool = False
    requirements: tuple[str, ...] = ()
    commit: str | None = None
    origin_sha256: str | None = None
    """Of the unpatched tree, if torchkiln built it from one that has no commit."""
    modified: bool = False
    patches: dict[str, str] = {}
    """The SHA-256 of each patch that its SBOM lists, by name."""
    requested: dict[str, str] = {}
    """The options that the ``build.json`` beside it has."""
    bindings_need: dict[str, bool] | None = None
    """The features that a build for `python` must have and lack to keep its bindings. None if it never can."""

    @property
    def kept(self) -> Kept:
        """What a plan expects to keep. A patch may still have the bindings compiled."""
        return "CPU libraries" if self.bindings_need is None else "CPU libraries and the bindings"

    def is_the_choice(self, other: "Base") -> bool:
        """Whether this fetched wheel is the one that `other` foretold."""
        own = (self.version.partition("+")[0], self.label, self.platform, self.python)
        return own == (other.version.partition("+")[0], other.label, other.platform, other.python)
