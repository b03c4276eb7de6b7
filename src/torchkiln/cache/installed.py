"""The Python packages that the machine has, for a build that installs none."""

import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.toolchains import tables

_LENT = "torchkiln-machine.pth"
_ASK = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.metadata, json, platform
found = [(one.metadata["Name"], one.version, str(one.locate_file(""))) for one in importlib.metadata.distributions()]
print(json.dumps([platform.python_version(), [one for one in found if one[0] and one[1]]]))
"""
_WHERE = "import sysconfig; print(sysconfig.get_path('purelib'))"


class Packages(msgspec.Struct, frozen=True):
    python: Path
    python_version: str
    versions: dict[str, str]
    """By normalised name."""
    folders: tuple[Path, ...]
    """In the order in which they are searched."""

    def lacking(self, requirements: Iterable[str]) -> list[Requirement]:
        markers = {"python_full_version": self.python_version, "python_version": self.python_version.rpartition(".")[0]}
        unmet = []
        for requirement in map(Requirement, dict.fromkeys(requirements)):
            if requirement.marker and not requirement.marker.evaluate(markers):
                continue
            version = self.versions.get(canonicalize_name(requirement.name))
            if version is None or not requirement.specifier.contains(version, prereleases=True):
                unmet.append(requirement)
        return unmet

    def require(self, requirements: Iterable[str]) -> None:
        """One error names all that is absent or of another version."""
        faults, debian = [], []
        for requirement in self.lacking(requirements):
            name = canonicalize_name(requirement.name)
            found = f" (it has {self.versions[name]})" if name in self.versions else ""
            faults.append(f"{requirement.name}{requirement.specifier}{found}")
            debian.append(tables().debian_python.get(name, f"python3-{name}"))
        if faults:
            raise KilnError(
                f"{self.python} lacks {', '.join(faults)}",
                f"Install that, or put it on PYTHONPATH. In Debian, look for {' '.join(dict.fromkeys(debian))}.",
            )

    def lend_to(self, shell: Shell, interpreter: Path) -> None:
        """Let a virtual environment import these, after its own."""
        files.write_if_changed(_note(shell, interpreter), "".join(f"{folder}\n" for folder in self.folders))


def of(shell: Shell, python: Path) -> Packages:
    """What `python` imports. If it is the one that runs torchkiln, torchkiln's own environment comes first."""
    interpreters = [python]
    if python == Path(getattr(sys, "_base_executable", sys.executable)):
        interpreters.insert(0, Path(sys.executable))
    versions: dict[str, str] = {}
    folders: list[Path] = []
    for interpreter in dict.fromkeys(interpreters):
        answer = process.run(shell, [interpreter, "-c", _ASK]).stdout.splitlines()[-1]
        python_version, found = msgspec.json.decode(answer, type=tuple[str, list[tuple[str, str, str]]])
        for name, version, folder in found:
            versions.setdefault(canonicalize_name(name), version)
            folders.append(Path(folder))
    return Packages(python, python_version, versions, tuple(dict.fromkeys(folders)))


def _note(shell: Shell, interpreter: Path) -> Path:
    return Path(process.run(shell, [interpreter, "-I", "-c", _WHERE]).stdout.strip(), _LENT)


def are_lent_to(shell: Shell, interpreter: Path) -> bool:
    return _note(shell, interpreter).is_file()
