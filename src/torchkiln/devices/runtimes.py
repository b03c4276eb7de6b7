"""The libraries that a vendor's driver has, and those that it publishes as a package for each component."""

import re
from collections.abc import Sequence

from torchkiln.devices.cuda import libraries as nvidia

PACKAGE_PREFIXES = nvidia.PACKAGE_PREFIXES
"""How the names of those packages start."""
LIBRARY_PREFIXES = nvidia.LIBRARY_PREFIXES
"""Those of them that hold only libraries, which conda has under other names."""
SYMBOL_STARTS = nvidia.SYMBOL_STARTS
"""For each component, a pattern for the start of its functions' names."""
_OWNER = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in SYMBOL_STARTS.items()))


def is_driver(library: str) -> bool:
    return nvidia.is_driver(library)


def component_of(library: str) -> str | None:
    """The component that has a soname or a DLL."""
    found = nvidia.library_for(library)
    return found.name if found else None


def owner_of(symbol: bytes) -> str | None:
    """The component that defines a function."""
    return match.lastgroup if (match := _OWNER.match(symbol)) else None


def conda_packages(library: str) -> list[str]:
    found = nvidia.library_for(library)
    return nvidia.conda_packages(found) if found else []


def is_package_of(library: str, distribution: str) -> bool:
    """Whether `distribution` is the library's own, and not one that merely brings it."""
    found = nvidia.library_for(library)
    return found is not None and found.is_packaged_as(distribution)


def folders_from(library: str, distribution: str, versions: str, extras: Sequence[str]) -> tuple[str, ...] | None:
    """Where in site-packages a requirement puts `library`, if it installs it."""
    return nvidia.folders_from(library, distribution, versions, extras)
