"""Environments as a user makes them, with uv."""

import os
import sys

from support.running import run_program
from uv import find_uv_bin

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def uv(*words, **options):
    return run_program([find_uv_bin(), "--quiet", *words], **options)


def create(folder, *packages, python=sys.executable):
    """Make an environment with `packages` and their requirements, and return its interpreter."""
    uv("venv", "--no-project", "--clear", "--python", python, folder)
    interpreter = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if packages:
        install(interpreter, *packages)
    return interpreter


def install(python, *words):
    uv("pip", "install", "--python", python, *words)
