"""The programs that CMake puts before each compiler. They decide what an object is looked up by in the compiler cache.

C and C++ are looked up by their preprocessed code, which an unread macro does not change, and a header that has
appeared does. ccache's direct mode would not see such a header. A device may add to the key of its own objects.
"""

import os
import shlex
import sys
from pathlib import Path

from torchkiln.build.scripts import unchanged
from torchkiln.build.workspace import Workspace
from torchkiln.cache import folders, venvs
from torchkiln.core import files
from torchkiln.model.context import Context
from torchkiln.toolchain.device import DeviceTools
from torchkiln.toolchain.install import Toolchain

_FOLDER = "launchers"
_CHECK = "torchkiln-unchanged"
# Compiles run in ``build``, and reach the pinned toolchains through this link, so the cache's path is in no key.
_TOOLCHAINS = f"../{_FOLDER}/toolchains/"
# Or GCC would resolve that link, for its own headers and for those of ``-isystem``.
_KEEP_THE_LINK = ("-no-canonical-prefixes", "-fno-canonical-system-headers")

# A farm's hosts need the compiler's absolute path.
_LAUNCHER = """#!/bin/sh
real={real} link={link} here={here}
if [ -z "$DISTCC_HOSTS" ] && [ "$link" -ef "$real" ]; then
  more=
  for word do
    shift
    case $word in *"$real"*-conda-linux-gnu-g[c+][c+]) more={keep_the_link};; esac
    case $word in *"$real"*) word=${{word%%"$real"*}}$link${{word#*"$real"}};; esac
    set -- "$@" "$word"
  done
  set -- "$@" $more
  case $CPATH in "$real"*) CPATH=$link${{CPATH#"$real"}};; esac
fi
export {stamp}="$here/started.$$"
for attempt in first second; do
  : >"${stamp}"
  PATH="$PATH:$here" CCACHE_PREFIX="{check} $CCACHE_PREFIX" {command} "$@"
  status=$?
  rm -f "${stamp}"
  [ $status = {changed} ] || exit $status
done
CCACHE_READONLY=1 exec {command} "$@"
"""
_COMPILE_AND_CHECK = """#!/bin/sh
"$@" && exec {check} "$@"
"""


def write_launchers(ctx: Context, toolchain: Toolchain, workspace: Workspace) -> dict[str, list[str]]:
    """The words to put before the compiler of each of CMake's languages."""
    folder = workspace.root / _FOLDER
    folders.remove_tree(folder)
    folder.mkdir(parents=True)
    device, python = toolchain.device, venvs.python_in(workspace.venv).as_posix()
    commands = {}
    for language, identity in toolchain.compilers.items():
        before = device.before_ccache(folder, python) if language == device.language else ()
        commands[language] = [*before, toolchain.tool("ccache").as_posix(), f"compiler_check=string:{identity}"]
    if os.name == "nt":
        return commands
    (folder / "toolchains").symlink_to(_pinned(ctx))
    ccache(workspace).symlink_to(toolchain.tool("ccache"))
    check = shlex.join([sys.executable, "-I", "-S", unchanged.__file__])
    files.write_script(folder / _CHECK, _COMPILE_AND_CHECK.format(check=check))
    return {language: [str(_script(ctx, device, folder, language, command))] for language, command in commands.items()}


def ccache(workspace: Workspace) -> Path:
    return workspace.root / _FOLDER / "ccache"


def as_compiles_see(ctx: Context, path: Path) -> str:
    return str(path).replace(_pinned(ctx), _TOOLCHAINS)


def _pinned(ctx: Context) -> str:
    return f"{ctx.cache_dir}/toolchains/"


def _script(ctx: Context, device: DeviceTools, folder: Path, language: str, command: list[str]) -> Path:
    is_devices = language == device.language
    keep_the_link = device.for_host_compiler(_KEEP_THE_LINK) if is_devices else " ".join(_KEEP_THE_LINK)
    text = _LAUNCHER.format(
        real=shlex.quote(_pinned(ctx)),
        link=_TOOLCHAINS,
        here=shlex.quote(str(folder)),
        keep_the_link=shlex.quote(keep_the_link),
        stamp=unchanged.STAMP,
        check=_CHECK,
        changed=unchanged.CHANGED,
        command=shlex.join(command),
    )
    return files.write_script(folder / f"for-{language}", text)
