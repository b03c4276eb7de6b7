"""Install a toolchain's packages, and work out what CMake must be told to use them."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln.catalog import gpus, nvidia
from torchkiln.catalog.toolchains import fill
from torchkiln.config import Target
from torchkiln.core import _ambient, process
from torchkiln.errors import KilnError
from torchkiln.fetch import conda
from torchkiln.toolchain import _cxx_runtime, _nvidia_wheels, architectures, cross_toolkit, cuda, hosts
from torchkiln.toolchain._spec import ToolchainSpec

_LINKER_FLAGS = tuple(f"CMAKE_{kind}_LINKER_FLAGS" for kind in ("EXE", "MODULE", "SHARED"))
_OLDEST_RUNTIME = "{oldest_runtime}/lib/libstdc++.so.6"


class Toolchain(msgspec.Struct, frozen=True, kw_only=True):
    folders: dict[str, Path]
    defines: dict[str, str]
    env: dict[str, str]
    library_dirs: tuple[Path, ...]
    versions: dict[str, str]
    cupti: Path | None

    def tool(self, name: str) -> Path:
        return self.folders["tools"] / "bin" / (f"{name}.exe" if os.name == "nt" else name)


def cmake_settings(spec: ToolchainSpec, paths: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the toolchain's CMake variables and environment. A `{name}` that is not in `paths` is left as it is."""
    words = {**spec.words, **paths}
    defines: dict[str, str] = {}
    env: dict[str, str] = {}
    for component in spec.components:
        defines |= {name: fill(value, words) for name, value in component.defines.items()}
        env |= {name: fill(value, words) for name, value in component.env.items()}
        for name, flags in (
            *component.flags.items(),
            *((name, component.link) for name in _LINKER_FLAGS if component.link),
        ):
            filled = (fill(flag, words) for flag in flags)
            quoted = (f'"{flag}"' if " " in flag else flag for flag in filled)
            defines[name] = " ".join([defines.get(name, ""), *quoted]).strip()
    linked = dict.fromkeys(fill(f"{{{component.name}}}", words) for component in spec.components if component.linked)
    defines["CMAKE_PREFIX_PATH"] = ";".join(linked)
    return defines, env


def required_programs(spec: ToolchainSpec) -> dict[str, str]:
    """What the machine itself must have, and the Debian package for each."""
    rows = (row for component in spec.components for row in component.programs.items())
    return {fill(name, spec.words): fill(package, spec.words) for name, package in rows}


def find_program(name: str, package: str) -> str:
    if found := _ambient.which(name):
        return found
    raise KilnError(f"{name} is not on PATH", f"Install it: apt-get install {package}")


def _is_cuda(package: str) -> bool:
    """These decide a build's result even when they come unasked, unlike what the tools happen to run on."""
    names = {name for library in nvidia.libraries() for name in (library.conda, *library.other_conda)}
    return package.startswith("cuda-") or package.removesuffix("-dev") in names


def _install(spec: ToolchainSpec) -> tuple[dict[str, Path], dict[str, str]]:
    folders, versions = dict[str, Path](), dict[str, str]()
    for name, packages in spec.packages.items():
        prefix = conda.ensure(name, packages.specs, packages.subdir)
        folders[name] = prefix.path / "Library" if (prefix.path / "Library").is_dir() else prefix.path
        named = {conda.name_of(one) for one in packages.specs}
        versions |= {
            package: prefix.version(package)
            for package in prefix.packages
            if package not in versions and (package in named or _is_cuda(package))
        }
    return folders, dict(sorted(versions.items()))


def install(spec: ToolchainSpec, target: Target, options: Mapping[str, str], base_env: Mapping[str, str]) -> Toolchain:
    cuda_home = spec.cuda_home
    own = {name: find_program(name, package) for name, package in required_programs(spec).items()}
    folders, versions = _install(spec)
    versions |= {name: process.run([path, "-dumpfullversion"]).stdout.strip() for name, path in own.items()}
    for name, lines in spec.wheels.items():
        folders[name] = _nvidia_wheels.ensure(name, lines, target.platform.machine)
        versions |= _nvidia_wheels.versions(folders[name], target.cuda or "")
    words = spec.words | {name: folder.as_posix() for name, folder in folders.items()}
    if lines := spec.wheels.get("toolkit_wheels", ()):
        compiler = cmake_settings(spec, words)[0]["CMAKE_C_COMPILER"]
        cuda_home = cross_toolkit.ensure(folders["toolkit"], lines, target.platform.machine, compiler)
    for component in spec.components:
        if component.libstdcxx:
            given = (component.defines["CMAKE_CXX_COMPILER"], component.libstdcxx, _OLDEST_RUNTIME)
            words["cxx_runtime"] = _cxx_runtime.ensure(*(Path(fill(one, words)) for one in given)).as_posix()
    toolkit = None
    if target.backend == "cuda":
        toolkit = cuda.read_toolkit(cuda_home or folders["toolkit"])
        plain = [gpus.Arch(arch.major, arch.minor) for arch in gpus.parse_archs(target.arch)]
        architectures.check_toolkit(plain, toolkit.version, toolkit.architectures())
        words |= {"cuda": toolkit.root(target.platform).as_posix(), "nvcc": toolkit.nvcc.as_posix()}
        versions["cuda"] = toolkit.version
    defines, env = cmake_settings(spec, words)
    host = hosts.prepare(target, toolkit, base_env)
    env = {**base_env, **host.env, **env}
    path = [str(Path(fill(folder, words))) for component in spec.components for folder in component.path]
    env["PATH"] = os.pathsep.join([*path, env.get("PATH", os.defpath)])
    library_dirs = [Path(fill(folder, words)) for component in spec.components for folder in component.library_dirs]
    library_dirs += [folders[p.name] / name for p in spec.components if p.linked for name in ("lib", "bin")]
    cupti = None
    if toolkit:
        library_dirs += toolkit.library_dirs(target.platform)
        if cub := toolkit.cub_apart(target.platform):
            defines["CUB_INCLUDE_DIR"] = cub.as_posix()
        if target.cupti != "off":
            found = _chosen_cupti(options) or cuda.find_cupti(toolkit, target.cupti, target.platform)
            cupti = found.library
            defines |= {"CUPTI_LIBRARY_PATH": cupti.as_posix(), "CUPTI_INCLUDE_DIR": found.include.as_posix()}
    return Toolchain(
        folders=folders | ({"cuda": toolkit.home} if toolkit else {}),
        defines=defines,
        env=env,
        library_dirs=tuple(library_dirs),
        versions=versions | host.versions,
        cupti=cupti,
    )


def _chosen_cupti(options: Mapping[str, str]) -> cuda.Cupti | None:
    """A CUPTI outside the toolkit, named with upstream's own two options."""
    library, include = (options.get(name) for name in ("CUPTI_LIBRARY_PATH", "CUPTI_INCLUDE_DIR"))
    if library is None and include is None:
        return None
    if not (library and include and Path(library).is_file() and Path(include, "cupti.h").is_file()):
        raise KilnError(
            "CUPTI_LIBRARY_PATH and CUPTI_INCLUDE_DIR do not lead to a library and to cupti.h",
            "Set both to absolute paths, or neither.",
        )
    return cuda.Cupti(Path(library), Path(include))
