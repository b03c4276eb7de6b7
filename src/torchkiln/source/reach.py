"""Patches that cannot reach a build: its source lacks their project, or it never reads their file."""

import posixpath
import re
import tomllib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from torchkiln.errors import UsageError
from torchkiln.model.context import Context
from torchkiln.source import submodules
from torchkiln.source.diffs import Patch
from torchkiln.source.origin import Origin
from torchkiln.source.patching import Conflict, Overlay

_SCIKIT_BUILD = "scikit_build_core.build"
_PROJECT_FILE = "pyproject.toml"
_THIRD_PARTY = "third_party"
_NO_CODE = re.compile(r"\..*|(README|LICEN[CS]E|COPYING).*", re.IGNORECASE)
_READ_BY_SETUPTOOLS = ("setup.py", "setup.cfg", "MANIFEST.in")
# With these setup.py configures and compiles. torchkiln has done both before any back end packages.
_DRIVERS_OF_CMAKE = ("tools/build_pytorch_libs.py", "tools/setup_helpers/cmake.py")


def apply(ctx: Context, overlay: Overlay, patch: Patch, origin: Origin) -> str:
    """As `Overlay.apply`. A patch whose project is not upstream's copy is not said to be out of date."""
    try:
        return overlay.apply(patch)
    except Conflict as conflict:
        project = _lacking_project(ctx, origin, conflict.path)
        if project is None:
            raise
        if origin.kind == "mirror":
            cause = f"the mirror lacks {project}, or has it prebuilt or at another version"
            selector = "source=submodule,path"
        else:
            cause, selector = f"this source has no {project}", "source=submodule"
        remedy = f"Build with --source submodule, or add {selector} to the patch's line in the series."
        if origin.kind == "submodule":
            remedy = "Check that submodule out, or take the patch out of the series if this release no longer has it."
        raise Conflict(f"{conflict.message}; {cause}", remedy, conflict.path) from None


def _lacking_project(ctx: Context, origin: Origin, path: str | None) -> str | None:
    """The outermost third-party project around `path` whose code, as upstream pins it, is not in the tree."""
    parts = PurePosixPath(path or "").parts
    if len(parts) < 3 or parts[0] != _THIRD_PARTY:
        return None
    known = [f"{_THIRD_PARTY}/{pattern}" for pattern in submodules.table().needs]
    declared = {submodule.path for submodule in submodules.declared(ctx, origin.path)}
    for depth in range(2, len(parts)):
        folder = "/".join(parts[:depth])
        is_known = any(fnmatchcase(folder, one) and one.count("/") == depth - 1 for one in known)
        if origin.kind == "mirror" and is_known:
            return folder
        is_project = parts[depth - 2] == _THIRD_PARTY or is_known or folder in declared
        if is_project and _has_no_code(origin.path / folder):
            return folder
    return None


def _has_no_code(folder: Path) -> bool:
    return all(_NO_CODE.fullmatch(entry.name) for entry in folder.glob("*"))


def _project_file(overlay: Overlay) -> dict[str, Any]:
    content = overlay.read(_PROJECT_FILE)
    try:
        return tomllib.loads(content.text if content else "")
    except tomllib.TOMLDecodeError as problem:
        message = f"{_PROJECT_FILE} of {overlay.root} is not valid TOML: {problem}"
        raise UsageError(message, "Correct it, or the patch that changes it.") from problem


def uses_scikit_build(overlay: Overlay) -> bool:
    system = _project_file(overlay).get("build-system")
    return isinstance(system, dict) and system.get("build-backend") == _SCIKIT_BUILD


def unread(overlay: Overlay, patches: Sequence[Patch]) -> Iterator[tuple[str, str]]:
    """Each patch that changes a file in vain, with a warning. `overlay` holds the whole series."""
    reasons = dict.fromkeys(
        _DRIVERS_OF_CMAKE, "torchkiln runs CMake itself. Give options with --set or the target's flags"
    )
    if uses_scikit_build(overlay):
        places = " and ".join([_PROJECT_FILE, *_metadata_providers(overlay)])
        reasons |= dict.fromkeys(
            _READ_BY_SETUPTOOLS,
            f"scikit-build-core makes this wheel. Its metadata and requirements are in {places}, "
            "and its files are those that CMake installs",
        )
    for patch in patches:
        for path in dict.fromkeys(patch.paths):
            if path in reasons and overlay.read(path):
                yield patch.name, f"{patch.name} changes {path}, which has no effect, as {reasons[path]}"


def _metadata_providers(overlay: Overlay) -> list[str]:
    """The tree's own modules that ``[[tool.dynamic-metadata]]`` names."""
    found = []
    match _project_file(overlay):
        case {"tool": {"dynamic-metadata": list(entries)}}:
            for entry in entries:
                match entry:
                    case {"provider": {"path": str(folder), "module": str(module)}}:
                        found.append(posixpath.join(folder, f"{module.replace('.', '/')}.py"))
    return found
