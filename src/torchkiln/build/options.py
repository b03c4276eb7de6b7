"""The options that a tree knows, read from its CMake files before anything is configured."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from torchkiln import config
from torchkiln.catalog.toolchains import tables
from torchkiln.config import IF_AVAILABLE
from torchkiln.core import process
from torchkiln.errors import KilnError, UsageError, closest
from torchkiln.plan._options import ATTENTION

_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|#[^\n]*', re.DOTALL)
_ARGUMENT = r'(?:"(?:[^"\\]|\\.)*"|[^\s()"]+)'
_DEPENDENT = re.compile(rf"cmake_dependent_option\s*\(\s*(\w+)\s+{_ARGUMENT}\s+{_ARGUMENT}\s+({_ARGUMENT})", re.I)
_DECLARED = re.compile(r"option\s*\(\s*(\w+)|set\s*\(\s*(\w+)\s[^()]*\bCACHE\b", re.IGNORECASE)
# The plan adds these by itself.
_IMPLIED = ("USE_MPS", "USE_CUPTI_SO", "LIBKINETO_NOCUPTI", *ATTENTION)


class TreeOptions(msgspec.Struct, frozen=True):
    mentioned: frozenset[str]
    declared: frozenset[str]
    from_environment: frozenset[str]
    conditions: dict[str, str]
    """Option to the condition without which it is off, whatever was asked."""


def _cmake_text(tree: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(tree):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            path = Path(folder, name)
            if (name == "CMakeLists.txt" or name.endswith(".cmake")) and path.is_file():
                yield _COMMENT.sub(lambda match: match[1] or "", path.read_text("utf-8", "replace"))


def scan(tree: Path) -> TreeOptions:
    text = "\n".join(_cmake_text(tree))
    conditions = {name: condition.strip('"') for name, condition in reversed(_DEPENDENT.findall(text))}
    return TreeOptions(
        mentioned=frozenset(re.findall(r"[A-Za-z_]\w*", text)),
        declared=frozenset(option or cached for option, cached in _DECLARED.findall(text)),
        from_environment=frozenset(re.findall(r"ENV\{(\w+)\}", text)),
        conditions={name: " AND ".join(text.split(";")) for name, text in conditions.items()},
    )


def _known_to_cmake(name: str, known: TreeOptions, cmake: Path) -> bool:
    if name.startswith("CMAKE_"):
        listed = process.run([cmake, "--help-variable-list"]).stdout.split()
        patterns = (re.sub(r"<LANG>", "(C|CXX|CUDA|ASM|OBJC|OBJCXX)", word) for word in listed)
        return any(re.fullmatch(re.sub(r"<[^>]+>", r"\\w+", p), name) for p in patterns if p.startswith("CMAKE_"))
    # find_package(Name) reads variables such as Name_ROOT that the tree never spells.
    package = re.fullmatch(r"(\w+?)_(ROOT|DIR|ROOT_DIR|INCLUDE_DIR|LIBRARY)", name)
    return package is not None and package[1] in known.mentioned


def settle(
    requested: Mapping[str, str], known: TreeOptions, tree: Path, cmake: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """The options to give this tree, and the reason for each optional feature that it cannot have."""
    built_in = {*config.built_in_flags(), *_IMPLIED}
    given, left_out = {}, {}
    for name, value in requested.items():
        folder = tables().needs_source.get(name)
        if name not in known.mentioned and not _known_to_cmake(name, known, cmake):
            # The built-in targets serve several releases, and an option that is gone is off.
            if name in built_in and value == IF_AVAILABLE:
                left_out[name] = "this tree has no such option"
            elif not _harmless_when_absent(name, value, built_in):
                raise _unknown_option(name, known)
        elif folder and value != "OFF" and not any((tree / folder).glob("*")):
            if value != IF_AVAILABLE:
                raise KilnError(
                    f"{name} is ON, and this source has no {folder}",
                    f"Build from a checkout with its submodules, or --set {name}=OFF.",
                )
            given[name], left_out[name] = "OFF", f"this source has no {folder}"
        else:
            given[name] = value
    return given, left_out


def _harmless_when_absent(name: str, value: str, built_in: set[str]) -> bool:
    return name in built_in and value == ("ON" if name == "USE_CUPTI_SO" else "OFF")


def _unknown_option(name: str, known: TreeOptions) -> UsageError:
    if name in ("LIBKINETO_NOCUPTI", "USE_CUPTI_SO"):
        return UsageError(
            f"this tree has no option {name}, so its Kineto always links the shared CUPTI",
            "Use --cupti shared or bundled, or --cupti off with --set USE_KINETO=OFF.",
        )
    ours = (word for word in known.mentioned if word.startswith("CMAKE_"))
    guess = closest(name, ours if name.startswith("CMAKE_") else known.declared | config.built_in_flags())
    hint = f"Did you mean {guess}? " if guess and guess != name else ""
    return UsageError(
        f"this tree has no option {name}, and CMake would ignore it",
        f"{hint}Correct the name, or withdraw it with --set {name}=default.",
    )
