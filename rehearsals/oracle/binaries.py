"""Our repair takes the official binaries, and a CMake project then configures against them with our toolkit."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from macholib.mach_o import LC_SYMTAB
from macholib.MachO import MachO
from msgspec.structs import replace

from torchkiln import api
from torchkiln.build.extension import setting
from torchkiln.cache import conda
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.devices import backends
from torchkiln.toolchain import failures
from torchkiln.wheel import spec
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.repair import repair_in_place

_CONSUMER = """
cmake_minimum_required(VERSION 3.27)
project(consumer CXX)
find_package(Torch REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer ${TORCH_LIBRARIES})
"""


def repair(plan: api.Plan, official: Wheel) -> Iterator[str]:
    ctx = api.load()
    target, folders = plan.target, []
    if target.platform.system == "darwin":
        # Upstream's build copies the OpenMP that it was given into the wheel.
        folders.append(conda.ensure(ctx, "openmp", ["llvm-openmp"], target.platform.conda_subdir).path / "lib")
        shutil.copyfile(folders[0] / "libomp.dylib", official.lib / "libomp.dylib")
        target = replace(target, deployment_target=official.tags[0].platform.split("_")[1] + ".0")
    elif target.platform.system == "linux":
        _drop_unused_fortran(official)
        has_cuda = (official.lib / "libtorch_cuda.so").is_file()
        target = (
            replace(target, cuda=plan.release.row.cuda.pypi) if has_cuda else replace(target, cuda=None, backend="cpu")
        )
    repair_in_place(
        ctx, official, spec.RepairSpec(target=target, runtime=backends.of(target).runtime, library_dirs=tuple(folders))
    )
    for path, binary in official.binaries().items():
        if binary.format == "macho" and _string_table(path) % 8:
            yield f"the string table of {path.name} is not aligned, so dyld refuses it"


def _drop_unused_fortran(official: Wheel) -> None:
    """From 2.15 on, upstream's release scripts add this library without its libquadmath. No build makes it."""
    fortran = official.lib / "libgfortran.so.5"
    if fortran.is_file() and not any(fortran.name in binary.needed for binary in official.binaries().values()):
        fortran.unlink()


def _string_table(path: Path) -> int:
    commands = MachO(path, allow_unknown_load_commands=True).headers[0].commands
    return next(int(command.stroff) for load, command, _ in commands if load.cmd == LC_SYMTAB)


def consume(plan: api.Plan, official: Wheel, folder: Path) -> Iterator[str]:
    shell = Shell.here()
    target = replace(plan.target, arch=plan.target.arch[:1])
    chosen = setting.toolchain_for(shell, target, (), None)
    chain = setting.install_toolchain(api.load(), backends.of(target).tools, chosen, target, {})
    files.write_if_changed(folder / "consumer/CMakeLists.txt", _CONSUMER)
    files.write_if_changed(folder / "consumer/main.cpp", "int main() {}\n")
    defines = chain.defines | {"CMAKE_PREFIX_PATH": str(official.torch), "TORCH_CUDA_ARCH_LIST": target.arch[0]}
    options = [f"-D{name}={value}" for name, value in defines.items()]
    command = [str(chain.tool("cmake")), "-GNinja", f"-S{folder}/consumer", f"-B{folder}/consumer/build", *options]
    done = process.run(shell, command, env=chain.env, check=False)
    if done.returncode:
        yield failures.first_error(done.stderr)
