"""What a base wheel is: read from its bytes, or foretold for an official one that is still to be fetched."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from torchkiln.audit import features
from torchkiln.cache import official_wheels
from torchkiln.core import files, stamps
from torchkiln.core.shell import Shell
from torchkiln.devices import vendors
from torchkiln.errors import UsageError, closest
from torchkiln.inspect import artifact, claims
from torchkiln.model import record, releases
from torchkiln.model.base import OFFICIAL, Base
from torchkiln.model.targets import Target
from torchkiln.wheel import archive

_REMEDY = f"Give --base a Linux wheel of torch for the CPU or for CUDA, or the word {OFFICIAL}."


def is_official(spelled: str | None) -> bool:
    return (spelled or "").strip().lower() == OFFICIAL


def named(shell: Shell, spelled: str | None) -> Base | None:
    """Return the wheel that ``--base`` names by its path."""
    if spelled is None or is_official(spelled):
        return None
    path = shell.path(spelled)
    if not path.is_file():
        hint = f"Did you mean {OFFICIAL}? " if closest(spelled, [OFFICIAL]) else ""
        raise UsageError(f"the base {spelled!r} is not a file", hint + _REMEDY)
    return read(path.absolute())


def read(path: Path) -> Base:
    return _read(path, stamps.of(path.stat()))


@lru_cache(maxsize=2)
def _read(path: Path, _stamp: stamps.Stamp) -> Base:
    """A real wheel takes seconds, and a plan is made several times."""
    _, version, tags = archive.parse_name(path)
    found = artifact.read_file(path)
    stated = claims.read(found)
    settled, _ = features.gather(found, stated)
    if stated.system != "linux" or not found.library("torch_cpu") or not found.package:
        raise UsageError(f"{path} is not a whole wheel of torch for Linux", _REMEDY)
    if damaged := sorted(found.damaged):
        raise UsageError(f"{damaged[0]} in {path} is damaged", "Download or build the wheel again.")
    if settled["USE_ROCM"] or found.library("torch_xpu"):
        raise UsageError(f"the CPU libraries of {path} are built for another maker's GPUs", _REMEDY)
    digest, linkage = files.sha256(path), vendors.profiler_linkage(found, settled)
    source, built = _source_in_sbom(path), record.beside(path)
    is_recorded = built is not None and any(wheel.sha256 == digest for wheel in built.wheels)
    return Base(
        name=path.name,
        sha256=digest,
        path=path,
        is_official=digest in releases.pypi_wheels().values(),
        version=str(version),
        platform=f"linux-{stated.machine}",
        python=f"3.{min(tag.abi for tag in tags).removeprefix('cp3')}",
        cuda=stated.version_py.get("cuda"),
        cupti="off" if linkage is None or linkage == "none" else linkage,
        features={name: value for name, value in settled.items() if value is not None},
        old_abi="0" in (found.marks("c10").get("cxx11_abi"), found.marks("torch_cpu").get("cxx11_abi")),
        requirements=tuple(map(str, stated.dependencies)),
        commit=None if stated.version_py.get("git_version") == "Unknown" else stated.version_py.get("git_version"),
        origin_sha256=_notes(source).get("origin-sha256"),
        modified=_notes(source).get("modified") == "true",
        patches=dict(_patches(source)),
        requested=built.requested if built and is_recorded else {},
    )


class _Listed(msgspec.Struct):
    """A component of a CycloneDX file."""

    name: str = ""
    scope: str = ""
    hashes: list[dict[str, str]] = []
    properties: list[dict[str, Any]] = []
    components: list["_Listed"] = []


def _notes(component: _Listed) -> dict[str, str]:
    return {str(one.get("name")).removeprefix("torchkiln:"): str(one.get("value")) for one in component.properties}


def _source_in_sbom(path: Path) -> _Listed:
    with archive.opened(path) as wheel:
        texts = [wheel.read(name) for name in wheel.namelist() if name.endswith(".dist-info/sboms/torch.cdx.json")]
    try:
        listed = [one for text in texts for one in msgspec.json.decode(text, type=_Listed).components]
    except msgspec.DecodeError as problem:
        raise UsageError(f"the SBOM of {path} is damaged: {problem}", "Download or build the wheel again.") from None
    return next((one for one in listed if _notes(one).get("role") == "source"), _Listed())


def _patches(source: _Listed) -> Iterator[tuple[str, str]]:
    for one in source.components:
        if _notes(one).get("role") == "patch" and one.scope != "excluded" and one.hashes:
            yield one.name, one.hashes[0].get("content", "")


def on_pypi(target: Target) -> str | None:
    """Return the name of PyPI's wheel for the target's release, platform and first Python."""
    return official_wheels.best_of(releases.pypi_wheels(), target.release, target.python[0], target.platform.name)


def foretold(target: Target, cuda: str | None, label: str | None) -> Base:
    """Return the official wheel for a toolkit or for the CPU. Without a `label` it is the one on PyPI."""
    platform, python = target.platform, target.python[0]
    version = f"{target.release}+{label}" if label else target.release
    digits = python.replace(".", "")
    usual = f"torch-{version}-cp{digits.removesuffix('t')}-cp{digits}-manylinux_2_28_{platform.machine}.whl"
    name = usual if label else on_pypi(target) or usual
    has = {one.option for one in releases.official_features(target.release, platform.name, "cuda" if cuda else "cpu")}
    known = {one.option for one in releases.official_table() if one.option in features.NAMES}
    return Base(
        name=name,
        sha256=releases.pypi_wheels().get(name),
        is_official=True,
        label=label,
        version=version,
        platform=platform.name,
        python=python,
        cuda=cuda,
        cupti="shared" if "cupti" in has else "off",
        features={option: option in has for option in sorted(known)},
        old_abi="old_abi" in has,
    )
