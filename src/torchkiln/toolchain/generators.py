"""The generators that a cross build runs on the build machine, compiled from the tree's own submodules."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from torchkiln.core import console, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.toolchains import HostTool, tables
from torchkiln.toolchain.install import Toolchain

_COMPILER = "bin/x86_64-conda-linux-gnu-"
# The flags of the target would reach CMake through these.
_OF_THE_TARGET = ("CFLAGS", "CXXFLAGS", "LDFLAGS")


def build(shell: Shell, toolchain: Toolchain, tree: Path, folder: Path, given: Collection[str]) -> dict[str, str]:
    """Bring them up to date in `folder`, and return the CMake variables that name them. `given` are the user's."""
    if "host_compiler" not in toolchain.folders:
        return {}
    defines = {}
    for name, tool in tables().host_tools.items():
        source = next((tree / one for one in tool.sources if (tree / one / "CMakeLists.txt").is_file()), None)
        if source and tool.variable not in given:
            console.step(f"Building the generators of {name} for this machine")
            _build(shell, toolchain, tool, source, folder / name)
            defines[tool.variable] = (folder / name / tool.result).as_posix()
    return defines


def _build(shell: Shell, toolchain: Toolchain, tool: HostTool, source: Path, folder: Path) -> None:
    ninja, compiler = toolchain.tool("ninja"), toolchain.folders["host_compiler"] / _COMPILER
    env = {name: value for name, value in toolchain.env.items() if name not in _OF_THE_TARGET}
    remedy = f"Build them for this machine yourself, and give --set {tool.variable}=PATH."
    defines: Mapping[str, object] = {
        "CMAKE_C_COMPILER": f"{compiler}gcc",
        "CMAKE_CXX_COMPILER": f"{compiler}g++",
        "CMAKE_EXE_LINKER_FLAGS": "-static-libgcc -static-libstdc++",
        "CMAKE_MAKE_PROGRAM": ninja,
        **tool.defines,
    }
    options = [f"-D{name}={value}" for name, value in defines.items()]
    process.run(
        shell, [toolchain.tool("cmake"), "-GNinja", "-S", source, "-B", folder, *options], env=env, remedy=remedy
    )
    listed = process.run(shell, [ninja, "-C", folder, "-t", "targets", "all"], env=env).stdout.splitlines()
    programs = [name for line in listed if fnmatchcase(name := line.rpartition(": ")[0], tool.programs)]
    if not programs:
        raise KilnError(f"{source} builds no {tool.programs}", remedy)
    process.run(shell, [ninja, "-C", folder, *programs], env=env, remedy=remedy)
