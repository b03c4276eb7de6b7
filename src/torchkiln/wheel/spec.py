"""What repair needs to know about a build."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln.config import Target


class RepairSpec(msgspec.Struct, frozen=True, kw_only=True):
    target: Target
    """The target as it was built, options from the command line included."""
    library_dirs: tuple[Path, ...] = ()
    """Where the libraries that were linked can be found, the first match winning."""
    build_paths: tuple[Path, ...] = ()
    """Folders of the build machine that the wheel's text must not name."""
    versions: Mapping[str, str] = {}
    """conda package to the version linked. What is missing here is read from file names."""
    cupti_library: Path | None = None
    epoch: int = 0
    """The time of every file in the wheel, in seconds since 1970."""
