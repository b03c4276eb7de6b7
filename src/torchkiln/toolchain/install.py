"""Install a toolchain's packages, and work out what CMake must be told to use them."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln.cache import conda, installed, venvs
from torchkiln.core import files
from torchkiln.model.context import Context
from torchkiln.model.record import UsedRecord
from torchkiln.model.targets import Target
from torchkiln.model.toolchains import fill
from torchkiln.toolchain import cxx_runtime, hosts, identity, library_wheels, supplied
from torchkiln.toolchain.device import DeviceTools, Kit
from torchkiln.toolchain.spec import ToolchainSpec

_LINKER_FLAGS = tuple(f"CMAKE_{kind}_LINKER_FLAGS" for kind in ("EXE", "MODULE", "SHARED"))
_SHAPE_A_WHEEL = ("numpy", "pyyaml", "scikit-build-core", "setuptools", "wheel")
_OLDEST_RUNTIME = "{oldest_runtime}/lib/libstdc++.so.6"


class Toolchain(msgspec.Struct, frozen=True, kw_only=True):
    folders: dict[str, Path]
    defines: dict[str, str]
    env: dict[str, str]
    library_dirs: tuple[Path, ...]
    versions: dict[str, str]
    cupti: Path | None
    device: DeviceTools
    kit: Kit | None = None
    checksums: dict[str, str] = {}
    """The file name of each conda package, and its SHA-256."""
    used: tuple[UsedRecord, ...] = ()
    """The site's own programs and libraries."""
    outside: tuple[Path, ...] = ()
    """Patterns for the libraries that the wheel is to load from where they are."""
    roots: tuple[Path, ...] = ()
    """Where CMake may find libraries and headers. Empty on systems where that is not checked."""
    is_of_site: bool = False
    compilers: dict[str, str] = {}
    """For each of CMake's languages, a digest of all that its compiler is."""

    @property
    def identity(self) -> str:
        """What a build depends on beside the settings that it is given."""
        return files.digest(self.versions, self.checksums, self.used, self.compilers)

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
    defines["CMAKE_PREFIX_PATH"] = ";".join([*linked, *spec.site.roots])
    return defines, env


def places(ctx: Context, spec: ToolchainSpec, target: Target) -> dict[str, Path]:
    """Return the folder in the cache of each pinned component, whether or not it is installed yet."""
    found = {name: conda.prefix_path(ctx, name, group.specs, group.subdir) for name, group in spec.packages.items()}
    for name, lines in spec.wheels.items():
        found[name] = library_wheels.folder_of(ctx, name, lines, target.platform.machine)
    return found


def _install(
    ctx: Context, device: DeviceTools, spec: ToolchainSpec, target: Target
) -> tuple[dict[str, Path], dict[str, str], dict[str, dict[str, str]]]:
    """The folders, the versions, and the checksums of the packages of each conda environment."""
    folders, versions, checksums = dict[str, Path](), dict[str, str](), dict[str, dict[str, str]]()
    for name, packages in spec.packages.items():
        prefix = conda.ensure(ctx, name, packages.specs, packages.subdir)
        folders[name] = prefix.path / "Library" if (prefix.path / "Library").is_dir() else prefix.path
        named = {conda.name_of(one) for one in packages.specs}
        versions |= {
            package: prefix.version(package)
            for package in prefix.packages
            if package not in versions and (package in named or device.owns(package))
        }
        checksums[name] = {package.fn: package.sha256 for package in prefix.records}
    for name, lines in spec.wheels.items():
        folders[name] = library_wheels.ensure(ctx, name, lines, target.platform.machine, target.platform.system)
        in_conda, found = device.conda_names(target), library_wheels.versions(folders[name])
        versions |= {in_conda[wheel]: version for wheel, version in found.items() if wheel in in_conda}
    return folders, dict(sorted(versions.items())), checksums


def _machines_python(ctx: Context, target: Target) -> tuple[list[Path], dict[str, str]]:
    """The folders of its packages, and the versions of those that shape a wheel."""
    folders: list[Path] = []
    versions: dict[str, str] = {}
    for version in target.python:
        packages = installed.of(ctx, venvs.find_python(ctx, version))
        folders += packages.folders
        for name in filter(packages.versions.__contains__, _SHAPE_A_WHEEL):
            versions[f"python{version}-{name}"] = packages.versions[name]
    return folders, versions


def _words(ctx: Context, spec: ToolchainSpec, folders: Mapping[str, Path], site: supplied.Supplied) -> dict[str, str]:
    """Return what each placeholder of the components stands for on this machine."""
    words = {name: folder.as_posix() for name, folder in folders.items()} | site.words
    words |= {name: fill(word, words) for name, word in spec.words.items()}
    for component in spec.components:
        if component.libstdcxx:
            given = (cmake_settings(spec, words)[0]["CMAKE_CXX_COMPILER"], component.libstdcxx, _OLDEST_RUNTIME)
            words["cxx_runtime"] = cxx_runtime.ensure(ctx, *(Path(fill(one, words)) for one in given)).as_posix()
    return words


def _library_dirs(spec: ToolchainSpec, folders: Mapping[str, Path], words: Mapping[str, str]) -> list[Path]:
    found = [Path(fill(folder, words)) for component in spec.components for folder in component.library_dirs]
    for component in spec.components:
        if component.linked and component.name != "site":
            found += [folders[component.name] / "lib", folders[component.name] / "bin"]
    return found


def install(
    ctx: Context,
    device: DeviceTools,
    spec: ToolchainSpec,
    target: Target,
    options: Mapping[str, str],
    base_env: Mapping[str, str],
) -> Toolchain:
    site = supplied.Supplied(ctx, device, spec, target, options, base_env)
    folders, versions, checksums = _install(ctx, device, spec, target)
    if spec.site.is_used:
        folders["site"] = site.lay_out()
    python_folders: list[Path] = []
    if spec.site.tools:
        folders["tools"] = folders["site"]
        python_folders, python_versions = _machines_python(ctx, target)
        versions |= python_versions
    words = _words(ctx, spec, folders, site)
    library_dirs = [*_library_dirs(spec, folders, words), *site.library_dirs]
    kit = device.install(ctx, spec, target, folders, cmake_settings(spec, words)[0].get("CMAKE_C_COMPILER"))
    of_kit: Mapping[str, Path] = {}
    if kit:
        site.check_toolkit(kit)
        folders[kit.name], versions[kit.name] = kit.home, kit.version
        words |= {kit.name: kit.root.as_posix(), kit.compiler.stem: kit.compiler.as_posix()}
        library_dirs += kit.library_dirs
        of_kit = device.defines(kit, target, options)
    defines, env = cmake_settings(spec, words)
    host = hosts.prepare(ctx, device, target, kit, base_env)
    if host.cxx_flags:
        defines["CMAKE_CXX_FLAGS"] = " ".join([defines.get("CMAKE_CXX_FLAGS", ""), *host.cxx_flags]).strip()
    env = {**base_env, **host.env, **env}
    path = [str(Path(fill(folder, words))) for component in spec.components for folder in component.path]
    env["PATH"] = os.pathsep.join([*path, env.get("PATH", os.defpath)])
    settings, msvc = {**defines, **options}, target.platform.system == "windows"
    return Toolchain(
        folders=folders,
        defines=defines | {name: path.as_posix() for name, path in of_kit.items()},
        env=env,
        library_dirs=tuple(dict.fromkeys(library_dirs)),
        versions=versions | site.versions | host.versions,
        cupti=device.profiler(kit, target, options) if kit else None,
        device=device,
        kit=kit,
        checksums=dict(sorted(row for packages in checksums.values() for row in packages.items())),
        used=site.used,
        outside=site.outside,
        roots=(*folders.values(), *site.roots, *python_folders) if target.platform.system == "linux" else (),
        is_of_site=spec.site.is_used,
        compilers=identity.of_compilers(ctx, device, settings, env, spec.site.variables, checksums, msvc=msvc),
    )
