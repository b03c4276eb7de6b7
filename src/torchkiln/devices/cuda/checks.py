"""Checks of a build for CUDA: its CUPTI, and its architectures."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchkiln.audit.findings import Finding
from torchkiln.audit.subject import Subject
from torchkiln.devices.cuda import answers
from torchkiln.devices.cuda import cupti as cupti_facts
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.devices.cuda.answers import listed
from torchkiln.devices.vendor import Mismatch
from torchkiln.inspect.claims import Dependency
from torchkiln.model.gpus import Arch
from torchkiln.model.versions import version_of

_TOOLKITS = tuple(f"{major}.{minor}.{patch}" for major, minor, patch in product(range(10, 16), range(10), (0, 999)))
# What an extension's code says when it refuses another CUDA, and how many numbers of the version it compares.
_REFUSALS = {b"different CUDA major versions": 1, b"different CUDA versions": 2}
_CUPTI_PACKAGES = re.compile(r"(nvidia-)?cuda-cupti(-cu\d\d)?|cuda-?toolkit")


def cupti(subject: Subject) -> Iterator[Finding]:
    yield from _cupti_as_asked(subject)
    yield from _cupti_as_loaded(subject)


def _cupti_as_asked(subject: Subject) -> Iterator[Finding]:
    artifact, facts, wanted = subject.artifact, subject.facts, subject.policy.cupti
    core = artifact.library("torch_cpu")
    if wanted and facts.cupti is None:
        message = f"CUPTI was to be {wanted}, and the bytes cannot settle that"
        yield Finding("cupti", "warning", core, message, "Static CUPTI shows only before the library is stripped.")
    elif wanted and facts.cupti != ("none" if wanted == "off" else wanted):
        actual = "compiled out" if facts.cupti == "none" else facts.cupti
        yield Finding(
            "cupti",
            "error",
            core,
            f"CUPTI was to be {wanted}, and is {actual}",
            f"Build with --cupti {wanted}.",
        )
    elif not wanted and facts.cupti == "none" and facts.features["USE_CUDA"] and facts.features["USE_KINETO"]:
        required = [d.name for d in subject.claims.dependencies if "cupti" in d.name or "cupti" in d.extras]
        yield Finding(
            "cupti",
            "error" if required else "warning",
            core,
            "Kineto is on in a CUDA build, yet CUPTI is compiled out: profiles show no GPU work"
            + (f", though {required[0]} is required" if required else ""),
            "Set CUPTI_LIBRARY_PATH and CUPTI_INCLUDE_DIR. If this is meant, audit with --expect cupti=off.",
        )


def _cupti_as_loaded(subject: Subject) -> Iterator[Finding]:
    artifact, facts = subject.artifact, subject.facts
    for needed, user in cupti_facts.needs(artifact).items():
        edge = next((e for e in subject.loading.edges if (e.user, e.needed) == (user, needed)), None)
        if facts.cupti == "bundled" and edge and edge.source != "artifact" and edge.supplier not in artifact.members:
            copy = next(n for n, b in artifact.binaries.items() if any(map(cupti_facts.is_cupti, (n, b.soname or ""))))
            yield Finding(
                "cupti",
                "error",
                copy,
                f"{edge.trail()}: CUPTI is bundled, but not under the name that the loader asks for",
                f"Name the file {needed}.",
            )
        elif facts.cupti == "shared":
            yield from _cupti_dependency(subject, needed, user)


def _admits(dependency: Dependency, version: str, conda: bool) -> bool:
    if (suffix := re.search(r"-cu(\d\d)$", dependency.name)) and not version.startswith(f"{suffix[1]}."):
        return False
    if not conda:
        # The name without a suffix came with CUDA 13.
        exists = dependency.name != "nvidia-cuda-cupti" or version_of(version) >= Version("13.0")
        return exists and SpecifierSet(dependency.versions).contains(version, prereleases=True)
    import rattler

    try:
        return rattler.VersionSpec(dependency.versions or "*").matches(rattler.Version(version))
    except Exception:  # rattler's errors share no base class. What conda cannot read limits nothing.
        return True


def _cupti_dependency(subject: Subject, needed: str, user: str) -> Iterator[Finding]:
    conda, dependencies = subject.artifact.kind == "conda", subject.claims.dependencies
    givers = [d for d in dependencies if _CUPTI_PACKAGES.fullmatch(d.name)]
    if not givers or not (bounds := nvidia.cupti_range(needed)):
        return
    limits = [*givers, *(d for d in dependencies if d.name == "cuda-version")]
    named = [version for d in givers for version in re.findall(r"\d{1,4}(?:\.\d{1,4}){1,3}", d.versions)]
    for version in (*named, *_TOOLKITS):
        fits = version_of(bounds[0]) <= version_of(version) < version_of(bounds[1])
        if not fits and all(_admits(limit, version, conda) for limit in limits):
            yield Finding(
                "cupti",
                "error",
                user,
                f"it needs {needed}, but the dependency {givers[0].name} {givers[0].versions}".rstrip()
                + f" admits {version.rpartition('.')[0]}, whose library has another name: import then fails",
                f"Require {givers[0].name} >={bounds[0]},<{bounds[1]}.",
            )
            return


def _own_list(subject: Subject) -> tuple[set[Arch], set[Arch]] | None:
    """What CUDAConfig.h says that nvcc was asked for."""
    header = subject.artifact.text("ATen/cuda/CUDAConfig.h")
    codes = re.findall(r"code=(sm|compute)_(\d{1,2})(\d)([af]?)\b", header[1]) if header else []
    sass, ptx = ({Arch(int(a), int(b), s) for k, a, b, s in codes if k == kind} for kind in ("sm", "compute"))
    return (sass, ptx) if codes else None


def cuda_archs(subject: Subject) -> Iterator[Finding]:
    artifact, policy, facts = subject.artifact, subject.policy, subject.facts
    kernels, library = answers.main_code(artifact), artifact.library("torch_cuda")
    library = library or next((name for name in facts.gpu_code if ".libs/" not in name), None)
    sass, ptx = answers.built_for(kernels)
    asked = _own_list(subject) if kernels else None
    if policy.arch is not None:
        asked = {a.with_ptx(False) for a in policy.arch}, {a.with_ptx(False) for a in policy.arch if a.ptx}
    if asked and (kernels or (artifact.is_torch and artifact.library("torch_cpu"))):
        wanted_sass = {Arch(a.major, a.minor) if a.suffix == "f" else a for a in asked[0]}
        for what, wanted, actual in (("machine code", wanted_sass, sass), ("PTX", asked[1], ptx)):
            if wanted != actual:
                message = f"{what} was asked for {listed(wanted)}, and is there for {listed(actual)}"
                yield Finding("cuda-archs", "error", library, message, "Check TORCH_CUDA_ARCH_LIST, and build again.")
    if not subject.is_in_use:
        yield from _ptx_for_the_newest(subject, library, sass, ptx)


def _ptx_for_the_newest(subject: Subject, library: str | None, sass: set[Arch], ptx: set[Arch]) -> Iterator[Finding]:
    owner = "there is" if subject.artifact.is_torch else f"{subject.facts.name} has"
    newest = max((arch.capability for arch in sass), default=(0, 0))
    if ptx and not any(arch.capability >= newest and not arch.suffix for arch in ptx):
        yield Finding(
            "cuda-archs",
            "warning",
            library,
            f"{owner} PTX for {listed(ptx)}, but machine code up to {Arch(*newest)}: "
            "later GPUs get slow kernels, or none",
            f"Put +PTX on the newest architecture: {Arch(*newest)}+PTX.",
        )


def doubled_kernels(subject: Subject) -> Iterator[Finding]:
    groups, twice = answers.main_code(subject.artifact), Counter[Arch]()
    for group in groups:
        twice.update({arch: group.count for arch in group.sass if group.sass.count(arch) > 1})
    enough = answers.NEARLY_ALL * sum(group.count for group in groups)
    if doubled := {arch for arch, count in twice.items() if count >= enough}:
        message, library = f"its kernels are there twice for {listed(doubled)}", subject.artifact.library("torch_cuda")
        yield Finding("contents", "warning", library, f"{message}, which wastes room", "Give nvcc each -gencode once.")


def mismatch(extension: Subject, torch: Subject, python_code: bytes) -> Mismatch | None:
    mine, theirs = extension.facts.cuda, torch.facts.cuda
    if not (mine and theirs and _differ(mine, theirs, 2)):
        return None
    compared = max((count for text, count in _REFUSALS.items() if text in python_code), default=0)
    if not _differ(mine, theirs, compared or 1):
        return None
    return Mismatch(f"was built for CUDA {mine}, and {torch.name} for CUDA {theirs}", is_refused=compared > 0)


def _differ(first: str, second: str, count: int) -> bool:
    return any(a != b for a, b in zip(first.split(".")[:count], second.split("."), strict=False))
