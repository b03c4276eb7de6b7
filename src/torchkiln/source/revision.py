"""Where a tree stands in upstream's history: what it calls itself, its tags, and the day of its commit."""

import re
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.model import releases
from torchkiln.model.context import Context
from torchkiln.source import git
from torchkiln.source.origin import VERSION_FILE


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    suffix: str
    """What follows the release in the version file, such as ``a0``. Upstream leaves it there even at a tag."""
    commit: str | None = None
    tags: tuple[str, ...] = ()
    day: str | None = None
    """Of the commit, as YYYYMMDD in UTC."""


def of(ctx: Context, tree: Path) -> Revision:
    stated = re.match(rf"\s*\d+\.\d+\.\d+({releases.SUFFIX})", files.read_text(tree / VERSION_FILE))
    suffix = stated[1] if stated else ""
    described = git.ask(ctx, tree, "log", "-1", "--no-show-signature", "--format=%H %ct")
    if not described:
        return Revision(suffix=suffix)
    commit, seconds = described.split()
    tags = (git.ask(ctx, tree, "tag", "--points-at", commit) or "").split()
    day = f"{datetime.fromtimestamp(int(seconds), UTC):%Y%m%d}"
    return Revision(suffix=suffix, commit=commit, tags=tuple(tags), day=day)
