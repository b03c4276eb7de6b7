"""The CUDA toolkit, as a build's toolchain has it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from torchkiln.cache import conda
from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import assembly, extension_tools, steps, toolkits
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.devices.cuda.scripts import nvcc_lookup
from torchkiln.devices.cuda.toolkits import Toolkit
from torchkiln.model import architectures, gpus
from torchkiln.model.context import Context
from torchkiln.model.targets import Platform, Target
from torchkiln.model.toolchains import toolkit_specs
from torchkiln.model.versions import version_of
from torchkiln.toolchain.device import DeviceTools, Kit, Launching
from torchkiln.toolchain.site import SYSTEM
from torchkiln.toolchain.spec import Packages, ToolchainSpec

_PROGRAMS = ("nvcc", "cudafe++", "cicc", "ptxas", "fatbinary")
_FIRST_IN_PARTS = Version("12.0")
"""conda-forge has no compiler of an earlier toolkit."""


class CudaTools(DeviceTools, frozen=True):
    language = "CUDA"

    def site_toolkit(self, shell: Shell, where: str) -> Path:
        if where != SYSTEM:
            return Path(where)
        nvcc = shell.which("nvcc")
        return Path(nvcc).resolve().parents[1] if nvcc else Path("/usr/local/cuda")

    def read(self, shell: Shell, home: Path, platform: Platform) -> Kit:
        toolkit = toolkits.read_toolkit(shell, home)
        return Kit(
            name="cuda",
            title="CUDA",
            version=toolkit.version,
            home=toolkit.home,
            root=toolkit.root(platform),
            compiler=toolkit.nvcc,
            library_dirs=tuple(toolkit.library_dirs(platform)),
            refused_gcc=toolkit.limit("__GNUC__", platform),
            refused_msvc=toolkit.limit("_MSC_VER", platform),
        )

    def install(
        self, ctx: Context, spec: ToolchainSpec, target: Target, folders: Mapping[str, Path], c_compiler: str | None
    ) -> Kit:
        home = spec.cuda_home or folders["toolkit"]
        if "toolkit_wheels" in spec.wheels:
            home = assembly.ensure(ctx, home, folders["toolkit_wheels"], target.platform.machine, c_compiler)
        kit = self.read(ctx, home, target.platform)
        plain = [gpus.Arch(arch.major, arch.minor) for arch in gpus.parse_archs(target.arch)]
        architectures.check_toolkit(plain, kit.version, _toolkit(kit).architectures(ctx))
        return kit

    def defines(self, kit: Kit, target: Target, options: Mapping[str, str]) -> Mapping[str, Path]:
        defines = {"CUB_INCLUDE_DIR": cub} if (cub := _toolkit(kit).cub_apart(target.platform)) else {}
        if cupti := _cupti(kit, target, options):
            defines |= {"CUPTI_LIBRARY_PATH": cupti.library, "CUPTI_INCLUDE_DIR": cupti.include}
        return defines

    def profiler(self, kit: Kit, target: Target, options: Mapping[str, str]) -> Path | None:
        cupti = _cupti(kit, target, options)
        return cupti.library if cupti else None

    def owns(self, package: str) -> bool:
        names = {name for library in nvidia.libraries() for name in (library.conda, *library.other_conda)}
        return package.startswith("cuda-") or package.removesuffix("-dev") in names

    def conda_names(self, target: Target) -> Mapping[str, str]:
        major = version_of(target.cuda or "").major
        return {library.distribution(major): library.conda for library in nvidia.libraries()}

    def packages_afterwards(self, spec: ToolchainSpec, target: Target) -> Mapping[str, Packages]:
        pinned, platform = spec.packages.get("toolkit"), target.platform
        if not (pinned and target.cuda):
            return {}
        found = {"toolkit": Packages(tuple(toolkit_specs(target.cuda, platform.system)), None)}
        # Where the build takes CUPTI from elsewhere, conda-forge may not have it.
        if (target.cupti, platform.system) == ("shared", "linux") and "cuda-cupti-dev" in pinned.specs:
            label, specs, subdir = toolkits.cupti_packages(target.cuda, platform)
            found[label] = Packages(tuple(specs), subdir)
        return found

    def consumer_defines(self, ctx: Context, version: str, *, may_install: bool) -> Mapping[str, str]:
        """A C++ program that uses a CUDA build needs a toolkit, GPU or no GPU."""
        host = ctx.config.host()
        if host is None:
            return {}
        found = toolkits.on_this_machine(ctx, version)
        if found is None and may_install and version_of(version) >= _FIRST_IN_PARTS:
            found = toolkits.read_toolkit(ctx, conda.ensure(ctx, "toolkit", toolkit_specs(version, host.system)).path)
        if found is None:
            return {}
        roots = dict.fromkeys(("CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"), found.root(host).as_posix())
        return roots | dict.fromkeys(("CMAKE_CUDA_COMPILER", "CUDA_NVCC_EXECUTABLE"), found.nvcc.as_posix())

    def programs(self, shell: Shell, compiler: Path, env: Mapping[str, str]) -> Sequence[Path]:
        told = toolkits.profile(shell, str(compiler), env)
        path = os.pathsep.join(told.get(name, "") for name in ("_HERE_", "CICC_PATH", "PATH"))
        found = [Path(program) for name in _PROGRAMS if (program := shutil.which(name, path=path))]
        for name, pattern in (("_HERE_", "nvcc.profile"), ("NVVMIR_LIBRARY_DIR", "*.bc")):
            if name in told:
                found += Path(told[name]).glob(pattern)
        return found

    def before_ccache(self, folder: Path, python: str) -> Sequence[str]:
        # Windows has these words in its commands, so the script is copied to a path that never changes.
        lookup = folder / "nvcc_lookup.py"
        files.write_if_changed(lookup, Path(nvcc_lookup.__file__).read_bytes())
        return [python, "-I", "-S", lookup.as_posix()]

    def for_host_compiler(self, options: Sequence[str]) -> str:
        return f"-Xcompiler={','.join(options)}"

    def launcher(self, shell: Shell, given: Launching) -> Path | None:
        return steps.launcher(shell, given)

    def step_log(self, root: Path) -> Path:
        return steps.log(root)

    def extension_variables(self, kit: Kit, target: Target, flags: str, env: Mapping[str, str]) -> Mapping[str, str]:
        return extension_tools.variables(kit, target, flags, env)

    def extension_compiler(
        self, kit: Kit, target: Target, folder: Path, then: Sequence[str], host: str, env: Mapping[str, str]
    ) -> Mapping[str, str]:
        return extension_tools.compiler(kit, target, folder, then, host, env)


def _toolkit(kit: Kit) -> Toolkit:
    return Toolkit(kit.home, kit.compiler, kit.version)


def _cupti(kit: Kit, target: Target, options: Mapping[str, str]) -> toolkits.Cupti | None:
    if target.cupti == "off":
        return None
    return toolkits.chosen_cupti(options) or toolkits.find_cupti(_toolkit(kit), target.cupti, target.platform)
