"""The wheels of NVIDIA and Intel that have libraries, laid out so that a build can link them.

The wheels fill the gaps in this machine's toolkit. For another processor they are all of its libraries.
"""

import importlib.metadata
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from torchkiln.cache import folders, venvs
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.model import nvidia
from torchkiln.model.context import Context
from torchkiln.toolchain import toolkits

# Where NVIDIA's wheels, those of cuSPARSELt before 0.7, and Intel's have their ``include`` and ``lib``.
_TOPS = ("wheels/nvidia/*", "wheels/cusparselt", "wheels")
_PROGRAMS = ("bin2c", "crt", "cudafe++", "fatbinary", "nvlink", "ptxas")
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""
_CCCL = 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)\n'
_EMPTY_ARCHIVE = b"!<arch>\n"


def installer_options(requirements: Sequence[str], machine: str, system: str = "linux") -> tuple[str, ...]:
    """``cuda-toolkit[...]`` is nothing but its dependencies. Those of the others are in the toolkit already."""
    alone = () if any("[" in line for line in requirements) else ("--no-deps",)
    return ("--python-platform", f"{machine}-{'pc-windows-msvc' if system == 'windows' else 'manylinux_2_34'}", *alone)


def folder_of(ctx: Context, label: str, requirements: Sequence[str], machine: str) -> Path:
    return ctx.cache_dir / "toolchains" / f"{label}-{files.digest(requirements, machine)[:8]}"


def ensure(ctx: Context, label: str, requirements: Sequence[str], machine: str, system: str = "linux") -> Path:
    """A folder with ``include`` and ``lib``, or with ``bin`` and ``lib`` as Intel's wheels for Windows have them."""
    options = installer_options(requirements, machine, system)
    pins = venvs.as_locked(ctx, requirements, options)
    home = folders.made_once(ctx, folder_of(ctx, label, pins, machine), lambda into: _lay(ctx, pins, options, into))
    return home / "wheels/Library" if system == "windows" else home


def _lay(ctx: Context, requirements: Sequence[str], options: Sequence[str], home: Path) -> None:
    console.step(f"Installing from PyPI: {' '.join(requirements)}")
    words = ["--target", str(home / "wheels"), *options, "--only-binary=:all:", "--", *requirements]
    venvs.install(ctx, venvs.find_python(ctx, venvs.RUNNING_VERSION), words)
    for top in _TOPS:
        link_all(home / "include", home.glob(f"{top}/include/[!_]*"), home)
        link_all(home / "lib", home.glob(f"{top}/lib/lib*"), home)
    link_all(home / "lib/stubs", home.glob("wheels/nvidia/*/lib/stubs/lib*"), home)
    for library in sorted(home.glob("lib/lib*.so.*")):
        if not (plain := library.with_name(f"{library.name.partition('.so.')[0]}.so")).exists():
            plain.symlink_to(library.name)


def link_all(folder: Path, targets: Iterable[Path], home: Path) -> None:
    """The first file of a name wins. Links inside `home` are relative, as it is renamed when complete."""
    folder.mkdir(parents=True, exist_ok=True)
    way_up = [".."] * len(folder.relative_to(home).parts)
    for target in targets:
        if not (link := folder / target.name).is_symlink():
            link.symlink_to(Path(*way_up, target.relative_to(home)) if target.is_relative_to(home) else target)


def versions(home: Path, cuda: str) -> dict[str, str]:
    """The versions of the libraries in such a folder, under their conda names."""
    installed = {found.name: found.version for found in importlib.metadata.distributions(path=[str(home / "wheels")])}
    names = {library.distribution(int(cuda.partition(".")[0] or 0)): library.conda for library in nvidia.libraries()}
    return {names[name]: version for name, version in installed.items() if name in names}


def ensure_toolkit(
    ctx: Context, native: Path, wheels: Sequence[str], machine: str, compiler: str | None = None
) -> Path:
    """The result has the layout of NVIDIA's installer.

    `native` is the conda prefix of this machine's toolkit, and `compiler` a C compiler for `machine`.
    """
    laid = ensure(ctx, "toolkit_wheels", wheels, machine)
    folder = native.with_name(f"toolkit-{machine}-{files.digest(native.name, laid.name)[:8]}")
    compiler = compiler or f"{machine}-linux-gnu-gcc"
    return folders.made_once(ctx, folder, lambda into: _assemble(ctx, native, laid, machine, compiler, into))


def _assemble(shell: Shell, native: Path, laid: Path, machine: str, compiler: str, home: Path) -> None:
    own = next(native.glob("targets/*/include/cuda.h")).parents[1]
    link_all(home, (native / "nvvm", laid / "wheels"), home)
    link_all(home / "bin", (native / "bin" / program for program in _PROGRAMS), home)
    shutil.copy(native / "bin" / "nvcc", home / "bin")  # It looks for the rest beside its real path.
    (home / "bin" / "nvcc.profile").write_text(_PROFILE + _CCCL * (own / "include/cccl").is_dir(), encoding="utf-8")
    link_all(home / "include", (*own.glob("include/*"), *laid.glob("include/*")), home)

    cross = own.name not in toolkits.TARGET_FOLDERS[machine]
    for source in (laid,) if cross else (own, laid):
        link_all(home / "lib64", source.glob("lib/lib*"), home)
        link_all(home / "lib64/stubs", source.glob("lib/stubs/lib*"), home)
    if cross:
        # CMake links this into everything. Only kernels that launch kernels use it, and the wheels may lack it.
        if not (runtime := home / "lib64/libcudadevrt.a").exists():
            runtime.write_bytes(_EMPTY_ARCHIVE)
        _stub(shell, own / "lib/stubs/libcuda.so", home / "lib64/stubs/libcuda.so", compiler)


def _stub(shell: Shell, original: Path, stub: Path, compiler: str) -> None:
    """A library with the driver's names, to link against."""
    with original.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".dynsym")
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        names = [symbol.name for symbol in symbols if symbol.name.startswith("cu")]
    code = stub.with_suffix(".c")
    code.write_text("".join(f"void {name}(void) {{}}\n" for name in names), encoding="utf-8")
    stub.unlink(missing_ok=True)
    process.run(shell, [compiler, "-shared", "-fPIC", f"-Wl,-soname,{stub.name}.1", "-o", stub, code])
    code.unlink()
