"""The CMake options that a target asks for, each in one spelling."""

import re
from collections.abc import Mapping, Sequence

from torchkiln.catalog.toolchains import tables
from torchkiln.config import IF_AVAILABLE, Flag, Target, switch
from torchkiln.errors import UsageError, unknown
from torchkiln.plan._model import Profile

WITHDRAWN = "default"
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
ATTENTION = ("USE_FLASH_ATTENTION", "USE_MEM_EFF_ATTENTION")
_SWITCH = re.compile(r"(USE|BUILD|INSTALL)_\w+|LIBKINETO_NO\w+")
# These have names like switches and take text.
_NOT_SWITCHES = ("USE_CUSTOM_DEBINFO", "BUILD_ENVIRONMENT")
# Options that follow from a setting of the target, and how to change that setting.
_DERIVED = {
    "BLAS": "blas in torchkiln.toml",
    "LIBKINETO_NOCUPTI": "--cupti",
    ARCH_LIST: "--arch",
    "USE_CUDA": "another target",
    "USE_CUPTI_SO": "--cupti",
}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Flag]:
    """``--set`` words. CMake's own spelling, ``-DNAME:BOOL=ON``, is understood too."""
    flags: dict[str, Flag] = {}
    for word in assignments:
        match = re.fullmatch(r"\s*(?:-D)?([^=:\s]+)(?::[A-Z]+)?\s*=(.*)", word, re.DOTALL)
        if not match:
            raise UsageError(f"--set {word!r} is not NAME=VALUE", "Write it as in --set USE_MKLDNN=OFF.")
        flags[match[1].upper() if match[1].islower() else match[1]] = match[2].strip()
    return flags


def _value(name: str, value: Flag) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise UsageError(f"{name!r} cannot name a CMake option", "Use letters, digits and underscores.")
    text = ("ON" if value else "OFF") if isinstance(value, bool) else str(value)
    if not text.isprintable():
        raise UsageError(f"the value of {name} holds a control character", "Keep it to one line of text.")
    if (word := text.lower().replace("_", "-")) in (IF_AVAILABLE, WITHDRAWN):
        return word
    if not _SWITCH.fullmatch(name) or name in _NOT_SWITCHES:
        return text.upper() if word in ("on", "off") else text
    if spelled := switch(text):
        return spelled
    raise UsageError(
        f"{name} is a switch, and CMake would read {text!r} as {'ON' if text else 'OFF'}",
        f"Write ON, OFF, {IF_AVAILABLE}, or {WITHDRAWN} to leave it to upstream.",
    )


def _derived(target: Target) -> dict[str, str]:
    if target.blas not in tables().blas:
        raise unknown("BLAS", target.blas, tables().blas)
    cuda = target.backend == "cuda"
    options = {"BLAS": tables().blas[target.blas].option, "USE_CUDA": "ON" if cuda else "OFF"}
    if cuda:
        options[ARCH_LIST] = ";".join(target.arch)
        options["LIBKINETO_NOCUPTI"] = "ON" if target.cupti == "off" else "OFF"
        options["USE_CUPTI_SO"] = "OFF" if target.cupti == "static" else "ON"
    return options


def requested(target: Target, profile: Profile) -> dict[str, str]:
    flags = {name: _value(name, value) for name, value in target.flags.items()}
    derived = _derived(target)
    for name in flags.keys() & _DERIVED.keys():
        if flags[name] != derived.get(name):
            raise UsageError(f"{name}={flags[name]} contradicts {target.name}", f"Use {_DERIVED[name]}.")
    options = {"USE_MPS": "ON" if target.backend == "mps" else "OFF", **flags, **derived}
    if profile == "quick" and target.backend == "cuda":
        options |= dict.fromkeys(ATTENTION, "OFF")
    if options.get("USE_KINETO") == "OFF":
        if target.cupti != "off":
            raise UsageError("CUPTI is used by Kineto alone, and USE_KINETO is OFF", "Add --cupti off.")
        options.pop("LIBKINETO_NOCUPTI", None)
    return _sorted_without_withdrawn(options)


def _sorted_without_withdrawn(options: Mapping[str, str]) -> dict[str, str]:
    return {name: options[name] for name in sorted(options) if options[name] != WITHDRAWN}
