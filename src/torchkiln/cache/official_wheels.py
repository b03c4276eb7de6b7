"""Upstream's wheels of torch: on PyPI, where they are pinned, and on upstream's own index."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from torchkiln.cache import download, pypi, rules
from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.base import Base
from torchkiln.model.context import Context
from torchkiln.model.lockfile import BaseWheel

INDEX_VARIABLE = "TORCHKILN_TORCH_INDEX"
_UPSTREAM = "https://download.pytorch.org/whl"


def index(shell: Shell, label: str) -> str:
    """Return the address of upstream's index for the builds with a label, such as ``cpu`` or ``cu126``."""
    return f"{download.server(shell, INDEX_VARIABLE) or _UPSTREAM}/{label}"


def best_of(names: Iterable[str], version: str, python: str, platform: str) -> str | None:
    """Return the wheel that an installer would take, which is the one with the highest build number."""
    abi, machine = f"cp{python.replace('.', '')}", platform.removeprefix("linux-")
    found = []
    for name in names:
        with suppress(InvalidWheelFilename):
            _, its_version, build, tags = parse_wheel_filename(name)
            fits = any(tag.abi == abi and "linux" in tag.platform and tag.platform.endswith(machine) for tag in tags)
            if fits and its_version == Version(version):
                found.append((build, name))
    return max(found)[1] if found else None


def is_here(ctx: Context, base: Base) -> bool:
    """Whether the wheel is on this machine, as far as that is known with no question to an index."""
    return base.path is not None or download.cached(ctx, base.name, base.sha256 or "").is_file()


def fetch(ctx: Context, base: Base) -> Path:
    """A wheel with no pin of ours is held to the lock, or to the checksum that the index gave when first asked."""
    if base.label is None:
        assert base.sha256
        return download.from_index(ctx, "torch", base.name, base.sha256)
    where = download.Index(index(ctx, base.label), INDEX_VARIABLE)
    wheel = _locked(ctx, base) or _chosen(ctx, base, where)
    return download.from_index(ctx, "torch", wheel.name, wheel.sha256, where)


def _locked(ctx: Context, base: Base) -> BaseWheel | None:
    if not (lock := ctx.lock):
        return None
    if not (lock.base and best_of([lock.base.name], base.version, base.python, base.platform)):
        raise rules.OutOfDate(lock, f"it names another base, or none, for torch {base.version}")
    return lock.base


def _chosen(ctx: Context, base: Base, where: download.Index) -> BaseWheel:
    note = pypi.choice_file(ctx, "base", base.version, base.python, base.platform)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(note.read_bytes(), type=BaseWheel)
    if ctx.offline:
        raise rules.Absent([f"the official wheel of torch {base.version}"])
    with download.scratch_folder(ctx) as scratch:
        addresses = download.listed(ctx, "torch", scratch / "page", where)
    name = best_of(addresses, base.version, base.python, base.platform)
    checksum = download.checksum_in(addresses[name]) if name else None
    if not (name and checksum):
        raise KilnError(
            f"{where.address} lists no torch {base.version} for Python {base.python} on {base.platform} with a hash",
            "Give --base a wheel of this release for any Python, or leave --base out.",
        )
    wheel = BaseWheel(name=name, sha256=checksum)
    files.write_if_changed(note, msgspec.json.encode(wheel))
    return wheel
