"""The CMake options that a target asks for, each in one spelling."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from torchkiln.errors import KilnError, UsageError, unknown
from torchkiln.model.targets import IF_AVAILABLE, Flag, Target, built_in_flags, no_backend, switch
from torchkiln.model.toolchains import tables
from torchkiln.plan.device import Device
from torchkiln.plan.draft import Conflict, Draft
from torchkiln.toolchain.spec import ToolchainSpec

WITHDRAWN = "default"
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
ATTENTION = ("USE_FLASH_ATTENTION", "USE_MEM_EFF_ATTENTION")
_SWITCH = re.compile(r"(USE|BUILD|INSTALL)_\w+|LIBKINETO_NO\w+")
# These have names like switches and take text.
_TEXT = re.compile(
    r"USE_(CUSTOM_DEBINFO|LLVM|NIGHTLY|SANITIZER)|BUILD_ENVIRONMENT|\w+_(DIR|PATH|PREFIX|ROOT|TYPE|VERSION)"
)
# Options whose library is no part of the source or of the toolkit, and the component that supplies it.
_COMPONENTS = {"USE_CUSPARSELT": "cusparselt", "USE_MAGMA": "magma", "USE_NVSHMEM": "nvshmem"}
_NOT_BUILT = {"USE_ROCM": "ROCm", "USE_XPU": "XPU"}
# Options that follow from a setting of the target, and how to change that setting.
_DERIVED = {
    "BLAS": "blas in torchkiln.toml",
    "PYTORCH_BUILD_VERSION": "--release, --nightly and --local-version",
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
    if not _SWITCH.fullmatch(name) or _TEXT.fullmatch(name):
        return text.upper() if word in ("on", "off") else text
    if spelled := switch(text):
        return spelled
    if re.search(r"[/\\]", text) and name not in built_in_flags():  # Like USE_LLVM, it may take a folder.
        return text
    raise UsageError(
        f"{name} is a switch, and CMake would read {text!r} as {'ON' if text else 'OFF'}",
        f"Write ON, OFF, {IF_AVAILABLE}, or {WITHDRAWN} to leave it to upstream.",
    )


def _derived(device: Device, target: Target, draft: Draft) -> dict[str, str]:
    if target.blas not in tables().blas:
        raise unknown("BLAS", target.blas, tables().blas)
    return {"BLAS": tables().blas[target.blas].option, **device.options(target, draft.overrides.profile)}


def adopt_settings(device: Device, target: Target, arch_is_given: bool) -> Target:
    """Take upstream's ``BLAS`` and ``TORCH_CUDA_ARCH_LIST`` options as the target's `blas` and `arch`."""
    flags = dict(target.flags)
    if "BLAS" in flags:
        word = str(flags.pop("BLAS")).lower()
        named = (name for name, row in tables().blas.items() if row.option.lower() == word)
        defaulted = tuple(key for key in target.defaulted if key != "blas")
        target = replace(target, blas=next(named, word), defaulted=defaulted)
    if ARCH_LIST in flags and device.tools.language and not arch_is_given:
        defaulted = tuple(key for key in target.defaulted if key != "arch")
        target = replace(target, arch=(str(flags.pop(ARCH_LIST)),), defaulted=defaulted)
    return replace(target, flags=flags)


def requested(device: Device, target: Target, draft: Draft) -> dict[str, str]:
    flags = {name: _value(name, value) for name, value in target.flags.items()}
    for name, backend in _NOT_BUILT.items():
        if flags.get(name, "OFF") not in ("OFF", WITHDRAWN):
            raise no_backend(f"{name}={flags[name]}", backend)
    derived = _derived(device, target, draft)
    for name in flags.keys() & _DERIVED.keys():
        if flags[name] != derived.get(name):
            raise UsageError(f"{name}={flags[name]} contradicts {target.name}", f"Use {_DERIVED[name]}.")
    options = {**device.usual_options, **flags, **derived}
    if options.get("USE_KINETO") == "OFF":
        if target.cupti != "off":
            message = "CUPTI is used by Kineto alone, and USE_KINETO is OFF"
            raise Conflict(message, "Add --cupti off.", [{"cupti": "off"}])
        options.pop("LIBKINETO_NOCUPTI", None)
    options = {name: options[name] for name in sorted(options) if options[name] != WITHDRAWN}
    if draft.is_sure:
        options = _for_the_release(options, target, draft)
    _check_folders(options, draft)
    _check_rpc(options, target, draft)
    return options


def _for_the_release(options: dict[str, str], target: Target, draft: Draft) -> dict[str, str]:
    """Without the options that the release lacks. One that is insisted on is a conflict."""
    version = draft.release.version
    absent = {name for name in draft.release.absent_options if not draft.tree.mentions(name, False)}
    for name in sorted(absent):
        if options.get(name, "OFF") in ("OFF", IF_AVAILABLE) or name in target.defaulted:
            continue
        if name == "LIBKINETO_NOCUPTI" and draft.overrides.base:  # Kineto is not compiled.
            continue
        if name == "LIBKINETO_NOCUPTI":
            raise Conflict(
                f"PyTorch {version} has no option {name}, so its Kineto always links CUPTI",
                "Keep CUPTI, or leave Kineto out as well.",
                [{"cupti": "shared"}, {"cupti": "bundled"}],
                [draft.setting("USE_KINETO", "OFF")],
            )
        raise Conflict(
            f"PyTorch {version} has no option {name}",
            "Withdraw the option, or build another release.",
            [draft.setting(name, WITHDRAWN)],
            draft.other_releases(),
        )
    return {name: value for name, value in options.items() if name not in absent}


def _check_folders(options: dict[str, str], draft: Draft) -> None:
    for name, folder in tables().needs_source.items():
        if options.get(name) == "ON" and draft.tree.lacks(folder):
            raise KilnError(
                f"{name} is ON, and this source has no {folder}",
                f"Build from a checkout with its submodules, or --set {name}=OFF.",
            )


def _check_rpc(options: dict[str, str], target: Target, draft: Draft) -> None:
    tensorpipe = options.get("USE_TENSORPIPE", "ON")
    is_lost = tensorpipe == "OFF" or draft.tree.lacks(tables().needs_source["USE_TENSORPIPE"])
    has_rpc = options.get("USE_DISTRIBUTED") != "OFF" and target.platform.system != "windows"
    if is_lost and has_rpc and draft.tree.imports_tensorpipe():
        raise Conflict(
            f"with torch.distributed and without TensorPipe, `import torch` fails in PyTorch {draft.release.version}",
            "Keep TensorPipe, or leave both out.",
            [draft.setting("USE_TENSORPIPE", "ON")],
            [draft.setting("USE_DISTRIBUTED", "OFF")],
        )


def unavailable(options: dict[str, str], draft: Draft, toolchain: ToolchainSpec) -> tuple[str, ...]:
    supplied = {component.name for component in toolchain.components}
    absent = {name for name, component in _COMPONENTS.items() if component not in supplied}
    absent |= {name for name, folder in tables().needs_source.items() if draft.tree.lacks(folder)}
    return tuple(sorted(name for name in absent if options.get(name) == IF_AVAILABLE))
