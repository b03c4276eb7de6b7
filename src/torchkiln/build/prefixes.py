"""The programs between ccache and a compiler, which run only for an object that the cache does not hold.

They change no byte of an object, and are no part of a command or a cache key.
"""

import os
import platform
import re
import shlex
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from torchkiln.build import compiler_cache, launchers
from torchkiln.build.ninja import cached_value
from torchkiln.build.scripts import nvcc_step, remote
from torchkiln.build.workspace import Workspace
from torchkiln.cache import folders
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.model.context import Context
from torchkiln.toolchain import toolkits

_PINNED = "-conda-linux-gnu-gcc"
_MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=1000:glibc.malloc.top_pad=33554432"
_FOR_GCC = """#!/bin/sh
case "$1" in *-conda-linux-gnu-g++)
  LD_PRELOAD={library} GLIBC_TUNABLES={malloc} exec "$@" --param=ggc-min-heapsize=1000000
esac
exec "$@"
"""
_FOLDER = "nvcc-steps"
_STEPS = ("cudafe++", "cicc", "ptxas")
_PROFILE = "_HERE_ = {home}\n_TARGET_DIR_ = {target}\n{original}\nCICC_PATH = {ours}\nPATH += {ours}:\n"
_FOR_NVCC = """#!/bin/sh
[ "$1" -ef {nvcc} ] || exec {others} "$@"
shift
[ -z "${farm}" ] || for word do
  shift
  case $word in -ccbin=*) export TORCHKILN_HOST_COMPILER="${{word#*=}}"; word=-ccbin={host};; esac
  set -- "$@" "$word"
done
exec {link} "$@"
"""
# With a farm, nvcc calls this for its host compiler.
_FOR_THE_HOST = f"""#!/bin/sh
case " $* " in *" -c "*) exec {remote.LAUNCHER} "$TORCHKILN_HOST_COMPILER" "$@";; esac
exec "$TORCHKILN_HOST_COMPILER" "$@"
"""


def for_gcc(shell: Shell, workspace: Workspace, env: Mapping[str, str]) -> Path | None:
    """Return a launcher that trades memory for time in the pinned GCC: huge pages, and fewer garbage collections.

    None for any other compiler, and in a folder whose name would read as a list to ccache or the loader.
    """
    compiler = cached_value(workspace.build, "CMAKE_C_COMPILER")
    if not compiler.endswith(_PINNED) or re.search(r"[\s:]", str(workspace.root)):
        return None
    library = ""
    # A cross compiler cannot make a library that it could load itself.
    if Path(compiler).name.startswith(f"{platform.machine()}-"):
        library = str(workspace.root / "huge-pages.so")
        with files.replacing(Path(library)) as scratch:
            source = Path(__file__).with_name("huge_pages.c")
            process.run(shell, [compiler, "-O2", "-shared", "-fPIC", "-o", scratch, source], env=env)
    script = _FOR_GCC.format(library=shlex.quote(library), malloc=_MALLOC)
    return files.write_script(workspace.root / "compiler-launcher", script)


def _programs(shell: Shell, nvcc: str, env: Mapping[str, str]) -> tuple[Path, list[Path]] | None:
    """The folder of nvcc's profile, and the programs of its steps, as nvcc itself tells them."""
    told = toolkits.profile(shell, nvcc, env)
    folders = [told.get("CICC_PATH", ""), *told.get("PATH", "").split(":")]
    found = [next((path for one in folders if (path := Path(one, step)).is_file()), None) for step in _STEPS]
    home = Path(told.get("_HERE_", ""))
    if None in found or not (home / "nvcc.profile").is_file():
        return None
    return home, [*filter(None, found), *sorted(Path(told["NVVMIR_LIBRARY_DIR"]).glob("*.bc"))]


def for_nvcc(ctx: Context, workspace: Workspace, env: Mapping[str, str], others: str, nvcc: str = "") -> Path | None:
    """Return a launcher that keeps each of nvcc's steps in the cache, so that an architecture is compiled only once.

    nvcc takes the folders of its programs from the ``nvcc.profile`` beside the name that it was called by. A link to
    it, beside a profile of ours, is the same driver with wrappers for its slow steps.
    `others` is the launcher of every other compiler, or empty. `nvcc` is given for a build that has no CMake cache.

    None without CUDA, on Windows, for an nvcc of unknown layout, and where a folder's name would read as a list.
    """
    folder = workspace.root / _FOLDER
    is_given = bool(nvcc)
    nvcc, ccache = nvcc or cached_value(workspace.build, "CMAKE_CUDA_COMPILER"), launchers.ccache(workspace)
    found = _programs(ctx, nvcc, env) if nvcc and os.name != "nt" else None
    if not found or re.search(r"[\s:$]", f"{folder}{found[0]}"):
        return None
    home, programs = found
    folders.remove_tree(folder)
    original = files.read_text(home / "nvcc.profile")
    # nvcc finds this by looking round its own folder.
    target = toolkits.profile(ctx, nvcc, env).get("_TARGET_DIR_", "")
    spelled = str(home) if is_given else launchers.as_compiles_see(ctx, home)
    profile = _PROFILE.format(home=spelled, target=target, original=original, ours=folder)
    files.write_if_changed(folder / "nvcc.profile", profile)
    (folder / "nvcc").symlink_to(home / "nvcc")
    step = Path(nvcc_step.__file__)
    identity = files.digest([files.sha256(path) for path in (step, *programs)])
    for name, program in zip(_STEPS, programs, strict=False):
        command = (sys.executable, "-I", "-S", step, ccache, identity, program, folder / name)
        files.write_script(folder / name, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    link = shlex.quote(str(folder / "nvcc"))
    host = shlex.quote(str(files.write_script(folder / "host" / "g++", _FOR_THE_HOST)))
    script = _FOR_NVCC.format(nvcc=shlex.quote(nvcc), link=link, others=others, farm=remote.SETTINGS, host=host)
    return files.write_script(folder / "launcher", script)


def nvcc_statistics(workspace: Workspace) -> Counter[str]:
    """The steps' ``hits`` and ``misses`` since `for_nvcc` was called."""
    return compiler_cache.counted(workspace.root / _FOLDER / nvcc_step.STATISTICS)
