"""The commands of the installer that an environment uses: pip, uv or conda."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.inspect.interpreter import Environment
from torchkiln.inspect.site_packages import text_of

_CONDAS = ("conda", "mamba", "micromamba")

Command = tuple[str, ...]


@dataclass(frozen=True)
class Pip:
    python: Path | None = None

    def _run(self, action: str, *words: str) -> Command:
        program = (str(self.python), "-m", "pip") if self.python else ("pip",)
        return (*program, action, *words)

    def _from(self, index: str | None) -> Command:
        return ("--index-url", index) if index else ()

    def install(self, requirements: Sequence[str], index: str | None = None) -> Command:
        return self._run("install", *requirements, *self._from(index))

    def choose(self, requirements: Sequence[str], index: str | None = None) -> Command:
        """Install packages that the user asks for by name, and not those that others require."""
        return self.install(requirements, index)

    def update(self, name: str, *kept: str) -> Command:
        return self._run("install", "--upgrade", name, *kept)

    def reinstall(self, requirements: Sequence[str], index: str | None = None) -> Command:
        return self._run("install", "--force-reinstall", "--no-deps", *requirements, *self._from(index))

    def remove(self, names: Sequence[str]) -> Command:
        return self._run("uninstall", "--yes", *names)


@dataclass(frozen=True)
class Uv(Pip):
    project: Path | None = None
    """The folder of the project whose environment this is. ``uv sync`` would undo what that does not list."""

    def _run(self, action: str, *words: str) -> Command:
        return ("uv", "pip", action, *(("--python", str(self.python)) if self.python else ()), *words)

    def _from(self, index: str | None) -> Command:
        return ("--default-index", index) if index else ()

    def choose(self, requirements: Sequence[str], index: str | None = None) -> Command:
        if self.project is None:
            return self.install(requirements, index)
        name = re.sub(r"\W", "-", (index or "").rstrip("/").rpartition("/")[2])
        source = ("--index", f"torch-{name}={index}") if index else ()
        return ("uv", "add", "--project", str(self.project), *requirements, *source)

    def update(self, name: str, *kept: str) -> Command:
        return self._run("install", "--upgrade-package", name, name, *kept)

    def reinstall(self, requirements: Sequence[str], index: str | None = None) -> Command:
        # uv links files from its cache, so damage to one is damage to the other.
        return self._run("install", "--reinstall", "--no-cache", "--no-deps", *requirements, *self._from(index))

    def remove(self, names: Sequence[str]) -> Command:
        return self._run("uninstall", *names)


@dataclass(frozen=True)
class Conda:
    program: str
    prefix: Path | None

    def _run(self, action: str, *words: str) -> Command:
        place = ("--prefix", str(self.prefix)) if self.prefix else ()
        return (self.program, action, "--yes", *place, "--channel", "conda-forge", *words)

    def install(self, specs: Sequence[str]) -> Command:
        return self._run("install", *specs)

    def update(self, name: str) -> Command:
        return self._run("update", name)

    def reinstall(self, names: Sequence[str]) -> Command:
        return self._run("install", "--force-reinstall", *names)

    def remove(self, names: Sequence[str]) -> Command:
        return (self.program, "remove", "--yes", *(("--prefix", str(self.prefix)) if self.prefix else ()), *names)


def of_wheels(torch: Subject | None) -> Pip:
    disk = torch.disk if torch else None
    if disk is None:
        return Pip()
    used = disk.distributions["torch"].installer if "torch" in disk.distributions else ""
    return of_environment(disk.environment, lacks_pip="pip" not in disk.distributions, used_uv=used == "uv")


def of_environment(environment: Environment | None, *, lacks_pip: bool, used_uv: bool) -> Pip:
    if environment is None or environment.python is None:
        return Uv() if used_uv else Pip()
    if not (lacks_pip or used_uv):
        return Pip(environment.python)
    folder = environment.prefix.parent
    is_project = environment.prefix.name == ".venv" and (folder / "uv.lock").is_file()
    return Uv(environment.python, folder if is_project else None)


def of_conda(shell: Shell, environment: Environment | None) -> Conda:
    """The program that last changed the environment."""
    history = text_of(environment.prefix / "conda-meta" / "history") if environment else ""
    used = re.findall(rf"(?m)^# cmd: \S*?\b({'|'.join(_CONDAS)})(?:\.exe)? ", history)
    program = used[-1] if used else next(filter(shell.which, _CONDAS), "conda")
    return Conda(program, environment.prefix if environment else None)
