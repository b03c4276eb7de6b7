"""Hand one compile, or a step of one, to a farm through sccache. Whatever fails there is done again here.

This file runs as a program, behind ccache: ``remote.py COMPILER ARGUMENTS``. C and C++ are preprocessed here, by the
build's own command. sccache would call the compiler by an absolute path, which ``__FILE__`` puts into the object.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = "TORCHKILN_FARM"
"""The variable that holds a JSON object, with `sccache`, `env`, `hidden`, `scratch` and `tally`."""
LAUNCHER = "torchkiln-remote"
SENT, REPEATED = "sent", "repeated"
_AS_IT_IS = "--as-it-is"
"""Before a program that is a step of a device's compiler, whose input is preprocessed already."""
_COMPILER = re.compile(r"(.*-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(-[\d.]+)?")
# With these a compile depends on the machine that runs it, or reads or writes files that a worker does not have.
_BOUND_TO_THE_MACHINE = re.compile(
    r"-m\w+=native|@|-B|--?specs|-fplugin|-f(auto-)?profile|--coverage|-ftest-coverage|-fsanitize-\w+list"
    r"|-gsplit-dwarf|-save-temps|-fstack-usage|-fdump|-Winvalid-pch|-flto|-fmodules"
)
_WITH_A_VALUE = ("-MF", "-MT", "-MQ", "-x", "-o")


def _is_a_binary(compiler: str) -> bool:
    """A worker would get a script without the programs that it runs."""
    with Path(shutil.which(compiler) or os.devnull).open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def _source(compiler: str, words: list[str]) -> str | None:
    """The one file of a plain compile of C or C++."""
    if not _COMPILER.fullmatch(Path(compiler).name) or "-c" not in words or "-o" not in words:
        return None
    if any(map(_BOUND_TO_THE_MACHINE.match, words)) or not _is_a_binary(compiler):
        return None
    if "-x" in words and words[words.index("-x") + 1] != "c++":
        return None
    sources = [word for word in words if word.endswith((".c", ".cc", ".cpp", ".cxx")) and not word.startswith("-")]
    return sources[0] if len(sources) == 1 else None


def _after_preprocessing(words: list[str], source: str) -> list[str]:
    kept, rest = [], iter(words)
    for word in rest:
        if word in _WITH_A_VALUE:
            next(rest)
        elif word not in (source, "-MD", "-MMD", "-MP"):
            kept.append(word)
    return kept


class _Farm:
    def __init__(self) -> None:
        self._settings = json.loads(os.environ[SETTINGS])

    def _count(self, what: str) -> None:
        with Path(self._settings["tally"]).open("a", encoding="ascii") as tally:
            tally.write(f"{what}\n")

    def run(self, program: str, words: list[str]) -> bool:
        self._count(SENT)
        # sccache sends its environment to the worker.
        hidden = (SETTINGS, "CCACHE_", *self._settings["hidden"])
        env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)} | self._settings["env"]
        with socket.socket(socket.AF_UNIX) as server:
            if server.connect_ex(env["SCCACHE_SERVER_UDS"]):  # sccache would start another, which nothing ends.
                return False
        command = [self._settings["sccache"], os.path.realpath(program), *words]
        done = subprocess.run(command, env=env, capture_output=True, check=False)
        if done.returncode:
            self._count(REPEATED)
            return False
        sys.stdout.buffer.write(done.stdout)
        sys.stderr.buffer.write(done.stderr)
        return True

    def compile(self, compiler: str, words: list[str], source: str) -> bool:
        is_c = source.endswith(".c") and "++" not in Path(compiler).name and "-x" not in words
        at = words.index("-o") + 1
        with tempfile.TemporaryDirectory(dir=self._settings["scratch"]) as scratch:
            code = str(Path(scratch, Path(source).stem + (".i" if is_c else ".ii")))
            preprocess = [compiler, *words[:at], code, *words[at + 1 :], "-E"]
            done = subprocess.run(preprocess, capture_output=True, check=False)
            if done.returncode or not self.run(compiler, [*_after_preprocessing(words, source), code, "-o", words[at]]):
                return False
        sys.stderr.buffer.write(done.stderr)
        return True


def main(program: str, *given: str) -> None:
    words = list(given)
    if program == _AS_IT_IS:
        program = words.pop(0)
        if _Farm().run(program, words):
            return
    elif (source := _source(program, words)) and _Farm().compile(program, words, source):
        return
    os.execvp(program, [program, *words])


if __name__ == "__main__":
    main(*sys.argv[1:])
