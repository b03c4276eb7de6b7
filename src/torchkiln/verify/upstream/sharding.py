"""Divide a run's tests among shards, and join their results.

The first shard fixes the division. A shard that is absent, repeated or of another run is an error.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.core.shards import split
from torchkiln.model.context import Context
from torchkiln.verify.upstream.results import Run

SPLITS_FOLDER = "test-splits"


class _Split(msgspec.Struct, frozen=True):
    key: str
    slices: list[list[str]]


def slices(
    ctx: Context, folder: Path | None, label: str, key: str, weights: Mapping[str, float], total: int
) -> list[list[str]]:
    """The split that `folder` holds for the run with this `key`, or else a new one, which is then kept there.

    Durations change whenever any run ends, so shards that each split by the history could leave tests out.
    """
    fresh = _Split(files.digest(key, sorted(weights)), split(weights, total))
    if folder is None:
        return fresh.slices
    path = folder / f"{files.digest(label, total)[:12]}.json"
    with files.locked(ctx.cache_dir / "locks" / f"split-{files.digest(path.resolve())[:12]}", str(path)):
        with suppress(FileNotFoundError, ValueError):
            kept = msgspec.json.decode(path.read_bytes(), type=_Split)
            if kept.key == fresh.key:
                return kept.slices
        with suppress(OSError):  # The history may lie in a read-only folder, where it cannot change either.
            files.write_if_changed(path, msgspec.json.encode(fresh))
    return fresh.slices


def _faults(shards: Sequence[Run]) -> Iterator[str]:
    if len({run.key for run in shards}) > 1:
        yield "the shards tested different builds, or with different tests or settings"
    total = max(run.shard[1] if run.shard else 1 for run in shards)
    given = Counter(run.shard or (1, 1) for run in shards)
    for number in range(1, total + 1):
        if given[number, total] != 1:
            yield f"shard {number}/{total} is {'given more than once' if given[number, total] else 'absent'}"
    names = sorted(case.name for run in shards for case in run.tests)
    if len({run.collection for run in shards}) > 1:
        yield f"the shards collected different tests: {', '.join(str(run.collected) for run in shards)}"
    elif len({run.split for run in shards if run.split}) > 1:
        remedy = f"give each the same history, and the same {SPLITS_FOLDER} beside it"
        yield f"the shards divided the tests differently; {remedy}"
    elif files.digest(names) != shards[0].collection:
        repeated = len(names) - len(set(names))
        yield f"the shards hold {len(set(names))} of {shards[0].collected} tests, {repeated} of them twice"


def merge(runs: Sequence[Run], *, strict: bool) -> list[Run]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.label].append(run)
    merged = []
    for shards in groups.values():
        whole = msgspec.structs.replace(
            shards[0],
            shard=None,
            run_id=files.digest(sorted(run.run_id for run in shards))[:32],
            errors=[*_faults(shards), *dict.fromkeys(text for run in shards for text in run.errors)],
            warnings=list(dict.fromkeys(text for run in shards for text in run.warnings)),
            flaky_before={},
            tests=list({case.name: case for run in shards for case in run.tests}.values()),
        )
        whole.settle(strict=strict, unfinished=any(run.status == "incomplete" for run in shards))
        merged.append(whole)
    return merged
