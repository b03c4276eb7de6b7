"""nvcc as an extension's build calls it: its command gets the architectures and the host compiler that were asked for.

This file runs as a program, with the standard library alone: ``nvcc_command.py SETTINGS ARGUMENTS``.
SETTINGS is a JSON file, which ``devices/cuda/extension_tools.py`` writes.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

_ARCHITECTURE = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
# The jobs are counted for one thread each, and the host compiler is the toolchain's.
_OURS_TO_CHOOSE = ("-t", "--threads", "-ccbin", "--compiler-bindir")
# ccache knows the short forms.
_SHORT = {
    "--generate-dependencies-with-compile": "-MD",
    "--dependency-output": "-MF",
    "--compiler-options": "-Xcompiler",
}


def _options(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each option's name and its words. Only the options that we replace are taken together with their values."""
    rest = iter(words)
    for word in rest:
        if word in (*_ARCHITECTURE, *_OURS_TO_CHOOSE):
            yield word, [word, next(rest, "")]
        else:
            yield "-t" if re.fullmatch(r"-t\d+", word) else word.partition("=")[0], [word]


def held_to(words: list[str], architectures: list[str]) -> list[str]:
    """A file that is only for architectures such as 90a keeps them, as its instructions exist nowhere else."""
    kept, own = [], []
    for name, option in _options(words):
        if name in _ARCHITECTURE:
            own += option
        elif name not in _OURS_TO_CHOOSE:
            kept += [_SHORT.get(word, word) for word in option]
    suffixes = re.findall(r"(?:sm|compute)_\d+([af]?)", " ".join(own))
    return [*kept, *(own if suffixes and all(suffixes) else architectures)]


def main(settings_file: str, *words: str) -> None:
    settings = json.loads(Path(settings_file).read_bytes())
    # ccache does not know these variables, so they become a part of the command.
    before, after = (shlex.split(os.environ.pop(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
    held = held_to([*before, *words, *after], settings["architectures"])
    if "-c" in words or "-dc" in words:
        os.environ.update(settings["environment"])
    command = [*settings["then"], *held, f"-ccbin={settings['host_compiler']}"]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
