"""The program between ccache and nvcc. It keeps each step in the cache, so an architecture is compiled only once.

nvcc takes the folders of its programs from the ``nvcc.profile`` beside the name that it was called by. A link to it,
beside a profile of ours, is the same driver with wrappers for its slow steps.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from torchkiln.cache import folders
from torchkiln.core import files
from torchkiln.core.shell import Shell
from torchkiln.devices.cuda import toolkits
from torchkiln.devices.cuda.scripts import nvcc_step
from torchkiln.toolchain.device import Launching

_FOLDER = "nvcc-steps"
_STEPS = ("cudafe++", "cicc", "ptxas")
_PROFILE = "_HERE_ = {home}\n_TARGET_DIR_ = {target}\n{original}\nCICC_PATH = {ours}\nPATH += {ours}:\n"
_FOR_NVCC = """#!/bin/sh
[ "$1" -ef {nvcc} ] || exec {others} "$@"
shift
[ -z "${farm}"{heap} ] || for word do
  shift
  case $word in -ccbin=*) export TORCHKILN_HOST_COMPILER="${{word#*=}}"; word=-ccbin={host};; esac
  set -- "$@" "$word"
done
exec {heap} {link} "$@"
"""
# nvcc calls this for its host compiler, where that has a launcher: a farm's, or the one for the heap.
_FOR_THE_HOST = """#!/bin/sh
case " $* " in *" -c "*) exec {launcher} "$TORCHKILN_HOST_COMPILER" "$@";; esac
exec "$TORCHKILN_HOST_COMPILER" "$@"
"""


def _programs(shell: Shell, nvcc: str, env: Mapping[str, str]) -> tuple[Path, list[Path]] | None:
    """The folder of nvcc's profile, and the programs of its steps, as nvcc itself tells them."""
    told = toolkits.profile(shell, nvcc, env)
    path = f"{told.get('CICC_PATH', '')}:{told.get('PATH', '')}"
    found = [Path(program) for step in _STEPS if (program := shutil.which(step, path=path))]
    home = Path(told.get("_HERE_", ""))
    if len(found) < len(_STEPS) or not (home / "nvcc.profile").is_file():
        return None
    return home, [*found, *sorted(Path(told["NVVMIR_LIBRARY_DIR"]).glob("*.bc"))]


def launcher(shell: Shell, given: Launching) -> Path | None:
    """None on Windows, for an nvcc of unknown layout, and where a folder's name would read as a list."""
    folder, nvcc = given.root / _FOLDER, given.compiler
    found = _programs(shell, nvcc, given.env) if os.name != "nt" else None
    if not found or re.search(r"[\s:$]", f"{folder}{found[0]}"):
        return None
    home, programs = found
    folders.remove_tree(folder)
    original = files.read_text(home / "nvcc.profile")
    # nvcc finds this by looking round its own folder.
    target = toolkits.profile(shell, nvcc, given.env).get("_TARGET_DIR_", "")
    profile = _PROFILE.format(home=given.spelled(home), target=target, original=original, ours=folder)
    files.write_if_changed(folder / "nvcc.profile", profile)
    (folder / "nvcc").symlink_to(home / "nvcc")
    step = Path(nvcc_step.__file__)
    identity = files.digest([files.sha256(path) for path in (step, *programs)])
    for name, program in zip(_STEPS, programs, strict=False):
        command = (sys.executable, "-I", "-S", step, given.ccache, identity, program, folder / name)
        files.write_script(folder / name, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    return _write_launcher(folder, given)


def _write_launcher(folder: Path, given: Launching) -> Path:
    heap = shlex.quote(str(given.heap)) if given.heap else ""
    host = files.write_script(folder / "host" / "g++", _FOR_THE_HOST.format(launcher=heap or nvcc_step.REMOTE))
    script = _FOR_NVCC.format(
        nvcc=shlex.quote(given.compiler),
        others=given.others,
        farm=nvcc_step.FARM,
        host=shlex.quote(str(host)),
        heap=heap,
        link=shlex.quote(str(folder / "nvcc")),
    )
    return files.write_script(folder / "launcher", script)


def log(root: Path) -> Path:
    """It starts anew with each `launcher`."""
    return root / _FOLDER / nvcc_step.STATISTICS
