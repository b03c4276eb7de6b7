"""What the conda package of a CUDA build requires."""

import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from torchkiln.audit.subject import Subject
from torchkiln.devices.cuda import cupti
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.errors import UsageError
from torchkiln.inspect.claims import Dependency
from torchkiln.model.versions import version_of

# This release of cuDNN dropped the GPUs before this one.
_CUDNN_FOR_NEWER_GPUS, _CUDNN_OLDEST_GPU = Version("9.11"), Version("7.5")


def depends(subject: Subject, cuda: str, needed: Iterable[str]) -> Iterator[Dependency]:
    """By the libraries that are loaded: NVIDIA's wheels and conda's packages are named and split differently."""
    major = version_of(cuda).major
    yield Dependency("__cuda", f">={major}")
    if subject.facts.system != "linux":  # A Windows wheel holds its CUDA libraries.
        return
    if major < 12:
        raise UsageError(f"conda-forge has no separate packages for CUDA {cuda}", "Build with CUDA 12 or later.")
    yield Dependency("cuda-version", f">={cuda},<{major + 1}")
    stated = {dependency.name: dependency.versions for dependency in subject.claims.dependencies}
    opened = ["libnvrtc.so"] if subject.artifact.is_torch else []
    for name in (*needed, *opened):
        if cupti.is_cupti(name) and (bounds := nvidia.cupti_range(name)):
            yield Dependency("cuda-cupti", f">={bounds[0]},<{bounds[1]}")
        elif library := nvidia.library_for(name):
            # cuda-version holds the parts of the toolkit together.
            versions = "" if library.abi else stated.get(library.distribution(major), "")
            yield Dependency(library.conda, _widened(library, versions, subject))


def _widened(library: nvidia.Library, versions: str, subject: Subject) -> str:
    """For an exact pin, every release that can stand in for it. PyTorch refuses an older cuDNN than its own.

    A range of cuDNN is widened too, because conda-forge skips some of its minor releases.
    """
    operators = "==|>=" if library.name == "cudnn" else "=="
    pin = re.search(rf"(?:{operators})(\d+)\.(\d+)", versions)
    if not pin:
        return versions
    major, minor = int(pin[1]), int(pin[2])
    archs = (arch for code in subject.facts.gpu_code.values() for arch in code.get("sass", ()))
    old_gpus = any(version_of(arch.rstrip("af")) < _CUDNN_OLDEST_GPU for arch in archs)
    if major == 0:  # Before its release 1, a library may change its interface in any minor release.
        below = f"0.{minor + 1}"
    elif library.name == "cudnn" and old_gpus:
        later = max(Version(f"{major}.{minor + 1}"), _CUDNN_FOR_NEWER_GPUS)
        below = str(min(later, Version(str(major + 1))))
    else:
        below = str(major + 1)
    return f">={major}.{minor},<{below}"
