"""The parts of a base wheel that a build reads, unpacked once into the cache."""

from pathlib import Path

from torchkiln.cache import folders
from torchkiln.core import console, files
from torchkiln.errors import UsageError
from torchkiln.inspect import binaries
from torchkiln.model.base import Base
from torchkiln.model.context import Context
from torchkiln.plan.device import Device
from torchkiln.wheel.archive import whole_binary
from torchkiln.wheel.base import GNU_OPENMP

CORE = "libtorch_cpu.so"
BINDINGS = "libtorch_python.so"
_LIBRARY_FOLDERS = ("torch/lib", "torch.libs")


def unpack(ctx: Context, base: Base, device: Device) -> Path:
    """Return the folder. The device's own libraries, which are most of a CUDA wheel, stay in the archive."""
    path = base.path
    assert path and base.sha256

    def place(name: str) -> list[str]:
        is_library = name.rpartition("/")[0] in _LIBRARY_FOLDERS
        return [] if is_library and binaries.is_of_torch(name) and device.own_words.search(name) else [name]

    def fill(folder: Path) -> None:
        console.step(f"Unpacking {base.name}")
        folders.unpack(path, folder, place)
        if files.sha256(path) != base.sha256:
            raise UsageError(f"{path} has changed since the build began", "Run the same command.")

    return folders.made_once(ctx, ctx.cache_dir / "toolchains" / f"base-{base.sha256[:12]}", fill)


def libraries(folder: Path, *, bindings: bool) -> dict[str, Path]:
    """Return the core, the libraries of the base that it loads, and with `bindings` those too, by their names."""
    paths = (path for place in _LIBRARY_FOLDERS for path in (folder / place).glob("*.so*"))
    present = {path.name: path for path in paths if binaries.stem(path.name) != binaries.stem(GNU_OPENMP)}
    names = [CORE]
    for name in names:
        binary = whole_binary(present[name])
        names += [one for one in (binary.needed if binary else ()) if one in present and one not in names]
    if bindings:
        names.append(BINDINGS)
    return {name: present[name] for name in names}
