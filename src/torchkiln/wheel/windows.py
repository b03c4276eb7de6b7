"""Repair a Windows wheel: every DLL and import library in ``torch/lib``, the one folder that is searched."""

from torchkiln.devices import runtimes
from torchkiln.errors import KilnError
from torchkiln.inspect import suppliers
from torchkiln.model.context import Context
from torchkiln.wheel import cmake
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.bundling import Contents
from torchkiln.wheel.spec import RepairSpec

_MACHINE_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64"}


def repair(ctx: Context, wheel: Wheel, spec: RepairSpec) -> str:
    _gather(wheel)
    contents = Contents(ctx, wheel, spec)
    contents.bundle(lambda needed: suppliers.is_baseline(needed, "windows") or runtimes.is_driver(needed))
    for path, binary in contents.binaries.items():
        drivers = list(filter(runtimes.is_driver, binary.needed))
        if drivers and path.parent == wheel.lib:
            raise KilnError(
                f"{contents.name(path)} needs {drivers[0]}, and `import torch` loads every DLL in that folder",
                f"Link it with /DELAYLOAD:{drivers[0]} and delayimp.lib, so that it imports with no driver.",
            )
    return _MACHINE_TAGS[spec.target.platform.machine]


def _gather(wheel: Wheel) -> None:
    """CMake's habit is to install DLLs into ``bin``."""
    moved = {}
    for path in sorted(wheel.torch.rglob("*")):
        if path.suffix.lower() in (".dll", ".lib") and path.parent != wheel.lib and path.is_file():
            target = wheel.lib / path.name
            if target.exists() and target.read_bytes() != path.read_bytes():
                raise KilnError(
                    f"the wheel has two different files named {path.name}, in {path.parent.name} and in lib",
                    "Install only one of them.",
                )
            wheel.lib.mkdir(exist_ok=True)
            path.replace(target)
            moved[path.relative_to(wheel.torch).as_posix()] = f"lib/{path.name}"
    cmake.follow_moves(wheel.torch, moved)
