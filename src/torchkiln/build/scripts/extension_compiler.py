"""The compiler as an extension's build calls it: its command is held to what was asked, and goes through the cache.

This file runs as a program, with the standard library alone: ``extension_compiler.py SETTINGS COMPILER ARGUMENTS``.
SETTINGS is a JSON file, which ``build/extension/compilers.py`` writes.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_STANDARD = re.compile(r"(--?std=(?:c|gnu)\+\+)([12]\d)")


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
    if compiles:
        words = [_as_settled(word, settings) for word in words]
    command = [*(chosen["launcher"] if compiles else ()), chosen["program"], *words]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
