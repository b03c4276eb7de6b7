"""The CUDA toolkit that a C++ consumer of a CUDA build must have, GPU or no GPU."""

from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from torchkiln.cache import conda
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.toolchains import toolkit_specs
from torchkiln.model.versions import version_of
from torchkiln.toolchain import toolkits
from torchkiln.verify.installation import Installation


def _on_this_machine(shell: Shell, version: str) -> toolkits.Toolkit | None:
    nvcc = shell.which("nvcc")
    for home in filter(None, (shell.env.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1])):
        with suppress(KilnError):
            found = toolkits.read_toolkit(shell, Path(home))
            if version_of(found.version).major == version_of(version).major:
                return found
    return None


def cmake_defines(ctx: Context, installed: Installation) -> dict[str, str]:
    """Empty if no toolkit is needed or to be had. One is installed only for a wheel, which needs a network anyway."""
    version, host = installed.identity.cuda, ctx.config.host()
    if not version or not host:
        return {}
    found = _on_this_machine(ctx, version)
    if found is None and installed.artifact and version_of(version) >= Version("12.0"):
        found = toolkits.read_toolkit(ctx, conda.ensure(ctx, "toolkit", toolkit_specs(version, host.system)).path)
    if found is None:
        return {}
    root, nvcc = found.root(host).as_posix(), found.nvcc.as_posix()
    roots = dict.fromkeys(("CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"), root)
    return roots | dict.fromkeys(("CMAKE_CUDA_COMPILER", "CUDA_NVCC_EXECUTABLE"), nvcc)
