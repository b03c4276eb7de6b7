"""The programs that an extension's build takes for its compilers. See ``scripts/extension_compiler.py``."""

import json
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from torchkiln.build import backends, launchers, prefixes
from torchkiln.build.scripts import extension_compiler, nvcc_lookup
from torchkiln.build.workspace import Workspace
from torchkiln.core import files
from torchkiln.core.units import Shard
from torchkiln.devices import backends as devices
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.toolchain import toolkits
from torchkiln.toolchain.install import Toolchain

FOLDER = "tools"
# The preprocessor always runs, so a header that has appeared is found, and each one that is read is noted.
_BY_CODE = ("direct_mode=false", "depend_mode=false")


def write(
    ctx: Context, chain: Toolchain, target: Target, workspace: Workspace, python: Path, torch: Path, shard: Shard | None
) -> dict[str, str]:
    """Write them, and return the variables that name them. `torch` is the folder of that package."""
    folder, env, compilers = workspace.root / FOLDER, {}, {}
    described = folder / "compilers.json"

    def wrapper(path: Path, kind: str) -> str:
        command = [sys.executable, "-I", "-S", extension_compiler.__file__, str(described), kind]
        return str(files.write_script(path, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))

    def cached(language: str) -> list[str]:
        return [str(chain.tool("ccache")), f"compiler_check=string:{chain.compilers[language]}"]

    for variable, language, name in (("CC", "C", "cc"), ("CXX", "CXX", "c++")):
        compiler = Path(chain.defines.get(f"CMAKE_{language}_COMPILER", name))
        compilers[language] = {"program": str(compiler), "launcher": [*cached(language), *_BY_CODE]}
        # torch runs $CXX as one word, and tells its kind by its name.
        env[variable] = wrapper(folder / compiler.name, language)
    settings: dict[str, object] = {
        "compilers": compilers,
        "standard": _standard(torch),
        "links": _links(folder, {"torch": torch / "include", "python": backends.include_dir(ctx, python)[0]}),
        "left_to_others": _left_to_others(workspace.source, shard),
        "nothing": str(folder / "nothing"),
    }
    for suffix in extension_compiler.SUFFIXES:
        files.write_if_changed(folder / f"nothing{suffix}", "")
    if target.platform.system == "linux":
        env |= {"LDSHARED": shlex.join([env["CC"], "-shared"]), "LDCXXSHARED": shlex.join([env["CXX"], "-shared"])}
    if target.backend == "cuda":
        toolkit, lookup = toolkits.read_toolkit(ctx, chain.folders["cuda"]), folder / "nvcc_lookup.py"
        files.write_if_changed(lookup, Path(nvcc_lookup.__file__).read_bytes())
        launcher = [sys.executable, "-I", "-S", str(lookup), *cached("CUDA")]
        compilers[extension_compiler.NVCC] = {"program": str(toolkit.nvcc), "launcher": launcher}
        env["CUDACXX"] = wrapper(folder / "cuda" / "bin" / "nvcc", extension_compiler.NVCC)
        env["CUDA_HOME"] = str(_cuda_home(toolkit.root(target.platform), folder / "cuda"))
        settings["architectures"] = devices.of(target).compiler_options(target)
        host = chain.defines.get("CMAKE_CUDA_HOST_COMPILER", compilers["CXX"]["program"])
        settings["host_compiler"] = [f"-ccbin={host}"]
        settings["nvcc_environment"] = _with_steps(ctx, chain, workspace, toolkit)
    files.write_if_changed(described, json.dumps(settings))
    return env


def _with_steps(ctx: Context, chain: Toolchain, workspace: Workspace, toolkit: toolkits.Toolkit) -> dict[str, str]:
    link = launchers.ccache(workspace)
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(chain.tool("ccache"))
    launcher = prefixes.for_nvcc(ctx, workspace, chain.env, "", nvcc=str(toolkit.nvcc))
    return {"CCACHE_PREFIX": str(launcher)} if launcher else {}


def _standard(torch: Path) -> int:
    """The C++ that torch's headers need. Extensions name the one that was current when they were written."""
    stated = re.search(r"CXX_STANDARD (\d+)", files.text_to_search(torch / "share/cmake/Torch/TorchConfig.cmake"))
    return int(stated[1]) if stated else 0


def _links(folder: Path, headers: Mapping[str, Path]) -> dict[str, str]:
    """Through these, a command is the same for every Python and environment, and finds their objects in the cache."""
    for name, real in headers.items():
        (folder / name).symlink_to(real)
    return {str(real): str(folder / name) for name, real in headers.items()}


def _left_to_others(tree: Path, shard: Shard | None) -> list[str]:
    """A build script tells no one what it will compile, so a shard runs it whole, with these sources as empty files.

    Neighbours cost about the same, and go to the shards in turn.
    """
    if shard is None:
        return []
    sources = sorted(path for path in tree.resolve().rglob("*") if path.suffix in extension_compiler.SUFFIXES)
    return [str(path) for number, path in enumerate(sources) if number % shard.total != shard.number - 1]


def _cuda_home(root: Path, folder: Path) -> Path:
    """A toolkit as NVIDIA lays it out, which conda does not, with our nvcc."""
    for path in (*root.iterdir(), *root.glob("bin/*")):
        if not (link := folder / path.relative_to(root)).exists():
            link.symlink_to(path)
    for name, other in (("lib64", "lib"), ("lib", "lib64")):
        if not (folder / name).exists():
            (folder / name).symlink_to(root / other)
    return folder
