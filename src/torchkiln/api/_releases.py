"""The PyTorch releases that torchkiln has facts for."""

import msgspec

from torchkiln.api._context import Context
from torchkiln.catalog import _releases
from torchkiln.catalog.manylinux import numbers


class ReleaseInfo(msgspec.Struct, frozen=True, kw_only=True):
    release: str
    backend: str
    """``scikit-build-core`` or ``setuptools``, with the built-in patches."""
    proved: str
    """How far torchkiln has been run on the real source: ``built``, ``configured``, or only ``planned``."""
    python: tuple[str, ...]
    free_threaded: tuple[str, ...]
    cuda: str
    """The default toolkit."""
    toolkits: tuple[str, ...]
    """All that can build the release."""
    libraries: dict[str, str]
    """The versions of cuDNN and NCCL that a build with the default toolkit links."""
    triton: str
    torchvision: str
    torchaudio: str
    commit: str | None
    sha256: str | None
    """Of upstream's source archive."""


def releases(ctx: Context) -> list[ReleaseInfo]:
    """Every listed release, oldest first."""
    return [_info(release) for release in _releases.listed()]


def _info(release: _releases.Release) -> ReleaseInfo:
    row, pins = release.row, release.pins
    libraries = release.libraries(row.cuda.default)
    minors = range(numbers(row.python.lowest)[1], numbers(row.python.highest)[1] + 1)
    return ReleaseInfo(
        release=release.version,
        backend=row.backend,
        proved=pins.proved,
        python=tuple(f"3.{minor}" for minor in minors),
        free_threaded=row.python.free_threaded,
        cuda=row.cuda.default,
        toolkits=tuple(filter(row.cuda.allows, _releases.toolkits().published)),
        libraries={name: libraries[name] for name in ("cudnn", "nccl")},
        triton=pins.triton,
        torchvision=pins.torchvision,
        torchaudio=pins.torchaudio,
        commit=pins.commit,
        sha256=pins.sha256,
    )
