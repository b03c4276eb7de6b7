"""A launcher that trades memory for time in the pinned GCC: huge pages, and fewer garbage collections.

It changes no byte of an object, so it stands behind ccache, where it is no part of a command or a cache key.
"""

import platform
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from torchkiln.build.ninja import cached_value
from torchkiln.build.workspace import Workspace
from torchkiln.core import files, process

_PINNED = "-conda-linux-gnu-gcc"
_MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=1000:glibc.malloc.top_pad=33554432"
_SCRIPT = """#!/bin/sh
case "$1" in *-conda-linux-gnu-g++)
  LD_PRELOAD={library} GLIBC_TUNABLES={malloc} exec "$@" --param=ggc-min-heapsize=1000000
esac
exec "$@"
"""


def launcher(workspace: Workspace, env: Mapping[str, str]) -> Path | None:
    """None for any other compiler, and in a folder whose name would read as a list to ccache or the loader."""
    compiler = cached_value(workspace.build, "CMAKE_C_COMPILER")
    if not compiler.endswith(_PINNED) or re.search(r"[\s:]", str(workspace.root)):
        return None
    library = ""
    # A cross compiler cannot make a library that it could load itself.
    if Path(compiler).name.startswith(f"{platform.machine()}-"):
        library = str(workspace.root / "huge-pages.so")
        with files.replacing(Path(library)) as scratch:
            source = Path(__file__).with_name("huge_pages.c")
            process.run([compiler, "-O2", "-shared", "-fPIC", "-o", scratch, source], env=env)
    script = _SCRIPT.format(library=shlex.quote(library), malloc=_MALLOC)
    return files._write_script(workspace.root / "compiler-launcher", script)
