"""The probe of an installed extension, such as torchvision."""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
import traceback
from typing import Any

import torch
from probe_support import Settings, Wrong, require


def _loader_error(library: str) -> str:
    try:
        ctypes.CDLL(library)
    except OSError as problem:
        return str(problem) if library in str(problem) else f"{library}: {problem}"
    return ""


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
    tried = list(opened) or ([] if failure else sorted(own))
    if failure := next(filter(None, map(_loader_error, tried)), failure):
        raise Wrong(f"{settings['name']} {settings['version']} does not load with torch {torch.__version__}: {failure}")
    used = _USES[settings["name"]]() if settings["name"] in _USES else []
    return ", ".join([f"{settings['name']} {settings['version']} loads", *used])


def _torchvision() -> list[str]:
    vision = importlib.import_module("torchvision")
    used = []
    # A CPU build of torchvision is a fair partner for any torch.
    devices = ["cpu", "cuda"] if torch.cuda.is_available() and torch.ops.torchvision._cuda_version() > 0 else ["cpu"]
    for device in devices:
        boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
        kept = vision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7], device=device), 0.5).tolist()
        require(kept == [0, 2], f"nms on {device} kept the boxes {kept}")
        used.append(f"nms on {device}")
    image = torch.arange(64, 128, dtype=torch.uint8).reshape(8, 8).expand(3, 8, 8).contiguous()
    for codec in ("jpeg", "png"):
        try:
            decoded = getattr(vision.io, f"decode_{codec}")(getattr(vision.io, f"encode_{codec}")(image))
        except RuntimeError as problem:
            if "not compiled with" not in str(problem):
                raise
            used.append(f"built without {codec.upper()}")
        else:
            require((decoded.int() - image).abs().max() < 8, f"an image does not survive {codec.upper()}")
            used.append(codec.upper())
    return used


def _torchaudio() -> list[str]:
    audio = importlib.import_module("torchaudio")
    echo = audio.functional.lfilter(torch.tensor([1.0, 0, 0]), torch.tensor([1.0, -0.5]), torch.tensor([1.0, 0]))
    require(echo.tolist() == [1, 0.5, 0.25], f"lfilter gave {echo}")
    return ["lfilter"]


_USES = {"torchvision": _torchvision, "torchaudio": _torchaudio}
