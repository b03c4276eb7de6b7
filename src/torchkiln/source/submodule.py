"""Upstream's repository, checked out shallowly: in ``pytorch/`` of a torchkiln checkout, or in the cache."""

import re
from pathlib import Path

import msgspec

from torchkiln import config
from torchkiln.catalog import _releases
from torchkiln.core import _ambient, console, files
from torchkiln.errors import KilnError
from torchkiln.fetch import _use, archives
from torchkiln.source import _damage, _submodules, git
from torchkiln.source.origin import Origin, release_of, short_hash

FOLDER = "pytorch"
# Marks the commit that we checked out in full. A HEAD elsewhere is the user's doing.
_PLACED = "refs/torchkiln/placed"
# Marks a move to another commit whose submodules may still be behind.
_MOVING = "refs/torchkiln/moving"
_UPDATE = ("submodule", "--quiet", "update", "--init", "--recursive", "--checkout", "--depth=1", "--jobs=8")
_LACKS = re.compile("not our ref|unadvertised object|find remote ref")


class Upstream(config.Table, frozen=True, kw_only=True):
    remote: str
    commits: dict[str, str]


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
    commits = {one.version: one.pins.commit for one in _releases.listed() if one.pins.commit}
    return config.convert(config.read_toml(path) | {"commits": commits}, Upstream, str(path))


def locate(release: str, ref: str | None) -> Checkout:
    """Where the checkout belongs and what it should hold. Reads, and changes nothing."""
    here = _ambient.folder().resolve()
    known = upstream()
    tag = f"v{release}"
    pin = known.commits.get(release, tag)
    remote = _ambient.env().get(git.REMOTE_VARIABLE) or _declared_remote(here) or known.remote
    if "://" not in remote and (here / remote).exists():
        remote = str((here / remote).resolve())
    gitlink = git.gitlinks(here, FOLDER).get(FOLDER)
    pins_another_release = gitlink != pin and gitlink in known.commits.values()
    if ref is None and gitlink and not pins_another_release:
        return Checkout(folder=here / FOLDER, remote=remote, ref=gitlink, is_release=True, superproject=here)
    wanted, fallback = (pin if ref in (None, tag) else ref or pin), None
    if remote != known.remote and pin != tag and ref in (None, tag):
        # A fork may have a tag of its own, or lack upstream's commit; a copy may have no tags.
        wanted, fallback = (tag, pin) if ref else (pin, tag)
    # Other commits get folders of their own, so a build never moves the tree under another build.
    folder = files.cache_dir() / "sources" / f"git-{short_hash(f'{git._address(remote)} {wanted}')}"
    return Checkout(folder=folder, remote=remote, ref=wanted, is_release=wanted in (pin, tag), fallback=fallback)


def _declared_remote(here: Path) -> str | None:
    key = f"submodule.{FOLDER}.url"
    url = git.ask(here, "config", key) or git.ask(here, "config", "--file", ".gitmodules", key)
    if not url or not url.startswith(("./", "../")):
        return url
    base = (git.ask(here, "config", "remote.origin.url") or here.as_posix()).rstrip("/")
    while url.startswith("../"):
        base, url = base.rpartition("/")[0], url.removeprefix("../")
    return f"{base}/{url.removeprefix('./')}"


def obtain(checkout: Checkout) -> Origin:
    folder = checkout.folder
    _use.hold(folder)
    lock = files.cache_dir() / "sources" / f"git-{short_hash(str(folder))}.lock"
    with files.locked(lock, str(folder)):
        if not any(folder.glob("*")):
            _clone(checkout)
        elif not checkout.superproject or git.head(folder):
            _damage.require_readable(folder, folder)
            _update(checkout)
            _damage.repair_checkout(folder, cached=not checkout.superproject)
    release = release_of(folder)
    return Origin(kind="submodule", path=folder, release=release, commit=git.head(folder), location=str(folder))


def _clone(checkout: Checkout) -> None:
    """Fetch beside the final place and rename, so that half a tree is never taken for a user's edits."""
    git.reach(checkout.remote)
    folder = checkout.folder
    staging = checkout.superproject / ".torchkiln" if checkout.superproject else folder.parent
    with archives.staged(folder, staging / f"{folder.name}.part") as scratch:
        git.run(scratch, "init", "--quiet")
        git.run(scratch, "remote", "add", "--", "origin", git._address(checkout.remote))
        _move(scratch, _fetch(scratch, checkout), checkout.remote)
    if checkout.superproject:
        git.run(checkout.superproject, "submodule", "init", "--", FOLDER)


def _update(checkout: Checkout) -> None:
    folder = checkout.folder
    head = git.head(folder)
    placed, moving = (git.ask(folder, "rev-parse", "--verify", "--quiet", mark) for mark in (_PLACED, _MOVING))
    if head == checkout.ref:
        if head == moving:
            _move(folder, checkout.ref, checkout.remote)
        _refill(folder, checkout.remote)
    elif head not in (placed, moving):
        console.warn(f"{folder} was moved to {head}, away from {checkout.ref}; it is used as it is")
    else:
        try:
            git.reach(checkout.remote)
        except git.Unreachable as problem:
            if checkout.superproject:
                raise
            console.warn(f"{problem.message}; using {checkout.ref} as it was last fetched")
            return
        _move(folder, _fetch(folder, checkout), checkout.remote)
        _refill(folder, checkout.remote)


def _refill(folder: Path, remote: str) -> None:
    """Check empty submodules out again. Whether a build can do without one that stays empty is decided later."""
    for one in _submodules.declared(folder):
        if one.pin and _submodules.is_empty(folder / one.path):
            console.step(f"Checking out the submodule {one.path} again")
            name = one.path.removeprefix(one.parent).lstrip("/")
            result = git.run(folder / one.parent, *_UPDATE, "--force", "--", name, check=False, remote=remote)
            if result.returncode:
                console.warn(f"cannot check out {one.path}: {result.stderr.strip()}")


def _fetch(folder: Path, checkout: Checkout) -> str:
    address = git._address(checkout.remote)
    options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")
    for ref in filter(None, (checkout.ref, checkout.fallback)):
        console.step(f"Fetching {ref} from {address}")
        result = git.run(folder, "fetch", *options, "--", address, ref, check=False, remote=checkout.remote)
        if not result.returncode:
            return git.run(folder, "rev-parse", "FETCH_HEAD^{commit}").stdout.strip()
        if not _LACKS.search(result.stderr):  # A broken connection must not change what is built.
            break
    raise KilnError(
        f"cannot fetch {ref} from {address}: {result.stderr.strip()}",
        "Check the network, and give a tag, a branch or a full commit hash that the remote has.",
    )


def _move(folder: Path, commit: str, remote: str) -> None:
    """Check out `commit` with its submodules. Git refuses if that would overwrite an edit."""
    remedy = f"Commit or stash any edits in {folder}, check the network, and run the same command."
    git.run(folder, "update-ref", _MOVING, commit)
    if git.head(folder) != commit:
        git.run(folder, "checkout", "--quiet", "--detach", commit, remedy=remedy)
    git.run(folder, *_UPDATE, remedy=remedy, remote=remote)
    git.run(folder, "update-ref", _PLACED, commit)
    git.run(folder, "update-ref", "-d", _MOVING)
