"""Keep a patch series in order."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from torchkiln import source as sources
from torchkiln.build import workspace
from torchkiln.commands.context import in_context
from torchkiln.core import console
from torchkiln.devices import backends
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.plan import Overrides, Profile, which_release
from torchkiln.plan.steps import overridden
from torchkiln.source import checkouts, series, upkeep


def _target(ctx: Context, name: str, overrides: Overrides) -> Target:
    """With the release that a build with these options would have, so that both use one checkout."""
    stated = ctx.config.target(name)
    target = overridden(ctx, backends.of(stated), stated, overrides)
    return replace(target, release=which_release.settle(ctx, target, overrides, None)[0].release)


def _has_no_patches(ctx: Context, group: Sequence[Target], source: str | None, ref: str | None) -> bool:
    """Whether that is certain with no fetch. The targets are of one release."""
    release = group[0].release
    kind = sources.describe(ctx, source, group[0], ref).kind
    if ref or kind == "path" or not checkouts.holds_a_known_release(ctx, release):
        return False
    whole = series.load(ctx, release)
    kinds = ("submodule", "mirror") if kind == "auto" else (kind,)
    return not any(whole.select(target, one) or whole.warnings(target, one) for target in group for one in kinds)


@in_context
def check_patches(
    ctx: Context,
    targets: Sequence[str] = (),
    *,
    source: str | None = None,
    ref: str | None = None,
    release: str | None = None,
) -> list[upkeep.Verdict]:
    """Try the series of the targets named, or of all, on the source. Nothing is changed.

    Where the targets are of several releases, one that has no patch is not fetched.
    """
    by_release: dict[str, list[Target]] = {}
    overrides = Overrides(source=source, ref=ref, release=release)
    for target in (_target(ctx, name, overrides) for name in targets or ctx.config.targets):
        by_release.setdefault(target.release, []).append(target)
    verdicts: list[upkeep.Verdict] = []
    for group in by_release.values():
        if len(by_release) > 1 and _has_no_patches(ctx, group, source, ref):
            for remark in upkeep.remarks(ctx, group[0].release):
                console.warn(remark)
            continue
        origin = sources.obtain(ctx, source, group[0], ref)
        for target in group:
            sources.complete(ctx, origin, replace(target, release=origin.release))
        found = upkeep.check(ctx, origin, group)
        verdicts += found
        doubts = (line for verdict in found if verdict.status == "applies" for line in verdict.detail.splitlines())
        for remark in (
            *series.load(ctx, origin.release).warnings(group[0], origin.kind),
            *dict.fromkeys(doubts),
            *upkeep.remarks(ctx, origin.release),
        ):
            console.warn(remark)
    return verdicts


@in_context
def refresh_patches(
    ctx: Context,
    target: str = "linux-cpu",
    *,
    profile: Profile = "release",
    build_dir: Path | None = None,
    name: str | None = None,
    files: Sequence[str] = (),
    source: str | None = None,
    ref: str | None = None,
    release: str | None = None,
) -> list[Path]:
    """Turn the edits in a build's copy of the source into patches, and return the files written.

    With `name`, all edits go into one new patch. `files` are new or deleted files to take too.
    """
    chosen = _target(ctx, target, Overrides(source=source, ref=ref, release=release))
    origin = sources.obtain(ctx, source, chosen, ref)
    root = ctx.path(build_dir or workspace.default_root(ctx, chosen.name, profile, origin.key))
    copy = workspace.Workspace(root.resolve()).source
    written = upkeep.refresh(ctx, origin, chosen, copy, files, name)
    if not written:
        console.info(f"The build's copy of the source is {copy}")
    return written
