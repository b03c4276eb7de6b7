"""Debug and sanitizer builds: what makes one, and which of them can give a wheel that loads."""

from collections.abc import Mapping
from pathlib import PurePath

from torchkiln.errors import UsageError
from torchkiln.model.targets import Target, switch
from torchkiln.plan import flags
from torchkiln.plan.draft import Conflict, Draft
from torchkiln.toolchain.spec import ToolchainSpec

DEBUG = "debug"
_OPTIONS = {"USE_ASAN": "asan", "USE_LSAN": "lsan", "USE_TSAN": "tsan", "USE_UBSAN": "ubsan"}
# Any other name after -fsanitize= is one of the checks for undefined behaviour.
_SANITIZERS = {"address": "asan", "hwaddress": "hwasan", "leak": "lsan", "memory": "msan", "thread": "tsan"}
_PRELOADED = ("asan", "tsan")
_NEED_THEIR_OWN_PYTHON = ("hwasan", "msan")


def is_debug(options: Mapping[str, str]) -> bool:
    return options.get("CMAKE_BUILD_TYPE", "").lower() == DEBUG or switch(options.get("DEBUG", "")) == "ON"


def kinds(options: Mapping[str, str], toolchain: ToolchainSpec) -> list[str]:
    """As the local version names them: ``debug``, ``asan`` and so on."""
    found = {kind for name, kind in _OPTIONS.items() if options.get(name, "OFF") != "OFF"}
    for words in flags.in_order(toolchain, options).values():
        found |= {_SANITIZERS.get(name, "ubsan") for name in _sanitizers(words)}
    return [DEBUG, *sorted(found)] if is_debug(options) else sorted(found)


def _sanitizers(words: list[str]) -> set[str]:
    names: set[str] = set()
    for word in words:
        flag, _, listed = word.partition("=")
        if flag in ("-fsanitize", "/fsanitize"):
            names |= set(listed.split(","))
        elif flag == "-fno-sanitize":
            names = set() if listed == "all" else names - set(listed.split(","))
    return names


def check(target: Target, options: Mapping[str, str], toolchain: ToolchainSpec, draft: Draft) -> None:
    """Such a wheel loads only after its sanitizer's runtime, which ``probe`` and ``test`` preload on Linux."""
    found = kinds(options, toolchain)
    for kind in found:
        if kind in _NEED_THEIR_OWN_PYTHON:
            raise UsageError(
                f"a wheel with {kind} loads only in a Python that was built with it",
                "Use AddressSanitizer instead: --set USE_ASAN=ON",
            )
        if kind == "lsan" and "asan" not in found:
            raise UsageError(
                "LeakSanitizer alone would fail every probe and test, as Python itself leaks",
                "Add AddressSanitizer, and ask for leaks in one run with ASAN_OPTIONS=detect_leaks=1.",
            )
        if kind not in _PRELOADED:
            continue
        if target.platform.system != "linux" or draft.cross:
            raise UsageError(
                f"a wheel with {kind} needs its runtime preloaded, which torchkiln does only for a native Linux build",
                "Leave the sanitizer out, or build a Linux target on a machine of its own kind.",
            )
        _check_clang(options, toolchain)
        if draft.overrides.extensions:
            raise Conflict(
                f"an extension's build imports torch, and cannot preload the runtime of {kind}",
                "Leave --with out.",
                [{"extensions": ()}],
            )


def _check_clang(options: Mapping[str, str], toolchain: ToolchainSpec) -> None:
    """Upstream's own options, such as ``USE_ASAN``, add the flag themselves."""
    words = [word for listed in flags.in_order(toolchain, options).values() for word in listed]
    is_clang = "clang" in PurePath(toolchain.site.components.get("compiler", "")).name
    if is_clang and _sanitizers(words) and not {"-shared-libsan", "-shared-libasan"} & set(words):
        raise UsageError(
            "Clang links no sanitizer's runtime into a library, so the wheel could not be imported",
            "Add -shared-libsan to the flags that have -fsanitize.",
        )
