"""A CUDA toolkit for another processor: this machine's nvcc and headers, with the libraries of NVIDIA's wheels."""

import importlib.metadata
import shutil
from collections.abc import Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from torchkiln.catalog import nvidia
from torchkiln.core import console, files, process
from torchkiln.fetch import archives, venvs

_PROGRAMS = ("bin2c", "crt", "cudafe++", "fatbinary", "nvlink", "ptxas")
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""
_EMPTY_ARCHIVE = b"!<arch>\n"


def ensure(native: Path, wheels: Sequence[str], machine: str) -> Path:
    """`native` is the conda prefix of this machine's toolkit. The result has the layout of NVIDIA's installer."""
    folder = native.with_name(f"toolkit-{machine}-{files.digest(native.name, wheels)[:8]}")
    return archives.made_once(folder, lambda into: _assemble(native, wheels, machine, into))


def versions(home: Path, cuda: str) -> dict[str, str]:
    """The versions of the libraries in such a toolkit, under their conda names."""
    installed = {found.name: found.version for found in importlib.metadata.distributions(path=[str(home / "wheels")])}
    names = {library.distribution(int(cuda.partition(".")[0])): library.conda for library in nvidia.libraries()}
    return {names[name]: version for name, version in installed.items() if name in names}


def _assemble(native: Path, wheels: Sequence[str], machine: str, home: Path) -> None:
    console.step(f"Installing for {machine}: {' '.join(wheels)}")
    foreign = ["--python-platform", f"{machine}-manylinux_2_34", "--only-binary=:all:"]
    venvs.install(venvs.find_python(venvs.RUNNING_VERSION), ["--target", home / "wheels", *foreign, "--", *wheels])
    own = native / "targets" / "x86_64-linux"
    for name in ("bin", "include", "lib64/stubs"):
        (home / name).mkdir(parents=True)
    shutil.copy(native / "bin" / "nvcc", home / "bin")  # It looks for the rest beside its real path.
    (home / "bin" / "nvcc.profile").write_text(_PROFILE, encoding="utf-8")
    for name in ("nvvm", *(f"bin/{program}" for program in _PROGRAMS)):
        (home / name).symlink_to(native / name)

    for header in (*own.glob("include/*"), *home.glob("wheels/nvidia/*/include/*.h")):
        _link(home / "include" / header.name, header, home)
    for library in sorted(home.glob("wheels/nvidia/*/lib/lib*.so.*")):
        for name in (library.name, f"{library.name.partition('.so.')[0]}.so"):
            _link(home / "lib64" / name, library, home)
    # CMake links this into everything. Only kernels that launch kernels use it, and the wheels lack it.
    (home / "lib64" / "libcudadevrt.a").write_bytes(_EMPTY_ARCHIVE)
    _stub(own / "lib/stubs/libcuda.so", home / "lib64/stubs/libcuda.so", machine)


def _link(link: Path, target: Path, home: Path) -> None:
    """The first file of a name wins. Links inside `home` are relative, as it is renamed when complete."""
    if not link.is_symlink():
        link.symlink_to(Path("..", target.relative_to(home)) if target.is_relative_to(home) else target)


def _stub(original: Path, stub: Path, machine: str) -> None:
    """A library with the driver's names, to link against."""
    with original.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".dynsym")
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        names = [symbol.name for symbol in symbols if symbol.name.startswith("cu")]
    code = stub.with_suffix(".c")
    code.write_text("".join(f"void {name}(void) {{}}\n" for name in names), encoding="utf-8")
    process.run([f"{machine}-linux-gnu-gcc", "-shared", "-fPIC", f"-Wl,-soname,{stub.name}.1", "-o", stub, code])
    code.unlink()
