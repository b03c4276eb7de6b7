"""A wheel's C++ half as a relocatable archive."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from torchkiln.audit.subject import Subject
from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.inspect.binaries import stem
from torchkiln.model.context import Context
from torchkiln.wheel import elf, licences, spdx, zips
from torchkiln.wheel.archive import Wheel

_KEPT = ("include", "lib", "share")


def make(ctx: Context, wheel: Wheel, subject: Subject, epoch: int) -> Path:
    """Returns the archive, beside the unpacked wheel."""
    for library in wheel.root.glob("torch.libs/*"):
        shutil.move(library, wheel.lib)
    for path, binary in wheel.binaries().items():
        if path.parent != wheel.lib:
            continue
        if "torch_python" in map(stem, (path.name, *binary.needed)):
            path.unlink()
            path.with_suffix(".lib").unlink(missing_ok=True)
        elif binary.format == "elf":
            elf.Editor(ctx, path, binary, elf.page_size_of(binary)).set_rpath(("$ORIGIN",))

    members = {f"{top}/{name}": wheel.torch / top / name for top in _KEPT for name in zips.listing(wheel.torch / top)}
    members |= {f"licenses/{name}": path for name, path in spdx.distribution_texts(wheel.dist_info).items()}
    members |= {f"sboms/{path.name}": path for path in wheel.dist_info.glob("sboms/*.json")}
    stated = {"build-version": str(wheel.version), "build-hash": subject.claims.version_py.get("git_version") or ""}
    for name, text in stated.items():
        members[name] = wheel.root / name
        files.write_if_changed(members[name], f"{text}\n")
    path = wheel.root.parent / f"libtorch-{wheel.version}-{wheel.tags[0].platform}.zip"
    with zips.writing(path, epoch) as archive:
        for name in sorted(members):
            archive.add(f"libtorch/{name}", members[name])
    return path


def add_libraries(shell: Shell, wheel: Wheel, libraries: Mapping[str, Path]) -> None:
    """Copy each in under the name that the loader asks for, whatever its own file is called."""
    for name, path in libraries.items():
        shutil.copyfile(path, wheel.lib / name)
    licences.add(shell, wheel, libraries)
