"""A build folder's compile_commands.json."""

import os
import shlex
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.errors import UsageError
from torchkiln.inspect.ninja import target_of

_MAX_BYTES = 2**30

Flags = tuple[str, ...]


class Command(msgspec.Struct, frozen=True):
    directory: str
    command: str
    file: str
    output: str = ""

    @property
    def source(self) -> Path:
        return Path(os.path.normpath(Path(self.directory, self.file)))

    @property
    def object(self) -> str:
        """The output as ninja names it."""
        return Path(os.path.relpath(Path(self.directory, self.output), self.directory)).as_posix()

    @property
    def target(self) -> str:
        return target_of(self.output)

    def words(self) -> list[str]:
        plain = not any(mark in self.command for mark in "\"'\\")
        return self.command.split() if plain else shlex.split(self.command, posix=os.name != "nt")

    def flags(self) -> Flags:
        """The command without its output and its source; empty if it does not have GCC's form."""
        words = self.words()
        return tuple(words[:-4]) if words[-4:-1:2] == ["-o", "-c"] else ()

    def words_for(self, source: Path, output: Path) -> list[str]:
        """The same flags on another source, with the object written elsewhere."""
        return [
            str(source) if word.strip('"').endswith(self.source.name) else word.replace(self.output, str(output))
            for word in self.words()
        ]


def load(build_dir: Path) -> list[Command]:
    path = build_dir / "compile_commands.json"
    remedy = "Configure first: torchkiln build TARGET --stop-after configure"
    if not path.is_file():
        raise UsageError(f"{build_dir} has no compile_commands.json", remedy)
    try:
        return msgspec.json.decode(files.read_text(path, _MAX_BYTES), type=list[Command])
    except msgspec.DecodeError as problem:
        raise UsageError(f"{path} is not a compilation database: {problem}", remedy) from problem
