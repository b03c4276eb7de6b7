"""The settings that nobody chose, which follow those that they depend on."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec.structs import replace

from torchkiln.core import files
from torchkiln.core.tables import Table, convert, read_toml
from torchkiln.model import gpus, releases, versions
from torchkiln.model.targets import IF_AVAILABLE, Flag, Target, default_blas, switch
from torchkiln.plan.device import Device
from torchkiln.plan.draft import Conflict, Draft


class _Depends(Table, frozen=True, kw_only=True):
    """``data/targets.toml`` explains the keys."""

    option: str | None = None
    arch: str | None = None
    cuda: str | None = None
    below: str | None = None
    enforced_from: str | None = None


@cache
def _table() -> dict[str, _Depends]:
    return convert(read_toml(files.DATA / "targets.toml")["depends"], dict[str, _Depends], "targets.toml")


def still_defaulted(device: Device, target: Target, given: Iterable[str]) -> tuple[str, ...]:
    """`given` are the settings of the command line. A program that has changed a field has chosen it too."""
    defaults: dict[str, Any] = {"release": releases.DEFAULT, "blas": default_blas(target), **device.defaults(target)}
    chosen = {*given, *(key for key, value in defaults.items() if getattr(target, key) != value)}
    return tuple(key for key in target.defaulted if key not in chosen)


def follow(target: Target, draft: Draft) -> Target:
    """`target` has its toolkit and its architectures. In the result, each default flag is one that can work."""
    flags, defaulted = dict(target.flags), target.defaulted
    if target.blas == "eigen" and "USE_LAPACK" in defaulted:
        flags["USE_LAPACK"] = IF_AVAILABLE
    for name, depends in _table().items():
        if name in defaulted and name in flags:
            if not _holds(depends, target, draft):
                flags[name] = False
        elif _is(flags.get(name), "ON"):
            _check(name, depends, target, draft)
    return replace(target, flags=flags)


def _is(value: Flag | None, state: str) -> bool:
    return switch(str(value)) == state


def _lacks_option(depends: _Depends, target: Target) -> bool:
    return depends.option is not None and _is(target.flags.get(depends.option), "OFF")


def _serves_a_gpu(depends: _Depends, target: Target) -> bool:
    if not (depends.arch and target.arch):
        return True
    return not all(arch.is_before(depends.arch) for arch in gpus.parse_archs(target.arch))


def _holds(depends: _Depends, target: Target, draft: Draft) -> bool:
    has_packages = not target.cuda or versions.is_between(target.cuda, depends.cuda, None)
    is_current = versions.is_between(draft.release.version, None, depends.below)
    return has_packages and is_current and _serves_a_gpu(depends, target) and not _lacks_option(depends, target)


def _check(name: str, depends: _Depends, target: Target, draft: Draft) -> None:
    """Refuse now what CMake would not obey, or what would give a wheel that cannot be installed."""
    without = [draft.setting(name, "OFF")]
    if depends.option and _lacks_option(depends, target):
        message = f"{name} needs {depends.option}, which is off"
        raise Conflict(message, "Turn both on, or both off.", without, [draft.setting(depends.option, "ON")])
    version = draft.release.version
    is_enforced = depends.enforced_from and versions.is_between(version, depends.enforced_from, None)
    if is_enforced and draft.is_sure and not _serves_a_gpu(depends, target):
        message = f"PyTorch {version} builds {name} only with an architecture of {depends.arch} or later"
        raise Conflict(message, "Turn it off, or add such an architecture.", without)
    needs_wheel = target.toolchain.bundle and target.platform.system == "linux"
    if needs_wheel and target.cuda and not versions.is_between(target.cuda, depends.cuda, None):
        message = f"NVIDIA has no wheel of the library of {name} for CUDA {target.cuda}, so ours could not be installed"
        raise Conflict(message, f"Turn it off, or take CUDA {depends.cuda} or later.", without)
