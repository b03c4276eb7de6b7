"""A working folder and environment variables: what a shell gives to a command."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Self

import msgspec

from torchkiln.errors import UsageError


class Shell(msgspec.Struct, frozen=True, kw_only=True):
    """Whatever reads a variable, follows a path that a user gave or starts a program takes one as an argument."""

    folder: Path
    env: Mapping[str, str]
    notes: Path | None = None
    """Where its children are noted, so that a later run can end those that survive a kill."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.folder})"  # The variables may hold passwords.

    @staticmethod
    def here() -> "Shell":
        """Return the process's own folder and variables, as they are now."""
        return Shell(folder=Path.cwd(), env=MappingProxyType(dict(os.environ)))

    @property
    def home(self) -> Path:
        named = self.env.get("USERPROFILE" if os.name == "nt" else "HOME")
        return Path(named) if named else _expanded("~")

    def path(self, given: str | Path) -> Path:
        """A path that a user gave. It stays relative, as reports show it, wherever that names the same file."""
        parts = Path(given).parts
        expanded = self.home.joinpath(*parts[1:]) if parts[:1] == ("~",) else _expanded(given)
        return expanded if self.folder == Path.cwd() else self.folder / expanded

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH", os.defpath))

    def with_variables(self, added: Mapping[str, str]) -> Self:
        return msgspec.structs.replace(self, env={**self.env, **added})

    def noting_in(self, folder: Path) -> Self:
        return msgspec.structs.replace(self, notes=folder)


def _expanded(given: str | Path) -> Path:
    try:
        return Path(given).expanduser()
    except RuntimeError:
        remedy = "Write the whole path. For your own home folder, set HOME."
        raise UsageError(f"this machine knows no home folder for {Path(given).parts[0]}", remedy) from None
