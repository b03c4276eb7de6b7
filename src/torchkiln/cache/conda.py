"""Cached environments of conda-forge packages, with no conda on the machine."""

import hashlib
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from torchkiln.cache import download, folders, holds, manifest, rules
from torchkiln.core import console, files, process, secrets
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.lockfile import CondaPackage

Packages = tuple[CondaPackage, ...]
LICENCES = ".licenses"
"""The folder of a prefix that has each package's licence texts, under the package's name."""


def _store(ctx: Context) -> Path:
    return ctx.cache_dir / "conda"


def _rattler(ctx: Context, what: str, request: Mapping[str, object], channel: str = "") -> str:
    with download.scratch_folder(ctx) as folder:
        (folder / "request.json").write_bytes(msgspec.json.encode(request, enc_hook=str))
        command = [sys.executable, "-P", str(Path(__file__).with_name("solver.py")), str(folder / "request.json")]
        done = process.run(ctx, command, env={**ctx.env, download.CONDA_VARIABLE: channel}, check=False)
    if done.returncode:
        raise KilnError(
            f"cannot install {what}: {done.stderr.strip() or f'status {done.returncode}'}",
            f"Check the versions, the network and free disk space; {download.CONDA_VARIABLE} selects a mirror.",
        )
    return done.stdout


def in_order(packages: Sequence[CondaPackage]) -> Packages:
    return tuple(sorted(packages, key=lambda package: package.name))


def solve(ctx: Context, specs: Sequence[str], subdir: str | None) -> Packages:
    if ctx.offline:
        raise rules.Absent([f"the conda packages {' '.join(specs)}"])
    wanted, channel = [spec for spec in specs if not spec.startswith("!")], download.conda_channel(ctx)
    what, request = f"{' '.join(specs)} from {channel}", {"specs": wanted, "subdir": subdir}
    answer, index = None, _store(ctx) / "repodata"
    if secrets.scrub(channel) == channel:  # rattler keeps the channel's address beside its index.
        had_index = index.is_dir()
        try:
            answer = _rattler(ctx, what, {**request, "cache": index}, channel)
        except KilnError:
            if not had_index:
                raise
    # The kept index may be damaged, so a failure with it is not the last word.
    if answer is None:
        with download.scratch_folder(ctx) as empty:
            answer = _rattler(ctx, what, {**request, "cache": empty}, channel)
    try:
        found = msgspec.json.decode(answer, type=Packages)
    except msgspec.ValidationError as problem:
        message = f"cannot install {what}: the channel's index is incomplete: {problem}"
        raise KilnError(message, f"Set {download.CONDA_VARIABLE} to a channel that gives checksums.") from None
    return in_order([package for package in found if f"!{package.name}" not in specs])


def download_all(ctx: Context, packages: Sequence[CondaPackage]) -> None:
    try:
        download.together(
            ctx,
            [partial(download.from_conda, subdir=one.subdir, file_name=one.fn, sha256=one.sha256) for one in packages],
        )
    except download.Gone as gone:
        gone.remedy = (
            f"Set {download.CONDA_VARIABLE} to a channel that still has it. Or choose anew: "
            f"delete {ctx.cache_dir / 'toolchains'}, and write any lock again."
        )
        raise


def _unpacked(ctx: Context, package: CondaPackage) -> Path:
    return _store(ctx) / "packages" / f"{package.name}-{package.version}-{package.build}"


def link(ctx: Context, packages: Packages, subdir: str | None, into: Path, prefix: Path) -> None:
    """Fill `into` with `packages`, for use at `prefix`. Their archives are needed only to unpack them anew."""
    kept = [(package, download.cached(ctx, package.fn, package.sha256)) for package in packages]
    request = {"packages": kept, "subdir": subdir, "into": into, "prefix": prefix, "cache": _store(ctx) / "packages"}
    what = f"the packages of {prefix}"
    with files.locked(_store(ctx) / "packages.lock", "the unpacked conda packages"):
        # rattler verifies what it links, but not the licences beside that.
        for package, archive in kept:
            fault = manifest.fault(_unpacked(ctx, package) / "info", package.sha256)
            if fault and (fault != manifest.UNRECORDED or archive.exists()):
                folders.remove_tree(_unpacked(ctx, package))
        download_all(ctx, [package for package in packages if not _unpacked(ctx, package).is_dir()])
        try:
            _rattler(ctx, what, request)
        except KilnError:
            download_all(ctx, packages)
            folders.remove_tree(into)
            _rattler(ctx, what, request)
        for package in packages:
            manifest.seal(info := _unpacked(ctx, package) / "info", package.sha256)
            if (info / "licenses").is_dir():
                shutil.copytree(info / "licenses", into / LICENCES / package.name)


class Prefix(msgspec.Struct, frozen=True):
    path: Path
    packages: dict[str, str]
    """Name to ``version=build`` for everything installed."""
    records: Packages = ()
    """The same packages, with their checksums and licences."""

    def version(self, name: str) -> str:
        return self.packages[name].partition("=")[0]


def name_of(spec: str) -> str:
    return re.split(r"[ =<>]", spec)[0]


def prefix_path(ctx: Context, label: str, specs: Sequence[str], subdir: str | None = None) -> Path:
    """Where `ensure` puts these packages, unless a lock names other builds of them than are already there."""
    digest = hashlib.sha256("\n".join([subdir or "", *sorted(specs)]).encode()).hexdigest()
    return ctx.cache_dir / "toolchains" / f"{label}-{digest[:8]}"


def damage(ctx: Context, label: str, specs: Sequence[str], subdir: str | None = None) -> str | None:
    """What is wrong with installed packages, which `ensure` would repair. Nothing is written."""
    path = prefix_path(ctx, label, specs, subdir)
    if not path.is_dir():
        return None
    fault = manifest.fault(path, None)
    return fault and f"in {path}, {fault}"


def ensure(ctx: Context, label: str, specs: Sequence[str], subdir: str | None = None) -> Prefix:
    """Install `specs` once, and repair them if they are damaged. A spec ``!name`` leaves that dependency out.

    `subdir` names a platform such as ``linux-aarch64``; the default is this host.
    """
    path, packages = _settle(ctx, label, specs, subdir)
    versions = {package.name: f"{package.version}={package.build}" for package in packages}

    def fill(folder: Path) -> None:
        console.step(f"Installing from conda-forge: {' '.join(specs)}")
        link(ctx, packages, subdir, folder, path)

    return Prefix(folders.made_once(ctx, path, fill, _key(path, packages)), versions, packages)


def packages_of(ctx: Context, label: str, specs: Sequence[str], subdir: str | None = None) -> Packages:
    """What `ensure` installs. Nothing is downloaded but the channel's index."""
    return _settle(ctx, label, specs, subdir)[1]


def _settle(ctx: Context, label: str, specs: Sequence[str], subdir: str | None) -> tuple[Path, Packages]:
    """Return the prefix and its packages. The first solve is kept, so that a repair installs the same builds."""
    path, locked = prefix_path(ctx, label, specs, subdir), _locked(ctx, label, specs, subdir)
    holds.hold(ctx, path)
    with files.locked(path.with_name(f"{path.name}.lock"), f"the {label} packages"):
        packages = _chosen(path) or locked or solve(ctx, specs, subdir)
        files.write_if_changed(_choice(path), msgspec.json.encode(packages))
    if locked and _checksums(locked) != _checksums(packages):
        return path.with_name(f"{label}-{files.digest(_checksums(locked))[:8]}"), locked
    return path, packages


def _locked(ctx: Context, label: str, specs: Sequence[str], subdir: str | None) -> Packages | None:
    if (lock := ctx.lock) is None:
        return None
    for found in lock.conda:
        if (found.name, sorted(found.specs), found.subdir) == (label, sorted(specs), subdir):
            return found.packages
    raise rules.OutOfDate(lock, f"it lacks the conda packages {' '.join(specs)}")


def _checksums(packages: Packages) -> list[str]:
    return sorted(package.sha256 for package in packages)


def _key(path: Path, packages: Packages) -> str:
    """A prefix has its own path written into its files, so one that was copied must be linked again."""
    return files.digest(path, _checksums(packages))


def _choice(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _chosen(path: Path) -> Packages | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(_choice(path).read_bytes(), type=Packages)
    return None
