"""The programs that an extension's build takes for its compilers. See ``scripts/extension_compiler.py``."""

import json
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from torchkiln.build import backends, launchers, prefixes
from torchkiln.build.scripts import extension_compiler
from torchkiln.build.workspace import Workspace
from torchkiln.core import files
from torchkiln.core.units import Shard
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.toolchain.device import Kit, Launching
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

    def held(language: str) -> list[str]:
        return [sys.executable, "-I", "-S", extension_compiler.__file__, str(described), language]

    def cached(language: str) -> list[str]:
        return [str(chain.tool("ccache")), f"compiler_check=string:{chain.compilers[language]}"]

    for variable, language, name in (("CC", "C", "cc"), ("CXX", "CXX", "c++")):
        compiler = Path(chain.defines.get(f"CMAKE_{language}_COMPILER", name))
        compilers[language] = {"program": str(compiler), "launcher": [*cached(language), *_BY_CODE]}
        # torch runs $CXX as one word, and tells its kind by its name.
        script = f'#!/bin/sh\nexec {shlex.join(held(language))} "$@"\n'
        env[variable] = str(files.write_script(folder / compiler.name, script))
    settings: dict[str, object] = {
        "compilers": compilers,
        "standard": _standard(torch),
        "links": _links(folder, {"torch": torch / "include", "python": backends.include_dir(ctx, python)[0]}),
        "left_to_others": left_to_others(workspace.source, shard),
        "nothing": str(folder / "nothing"),
    }
    for suffix in extension_compiler.SUFFIXES:
        files.write_if_changed(folder / f"nothing{suffix}", "")
    if target.platform.system == "linux":
        env |= {"LDSHARED": shlex.join([env["CC"], "-shared"]), "LDCXXSHARED": shlex.join([env["CXX"], "-shared"])}
    device, kit = chain.device, chain.kit
    if kit and device.language:
        launcher = [*device.before_ccache(folder, sys.executable), *cached(device.language)]
        compilers[device.language] = {"program": str(kit.compiler), "launcher": launcher}
        host = chain.defines.get(f"CMAKE_{device.language}_HOST_COMPILER", str(compilers["CXX"]["program"]))
        steps = _with_steps(ctx, chain, workspace, kit)
        env |= device.extension_compiler(kit, target, folder, held(device.language), host, steps)
    files.write_if_changed(described, json.dumps(settings))
    return env


def _with_steps(ctx: Context, chain: Toolchain, workspace: Workspace, kit: Kit) -> dict[str, str]:
    link = launchers.ccache(workspace)
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(chain.tool("ccache"))
    heap = prefixes.for_the_heap(ctx, workspace, chain.defines.get("CMAKE_C_COMPILER", ""), chain.env)
    launcher = chain.device.launcher(ctx, Launching(str(kit.compiler), workspace.root, link, chain.env, heap=heap))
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


def left_to_others(tree: Path, shard: Shard | None) -> list[str]:
    """A build script tells no one what it will compile, so a shard runs it whole, with these sources as empty files.

    Neighbours cost about the same, and go to the shards in turn.
    """
    if shard is None:
        return []
    sources = sorted(path for path in tree.resolve().rglob("*") if path.suffix in extension_compiler.SUFFIXES)
    return [str(path) for number, path in enumerate(sources) if number % shard.total != shard.number - 1]
