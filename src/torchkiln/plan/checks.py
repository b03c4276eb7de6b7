"""Whether a target's Pythons and platform settings are sound."""

import re

from packaging.version import Version

from torchkiln.errors import UsageError
from torchkiln.model import releases
from torchkiln.model.targets import Target
from torchkiln.model.versions import Python, version_of
from torchkiln.plan.draft import Conflict, Draft


def pythons(spelled: tuple[str, ...], running: str, draft: Draft) -> tuple[str, ...]:
    words = (word for text in spelled for word in re.split(r"[,;\s]+", text.lower()) if word)
    versions = tuple(dict.fromkeys(words)) or (_default_python(running, draft),)
    for version in versions:
        if not re.fullmatch(r"3\.(9|[1-9][0-9])t?", version):
            raise UsageError(
                f"{version!r} is not a Python that PyTorch supports", "Give 3.9 or later: --python 3.12,3.13"
            )
        if Python.of(version).free_threaded and version_of(version) < Version("3.13"):
            raise UsageError(f"there is no free-threaded Python {version[:-1]}", "Give 3.13t or later.")
    if draft.is_sure:
        _check_range(versions, draft)
    if draft.cross and len(versions) > 1:
        raise UsageError("a cross build is for one Python", "Run it once for each, with its own --out.")
    return versions


def _supports(listed: releases.Pythons, version: str) -> bool:
    if Python.of(version).free_threaded:
        return version in listed.free_threaded
    return version_of(listed.lowest) <= version_of(version) <= version_of(listed.highest)


def _default_python(running: str, draft: Draft) -> str:
    """The one that runs torchkiln, or else the nearest that the release supports."""
    listed = draft.release.row.python
    lowest = draft.tree.lowest_python() or listed.lowest
    if _supports(listed, running) and version_of(running) >= version_of(lowest):
        return running
    version = max(Python.of(running).version, lowest, key=version_of)
    return min(version, max(listed.highest, lowest, key=version_of), key=version_of)


def _check_range(versions: tuple[str, ...], draft: Draft) -> None:
    release, listed = draft.release.version, draft.release.row.python
    stated = draft.tree.lowest_python()
    if stated and stated != listed.lowest and draft.release.has_row:
        draft.warnings.append(f"the tree needs Python {stated}, which holds; {release} is listed with {listed.lowest}")
    lowest = stated or (listed.lowest if draft.holds("lower") else "3.9")
    for version in versions:
        if version_of(version) < version_of(lowest):
            kept = [one for one in versions if version_of(one) >= version_of(lowest)]
            raise Conflict(
                f"PyTorch {release} needs Python {lowest} or later, not {version}",
                "Choose a later Python or an older release.",
                [{"python": ",".join(kept or [lowest])}],
                draft.other_releases(),
            )
        if version_of(version) >= version_of(listed.lowest) and not _supports(listed, version):
            _refuse_newer(version, versions, draft)


def _refuse_newer(version: str, versions: tuple[str, ...], draft: Draft) -> None:
    """Such a build would fail at the end of its compile, unless a patch has ported the tree."""
    listed = draft.release.row.python
    limit = f"PyTorch {draft.release.nearest} supports Python up to {listed.highest}"
    if Python.of(version).free_threaded:
        limit += f", and without the GIL only {' and '.join(listed.free_threaded)}"
    if not draft.holds("upper") or draft.tree.is_ported_to(version):
        draft.warnings.append(f"{limit}, so the build for {version} may fail")
        return
    kept = [one for one in versions if _supports(listed, one)]
    raise Conflict(
        f"{limit}, so it cannot be built for {version}",
        "Choose an earlier Python or a newer release, or add a patch that ports the tree.",
        [{"python": ",".join(kept or [listed.highest])}],
        draft.other_releases(),
    )


def unlisted_warning(release: releases.Release) -> str | None:
    if release.nearest == release.version:
        return None
    return f"torchkiln has no facts for PyTorch {release.version}, and takes those of {release.nearest}"


def check_deployment(target: Target) -> None:
    wanted = target.deployment_target
    if target.platform.system != "darwin":
        if wanted:
            raise UsageError(f"{target.name}: deployment_target is for macOS", "Leave it out.")
    elif not re.fullmatch(r"(1[1-9]|[2-9][0-9])\.0", wanted or ""):
        raise UsageError(
            f"{target.name}: no wheel tag stands for deployment target {wanted!r}",
            'Installers know whole versions from macOS 11 on: deployment_target = "14.0".',
        )
