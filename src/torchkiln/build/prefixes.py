"""The programs between ccache and a compiler, which run only for an object that the cache does not hold.

They change no byte of an object, and are no part of a command or a cache key.
"""

import platform
import re
import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from torchkiln.build import launchers
from torchkiln.build.ninja import cached_value
from torchkiln.build.workspace import Workspace
from torchkiln.core import files, process
from torchkiln.core.shell import Shell
from torchkiln.model.context import Context
from torchkiln.toolchain.device import DeviceTools, Launching

_PINNED = "-conda-linux-gnu-gcc"
_MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=1000:glibc.malloc.top_pad=33554432"
# Sources in C are too short to gain. The preloaded library is for programs with an allocator of their own.
_FOR_THE_HEAP = """#!/bin/sh
case "$1" in
  *-conda-linux-gnu-gcc) exec "$@";;
  *-conda-linux-gnu-g++) set -- "$@" --param=ggc-min-heapsize=1000000;;
esac
LD_PRELOAD="$LD_PRELOAD "{library} GLIBC_TUNABLES={malloc} exec "$@"
"""


def for_the_heap(shell: Shell, workspace: Workspace, compiler: str, env: Mapping[str, str]) -> Path | None:
    """Return a launcher that trades memory for time: huge pages, and in GCC fewer garbage collections.

    None unless `compiler` is the pinned GCC, and in a folder whose name would read as a list to ccache or the loader.
    """
    if not compiler.endswith(_PINNED) or re.search(r"[\s:]", str(workspace.root)):
        return None
    library = ""
    # A cross compiler cannot make a library that it could load itself.
    if Path(compiler).name.startswith(f"{platform.machine()}-"):
        library = str(workspace.root / "huge-pages.so")
        with files.replacing(Path(library)) as scratch:
            source = Path(__file__).with_name("huge_pages.c")
            process.run(shell, [compiler, "-O2", "-shared", "-fPIC", "-o", scratch, source], env=env)
    script = _FOR_THE_HEAP.format(library=shlex.quote(library), malloc=_MALLOC)
    return files.write_script(workspace.root / "compiler-launcher", script)


def for_gcc(shell: Shell, workspace: Workspace, env: Mapping[str, str]) -> Path | None:
    """Return that launcher for a configured tree."""
    return for_the_heap(shell, workspace, cached_value(workspace.build, "CMAKE_C_COMPILER"), env)


def for_device(
    ctx: Context, tools: DeviceTools, workspace: Workspace, env: Mapping[str, str], others: str, heap: Path | None
) -> Path | None:
    """Return the launcher of the device's compiler. `others` is that of every other compiler, or empty."""
    compiler = cached_value(workspace.build, f"CMAKE_{tools.language}_COMPILER") if tools.language else ""
    if not compiler:
        return None
    spelled = partial(launchers.as_compiles_see, ctx)
    given = Launching(compiler, workspace.root, launchers.ccache(workspace), env, others, spelled, heap)
    return tools.launcher(ctx, given)
