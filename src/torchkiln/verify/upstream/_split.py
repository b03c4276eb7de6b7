"""How a run's tests are divided among its shards. The first shard fixes that for the others."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from torchkiln.core import files, shards

FOLDER = "test-splits"


class _Split(msgspec.Struct, frozen=True):
    key: str
    slices: list[list[str]]


def slices(folder: Path | None, label: str, key: str, weights: Mapping[str, float], total: int) -> list[list[str]]:
    """The split that `folder` holds for the run with this `key`, or else a new one, which is then kept there.

    Durations change whenever any run ends, so shards that each split by the history could leave tests out.
    """
    fresh = _Split(files.digest(key, sorted(weights)), shards.split(weights, total))
    if folder is None:
        return fresh.slices
    path = folder / f"{files.digest(label, total)[:12]}.json"
    with files.locked(files.cache_dir() / "locks" / f"split-{files.digest(path.resolve())[:12]}", str(path)):
        with suppress(FileNotFoundError, ValueError):
            kept = msgspec.json.decode(path.read_bytes(), type=_Split)
            if kept.key == fresh.key:
                return kept.slices
        with suppress(OSError):  # The history may lie in a read-only folder, where it cannot change either.
            files.write_if_changed(path, msgspec.json.encode(fresh))
    return fresh.slices
