"""Find and prove unity groups."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchkiln.build import workspace
from torchkiln.build.batches import compiler_of
from torchkiln.commands.context import in_context
from torchkiln.core import console, resources
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.source.origin import release_of
from torchkiln.unity import automatic, cost, pack, prove, refusals
from torchkiln.unity import layout as layouts
from torchkiln.unity.script import facts_cache
from torchkiln.unity.tree import Tree

# The compiler's heap, and the code of a unit and of all its members.
_BYTES_PER_JOB = 4 * 10**9


class BatchesResult(msgspec.Struct, frozen=True):
    layout: layouts.Layout
    path: Path
    """The file that holds `layout`."""
    new_clashes: dict[str, str]
    """The sources that this run kept out of a group, with the reasons."""
    proved: tuple[layouts.Proof, ...] = ()
    """The groups that are proved for this build."""


def _root(shell: Shell, build_dir: Path) -> Path:
    root = shell.path(build_dir).resolve()
    root = root.parent if (root / "build.ninja").is_file() else root
    if not (root / "src").is_dir():
        raise UsageError(
            f"{root} is not a build's folder",
            "Give the one that `torchkiln build TARGET --stop-after generate` names.",
        )
    return root


def _prove(
    ctx: Context, layout: layouts.Layout, root: Path, release: str, jobs: int | None, only: Sequence[str]
) -> prove.Findings:
    """Add to `layout` the proofs for the build in `root`. Those for other builds stay."""
    tree = Tree(ctx, root / "src", layout.include_dirs, facts_cache(ctx, release))
    with workspace.opened(ctx, root) as opened:
        ctx = ctx.noting_in(opened.running)
        found = prove.prove(layout, compiler_of(ctx, root), tree, jobs or resources.workers(_BYTES_PER_JOB), only)
    layout.proofs = list(dict.fromkeys([*found.proofs, *layout.proofs]))
    layout.differences = dict(sorted((layout.differences | found.differences).items()))
    if found.not_compiled:
        source, why = min(found.not_compiled.items())
        console.warn(
            f"{len(found.not_compiled)} sources stay alone, as their own code is not known; {source}: {why}. "
            "If a generated header is missing, run the build with --stop-after generate first."
        )
    return found


@in_context
def batches(
    ctx: Context,
    build_dir: Path,
    *,
    afresh: bool = False,
    times: bool = False,
    out: Path | None = None,
    unproved: bool = False,
    only: Sequence[str] = (),
    jobs: int | None = None,
) -> BatchesResult:
    """Extend the release's unity groups with the sources of a configured build, prove groups for it, and store them.

    With `afresh`, all sources are regrouped. With `times`, the durations of the build's compiles are stored too.
    With `unproved`, the compiler is not asked, and only ``build --unproved-batches`` uses the new groups.
    `only` has patterns, such as ``aten/*``, for the sources to prove.
    """
    root = _root(ctx, build_dir)
    release = release_of(root / "src")
    out = ctx.path(out) if out else layouts.local_path(ctx, release)
    existing = out if out.is_file() else automatic.find(ctx, release, root)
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
    after = pack.extend(ctx, before, root / "src", [root / "build"], facts_cache(ctx, release))
    clashes = refused | {key: why for key, why in after.clashes.items() if key not in before.clashes}
    found = prove.Findings() if unproved else _prove(ctx, after, root, release, jobs, only)
    layouts.save(after, out)
    groups = tuple(proof for proof in found.proofs if len(proof.members) > 1)
    return BatchesResult(after, out, clashes | found.differences, groups)
