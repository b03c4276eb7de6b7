"""Repair a macOS wheel: bundled libraries, relative install names and one deployment target."""

from pathlib import Path

from torchkiln.catalog.manylinux import numbers
from torchkiln.core import console, files
from torchkiln.errors import KilnError
from torchkiln.rewrite import macho
from torchkiln.rewrite.elf import origin_paths
from torchkiln.rewrite.wheel import Wheel
from torchkiln.wheel.bundling import Contents, dependencies, file_name
from torchkiln.wheel.spec import RepairSpec
from torchkiln.wheel.tables import tables

_SYSTEM_FOLDERS = ("/usr/lib/", "/System/Library/")
_MACHINE_TAGS = {"aarch64": "arm64", "x86_64": "x86_64"}


def repair(wheel: Wheel, spec: RepairSpec) -> str:
    contents = Contents(wheel, spec)
    contents.bundle(lambda needed: _system_name(needed) is not None)
    tag = _tag(contents, spec)
    if not spec.torch_lib and (openmp := contents.bundled.get("libomp.dylib")):
        _add_openmp_header(wheel, openmp)
    for path, binary in contents.binaries.items():
        names = {
            needed: _system_name(needed) or str(contents.outside(needed) or f"@rpath/{file_name(needed)}")
            for needed in dependencies(binary)
        }
        folders = (contents.folder_of(needed) for needed in names if not _system_name(needed))
        macho.edit(
            path,
            binary,
            install_name=f"@rpath/{path.name}" if binary.soname else None,
            needed=names,
            rpath=origin_paths(path, filter(None, folders), "@loader_path"),
        )
    return tag


def _add_openmp_header(wheel: Wheel, library: Path) -> None:
    """The C++ that torch.compile writes includes it, and Apple's clang has none."""
    header, place = library.parents[1] / "include" / "omp.h", wheel.torch / "include" / "omp.h"
    if header.is_file():
        files.write_if_changed(place, header.read_bytes())
    elif not place.is_file():
        console.warn(f"{header} is missing, so torch.compile will need the user's own OpenMP")


def _system_name(needed: str) -> str | None:
    if needed.startswith(_SYSTEM_FOLDERS):
        return needed
    return f"/usr/lib/{file_name(needed)}" if file_name(needed) in tables().system_dylibs else None


def _tag(contents: Contents, spec: RepairSpec) -> str:
    """The tag of the deployment target, once the binaries are seen to agree with it."""
    machine, wanted = spec.target.platform.machine, spec.target.deployment_target or ""
    version = numbers(wanted)
    if version < (11, 0) or version[1:] != (0,):
        raise KilnError(
            f"no wheel tag stands for deployment target {wanted!r}",
            'Installers know whole versions of macOS only: set deployment_target = "14.0", for example.',
        )
    wrong = []
    for path, binary in contents.binaries.items():
        built_for = binary.min_os.get(machine, wanted)
        if numbers(built_for) > version or (numbers(built_for) < version and not contents.is_bundled(path)):
            wrong.append(f"{contents.name(path)} is for {built_for}")
    if wrong:
        raise KilnError(
            f"the deployment target is macOS {wanted}, but {', '.join(wrong)}",
            "Change deployment_target, or use libraries and flags made for that version.",
        )
    return f"macosx_{version[0]}_0_{_MACHINE_TAGS[machine]}"
