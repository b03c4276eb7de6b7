"""One toolkit, made of conda-forge's compiler and NVIDIA's wheels.

The wheels fill the gaps in this machine's toolkit. For another processor they are all of its libraries.
"""

import shutil
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from torchkiln.cache import folders
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import toolkits
from torchkiln.model.context import Context
from torchkiln.toolchain.library_wheels import link_all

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


def ensure(ctx: Context, native: Path, laid: Path, machine: str, compiler: str | None) -> Path:
    """The result has the layout of NVIDIA's installer.

    `native` is the conda prefix of this machine's toolkit, `laid` the folder of the wheels, and `compiler` a C compiler
    for `machine`.
    """
    folder = native.with_name(f"toolkit-{machine}-{files.digest(native.name, laid.name)[:8]}")
    compiler = compiler or f"{machine}-linux-gnu-gcc"
    return folders.made_once(ctx, folder, lambda into: _assemble(ctx, native, laid, machine, compiler, into))


def _assemble(shell: Shell, native: Path, laid: Path, machine: str, compiler: str, home: Path) -> None:
    own = next(native.glob("targets/*/include/cuda.h")).parents[1]
    link_all(home, (native / "nvvm", laid / "wheels"), home)
    link_all(home / "bin", (native / "bin" / program for program in _PROGRAMS), home)
    shutil.copy(native / "bin" / "nvcc", home / "bin")  # It looks for the rest beside its real path.
    profile = _PROFILE + _CCCL if (own / "include/cccl").is_dir() else _PROFILE
    (home / "bin" / "nvcc.profile").write_text(profile, encoding="utf-8")
    link_all(home / "include", (*own.glob("include/*"), *laid.glob("include/*")), home)

    cross = own.name not in toolkits.TARGET_FOLDERS[machine]
    sources = [laid] if cross else [own, laid]
    for source in sources:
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
