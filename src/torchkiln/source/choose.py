"""From the words of ``--source`` and ``--ref`` to an origin."""

import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.cache import folders, rules
from torchkiln.core import console, files
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError, closest
from torchkiln.model import releases as known_releases
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.source import checkouts, git, mirror, series, work
from torchkiln.source import submodules as submodule_needs
from torchkiln.source.origin import VERSION_FILE, Origin, release_of

KEYWORDS = ("auto", "submodule", "mirror")
_DEFAULT = "submodule"


class Description(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    """As in `Origin`, or ``auto`` while the choice depends on the network."""
    release: str
    patches: tuple[str, ...]
    present: bool
    """Whether it is on this machine already."""
    folder: Path | None = None
    """The user's folder, or a checkout as it was last fetched."""


def default_release(ctx: Context, spec: str | None) -> str:
    """What is built when nobody states a release."""
    choice = _parse(ctx, spec, None)
    if choice == "mirror":
        return mirror.releases()[-1]
    return (None if isinstance(choice, Path) else checkouts.pinned_release(ctx)) or known_releases.DEFAULT


def _for_the_mirror(ctx: Context, target: Target) -> Target:
    is_open = "release" in target.defaulted and target.release == known_releases.DEFAULT
    return replace(target, release=default_release(ctx, "mirror")) if is_open else target


def obtain(
    ctx: Context, spec: str | None, target: Target, ref: str | None = None, *, submodules: bool = True
) -> Origin:
    """The unpatched tree for `spec`: ``submodule``, which is the default, ``mirror``, ``auto`` or a path.

    A checkout gets the submodules that a build of `target` reads or, without `submodules`, none.
    """
    choice = _parse(ctx, spec, ref)
    if isinstance(choice, Path):
        return _from_path(ctx, choice)
    if choice == "mirror":
        return mirror.obtain(ctx, _for_the_mirror(ctx, target))
    checkout = checkouts.locate(ctx, target.release, ref)
    wanted = submodule_needs.wanted_by(ctx, target) if submodules else lambda _: False
    try:
        origin = checkouts.obtain(ctx, checkout, wanted, current=choice != "auto")
    except git.Unreachable as problem:
        target = _for_the_mirror(ctx, target)
        if choice == "auto" and not _against_the_mirror(ctx, checkout, target):
            console.warn(f"Source: the mirror, because {problem.message}. {mirror.differences(target)}")
            return mirror.obtain(ctx, target)
        if ctx.offline:
            raise rules.Absent([f"the checkout of {checkout.ref} in {checkout.folder}"]) from None
        raise _with_ways_on(ctx, problem, checkout, target) from None
    console.info(f"Source: the submodule, in {origin.path}")
    return origin


def complete(ctx: Context, origin: Origin, target: Target) -> None:
    """Fetch what else a build of `target` reads, where `origin` was obtained for another."""
    if origin.kind == "submodule":
        checkouts.complete(ctx, origin.path, submodule_needs.wanted_by(ctx, target))


def _against_the_mirror(ctx: Context, checkout: checkouts.Checkout, target: Target) -> str | None:
    if ctx.lock:
        return "the lock is for the submodule"
    if not checkout.is_release:
        return f"{checkout.ref} is not the release"
    return mirror.refusal(target)


def _with_ways_on(
    ctx: Context, problem: git.Unreachable, checkout: checkouts.Checkout, target: Target
) -> git.Unreachable:
    ways = [git.UNREACHABLE_REMEDY]
    if not checkout.superproject and work.marks(ctx, checkout.folder)[0]:
        ways.append(f"To take {checkout.ref} as it was last fetched, give --source auto or --offline.")
    obstacle = _against_the_mirror(ctx, checkout, target)
    if obstacle:
        ways.append(f"--source mirror cannot stand in, as {obstacle}.")
    else:
        ways.append(f"Or give --source mirror, which needs no git server. {mirror.differences(target)}.")
    failure = git.Unreachable(problem.message, " ".join(ways))
    if not obstacle:
        failure.other_options = {"--ref": None, "--source": "mirror"}
    return failure


def describe(ctx: Context, spec: str | None, target: Target, ref: str | None = None) -> Description:
    """What `obtain` and `prepare` would use, as far as that is known with no download and no write."""
    choice = _parse(ctx, spec, ref)
    release, folder = target.release, None
    if isinstance(choice, Path):
        kind, present = "path", True
        if choice.is_dir():
            release, folder = release_of(choice), choice
        elif named := re.search(r"\d+\.\d+\.\d+", choice.name):
            release = named[0]
    elif choice == "mirror":
        kind, present = choice, not mirror.refusal(target) and mirror.folder_for(ctx, target).is_dir()
    else:
        kind = choice
        checkout = checkouts.locate(ctx, release, ref)
        if present := checkouts.is_in_place(ctx, checkout):
            kind, release, folder = "submodule", release_of(checkout.folder), checkout.folder
    chosen = series.load(ctx, release).select(target, "submodule" if kind == "auto" else kind)
    patches = tuple(entry.name for entry in chosen)
    return Description(kind=kind, release=release, patches=patches, present=present, folder=folder)


def _parse(shell: Shell, spec: str | None, ref: str | None) -> str | Path:
    spec = _DEFAULT if spec is None else spec
    word = spec.strip().lower()
    if ref is not None and word not in ("auto", "submodule"):
        raise UsageError(f"--ref cannot be used with --source {spec}", "Use --source submodule, or drop --ref.")
    if ref is not None and not re.fullmatch(r"\w[\w./+@-]*", ref):
        raise UsageError(f"{ref!r} is not a git ref", "Give a tag, a branch or a full commit hash.")
    if word in KEYWORDS:
        return word
    path = shell.path(spec)
    if not word or not path.exists():
        guess = closest(spec, KEYWORDS)
        hint = f"Did you mean {guess}? " if guess else ""
        raise UsageError(
            f"the source {spec!r} does not exist",
            f"{hint}Give {', '.join(KEYWORDS)}, a checkout or a release tarball.",
        )
    return path.resolve()


def _from_path(ctx: Context, path: Path) -> Origin:
    if path.is_dir():
        return Origin(kind="path", path=path, release=release_of(path), commit=git.head(ctx, path), location=str(path))

    def fill(folder: Path) -> None:
        console.step(f"Unpacking {path.name}")
        folders.unpack(path, folder, lambda name: [name])
        release_of(_top(folder), path)

    digest = files.sha256(path)
    tree = _top(folders.made_once(ctx, ctx.cache_dir / "sources" / f"tar-{digest[:12]}", fill))
    return Origin(
        kind="path", path=tree, release=release_of(tree, path), commit=_commit(path, digest), location=str(path)
    )


def _commit(tarball: Path, digest: str) -> str | None:
    """A tarball does not say which commit it holds, but upstream's own are known by their checksums."""
    releases = [one for one in known_releases.listed() if one.pins.sha256]
    if same := next((one for one in releases if one.pins.sha256 == digest), None):
        return same.pins.commit
    if named := next((one for one in releases if tarball.name == f"pytorch-v{one.version}.tar.gz"), None):
        console.warn(f"{tarball} is not upstream's file of that name, whose sha256 is {named.pins.sha256}")
    return None


def _top(folder: Path) -> Path:
    """The tree inside an unpacked archive, which may or may not have a top folder."""
    if (folder / VERSION_FILE).is_file():
        return folder
    return next((found.parent for found in sorted(folder.glob(f"*/{VERSION_FILE}"))), folder)
