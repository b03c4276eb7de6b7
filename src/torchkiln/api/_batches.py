"""Analyse which sources may share a unity group."""

from pathlib import Path

import msgspec

from torchkiln.api._context import Context, in_context
from torchkiln.core import _ambient
from torchkiln.errors import UsageError
from torchkiln.source.origin import release_of
from torchkiln.unity import _automatic, cost, pack, refusals
from torchkiln.unity import layout as layouts
from torchkiln.unity.script import facts_cache


class BatchesResult(msgspec.Struct, frozen=True):
    layout: layouts.Layout
    path: Path
    """The file that holds `layout`."""
    new_clashes: dict[str, str]
    """The sources that this analysis kept out of a group, with the reasons."""


@in_context
def batches(
    ctx: Context, build_dir: Path, *, afresh: bool = False, times: bool = False, out: Path | None = None
) -> BatchesResult:
    """Extend the release's unity groups with the sources of a configured build, and store them.

    With `afresh`, all sources are regrouped. With `times`, the durations of the build's compiles are stored too.
    """
    root = _ambient.path(build_dir).resolve()
    root = root.parent if (root / "build.ninja").is_file() else root
    if not (root / "src").is_dir():
        raise UsageError(
            f"{root} is not a build's folder",
            "Give the one that `torchkiln build TARGET --stop-after configure` names.",
        )
    release = release_of(root / "src")
    out = _ambient.path(out) if out else layouts.local_path(release)
    existing = out if out.is_file() else _automatic.find(release, root)
    before = layouts.load(existing) if existing else layouts.Layout()
    if afresh:
        before = layouts.Layout(excluded=before.excluded)
    if times:
        if not (took := cost.measured(root / "build")):
            raise UsageError(
                f"no compile in {root} took long enough to record", "Build there with an empty cache first."
            )
        before.seconds |= took
    refused = refusals.load(root)
    before.excluded |= refused
    after = pack.extend(before, root / "src", [root / "build"], facts_cache(release))
    layouts.save(after, out)
    return BatchesResult(
        after, out, refused | {key: why for key, why in after.clashes.items() if key not in before.clashes}
    )
