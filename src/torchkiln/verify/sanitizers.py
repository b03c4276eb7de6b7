"""The environment in which a torch that was built with a sanitizer can be imported."""

import re
from collections.abc import Mapping
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

_RUNTIME = re.compile(r"lib(clang_rt\.)?[at]san[-.].*")
_LIBRARIES = ("libc10.so", "libtorch_cpu.so")
# The runtime looks for the C++ library's functions as it starts, and Python has not loaded that by then.
_CXX_RUNTIME = "libstdc++.so.6"
# Python itself leaks, so every process would end with a failure.
_NO_LEAKS = "detect_leaks=0"


def _needed(library: Path) -> list[str]:
    """A library that is absent or damaged is for the import to report."""
    try:
        with library.open("rb") as stream:
            dynamic = [one for one in ELFFile(stream).iter_segments() if isinstance(one, DynamicSegment)]
            return [str(vars(tag)["needed"]) for one in dynamic for tag in one.iter_tags("DT_NEEDED")]
    except (OSError, ELFError):
        return []


def environment(package: Path, env: Mapping[str, str]) -> dict[str, str]:
    """`env` with the runtime that the torch in the folder `package` links, which must be the first library loaded."""
    folder = package / "lib"
    needed = [name for library in _LIBRARIES for name in _needed(folder / library)]
    runtimes = list(dict.fromkeys(filter(_RUNTIME.fullmatch, needed)))
    if not runtimes:
        return dict(env)
    # One that is not bundled is found by its name, as the library's own is.
    preloaded = [str(folder / name) if (folder / name).is_file() else name for name in (*runtimes, _CXX_RUNTIME)]
    return {
        **env,
        "LD_PRELOAD": ":".join(filter(None, [*preloaded, env.get("LD_PRELOAD")])),
        "ASAN_OPTIONS": ":".join(filter(None, [_NO_LEAKS, env.get("ASAN_OPTIONS")])),
    }
