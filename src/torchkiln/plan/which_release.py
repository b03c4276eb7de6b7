"""Which release a build is of: the options, the ref, the target and the tree each have a say."""

import re
from pathlib import Path

from msgspec.structs import asdict, replace

from torchkiln import source
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import extensions, releases
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.model.versions import series_of
from torchkiln.plan.choices import Overrides
from torchkiln.plan.draft import Conflict
from torchkiln.plan.model import SourceSpec
from torchkiln.plan.tree import TreeFacts
from torchkiln.source import mirror, series

_NAMED_REF = re.compile(r"(?:refs/tags/)?v(\d+\.\d+\.\d+)(?:-rc\d+)?|(?:refs/heads/)?release/(\d+\.\d+)")


def _of_ref(ref: str) -> str | None:
    named = _NAMED_REF.fullmatch(ref)
    pinned = (one.version for one in releases.listed() if one.pins.commit == ref.lower())
    return (named[1] or named[2]) if named else next(pinned, None)


def _agrees(spelled: str, version: str) -> bool:
    """``2.9`` agrees with each of its versions."""
    wanted = releases.resolve(spelled)
    return version == wanted if spelled.count(".") > 1 else series_of(version) == series_of(wanted)


def _given(overrides: Overrides) -> str | None:
    """``--release`` without a suffix such as ``.dev20261230``."""
    return None if overrides.release is None else releases.split_suffix(overrides.release)[0]


def asked(overrides: Overrides) -> str | None:
    """The release that ``--release`` and ``--ref`` name."""
    given = _given(overrides)
    named = _of_ref(overrides.ref or "")
    if named is None:
        return None if given is None else releases.resolve(given)
    if given is None:
        return releases.resolve(named)
    if _agrees(named, releases.resolve(given)):
        return releases.resolve(given)
    if _agrees(given, releases.resolve(named)):
        return releases.resolve(named)
    message = f"--ref {overrides.ref} is PyTorch {named}, not {given}"
    raise Conflict(message, "Give one of the two.", [{"release": None}], [{"ref": None}])


def settle(ctx: Context, target: Target, overrides: Overrides, fetched: SourceSpec | None) -> tuple[SourceSpec, bool]:
    """The source with its release, and whether that release is more than a guess."""
    wanted = asked(overrides)
    is_guess = wanted is None and overrides.ref is not None
    if wanted is None and "release" in target.defaulted:
        target = replace(target, release=source.default_release(ctx, overrides.source))
    target = replace(target, release=wanted or target.release)
    found = fetched or SourceSpec(**asdict(source.describe(ctx, overrides.source, target, overrides.ref)))
    found = replace(found, sought=target.release)
    if is_guess:
        return found, fetched is not None or found.present
    if wanted is None and found.kind == "path" and overrides.source:
        path = ctx.path(overrides.source)
        return found, fetched is not None or path.is_dir() or found.release in path.name
    # Upstream does not always raise version.txt for a patch release: that of 1.13.1 says 1.13.0.
    if _is_exact(overrides, found) and found.release == f"{series_of(target.release)}.0":
        return replace(found, release=target.release), True
    given = _given(overrides)
    if given is not None and not _agrees(given, found.release):
        raise Conflict(
            f"the source is PyTorch {found.release}, not {overrides.release}",
            "Build this source as it is, or that release from upstream.",
            [{"release": None}],
            [{"source": None, "ref": f"v{wanted}"}] if given == overrides.release else [],
        )
    return found, True


def _is_exact(overrides: Overrides, found: SourceSpec) -> bool:
    """Whether the tree is that of one named version. A branch or a folder may be anywhere in its series."""
    if any((text or "").count(".") > 1 for text in (overrides.release, _of_ref(overrides.ref or ""))):
        return True
    return overrides.ref is None and found.kind != "path"


def facts(shell: Shell, target: Target, overrides: Overrides, spec: SourceSpec, warnings: list[str]) -> TreeFacts:
    """`target` has the release of `spec`."""
    kind = "submodule" if spec.kind == "auto" else spec.kind
    patches = series.load(shell, spec.release)
    entries = patches.select(target, kind)
    warnings += patches.warnings(target, kind)
    root = _root(shell, overrides, spec)
    if root:
        _refuse_an_extension(root)
    if kind == "mirror" and not root:
        return TreeFacts(None, entries, [place for one in mirror.pieces(target).pieces for place in one.take.values()])
    return TreeFacts(root, entries)


def _refuse_an_extension(root: Path) -> None:
    """Their trees have a version.txt too."""
    for name, row in extensions.table().extensions.items():
        if (root / row.marker).with_name("__init__.py").is_file():
            raise UsageError(
                f"{root} is the source of {name}, not of PyTorch",
                "Give it to `torchkiln extension`, with the wheel of torch that it is for.",
            )


def _root(shell: Shell, overrides: Overrides, spec: SourceSpec) -> Path | None:
    if spec.origin:
        return spec.origin.path
    if spec.kind == "path" and overrides.source:
        return path if (path := shell.path(overrides.source)).is_dir() else None
    # A checkout that is still to be brought to its commit says nothing yet.
    return None
