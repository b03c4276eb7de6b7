"""Small environments that Python can really import from, with a torch and extensions of a few lines of C."""

import sys
from pathlib import Path

from support import artifacts
from support.files import write
from support.small_wheels import library

PYTHON = f"cp3{sys.version_info.minor}"
SITE = f"lib/python3.{sys.version_info.minor}/site-packages"
CUDA_13 = ("7.5", "8.0", "8.6", "9.0", "10.0", "12.0")
CUDA_12_6 = ("5.0", "6.0", "7.0", "7.5", "8.0", "8.6", "9.0")
_OPENS = "import ctypes, os\nctypes.CDLL(os.path.join(__path__[0], {!r}))\n"


def torch(clean, folder, version="2.14.1", *, cuda=None, sass=(), hip=None, exports=(), files=None, **options):
    """`clean` is a tree from `artifacts.linux`, whose libraries are taken as they are."""
    members = {name: data for name, data in artifacts.contents(clean).items() if "/_C." not in name}
    members["torch/_C.so"] = next(clean.glob("torch/_C.*")).read_bytes()
    members["torch/__init__.py"] = (_OPENS.format("_C.so") + "from torch.version import __version__\n").encode()
    members["torch/version.py"] = f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n".encode()
    if exports:
        code = "".join(f"void {symbol}(void) {{}}" for symbol in exports)
        members["torch/lib/libc10.so"] = library(folder / "libc10.so", code).read_bytes()
    if cuda:
        kernels = artifacts.holding(folder / "libtorch_cuda.so", ".nv_fatbin", artifacts.fat_binaries(3, sass))
        members["torch/lib/libtorch_cuda.so"] = kernels.read_bytes()
    return pack(folder, members | (files or {}), f"torch-{version}", **options)


def extension(clean, folder, stem, *, calls=(), sass=(), needs=(), **options):
    """Its import opens its one library, ``_C.so``."""
    name = stem.partition("-")[0]
    code = "".join(f"void {symbol}(void); void use{n}(void) {{ {symbol}(); }}" for n, symbol in enumerate(calls))
    kernels = artifacts.fat_binaries(1, sass) if sass else b""
    module = artifacts.holding(
        folder / "_C.so", ".nv_fatbin", kernels, clean / "torch/lib/libc10.so", *needs, code=code
    )
    init = "import torch\n" + _OPENS.format("_C.so")
    return pack(folder, {f"{name}/_C.so": module.read_bytes(), f"{name}/__init__.py": init.encode()}, stem, **options)


def pack(folder, members, stem, **options):
    folder.mkdir(parents=True, exist_ok=True)
    return artifacts.pack(folder, members, stem, **{"python": PYTHON, **options})


def unpacked(prefix, *wheels, installer="pip"):
    """A venv that only its files make one: nothing is installed by a real installer."""
    site = artifacts.install(prefix / SITE, *wheels)
    write(prefix, {"pyvenv.cfg": f"home = {Path(sys.executable).resolve().parent}\n"})
    write(site, {f"{info.name}/INSTALLER": installer for info in site.glob("*.dist-info")})
    for record in site.glob("*.dist-info/RECORD"):
        if "INSTALLER" not in record.read_text():
            record.write_text(f"{record.read_text()}{record.parent.name}/INSTALLER,,\n")
    write(site, {"pip-25.0.dist-info/METADATA": "Name: pip\n"})
    if not (prefix / "bin").exists():
        (prefix / "bin").mkdir()
        (prefix / "bin/python3").symlink_to(Path(sys.executable).resolve())
    return prefix
