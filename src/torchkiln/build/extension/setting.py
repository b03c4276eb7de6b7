"""What an extension's build is given: its options, and its torch's toolchain as setuptools and CMake take one."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from torchkiln.build.extension.source import Source
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model import extensions, versions
from torchkiln.model.context import Context
from torchkiln.model.extensions import Option, Row
from torchkiln.model.targets import Flag, Target, switch
from torchkiln.toolchain import environment, install
from torchkiln.toolchain import spec as specs
from torchkiln.toolchain.device import DeviceTools
from torchkiln.toolchain.install import Toolchain

# These come from the torch wheel.
_DERIVED = ("BUILD_VERSION", "CC", "CUDA_HOME", "CXX", "PYTORCH_VERSION", "TORCH_CUDA_ARCH_LIST")
LIBRARIES = "libraries"
_NOT_THEIRS = ("!_openmp_mutex", "!libgcc", "!libgomp")
_COMPILERS = re.compile(r"cuda|gcc|gxx_impl_.*|.*g\+\+|msvc")


def settle_options(row: Row | None, target: Target, given: Mapping[str, Flag]) -> tuple[dict[str, str], list[Option]]:
    """The variables for the build, and the options among them that are on. Other names pass as they are."""
    options = (*extensions.table().options, *(row.options if row else ()))
    facts = {"all", target.backend, target.platform.system}
    variables = {name: str(int(value) if isinstance(value, bool) else value) for name, value in given.items()}
    if derived := [name for name in _DERIVED if name in variables]:
        raise UsageError(f"{derived[0]} follows the torch wheel, and cannot be set", "Leave it out.")
    for option in options:
        is_on = not facts.isdisjoint(option.on) and versions.is_between(target.release, None, option.below)
        value = variables.get(option.name, str(int(is_on)))
        if not switch(value):
            raise UsageError(f"{option.name} takes ON or OFF, not {value!r}", f"Write --set {option.name}=OFF.")
        variables[option.name] = "1" if switch(value) == "ON" else "0"
        if variables[option.name] == "1" and option.on == ("cuda",) and target.backend != "cuda":
            raise UsageError(f"{option.name} is on, but this torch has no CUDA", "Give --torch a CUDA wheel.")
    return variables, [option for option in options if variables[option.name] == "1"]


def enforce_options(options: Iterable[Option], source: Source, binaries: Iterable[Path], log: Path) -> None:
    lacking = [one for one in options if not one.sources or any(source.path.rglob(one.sources))]
    for contents in map(Path.read_bytes, binaries):
        lacking = [one for one in lacking if not re.search(one.shows.encode(), contents)]
    if lacking:
        raise KilnError(
            f"{source.name} was built without {', '.join(one.name for one in lacking)}, though that was asked for",
            f"{log} may say what its build did not find. "
            f"To do without, give `torchkiln extension` --set {lacking[0].name}=OFF.",
        )


def toolchain_for(
    shell: Shell, target: Target, options: Sequence[Option], cuda_home: Path | None
) -> specs.ToolchainSpec:
    """The compilers and the toolkit, without the libraries that only torch links, and with the extension's."""
    spec = specs.choose(
        shell,
        replace(target, blas="eigen", cupti="off"),
        {"USE_OPENMP": "ON"},
        profile="release",
        source="path",
        cross=False,
        cuda_home=cuda_home,
    )
    packages = dict(spec.packages)
    if toolkit := packages.get("toolkit"):
        added = (name for option in options for name in option.toolkit)
        packages["toolkit"] = replace(toolkit, specs=(*toolkit.specs, *added))
    if libraries := [name for option in options for name in option.packages]:
        packages[LIBRARIES] = specs.Packages((*libraries, *_NOT_THEIRS), None)
    return replace(spec, packages=packages)


def install_toolchain(
    ctx: Context, device: DeviceTools, spec: specs.ToolchainSpec, target: Target, recorded: Mapping[str, str]
) -> Toolchain:
    """`recorded` is the toolchain in torch's ``build.json``, if it has one."""
    chain = install.install(ctx, device, spec, replace(target, cupti="off"), {}, environment.inherited(ctx.env))
    for name, version in recorded.items():
        if _COMPILERS.fullmatch(name) and chain.versions.get(name) != version:
            raise KilnError(
                f"torch was built with {name} {version}, and this toolchain has {chain.versions.get(name, 'none')}",
                "Use the same torchkiln, target and modules as for torch, or build both at once with --with.",
            )
    return chain


def variables(chain: Toolchain, target: Target) -> dict[str, str]:
    """The environment of the build, but for the compilers of Linux and macOS."""
    env = dict(chain.env)
    if libraries := chain.folders.get(LIBRARIES):
        env["PATH"] = os.pathsep.join([str(libraries / "bin"), env["PATH"]])
    if target.platform.system == "windows":
        env["DISTUTILS_USE_SDK"] = "1"
    else:
        for language in ("C", "CXX"):
            # Or setuptools would take the flags that Python itself was built with.
            env[f"{language}FLAGS"] = f"-O3 -DNDEBUG {chain.defines.get(f'CMAKE_{language}_FLAGS', '')}"
        env["LDFLAGS"] = chain.defines.get("CMAKE_SHARED_LINKER_FLAGS", "")
    if chain.kit:
        flags = chain.defines.get(f"CMAKE_{chain.device.language}_FLAGS", "")
        env |= chain.device.extension_variables(chain.kit, target, flags, env)
    return env
