"""Cached environments of conda-forge packages, with no conda on the machine."""

import asyncio
import hashlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchkiln.core import _ambient, console, files
from torchkiln.errors import KilnError

_COMPLETE = ".torchkiln-packages.json"


class Prefix(msgspec.Struct, frozen=True):
    path: Path
    packages: dict[str, str]
    """Name to ``version=build`` for everything installed."""

    def version(self, name: str) -> str:
        return self.packages[name].partition("=")[0]


def name_of(spec: str) -> str:
    return re.split(r"[ =<>]", spec)[0]


def prefix_path(label: str, specs: Sequence[str], subdir: str | None = None) -> Path:
    """Where `ensure` puts these packages."""
    digest = hashlib.sha256("\n".join([subdir or "", *sorted(specs)]).encode()).hexdigest()
    return files.cache_dir() / "toolchains" / f"{label}-{digest[:8]}"


def is_installed(label: str, specs: Sequence[str], subdir: str | None = None) -> bool:
    return (prefix_path(label, specs, subdir) / _COMPLETE).is_file()


def ensure(label: str, specs: Sequence[str], subdir: str | None = None) -> Prefix:
    """Install `specs` once. A spec ``!name`` leaves that dependency out.

    `subdir` names a platform such as ``linux-aarch64``; the default is this host.
    """
    path = prefix_path(label, specs, subdir)
    with files.locked(path.with_name(f"{path.name}.lock"), f"the {label} packages"):
        if not (path / _COMPLETE).is_file():
            console.step(f"Installing from conda-forge: {' '.join(specs)}")
            shutil.rmtree(path, ignore_errors=True)
            files.write_if_changed(path / _COMPLETE, console.to_json(asyncio.run(_install(path, specs, subdir))))
    return Prefix(path, msgspec.json.decode((path / _COMPLETE).read_bytes(), type=dict[str, str]))


async def _install(path: Path, specs: Sequence[str], subdir: str | None) -> dict[str, str]:
    import rattler

    channel = _ambient.env().get("TORCHKILN_CONDA_CHANNEL", "conda-forge")
    platform = rattler.Subdir(subdir) if subdir else rattler.Subdir.current()
    virtual = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    # Packages for a GPU or another processor are linked against here, not run.
    virtual = [package for package in virtual if package.name.normalized not in ("__cuda", "__archspec")]
    any_driver = (rattler.PackageName("__cuda"), rattler.Version("99"), rattler.BuildString("0"))
    virtual.append(rattler.GenericVirtualPackage(*any_driver))
    store = files.cache_dir() / "conda"
    try:
        records = await rattler.solve(
            [channel],
            [spec for spec in specs if not spec.startswith("!")],
            gateway=rattler.Gateway(cache_dir=store / "repodata"),
            platforms=[platform, rattler.Subdir("noarch")],
            virtual_packages=virtual,
        )
        records = [record for record in records if f"!{record.name.normalized}" not in specs]
        await rattler.install(records, path, cache_dir=store / "packages", platform=platform, show_progress=False)
    except Exception as problem:  # rattler's errors share no base class
        raise KilnError(
            f"cannot install {' '.join(specs)} from {channel}: {problem}",
            "Check the versions, the network and free disk space; TORCHKILN_CONDA_CHANNEL selects a mirror.",
        ) from problem
    return {record.name.normalized: f"{record.version}={record.build}" for record in records}
