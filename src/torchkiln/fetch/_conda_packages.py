"""Choose conda packages, and link them into a folder."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from torchkiln.core import _ambient, _secrets, files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import _manifest, _rules, _transfer, archives, download
from torchkiln.formats._lock import CondaPackage

Packages = tuple[CondaPackage, ...]
LICENCES = ".licenses"
"""The folder of a prefix that has each package's licence texts, under the package's name."""


def _store() -> Path:
    return files.cache_dir() / "conda"


def _rattler(what: str, request: Mapping[str, object], channel: str = "") -> str:
    with _transfer.scratch_folder() as folder:
        (folder / "request.json").write_bytes(msgspec.json.encode(request, enc_hook=str))
        command = [sys.executable, "-P", str(Path(__file__).with_name("_rattler.py")), str(folder / "request.json")]
        done = process.run(command, env={**_ambient.env(), _transfer.CONDA_VARIABLE: channel}, check=False)
    if done.returncode:
        raise KilnError(
            f"cannot install {what}: {done.stderr.strip() or f'status {done.returncode}'}",
            f"Check the versions, the network and free disk space; {_transfer.CONDA_VARIABLE} selects a mirror.",
        )
    return done.stdout


def in_order(packages: Sequence[CondaPackage]) -> Packages:
    return tuple(sorted(packages, key=lambda package: package.name))


def solve(specs: Sequence[str], subdir: str | None) -> Packages:
    if _rules.offline():
        raise _rules.Absent([f"the conda packages {' '.join(specs)}"])
    wanted, channel = [spec for spec in specs if not spec.startswith("!")], _transfer.conda_channel()
    what, request = f"{' '.join(specs)} from {channel}", {"specs": wanted, "subdir": subdir}
    answer, index = None, _store() / "repodata"
    if _secrets.scrub(channel) == channel:  # rattler keeps the channel's address beside its index.
        had_index = index.is_dir()
        try:
            answer = _rattler(what, {**request, "cache": index}, channel)
        except KilnError:
            if not had_index:
                raise
    # The kept index may be damaged, so a failure with it is not the last word.
    if answer is None:
        with _transfer.scratch_folder() as empty:
            answer = _rattler(what, {**request, "cache": empty}, channel)
    try:
        found = msgspec.json.decode(answer, type=Packages)
    except msgspec.ValidationError as problem:
        message = f"cannot install {what}: the channel's index is incomplete: {problem}"
        raise KilnError(message, f"Set {_transfer.CONDA_VARIABLE} to a channel that gives checksums.") from None
    return in_order([package for package in found if f"!{package.name}" not in specs])


def download_all(packages: Sequence[CondaPackage]) -> None:
    try:
        _transfer.together([partial(download.from_conda, one.subdir, one.fn, one.sha256) for one in packages])
    except _transfer.Gone as gone:
        gone.remedy = (
            f"Set {_transfer.CONDA_VARIABLE} to a channel that still has it. Or choose anew: "
            f"delete {files.cache_dir() / 'toolchains'}, and write any lock again."
        )
        raise


def _unpacked(package: CondaPackage) -> Path:
    return _store() / "packages" / f"{package.name}-{package.version}-{package.build}"


def link(packages: Packages, subdir: str | None, into: Path, prefix: Path) -> None:
    """Fill `into` with `packages`, for use at `prefix`. Their archives are needed only to unpack them anew."""
    kept = [(package, _transfer.cached(package.fn, package.sha256)) for package in packages]
    request = {"packages": kept, "subdir": subdir, "into": into, "prefix": prefix, "cache": _store() / "packages"}
    what = f"the packages of {prefix}"
    with files.locked(_store() / "packages.lock", "the unpacked conda packages"):
        # rattler verifies what it links, but not the licences beside that.
        for package, archive in kept:
            fault = _manifest.fault(_unpacked(package) / "info", package.sha256)
            if fault and (fault != _manifest.UNRECORDED or archive.exists()):
                archives.remove_tree(_unpacked(package))
        download_all([package for package in packages if not _unpacked(package).is_dir()])
        try:
            _rattler(what, request)
        except KilnError:
            download_all(packages)
            archives.remove_tree(into)
            _rattler(what, request)
        for package in packages:
            _manifest.seal(info := _unpacked(package) / "info", package.sha256)
            if (info / "licenses").is_dir():
                shutil.copytree(info / "licenses", into / LICENCES / package.name)
