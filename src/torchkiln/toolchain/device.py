"""What choosing, installing and running compilers asks of the device that a build is for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec

from torchkiln.core.shell import Shell
from torchkiln.model.context import Context
from torchkiln.model.targets import Platform, Target
from torchkiln.toolchain.spec import Packages, ToolchainSpec


class Kit(msgspec.Struct, frozen=True, kw_only=True):
    """A device's toolkit on disk, as a build for one platform sees it."""

    name: str
    """In ``build.json`` and in the components' placeholders."""
    title: str
    version: str
    home: Path
    root: Path
    """The folder that has the platform's ``include`` and ``lib``."""
    compiler: Path
    library_dirs: tuple[Path, ...]
    refused_gcc: int | None
    """The first value of ``__GNUC__`` that it does not take."""
    refused_msvc: int | None
    """The same for ``_MSC_VER``."""


class Launching(NamedTuple):
    """What a program between ccache and the device's compiler is made from."""

    compiler: str
    root: Path
    """The build folder."""
    ccache: Path
    env: Mapping[str, str]
    others: str = ""
    """The launcher of every other compiler."""
    spelled: Callable[[Path], str] = str
    """How a compile's command names a folder of the toolchain."""
    heap: Path | None = None
    """The launcher that gives a compiler a quicker heap, where there is one."""


class DeviceTools(msgspec.Struct, frozen=True):
    """These answers are for a device that needs no compiler but the host's.

    A device with one of its own sets `language`, and then has to answer the rest too.
    """

    language: ClassVar[str | None] = None
    """As CMake calls it."""

    def site_toolkit(self, shell: Shell, where: str) -> Path | None:
        """Return the toolkit that a target's word stands for, which is a path or ``system``."""
        return None

    def install(
        self, ctx: Context, spec: ToolchainSpec, target: Target, folders: Mapping[str, Path], c_compiler: str | None
    ) -> Kit | None:
        """Return the build's toolkit. `folders` are those of the components, which are installed."""
        return None

    def check_sdk(self, version: str, path: Path, remedy: str) -> None:
        """Refuse an SDK of Apple's that lacks what the device needs."""

    def owns(self, package: str) -> bool:
        """Whether a conda package decides a build's result even when it comes unasked."""
        return False

    def conda_names(self, target: Target) -> Mapping[str, str]:
        """Return conda's name for each of the vendor's wheels."""
        return {}

    def packages_afterwards(self, spec: ToolchainSpec, target: Target) -> Mapping[str, Packages]:
        """Return the conda environments that probes and ``package`` may install."""
        return {}

    def consumer_defines(self, ctx: Context, version: str, *, may_install: bool) -> Mapping[str, str]:
        """Return what CMake needs to find a torch that was built with that version of the toolkit."""
        return {}

    def step_log(self, root: Path) -> Path | None:
        """Return ccache's log of the steps that `launcher` has seen in a build folder."""
        return None

    def read(self, shell: Shell, home: Path, platform: Platform) -> Kit:
        raise NotImplementedError

    def defines(self, kit: Kit, target: Target, options: Mapping[str, str]) -> Mapping[str, Path]:
        """Return the CMake variables for the parts that CMake would not find."""
        raise NotImplementedError

    def profiler(self, kit: Kit, target: Target, options: Mapping[str, str]) -> Path | None:
        """Return the library that the target's `cupti` links."""
        raise NotImplementedError

    def programs(self, shell: Shell, compiler: Path, env: Mapping[str, str]) -> Sequence[Path]:
        """Return the files beside `compiler` that decide its output."""
        raise NotImplementedError

    def before_ccache(self, folder: Path, python: str) -> Sequence[str]:
        """Return the words that make the key of an object whole. Their files go into `folder`."""
        raise NotImplementedError

    def for_host_compiler(self, options: Sequence[str]) -> str:
        """Return the option that hands these on."""
        raise NotImplementedError

    def launcher(self, shell: Shell, given: Launching) -> Path | None:
        """Return a program that keeps the compiler's inner steps in the cache, if there can be one."""
        raise NotImplementedError

    def extension_variables(self, kit: Kit, target: Target, flags: str, env: Mapping[str, str]) -> Mapping[str, str]:
        """Return what to add to `env` for an extension's build."""
        raise NotImplementedError

    def extension_compiler(
        self, kit: Kit, target: Target, folder: Path, then: Sequence[str], host: str, env: Mapping[str, str]
    ) -> Mapping[str, str]:
        """Write a compiler into `folder` that holds a command to `target`, and return the variables that name it.

        It hands the command to `then`, with `env` if it compiles. `host` is the C++ compiler.
        """
        raise NotImplementedError
