"""Files that stand in for absent submodules, where upstream's build looks even for those that it does not read."""

import re
import tomllib
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from torchkiln.model.context import Context
from torchkiln.source import submodules
from torchkiln.source.patching import Changes, Content, Overlay

# From 2.13 on this script stops CMake unless each submodule holds one of the markers.
_CHECK = "cmake/PreBuildSteps.cmake"
_MARKERS = ("CMakeLists.txt", "Makefile", "setup.py", "LICENSE", "LICENSE.md", "LICENSE.txt")
_WITH_NO_LIST = tuple(f"third_party/{name}" for name in ("gloo", "cpuinfo", "onnx", "fbgemm", "cutlass"))
_ALSO_CHECKED = "third_party/fbgemm/external/asmjit/CMakeLists.txt"
_TEXT = Content(b"# This build does not read the project that belongs here.\n")


def for_tree(ctx: Context, overlay: Overlay, names: Collection[str]) -> Changes:
    """`names` are the files of the build's copy."""
    return dict.fromkeys((*_markers(ctx, overlay, names), *_licences(overlay, names)), _TEXT)


def _markers(ctx: Context, overlay: Overlay, names: Collection[str]) -> Iterator[str]:
    if _CHECK not in names:
        return
    listed = [one.path for one in submodules.declared(ctx, overlay.root) if not one.parent]
    paths = listed if ".gitmodules" in names else _WITH_NO_LIST
    for path in paths:
        if not any(f"{path}/{marker}" in names for marker in _MARKERS) and path not in names:
            yield f"{path}/Makefile"  # No CMake code and no search for licences takes this for the project.
    if _ALSO_CHECKED not in names and not any(parent.as_posix() in names for parent in Path(_ALSO_CHECKED).parents):
        yield _ALSO_CHECKED


def _licences(overlay: Overlay, names: Collection[str]) -> Iterator[str]:
    """The back end refuses a pattern that matches nothing. Repair takes these files out of the wheel again."""
    content = overlay.read("pyproject.toml")
    patterns = tomllib.loads(content.text if content else "").get("project", {}).get("license-files", [])
    for pattern in (one for one in patterns if one.startswith("third_party/")):
        if not any(fnmatchcase(name, pattern.replace("**/", "*")) for name in names):
            yield re.sub(r"\*+(?=/)", "absent", pattern).replace("*", "")
