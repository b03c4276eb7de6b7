"""Loads its libraries in the order that PyTorch does."""

import ctypes
import os
import sys
from pathlib import Path

_lib = Path(__file__).parent / "lib"
if sys.platform == "win32":
    _dll_folder = os.add_dll_directory(str(_lib))
    for _dll in _lib.glob("*.dll"):  # One that cannot load ends the import, even if nothing links it.
        ctypes.CDLL(str(_dll))
else:
    _suffix = "dylib" if sys.platform == "darwin" else "so"
    ctypes.CDLL(str(_lib / f"libtorch_global_deps.{_suffix}"), mode=ctypes.RTLD_GLOBAL)

from torch import _C, __config__, cuda, version  # noqa: E402

__all__ = ["_C", "__config__", "call", "cuda", "version"]
__version__ = version.__version__
call = _C._call
