"""What follows the release in a version, so that no branch or nightly takes the name of an official wheel."""

import re
from pathlib import Path

from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import releases
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.model.versions import version_of
from torchkiln.plan.choices import Overrides
from torchkiln.plan.model import SourceSpec
from torchkiln.source import checkouts, revision
from torchkiln.source.revision import Revision

# A release candidate is built as its release.
_TAG = re.compile(r"(refs/tags/)?v\d+\.\d+\.\d+(-rc\d+)?")
_NIGHTLY_BRANCH = ("nightly", "refs/heads/nightly")


def suffix(ctx: Context, target: Target, overrides: Overrides, source: SourceSpec, warnings: list[str]) -> str:
    """Such as ``a0`` or ``.dev20261230``, and empty for a release. `target` is as it was before the overrides."""
    given, stated = releases.split_suffix(overrides.release or "")
    if stated:
        _check_source(ctx, overrides, source)
        return stated
    ref = _ref(ctx, overrides)
    folder = source.origin.path if source.origin else source.folder
    found = revision.of(ctx, folder) if folder else None
    if overrides.nightly or ref in _NIGHTLY_BRANCH:
        return f".dev{_day(found, source, warnings)}"
    if _TAG.fullmatch(ref or ""):
        return ""
    if found is None or folder is None or source.kind == "mirror" or _is_listed(found, source):
        return ""
    if ref is None and source.kind == "submodule":
        return found.suffix if _has_left_the_release(ctx, target, source, folder) else ""
    if given.count(".") > 1:  # The user says which release this is.
        return ""
    if found.commit is None:
        return found.suffix if _is_unreleased(ctx, overrides, source) else ""
    return "" if any(map(_TAG.fullmatch, found.tags)) else found.suffix


def _ref(ctx: Context, overrides: Overrides) -> str | None:
    """A lock puts its commit in the place of a ref, which must not change the version."""
    lock = ctx.lock
    if lock and overrides.ref and overrides.ref == lock.source.commit:
        return lock.source.ref or overrides.ref
    return overrides.ref


def _check_source(ctx: Context, overrides: Overrides, source: SourceSpec) -> None:
    if overrides.nightly:
        raise UsageError(f"--nightly and --release {overrides.release} each give the version", "Give one of the two.")
    is_pinned = source.kind != "mirror" and not checkouts.holds_a_known_release(ctx, source.sought or source.release)
    if overrides.ref is None and source.kind != "path" and not is_pinned:
        raise UsageError(
            f"no tag of upstream's is known to stand for {overrides.release}, so that does not say what to fetch",
            "Add --ref COMMIT or --source FOLDER, and the wheel gets that version. A nightly wheel has its commit in "
            "torch.version.git_version. For the newest commit, give --ref main --nightly instead.",
        )


def _day(found: Revision | None, source: SourceSpec, warnings: list[str]) -> str:
    """That of the commit, so that every shard of a build, and a later build of the same commit, agree."""
    if found and found.day:
        return found.day
    if found or source.kind in ("mirror", "path"):
        raise UsageError(
            "--nightly takes the date of the source's commit, and this source is no git checkout",
            f"Give a checkout, or state the version of a folder or a tarball: --release {source.release}.devYYYYMMDD",
        )
    warnings.append("the date of the nightly is known once the source is fetched; .dev0 only stands in for it")
    return "0"


def _is_listed(found: Revision, source: SourceSpec) -> bool:
    commit = source.origin.commit if source.origin else found.commit
    return commit is not None and any(release.pins.commit == commit for release in releases.listed())


def _has_left_the_release(shell: Shell, target: Target, source: SourceSpec, folder: Path) -> bool:
    """A checkout that was fetched with no ref is the release, unless someone has pinned or moved it to a later tree."""
    is_submodule = folder == shell.folder.resolve() / checkouts.FOLDER
    is_stated = "release" not in target.defaulted and target.release == source.release
    if is_submodule and not is_stated:
        return releases.release(source.release).nearest != source.release
    return source.release != source.sought


def _is_unreleased(shell: Shell, overrides: Overrides, source: SourceSpec) -> bool:
    """A tree without git looks the same at a tag and before it. Only its name and our list can tell them apart."""
    is_named = re.search(rf"v{re.escape(source.release)}($|\.[a-z])", shell.path(overrides.source or "").name)
    return not is_named and version_of(source.release) > version_of(releases.resolve(releases.LATEST))
