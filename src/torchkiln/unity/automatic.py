"""Unity groups for a release that has none stored: the configured tree is analysed, and the result kept beside it."""

from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchkiln.core import console, files
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.unity import commands, layout, pack, units
from torchkiln.unity.layout import Batch, Layout

# In a smaller tree, configuring a second time costs more than groups save.
FEWEST_SOURCES = 100


def _kept_path(work: Path, release: str) -> Path:
    return work / f"batches-{release}.json"


def find(shell: Shell, release: str, work: Path) -> Path | None:
    """The stored groups of `release`, or else those kept in the build's folder `work`, unless they are damaged."""
    if stored := layout.find(shell, release):
        return stored
    kept = _kept_path(work, release)
    with suppress(UsageError):
        if kept.is_file() and layout.load(kept):
            return kept
    return None


def _nearest(shell: Shell, release: str) -> Layout:
    """What is stored for the latest release that is not later than this one, or else for the first."""
    stored = {}
    for folder in (files.DATA / layout.FOLDER, layout.local_path(shell, release).parent):
        for path in folder.glob("*.json"):
            with suppress(InvalidVersion):
                stored[Version(path.stem)] = path
    earlier = [version for version in stored if version <= Version(release)]
    return layout.load(stored[max(earlier, default=min(stored))])


def _times(before: Layout, after: Layout) -> dict[str, float]:
    """A source keeps its recorded time, and so does a group that has the same members under any name."""

    def content(batch: Batch) -> tuple[str, frozenset[str]]:
        return batch.copies, frozenset(batch.sources)

    names = {content(batch): batch.name for batch in after.batches}
    renamed = {batch.name: names.get(content(batch)) for batch in before.batches}
    times = {}
    for name, seconds in before.seconds.items():
        folder, is_unit, file = name.partition(f"/{units.PREFIX}")
        if not is_unit or "/" in folder:
            times[name] = seconds
        elif new := renamed.get(Path(file).stem):
            times[f"{folder}{is_unit}{new}{Path(file).suffix}"] = seconds
    return times


def inherited_times(shell: Shell, release: str) -> dict[str, float]:
    """What the sources of the nearest stored release took. Most keep their names, and size is a poor guide."""
    return _times(_nearest(shell, release), Layout())


def analyse(ctx: Context, tree: Path, release: str, build: Path, facts: Path) -> bool:
    """Find groups for a tree that is configured in `build` without any. False if none are needed.

    The nearest release gives its exclusions and times, and its include folders, which lead to the headers of features
    that are off in this build. Its groups are not taken over: they hold the order in which that release links, and the
    order in which operators register is part of what makes a group safe.
    """
    if find(ctx, release, build.parent) or len(commands.load(build)) < FEWEST_SOURCES:
        return False
    console.step(f"Finding unity groups for {release}, which has none stored")
    nearest = _nearest(ctx, release)
    found = pack.extend(ctx, Layout(include_dirs=nearest.include_dirs, excluded=nearest.excluded), tree, [build], facts)
    found.seconds = _times(nearest, found)
    layout.save(found, _kept_path(build.parent, release))
    return True
