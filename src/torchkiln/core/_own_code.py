"""A fingerprint of torchkiln itself, so that nothing cached outlives the code that made it."""

from functools import cache
from pathlib import Path

from torchkiln.core import files

_PACKAGE = Path(__file__).parents[1]


@cache
def digest(package: Path = _PACKAGE) -> str:
    """Every file of the package counts: a list of the ones that matter would fall behind."""
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return files.digest({path.relative_to(package).as_posix(): files.sha256(path) for path in paths})
