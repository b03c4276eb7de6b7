"""The probe of an installed extension, such as torchvision."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import sys
import traceback
from collections import Counter
from typing import Any

import torch
from probe_support import Settings, Wrong, require

_TOLERANCE = 0.01


def _loader_error(library: str) -> str:
    try:
        ctypes.CDLL(library)
    except OSError as problem:
        return str(problem) if library in str(problem) else f"{library}: {problem}"
    return ""


def _without_variants(libraries: set[str]) -> list[str]:
    """Names that differ only in their numbers are for different releases, and the package chooses among them."""
    kinds = Counter(re.sub(r"\d+", "", library) for library in libraries)
    return sorted(library for library in libraries if kinds[re.sub(r"\d+", "", library)] == 1)


def imports(settings: Settings) -> str:
    """Packages catch the loader's error and fail later, in other words. So what they opened is opened again."""
    own = {os.path.realpath(library) for library in settings["libraries"]}
    opened: dict[str, None] = {}

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        name = arguments[0] if event == "ctypes.dlopen" else arguments[1] if event == "import" else None
        if name and (path := os.path.realpath(os.fsdecode(name))) in own:
            opened[path] = None

    sys.addaudithook(watch)
    failure = ""
    try:
        for module in settings["modules"]:
            importlib.import_module(module)
    except Exception as problem:
        traceback.print_exc()
        failure = f"{type(problem).__name__}: {problem}"
    # A package that loads nothing until it is used would otherwise pass whatever it was built for.
    tried = list(opened) or ([] if failure else _without_variants(own))
    if failure := next(filter(None, map(_loader_error, tried)), failure):
        raise Wrong(f"{settings['name']} {settings['version']} does not load with torch {torch.__version__}: {failure}")
    return ", ".join([f"{settings['name']} {settings['version']} loads", *_use(settings)])


def _use(settings: Settings) -> list[str]:
    """Run the probe of a known extension, and say what it tried."""
    if not settings["probe"]:
        return []
    if settings["needs_cuda"] and not torch.cuda.is_available():
        return ["kernels not run for want of a GPU"]
    used: list[str] = []

    def agree(what: str, got: torch.Tensor, plain: torch.Tensor) -> None:
        """The kernels compute in half precision, or with fast mathematics."""
        error = ((got.float() - plain.float()).norm() / plain.float().norm()).item()
        require(error < _TOLERANCE, f"{what} differs from its plain reference by {error:.1%}")
        used.append(what)

    torch.manual_seed(0)
    code = compile(settings["probe"], f"the probe of {settings['name']}", "exec")
    exec(code, {"torch": torch, "require": require, "agree": agree, "used": used})
    return used
