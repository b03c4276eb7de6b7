"""A folder of conda packages as a channel."""

import json
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from torchkiln.core import console, files, owned, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.wheel.conda_archive import Package

# rattler hands its result over from a thread of its own, which is still inside Python when the caller has the result.
# An interpreter that shuts down under that thread crashes. So this runs in a process that never shuts down.
_INDEXER = """
import asyncio, os, sys
from rattler.index import index_fs
asyncio.run(index_fs(sys.argv[1], write_zst=False, write_shards=False, force=True))
os._exit(0)
"""


def place_of(package: Package, channel: Path) -> Path:
    return channel / package.index.subdir / package.path.name


def add(ctx: Context, packages: Sequence[Package], channel: Path) -> None:
    """Each replaces the package of its name."""
    with files.locked(ctx.cache_dir / "locks" / f"channel-{files.digest(channel.resolve())[:8]}", str(channel)):
        for package in packages:
            place = place_of(package, channel)
            with owned.Record(place.parent).replacing(place) as scratch:
                shutil.copyfile(package.path, scratch)
        _index(ctx, channel)
        for package in packages:
            if package.index.name == "libtorch" and _remove_superseded(place_of(package, channel)):
                _index(ctx, channel)


def _remove_superseded(libtorch: Path) -> bool:
    """Remove each earlier libtorch of this version, build and number that nothing needs. A solver might choose it."""
    made = owned.Record(libtorch.parent)
    listed = json.loads((libtorch.parent / "repodata.json").read_bytes())
    records = listed["packages"] | listed["packages.conda"]
    specs = [spec.split() for record in records.values() for spec in record["depends"]]
    needed = {words[-1] for words in specs if words[0] == "libtorch"}
    removed = False
    for name, record in records.items():
        path = libtorch.with_name(name)
        unused = path != libtorch and record["build"] not in needed
        if _without_hash(name) == _without_hash(libtorch.name) and unused and made.owns(path):
            console.info(f"{libtorch.name} replaces {name}")
            made.remove(path)
            removed = True
    return removed


def _without_hash(name: str) -> str:
    return re.sub(r"_h[0-9a-f]+(?=_\d+\.conda$)", "", name)


def _index(shell: Shell, channel: Path) -> None:
    (channel / "noarch").mkdir(exist_ok=True)
    done = process.run(shell, [sys.executable, "-P", "-c", _INDEXER, channel.resolve()], check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise KilnError(f"cannot index {channel}: {reason}", "Move damaged packages out of it.")
