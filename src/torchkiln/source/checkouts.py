"""Upstream's repository, checked out shallowly: in ``pytorch/`` of a torchkiln checkout, or in the cache."""

from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from torchkiln.cache import folders, holds
from torchkiln.core import console, files, tables
from torchkiln.errors import KilnError
from torchkiln.model import releases
from torchkiln.model.context import Context
from torchkiln.source import damage, git, placing, work
from torchkiln.source.origin import VERSION_FILE, Origin, release_of, short_hash
from torchkiln.source.submodules import Wanted

FOLDER = "pytorch"


class Upstream(tables.Table, frozen=True, kw_only=True):
    remote: str


class Checkout(msgspec.Struct, frozen=True, kw_only=True):
    folder: Path
    remote: str
    ref: str
    is_release: bool
    """Whether `ref` is the target's release, so that the mirror can stand in for it."""
    superproject: Path | None = None
    fallback: str | None = None
    """What to fetch if the remote lacks `ref`."""


def upstream() -> Upstream:
    path = files.DATA / "source" / "upstream.toml"
    return tables.convert(tables.read_toml(path), Upstream, str(path))


def _commits() -> dict[str, str]:
    return {one.version: one.pins.commit for one in releases.listed() if one.pins.commit}


def pinned_release(ctx: Context) -> str | None:
    """The listed release that the working folder's submodule is pinned to."""
    gitlink = git.gitlinks(ctx, ctx.folder.resolve(), FOLDER).get(FOLDER)
    return next((version for version, commit in _commits().items() if commit == gitlink), None)


def holds_a_known_release(ctx: Context, release: str) -> bool:
    """False if the working folder's submodule is pinned to a commit whose release only its tree can tell."""
    return locate(ctx, release, None).superproject is None or pinned_release(ctx) is not None


def locate(ctx: Context, release: str, ref: str | None) -> Checkout:
    """Where the checkout belongs and what it should hold. Reads, and changes nothing."""
    here = ctx.folder.resolve()
    known = upstream()
    tag = f"v{release}"
    pin = _commits().get(release, tag)
    remote = _remote(ctx)
    gitlink = git.gitlinks(ctx, here, FOLDER).get(FOLDER)
    pins_another_release = gitlink != pin and gitlink in _commits().values()
    if ref is None and gitlink and not pins_another_release:
        tagged = tag if remote != known.remote and gitlink == pin else None
        return Checkout(
            folder=here / FOLDER, remote=remote, ref=gitlink, is_release=True, superproject=here, fallback=tagged
        )
    wanted, fallback = (pin if ref in (None, tag) else ref or pin), None
    if remote != known.remote and pin != tag and ref in (None, tag):
        # A fork may have a tag of its own, or lack upstream's commit; a copy may have no tags.
        wanted, fallback = (tag, pin) if ref else (pin, tag)
    # Other commits get folders of their own, so a build never moves the tree under another build.
    folder = ctx.cache_dir / "sources" / f"git-{short_hash(f'{git.public_address(remote)} {wanted}')}"
    return Checkout(folder=folder, remote=remote, ref=wanted, is_release=wanted in (pin, tag), fallback=fallback)


def _remote(ctx: Context) -> str:
    here = ctx.folder.resolve()
    remote = ctx.env.get(git.REMOTE_VARIABLE) or _declared_remote(ctx, here) or upstream().remote
    return str((here / remote).resolve()) if "://" not in remote and (here / remote).exists() else remote


def _declared_remote(ctx: Context, here: Path) -> str | None:
    key = f"submodule.{FOLDER}.url"
    url = git.ask(ctx, here, "config", key) or git.ask(ctx, here, "config", "--file", ".gitmodules", key)
    if not url or not url.startswith(("./", "../")):
        return url
    base = (git.ask(ctx, here, "config", "remote.origin.url") or here.as_posix()).rstrip("/")
    while url.startswith("../"):
        base, url = base.rpartition("/")[0], url.removeprefix("../")
    return f"{base}/{url.removeprefix('./')}"


def obtain(ctx: Context, checkout: Checkout, wanted: Wanted = lambda _: True, *, current: bool = False) -> Origin:
    folder = place(ctx, checkout, wanted, current=current)
    release = release_of(folder)
    return Origin(kind="submodule", path=folder, release=release, commit=git.head(ctx, folder), location=str(folder))


def place(ctx: Context, checkout: Checkout, wanted: Wanted = lambda _: True, *, current: bool = False) -> Path:
    """With `current`, the last fetch of a branch or a tag does not stand in when the remote cannot be reached."""
    folder = checkout.folder
    holds.hold(ctx, folder)
    with _locked(ctx, folder):
        if not any(folder.glob("*")):
            _clone(ctx, checkout, wanted)
        elif not checkout.superproject or git.head(ctx, folder):
            damage.require_readable(ctx, folder, folder)
            _update(ctx, checkout, wanted, current)
            damage.repair_checkout(ctx, folder, cached=not checkout.superproject)
    return folder


def _locked(ctx: Context, folder: Path) -> AbstractContextManager[object]:
    return files.locked(ctx.cache_dir / "sources" / f"git-{short_hash(str(folder))}.lock", str(folder))


def complete(ctx: Context, folder: Path, wanted: Wanted) -> None:
    """Add submodules to a checkout that `obtain` has brought to its commit."""
    with _locked(ctx, folder):
        if git.head(ctx, folder) and git.head(ctx, folder) in work.marks(ctx, folder):
            _refill(ctx, folder, _remote(ctx), wanted)


def is_in_place(ctx: Context, checkout: Checkout) -> bool:
    """Whether the files that are there now are those that would be built, as far as that is known with no fetch."""
    head = git.head(ctx, checkout.folder)
    is_due = checkout.superproject and head not in (None, checkout.ref) and head in work.marks(ctx, checkout.folder)
    return (checkout.folder / VERSION_FILE).is_file() and not is_due


def _clone(ctx: Context, checkout: Checkout, wanted: Wanted) -> None:
    """Fetch beside the final place and rename, so that half a tree is never taken for a user's edits."""
    git.reach(ctx, checkout.remote)
    folder = checkout.folder
    staging = checkout.superproject / ".torchkiln" if checkout.superproject else folder.parent
    with folders.staged(folder, staging / f"{folder.name}.part") as scratch:
        git.run(ctx, scratch, "init", "--quiet")
        git.run(ctx, scratch, "remote", "add", "--", "origin", git.public_address(checkout.remote))
        placing.move(ctx, scratch, _fetch(ctx, scratch, checkout))
    if checkout.superproject:
        git.run(ctx, checkout.superproject, "submodule", "init", "--", FOLDER)
    placing.fill(ctx, folder, checkout.remote, wanted)
    placing.finish(ctx, folder)


def _update(ctx: Context, checkout: Checkout, wanted: Wanted, current: bool) -> None:
    folder = checkout.folder
    head = git.head(ctx, folder)
    placed, moving = work.marks(ctx, folder)
    if head is None or head not in (checkout.ref, placed, moving):
        console.warn(f"{folder} was moved to {head}, away from {checkout.ref}; it is used as it is")
        return
    commit = _commit_for(ctx, checkout, head, current)
    if commit == head != moving:
        _refill(ctx, folder, checkout.remote, wanted)
        return
    placing.move(ctx, folder, commit)
    placing.fill(ctx, folder, checkout.remote, wanted)
    placing.finish(ctx, folder)


def _commit_for(ctx: Context, checkout: Checkout, head: str, current: bool) -> str:
    """The commit that the checkout should be at. It is fetched, unless it is known to be `head`."""
    lock = ctx.lock
    if head == checkout.ref or (lock and head == lock.source.commit and not checkout.superproject):
        return head
    try:
        git.reach(ctx, checkout.remote)
        return _fetch(ctx, checkout.folder, checkout)
    except git.Unreachable as problem:
        if checkout.superproject or (current and not ctx.offline):
            raise
        console.warn(f"{problem.message}; using {checkout.ref} as it was last fetched")
        return head


def _refill(ctx: Context, folder: Path, remote: str, wanted: Wanted) -> None:
    """Check empty submodules out again. Whether a build can do without one that stays empty is decided later."""
    try:
        placing.fill(ctx, folder, remote, wanted)
    except KilnError as problem:
        if placing.is_behind(ctx, folder, wanted):
            raise
        console.warn(f"cannot check every submodule out: {problem.message}")


def _fetch(ctx: Context, folder: Path, checkout: Checkout) -> str:
    address = git.public_address(checkout.remote)

    def get(ref: str) -> str:
        console.step(f"Fetching {ref} from {address}")
        return git.fetch(ctx, git.store_of(ctx, folder), address, ref, checkout.remote)

    try:
        return get(checkout.ref)
    except git.Lacking:  # A broken connection must not change what is built.
        if checkout.fallback is None:
            raise
        return get(checkout.fallback)
