"""Install a plan's packages, and work out what CMake must be told to use them."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchkiln import conda, gpus, process
from torchkiln.build import architectures, cross_toolkit, cuda, hosts
from torchkiln.build.parts import fill
from torchkiln.build.plan import Plan
from torchkiln.errors import KilnError

_LINKER_FLAGS = tuple(f"CMAKE_{kind}_LINKER_FLAGS" for kind in ("EXE", "MODULE", "SHARED"))
# What decides a build's result, as opposed to what its tools happen to run on.
_RECORDED = ("cuda-", "libcu", "libnv", "cudnn", "nccl")


class Toolchain(msgspec.Struct, frozen=True, kw_only=True):
    folders: dict[str, Path]
    defines: dict[str, str]
    env: dict[str, str]
    library_dirs: tuple[Path, ...]
    versions: dict[str, str]
    cupti: Path | None

    def tool(self, name: str) -> Path:
        return self.folders["tools"] / "bin" / (f"{name}.exe" if os.name == "nt" else name)


def settings(plan: Plan, words: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The defines and the environment of the plan's parts. Folders that `words` lacks stay placeholders."""
    words = {**plan.words, **words}
    defines: dict[str, str] = {}
    env: dict[str, str] = {}
    for part in plan.parts:
        defines |= {name: fill(value, words) for name, value in part.defines.items()}
        env |= {name: fill(value, words) for name, value in part.env.items()}
        for name, flags in (*part.flags.items(), *((name, part.link) for name in _LINKER_FLAGS if part.link)):
            filled = (fill(flag, words) for flag in flags)
            quoted = (f'"{flag}"' if " " in flag else flag for flag in filled)
            defines[name] = " ".join([defines.get(name, ""), *quoted]).strip()
    linked = dict.fromkeys(fill(f"{{{part.name}}}", words) for part in plan.parts if part.linked)
    defines["CMAKE_PREFIX_PATH"] = ";".join(linked)
    return defines, env


def programs(plan: Plan) -> dict[str, str]:
    """What the machine itself must have, and the Debian package for each."""
    rows = (row for part in plan.parts for row in part.programs.items())
    return {fill(name, plan.words): fill(package, plan.words) for name, package in rows}


def find_program(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise KilnError(f"{name} is not on PATH", f"Install it: apt-get install {package}")


def _install(plan: Plan) -> tuple[dict[str, Path], dict[str, str]]:
    folders, versions = dict[str, Path](), dict[str, str]()
    for name, packages in plan.packages.items():
        prefix = conda.ensure(name, packages.specs, packages.subdir)
        folders[name] = prefix.path / "Library" if (prefix.path / "Library").is_dir() else prefix.path
        named = {conda.name_of(spec) for spec in packages.specs}
        versions |= {
            package: prefix.version(package)
            for package in prefix.packages
            if package not in versions and (package in named or package.startswith(_RECORDED))
        }
    return folders, dict(sorted(versions.items()))


def ensure(plan: Plan, cuda_home: Path | None, base_env: Mapping[str, str]) -> Toolchain:
    target = plan.target
    own = {name: find_program(name, package) for name, package in programs(plan).items()}
    folders, versions = _install(plan)
    versions |= {name: process.run([path, "-dumpfullversion"]).stdout.strip() for name, path in own.items()}
    if wheels := [fill(spec, plan.words) for part in plan.parts for spec in part.wheels]:
        cuda_home = cross_toolkit.ensure(folders["toolkit"], wheels, target.platform.machine)
        versions |= cross_toolkit.versions(cuda_home, target.cuda or "")
    words = {name: folder.as_posix() for name, folder in folders.items()}
    toolkit = None
    if target.backend == "cuda":
        toolkit = cuda.read_toolkit(cuda_home or folders["toolkit"])
        plain = [gpus.Arch(arch.major, arch.minor) for arch in gpus.parse_archs(target.arch)]
        architectures.check_toolkit(plain, toolkit.version, toolkit.architectures())
        words |= {"cuda": toolkit.root(target.platform).as_posix(), "nvcc": toolkit.nvcc.as_posix()}
        versions["cuda"] = toolkit.version
    defines, env = settings(plan, words)
    host = hosts.prepare(target, toolkit, base_env)
    env = {**base_env, **host.env, **env}
    path = [str(Path(fill(folder, words))) for part in plan.parts for folder in part.path]
    env["PATH"] = os.pathsep.join([*path, env.get("PATH", os.defpath)])
    words |= plan.words
    library_dirs = [Path(fill(folder, words)) for part in plan.parts for folder in part.library_dirs]
    library_dirs += [folders[p.name] / name for p in plan.parts if p.linked for name in ("lib", "bin")]
    cupti = None
    if toolkit:
        library_dirs += toolkit.library_dirs(target.platform)
        if target.cupti != "off":
            found = _chosen_cupti(plan) or cuda.find_cupti(toolkit, target.cupti, target.platform)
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


def _chosen_cupti(plan: Plan) -> cuda.Cupti | None:
    """A CUPTI outside the toolkit, named with upstream's own two options."""
    library, include = (plan.requested.get(name) for name in ("CUPTI_LIBRARY_PATH", "CUPTI_INCLUDE_DIR"))
    if library is None and include is None:
        return None
    if not (library and include and Path(library).is_file() and Path(include, "cupti.h").is_file()):
        raise KilnError(
            "CUPTI_LIBRARY_PATH and CUPTI_INCLUDE_DIR do not lead to a library and to cupti.h",
            "Set both to absolute paths, or neither.",
        )
    return cuda.Cupti(Path(library), Path(include))
