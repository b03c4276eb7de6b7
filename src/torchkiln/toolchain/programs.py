"""The machine's own CMake, ninja, ccache and the like, for a toolchain that downloads none."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from torchkiln.core import process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model import releases
from torchkiln.model.toolchains import tables
from torchkiln.model.versions import version_of

_OLDER_CCACHE = """#!/bin/sh
# This ccache takes settings only from its environment.
while :; do
  case $1 in
    compiler_check=*) export CCACHE_COMPILERCHECK="${{1#*=}}";;
    compiler_type=*) export CCACHE_COMPILERTYPE="${{1#*=}}";;
    stats_log=*) export CCACHE_STATSLOG="${{1#*=}}";;
    direct_mode=true) unset CCACHE_NODIRECT;;
    direct_mode=false) export CCACHE_NODIRECT=1;;
    depend_mode=true) export CCACHE_DEPEND=1;;
    depend_mode=false) unset CCACHE_DEPEND;;
    disable=true) export CCACHE_DISABLE=1;;
    *) exec {program} "$@";;
  esac
  shift
done
"""
_OLDER_NINJA = r"""#!/bin/sh
# This ninja has no -E, and always quotes the inputs for a shell.
[ "$1 $2 $3" = "-t inputs -E" ] || exec {program} "$@"
shift 3
listed=$({program} -t inputs "$@") || exit
printf '%s\n' "$listed" | sed "s/^'\(.*\)'\$/\1/; s/'\\\\''/'/g"
"""
# The first version that needs no script, and the script.
_ADAPTERS = {"ccache": ("4.8", _OLDER_CCACHE), "ninja": ("1.13", _OLDER_NINJA)}


def find(shell: Shell, name: str, release: str, env: Mapping[str, str]) -> tuple[Path, str]:
    """The program on the build's PATH, and its version, which must suit `release`."""
    row = tables().programs[name]
    oldest = row.oldest
    if name == "cmake":
        oldest = max(oldest, releases.release(release).row.tools.cmake, key=version_of)
    wanted = f"{name} {oldest} or later" + (f", before {row.below}" if row.below else "")
    remedy = f"Install {wanted}. Debian's package is {row.debian}."
    found = shutil.which(name, path=env.get("PATH", os.defpath))
    if found is None:
        raise KilnError(f"there is no program {name} on PATH", remedy)
    said = process.run(shell, [found, "--version"], env=env, timeout=300, remedy=remedy).stdout
    stated = re.search(r"\d+(\.\d+)+", said)
    if stated is None:
        raise KilnError(f"{found} does not state its version", remedy)
    version = stated[0]
    if version_of(version) < version_of(oldest) or (row.below and version_of(version) >= version_of(row.below)):
        raise KilnError(f"{found} is {version}, and the build needs {wanted}", remedy)
    return Path(found).absolute(), version


def adapter(name: str, path: Path, version: str) -> str | None:
    """A script to call in place of a program that does not take the arguments of the pinned one."""
    since, script = _ADAPTERS.get(name, ("0", ""))
    return script.format(program=shlex.quote(str(path))) if version_of(version) < version_of(since) else None
