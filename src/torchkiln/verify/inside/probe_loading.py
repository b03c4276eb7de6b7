"""Probes of ``import torch``."""

from __future__ import annotations

import faulthandler
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path

from probe_support import NotRun, Settings, loaded_libraries, require, run

_HEAD_START_SECONDS = 5
_OPENMP = re.compile(r"(libgomp|libomp(140)?|libiomp5(md)?|vcomp\d+)[.-]", re.IGNORECASE)
_CUDA = re.compile(r"(lib(?:cu(?!da\.|rl|ps)|nv(?!idia)|nccl)\w*\.so\.\d+)")


def _import_behind(names: set[str], settings: Settings) -> None:
    """Import in a new process, with useless files under `names` first on the library path."""
    folder = Path("decoys").absolute()
    folder.mkdir()
    for name in names:
        (folder / name).write_bytes(b"not a library")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    # That process gives up before this one does, so that the stacks shown are its own.
    faulthandler.dump_traceback_later(settings["timeout"] + _HEAD_START_SECONDS, exit=True)
    watch = f"import faulthandler as f; f.enable(); f.dump_traceback_later({settings['timeout']}, exit=True)"
    command = [os.environ["TORCHKILN_PYTHON"], "-c", f"{watch}; import torch"]
    run(command, {**os.environ, "LD_LIBRARY_PATH": path}, "import torch")


def without_driver(settings: Settings) -> str:
    if sys.platform == "linux":
        _import_behind({"libcuda.so.1", "libcuda.so"}, settings)
    import torch

    drivers = [path for path in loaded_libraries() if path.name.lower() == "nvcuda.dll"]
    if drivers:
        raise NotRun(f"torch imports, but {drivers[0]} cannot be hidden on Windows")
    strays = [path for path in loaded_libraries() if path.is_relative_to(settings["builds"])]
    require(not strays, f"it loads libraries of the build: {', '.join(map(str, strays))}")
    return f"torch {torch.__version__}"


def with_decoys(settings: Settings) -> str:
    if not settings["cuda"] or sys.platform != "linux":
        raise NotRun("not a CUDA build for Linux")
    importlib.import_module("torch")
    names = {match[1] for path in loaded_libraries() if (match := _CUDA.match(path.name))}
    if not names:
        raise NotRun("the import loads no CUDA library")
    _import_behind(names, settings)
    return f"none of {len(names)} decoys was taken"


def _one_openmp(*order: str) -> str:
    if not importlib.util.find_spec("numpy"):
        raise NotRun("NumPy is not installed")
    for name in order:
        module = importlib.import_module(name)
        square = module.ones((300, 300))
        require((square @ square).sum() == 300**3, f"{name} multiplies wrongly")
    runtimes = sorted({str(path.resolve()) for path in loaded_libraries() if _OPENMP.match(path.name)})
    require(len(runtimes) < 2, f"more than one OpenMP runtime is mapped: {', '.join(runtimes)}")
    return Path(runtimes[0]).name if runtimes else "no OpenMP runtime is mapped"


def before_numpy(settings: Settings) -> str:
    return _one_openmp("torch", "numpy")


def after_numpy(settings: Settings) -> str:
    return _one_openmp("numpy", "torch")
