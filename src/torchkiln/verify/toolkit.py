"""The CUDA toolkit that a C++ consumer of a CUDA build must have, GPU or no GPU."""

from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from torchkiln.cache import conda
from torchkiln.core import ambient
from torchkiln.errors import KilnError
from torchkiln.model import config
from torchkiln.model.toolchains import toolkit_specs
from torchkiln.model.versions import version_of
from torchkiln.toolchain import toolkits
from torchkiln.verify.installation import Installation


def _on_this_machine(version: str) -> toolkits.Toolkit | None:
    nvcc = ambient.which("nvcc")
    for home in filter(None, (ambient.env().get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1])):
        with suppress(KilnError):
            found = toolkits.read_toolkit(Path(home))
            if version_of(found.version).major == version_of(version).major:
                return found
    return None


def cmake_defines(installed: Installation) -> dict[str, str]:
    """Empty if no toolkit is needed or to be had. One is installed only for a wheel, which needs a network anyway."""
    version, host = installed.identity.cuda, config.load().host()
    if not version or not host:
        return {}
    found = _on_this_machine(version)
    if found is None and installed.artifact and version_of(version) >= Version("12.0"):
        found = toolkits.read_toolkit(conda.ensure("toolkit", toolkit_specs(version, host.system)).path)
    if found is None:
        return {}
    root, nvcc = found.root(host).as_posix(), found.nvcc.as_posix()
    roots = dict.fromkeys(("CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"), root)
    return roots | dict.fromkeys(("CMAKE_CUDA_COMPILER", "CUDA_NVCC_EXECUTABLE"), nvcc)
