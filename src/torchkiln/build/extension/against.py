"""The torch that an extension is built against: a wheel, or the one that an environment has."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from packaging.version import Version

from torchkiln.cache import venvs
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.inspect import site_packages
from torchkiln.model import record
from torchkiln.model.context import Context
from torchkiln.wheel import archive

_WHERE_PACKAGES_GO = "import sysconfig; print(sysconfig.get_path('purelib'))"


class Torch(msgspec.Struct, frozen=True, kw_only=True):
    path: Path
    """The wheel, or the environment's folder."""
    version: Version
    python: Path | None = None
    """The environment's interpreter."""

    def __str__(self) -> str:
        return f"torch {self.version} of {self.path}" if self.python else self.path.name

    @property
    def built(self) -> record.BuildRecord | None:
        return None if self.python else record.beside(self.path)

    def digest(self) -> str:
        """Of an environment, the files that a build has read count as well."""
        return files.digest(self.path, str(self.version)) if self.python else files.sha256(self.path)

    def requirements(self) -> list[str]:
        """Return what the wheel needs beside itself."""
        return archive.requirements(self.path)

    def install(self, ctx: Context, venv: Path, python: Path, requirements: Sequence[str]) -> Path:
        """Make an environment with this torch and `requirements`, and return its interpreter."""
        interpreter = venvs.create(ctx, venv, python)
        if self.python is None:
            venvs.install(ctx, interpreter, ["--", self.path.absolute(), *requirements])
            return interpreter
        venvs.wheels_for(ctx, python, requirements)  # So that the same command works offline.
        venvs.install(ctx, interpreter, ["--", *requirements])
        self.lend_to(ctx, interpreter)
        return interpreter

    def lend_to(self, shell: Shell, interpreter: Path) -> Path:
        """Let another environment import from this one, which is not changed. Return the other's own folder."""
        site = Path(process.run(shell, [interpreter, "-I", "-c", _WHERE_PACKAGES_GO]).stdout.strip())
        sites = [str(place.folder) for place in site_packages.import_path(shell, self.path) if place.link is None]
        lines = (f"import site; site.addsitedir({folder!a})\n" for folder in sites)
        files.write_if_changed(site / "torchkiln-borrowed.pth", "".join(lines))
        return site

    def distributions(self, shell: Shell) -> set[str]:
        """The names of what the environment has."""
        return {
            name
            for place in site_packages.import_path(shell, self.path)
            for name in site_packages.installed(place.folder)
        }
