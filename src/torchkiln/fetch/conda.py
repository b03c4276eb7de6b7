"""Cached environments of conda-forge packages, with no conda on the machine."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from torchkiln.core import console, files
from torchkiln.fetch import _conda_packages, _manifest, _rules, _use, archives
from torchkiln.fetch._conda_packages import Packages
from torchkiln.formats._lock import CondaPackage

# Earlier versions take a prefix without this file for unfinished, and delete it.
_COMPLETE = ".torchkiln-packages.json"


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


def prefix_path(label: str, specs: Sequence[str], subdir: str | None = None) -> Path:
    """Where `ensure` puts these packages, unless a lock names other builds of them than are already there."""
    digest = hashlib.sha256("\n".join([subdir or "", *sorted(specs)]).encode()).hexdigest()
    return files.cache_dir() / "toolchains" / f"{label}-{digest[:8]}"


def is_installed(label: str, specs: Sequence[str], subdir: str | None = None) -> bool:
    """Whether the packages are there, and undamaged."""
    return prefix_path(label, specs, subdir).is_dir() and not damage(label, specs, subdir)


def damage(label: str, specs: Sequence[str], subdir: str | None = None) -> str | None:
    """What is wrong with installed packages, which `ensure` would repair. Nothing is written."""
    path = prefix_path(label, specs, subdir)
    if not path.is_dir():
        return None
    fault = _manifest.fault(path, _key(path, _chosen(path) or ()))
    if fault in (_manifest.UNRECORDED, _manifest.OTHER_KEY):  # An earlier version's, or part of a copied cache.
        fault = _unlike_its_records(path)
    return fault and f"in {path}, {fault}"


def ensure(label: str, specs: Sequence[str], subdir: str | None = None) -> Prefix:
    """Install `specs` once, and repair them if they are damaged. A spec ``!name`` leaves that dependency out.

    `subdir` names a platform such as ``linux-aarch64``; the default is this host.
    """
    path, packages = _settle(label, specs, subdir)
    versions = {package.name: f"{package.version}={package.build}" for package in packages}

    def fill(folder: Path) -> None:
        console.step(f"Installing from conda-forge: {' '.join(specs)}")
        _conda_packages.link(packages, subdir, folder, path)
        files.write_if_changed(folder / _COMPLETE, console.to_json(versions))

    return Prefix(archives.made_once(path, fill, _key(path, packages)), versions, packages)


def packages_of(label: str, specs: Sequence[str], subdir: str | None = None) -> Packages:
    """What `ensure` installs. Nothing is downloaded but the channel's index."""
    return _settle(label, specs, subdir)[1]


def _settle(label: str, specs: Sequence[str], subdir: str | None) -> tuple[Path, Packages]:
    """A place keeps the packages that were first chosen for it, so that a repair changes no compiler."""
    path, locked = prefix_path(label, specs, subdir), _locked(label, specs, subdir)
    _use.hold(path)
    with files.locked(path.with_name(f"{path.name}.lock"), f"the {label} packages"):
        packages = _chosen(path) or locked or _conda_packages.solve(specs, subdir)
        files.write_if_changed(_choice(path), msgspec.json.encode(packages))
    if locked and _checksums(locked) != _checksums(packages):
        return path.with_name(f"{label}-{files.digest(_checksums(locked))[:8]}"), locked
    return path, packages


def _locked(label: str, specs: Sequence[str], subdir: str | None) -> Packages | None:
    if (lock := _rules.lock()) is None:
        return None
    for found in lock.conda:
        if (found.name, sorted(found.specs), found.subdir) == (label, sorted(specs), subdir):
            return found.packages
    raise _rules.OutOfDate(f"it lacks the conda packages {' '.join(specs)}")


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
    with suppress(FileNotFoundError, msgspec.DecodeError):
        found = [msgspec.json.decode(one.read_bytes(), type=CondaPackage) for one in path.glob("conda-meta/*.json")]
        if {package.name for package in found} == set(msgspec.json.decode((path / _COMPLETE).read_bytes())):
            return _conda_packages.in_order(found)
    return None


def _unlike_its_records(path: Path) -> str | None:
    """Compare a prefix that has no manifest of ours with conda's own lists of files."""
    if not _chosen(path):
        return "the list of packages is incomplete"
    for record in path.glob("conda-meta/*.json"):
        try:
            listed = msgspec.json.decode(record.read_bytes())["paths_data"]["paths"]
        except msgspec.DecodeError:
            return f"conda-meta/{record.name} is cut short"
        for entry in (entry for entry in listed if entry["path_type"] == "hardlink"):
            name = entry["_path"]
            if not (path / name).is_file():
                return f"{name} is missing"
            as_packed = "prefix_placeholder" not in entry and _manifest.BYTECODE not in name
            if as_packed and (path / name).stat().st_size < entry.get("size_in_bytes", 0):
                return f"{name} is cut short"
    return None
