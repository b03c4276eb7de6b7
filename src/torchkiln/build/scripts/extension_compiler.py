"""The compiler as an extension's build calls it: its command is held to what was asked, and goes through the cache.

This file runs as a program, with the standard library alone: ``extension_compiler.py SETTINGS COMPILER ARGUMENTS``.
SETTINGS is a JSON file, which ``build/extension/compilers.py`` writes.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

NVCC = "nvcc"
SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_ARCHITECTURE = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
# The jobs are counted for one thread each, and the host compiler is the toolchain's.
_OURS_TO_CHOOSE = ("-t", "--threads", "-ccbin", "--compiler-bindir")
# ccache knows the short forms.
_SHORT = {
    "--generate-dependencies-with-compile": "-MD",
    "--dependency-output": "-MF",
    "--compiler-options": "-Xcompiler",
}
_STANDARD = re.compile(r"(--?std=(?:c|gnu)\+\+)([12]\d)")


def _options(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each option's name and its words. Only the options that we replace are taken together with their values."""
    rest = iter(words)
    for word in rest:
        if word in (*_ARCHITECTURE, *_OURS_TO_CHOOSE):
            yield word, [word, next(rest, "")]
        else:
            yield "-t" if re.fullmatch(r"-t\d+", word) else word.partition("=")[0], [word]


def for_nvcc(words: list[str], architectures: list[str]) -> list[str]:
    """A file that is only for architectures such as 90a keeps them, as its instructions exist nowhere else."""
    kept, own = [], []
    for name, option in _options(words):
        if name in _ARCHITECTURE:
            own += option
        elif name not in _OURS_TO_CHOOSE:
            kept += [_SHORT.get(word, word) for word in option]
    suffixes = re.findall(r"(?:sm|compute)_\d+([af]?)", " ".join(own))
    return [*kept, *(own if suffixes and all(suffixes) else architectures)]


def _as_settled(word: str, settings: dict[str, Any]) -> str:
    if standard := _STANDARD.fullmatch(word):
        return f"{standard[1]}{max(int(standard[2]), settings['standard'])}"
    for real, link in settings["links"].items():
        if re.match(rf"(-I|-isystem=?)?{re.escape(real)}(/|$)", word):
            return word.replace(real, link, 1)
    if word.endswith(SUFFIXES) and os.path.realpath(word) in settings["left_to_others"]:
        return str(Path(settings["nothing"]).with_suffix(Path(word).suffix))
    return word


def main(settings_file: str, compiler: str, *arguments: str) -> None:
    settings = json.loads(Path(settings_file).read_bytes())
    chosen, words = settings["compilers"][compiler], list(arguments)
    compiles = "-c" in words or "-dc" in words
    if compiler == NVCC:
        # ccache does not know these variables, so they become a part of the command.
        before, after = (shlex.split(os.environ.pop(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
        words = [*for_nvcc([*before, *words, *after], settings["architectures"]), *settings["host_compiler"]]
        os.environ.update(settings["nvcc_environment"] if compiles else {})
    if compiles:
        words = [_as_settled(word, settings) for word in words]
    command = [*(chosen["launcher"] if compiles else ()), chosen["program"], *words]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
