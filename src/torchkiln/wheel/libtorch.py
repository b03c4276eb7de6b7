"""A wheel's C++ half as a relocatable archive."""

import shutil
from pathlib import Path

from torchkiln.audit import features
from torchkiln.audit.subject import Subject
from torchkiln.cache import conda
from torchkiln.core import files
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect.binaries import stem
from torchkiln.model import targets
from torchkiln.model.context import Context
from torchkiln.toolchain import toolkits
from torchkiln.wheel import elf, licences, spdx, zips
from torchkiln.wheel.archive import Wheel, whole_binary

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


def cupti_packages(version: str, platform: targets.Platform) -> tuple[str, list[str], str]:
    """The arguments of `conda.ensure` for the CUPTI of one version of CUDA."""
    return "cupti", [f"cuda-version={version}", "cuda-cupti-dev"], platform.conda_subdir


def bundle_cupti(ctx: Context, wheel: Wheel, subject: Subject, cuda_home: Path | None) -> None:
    """Copy CUPTI in under the name that the loader asks for, whatever the toolkit's file is called."""
    facts = subject.facts
    if facts.cupti == "bundled":
        return
    if facts.cupti != "shared" or facts.system != "linux":
        raise UsageError(f"{subject.artifact.path.name} loads no shared CUPTI", "Leave --bundle-cupti out.")
    (needed,) = features.cupti_needs(subject.artifact)
    platform = next(p for p in ctx.config.platforms.values() if (p.system, p.machine) == ("linux", facts.machine))
    home = cuda_home or conda.ensure(ctx, *cupti_packages(facts.cuda or "", platform)).path
    found = toolkits.find_cupti(
        toolkits.Toolkit(home, home / "bin/nvcc", facts.cuda or ""), "bundled", platform
    ).library
    binary = whole_binary(found)
    if binary is None or (binary.soname, binary.machines) != (needed, (facts.machine,)):
        raise KilnError(
            f"the wheel needs {needed} for {facts.machine}, and {found} is not that",
            f"Give --cuda-home a CUDA {facts.cuda} toolkit, or leave it out to have CUPTI fetched.",
        )
    shutil.copyfile(found, wheel.lib / needed)
    licences.add(ctx, wheel, {needed: found})
