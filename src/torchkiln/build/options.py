"""Hold CMake to the options: the tree must know each, and must have obeyed each before anything compiles."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError, closest
from torchkiln.model import targets
from torchkiln.model.targets import IF_AVAILABLE, switch
from torchkiln.model.toolchains import tables
from torchkiln.plan.cmake_options import ATTENTION
from torchkiln.toolchain import failures

_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|#[^\n]*', re.DOTALL)
_ARGUMENT = r'(?:"(?:[^"\\]|\\.)*"|[^\s()"]+)'
_DEPENDENT = re.compile(rf"cmake_dependent_option\s*\(\s*(\w+)\s+{_ARGUMENT}\s+{_ARGUMENT}\s+({_ARGUMENT})", re.I)
_DECLARED = re.compile(r"option\s*\(\s*(\w+)|set\s*\(\s*(\w+)\s[^()]*\bCACHE\b", re.IGNORECASE)
# The plan adds these by itself.
_IMPLIED = ("USE_MPS", "USE_CUPTI_SO", "LIBKINETO_NOCUPTI", *ATTENTION)
_MESSAGE = re.compile(r"^CMake Warning[^\n]*\n((?:  [^\n]*\n|\n)+)|^-- ([^\n]*)", re.MULTILINE)
_NEGATIVE = re.compile(r"\b(not|no|off|missing|disabl\w+|cannot|unable|without|only|ignor\w+)\b", re.I)
# The summary's "USE_X : OFF" says what happened, not why.
_SUMMARY_LINE = re.compile(r"[\w ]+:\s*\w*")
_OTHER_NAMES = {"LIBKINETO_NOCUPTI": "CUPTI", "USE_PYTORCH_QNNPACK": "QNNPACK"}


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


def _known_to_cmake(shell: Shell, name: str, known: TreeOptions, cmake: Path) -> bool:
    if name.startswith("CMAKE_"):
        listed = process.run(shell, [cmake, "--help-variable-list"]).stdout.split()
        patterns = (re.sub(r"<LANG>", "(C|CXX|CUDA|ASM|OBJC|OBJCXX)", word) for word in listed)
        return any(re.fullmatch(re.sub(r"<[^>]+>", r"\\w+", p), name) for p in patterns if p.startswith("CMAKE_"))
    # find_package(Name) reads variables such as Name_ROOT that the tree never spells.
    package = re.fullmatch(r"(\w+?)_(ROOT|DIR|ROOT_DIR|INCLUDE_DIR|LIBRARY)", name)
    return package is not None and package[1] in known.mentioned


def settle(
    shell: Shell, requested: Mapping[str, str], known: TreeOptions, tree: Path, cmake: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """The options to give this tree, and the reason for each optional feature that it cannot have."""
    built_in = {*targets.built_in_flags(), *_IMPLIED}
    given, left_out = {}, {}
    for name, value in requested.items():
        folder = tables().needs_source.get(name)
        if name not in known.mentioned and not _known_to_cmake(shell, name, known, cmake):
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
    guess = closest(name, ours if name.startswith("CMAKE_") else known.declared | targets.built_in_flags())
    hint = f"Did you mean {guess}? " if guess and guess != name else ""
    return UsageError(
        f"this tree has no option {name}, and CMake would ignore it",
        f"{hint}Correct the name, or withdraw it with --set {name}=default.",
    )


class Difference(NamedTuple):
    name: str
    asked: str
    effective: str
    reason: str


def truth(value: str) -> str:
    """As CMake's ``if`` reads a variable."""
    false = switch(value) == "OFF" or value.upper() in ("", "IGNORE") or value.endswith("NOTFOUND")
    return "OFF" if false else "ON"


def effective_values(given: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """The options that were given and every other feature switch, as the end of configuration saw them."""
    values = {n: truth(v) for n, v in variables.items() if re.match(r"(USE|BUILD)_", n) and switch(v)}
    for name, asked in given.items():
        value = variables.get(name, "")
        values[name] = truth(value) if asked in ("ON", "OFF", IF_AVAILABLE) else value
    for name, target in tables().makes_target.items():
        is_installed = "ON" in (values.get(name.replace("USE_", "USE_SYSTEM_")), values.get("USE_SYSTEM_LIBS"))
        if values.get(name) == "ON" and f"target {target}" not in variables and not is_installed:
            values[name] = "OFF"
    # BLAS keeps the value that was asked for even when upstream falls back to another library.
    expected = next((row.info for row in tables().blas.values() if row.option == given.get("BLAS")), None)
    if expected and variables.get("BLAS_INFO", expected).lower() != expected.lower():
        values["BLAS"] = variables["BLAS_INFO"] or "none"
    return dict(sorted(values.items()))


def _obeyed(name: str, asked: str, effective: str) -> bool:
    if asked == IF_AVAILABLE:
        return effective == "ON"
    if "_FLAGS" in name or name.endswith("_PATH"):  # The tree adds its own to these.
        return set(re.split(r"[;\s]+", asked)) - {""} <= set(re.split(r"[;\s]+", effective))
    if asked == "1":  # This may be a number as well as a switch, and then 4 is not the same answer.
        return switch(effective) == "ON"
    if switch(asked):
        return switch(asked) == truth(effective)
    return asked.replace("\\", "/").rstrip("/") == effective.replace("\\", "/").rstrip("/")


def stated_reason(name: str, log: str, conditions: Mapping[str, str]) -> str:
    """What upstream printed about an option, or else the condition that it hangs on."""
    subject = _OTHER_NAMES.get(name, name.removeprefix("USE_"))
    mentions = re.compile(rf"(?<![a-z0-9]){re.escape(subject)}(?![a-z0-9_])", re.IGNORECASE)
    messages = [(bool(status), " ".join((warning or status).split())) for warning, status in _MESSAGE.findall(log)]
    for _, text in sorted(messages, key=lambda message: (message[0], name not in message[1])):
        is_listing = _SUMMARY_LINE.fullmatch(text) or (" -D" in text and len(text) >= 400)
        if mentions.search(text) and _NEGATIVE.search(text) and not is_listing:
            return text[:300]
    if name in conditions:
        return f"upstream allows it only if {conditions[name]}"
    return "upstream gives no reason"


def differences(
    given: Mapping[str, str], effective: Mapping[str, str], log: str, conditions: Mapping[str, str]
) -> list[Difference]:
    return [
        Difference(name, asked, effective[name], stated_reason(name, log, conditions))
        for name, asked in given.items()
        if not _obeyed(name, asked, effective[name])
    ]


def _wants_a_copy(difference: Difference) -> bool:
    return difference.name.startswith("USE_SYSTEM_") and difference.asked == "ON"


def enforce(found: list[Difference]) -> dict[str, str]:
    """Stop unless every difference is an optional feature, and return those with their reasons."""
    if refused := [difference for difference in found if difference.asked != IF_AVAILABLE]:
        first = refused[0].name
        advice = "--cupti off" if first == "LIBKINETO_NOCUPTI" else f"--set {first}={refused[0].effective}"
        supply = f"{failures.where_to_install(first)} Or" if _wants_a_copy(refused[0]) else "Supply what is missing, or"
        raise KilnError(
            f"CMake did not obey {', '.join(difference.name for difference in refused)}\n"
            + console.table(("option", "asked", "effective", "reason"), refused, "  "),
            f"{supply} ask for what is possible, such as {advice}. Nothing was compiled.",
        )
    return {difference.name: difference.reason for difference in found}
