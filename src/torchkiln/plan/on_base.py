"""Plan a build on a base wheel. What its CPU libraries were built with is settled, and the target follows that."""

import re

from msgspec.structs import replace
from packaging.version import Version

from torchkiln.errors import UsageError
from torchkiln.model import cpus
from torchkiln.model.base import Base
from torchkiln.model.targets import IF_AVAILABLE, Flag, Target, default_blas, switch
from torchkiln.plan.cmake_options import WITHDRAWN
from torchkiln.plan.device import Device
from torchkiln.plan.draft import Change, Conflict, Draft

ABI = "GLIBCXX_USE_CXX11_ABI"
WITHOUT: list[Change] = [{"base": None}]
# These say where things are, or concern only the parts that are compiled.
_NOT_OF_KEPT_LIBRARIES = re.compile(r"\w+_(DIR|PATH|PREFIX|ROOT|COMPILER|LIBRARY|LIBRARIES)|USE_(NUMPY|SYSTEM_\w+)")
_KINDS = frozenset(("quick", "debug", "asan", "tsan", "ubsan"))


def settle(device: Device, target: Target, draft: Draft) -> tuple[Target, Base | None]:
    """`target` has its toolkit and its defaults. Return it as the base changes it, with that base."""
    if draft.overrides.base is None:
        return target, None
    if target.platform.system != "linux":
        raise Conflict(f"{target.name} is not a Linux target, and only those can have a base", "Leave it out.", WITHOUT)
    target, base = device.on_base(target, draft)
    _check_kind(base, target, draft)
    return _follow_options(_follow_blas(target, base), base, device, draft), base


def kept_features(base: Base, device: Device) -> dict[str, bool]:
    """Return the features that a wheel has or lacks because its base does."""
    return {name: value for name, value in base.features.items() if not device.own_words.search(name)}


def _check_kind(base: Base, target: Target, draft: Draft) -> None:
    if base.platform != target.platform.name:
        message = f"{base.name} is for {base.platform}, and {target.name} is for {target.platform.name}"
        raise UsageError(message, "Give --base a wheel for the target's platform, or the word official.")
    version = Version(base.version)
    if draft.is_sure and version.base_version != target.release:
        message = f"the base is PyTorch {version.base_version}, and the build is of {target.release}"
        raise Conflict(message, "They must be one release.", [{"release": version.base_version}], WITHOUT)
    own_kinds = {draft.overrides.profile}
    if kinds := sorted(_KINDS.intersection((version.local or "").split(".")) - own_kinds):
        message = f"{base.name} is a {kinds[0]} build, and a wheel with its libraries would not say so"
        raise Conflict(message, "Take another base.", [{"profile": "quick"}] if kinds == ["quick"] else [], WITHOUT)
    level = cpus.in_version(base.version)
    if (level.name if level else None) != target.cpu:
        built_for = level.name if level else "every processor"
        same = [{"cpu": level.name}] if level else []
        raise Conflict(f"the libraries of {base.name} are built for {built_for}", "--cpu must say so.", same, WITHOUT)


def _follow_blas(target: Target, base: Base) -> Target:
    has_mkl = base.features.get("USE_MKL", False)
    if "blas" in target.defaulted:
        return replace(target, blas=default_blas(target) if has_mkl else "openblas")
    if (target.blas == "mkl") != has_mkl:
        raise Conflict(
            f"the BLAS is to be {target.blas}, and {base.name} is built {'with' if has_mkl else 'without'} MKL",
            "Leave the BLAS to the base, or take another base.",
            WITHOUT,
        )
    return target


def _follow_options(target: Target, base: Base, device: Device, draft: Draft) -> Target:
    has = {name: "ON" if value else "OFF" for name, value in kept_features(base, device).items()}
    has = base.requested | has | {ABI: "OFF" if base.old_abi else "ON"}
    flags = dict(target.flags)
    for name, value in target.flags.items():
        if device.own_words.search(name) or _NOT_OF_KEPT_LIBRARIES.fullmatch(name):
            continue
        if name in target.defaulted or str(value).lower() in (IF_AVAILABLE, WITHDRAWN):
            if has.get(name) == "OFF":
                flags[name] = False
        else:
            _check_choice(name, value, has.get(name), base, draft)
    if base.old_abi:
        flags[ABI] = 0
    return replace(target, flags=flags)


def _check_choice(name: str, value: Flag, in_base: str | None, base: Base, draft: Draft) -> None:
    """CMake would obey the option, and the libraries that it is meant for would not be compiled."""
    asked = switch(str(value)) or str(value)
    if asked == (switch(in_base or "") or in_base):
        return
    withdrawn = {key: one for key, one in draft.overrides.options.items() if key != name}
    said = f"has {name}={in_base}" if in_base else f"does not say that it has {name}={asked}"
    raise Conflict(
        f"{name} is to be {asked}, but the CPU libraries come from {base.name}, which {said}",
        "Leave the option to the base, or build without one.",
        [{"options": withdrawn}],
        WITHOUT,
    )
