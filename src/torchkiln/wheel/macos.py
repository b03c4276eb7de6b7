"""Repair a macOS wheel, from any host: bundled libraries, relative install names and one deployment target.

LLVM's tool signs each edited file again, ad hoc, as Apple silicon demands.
"""

import os
import shutil
import struct
from collections.abc import Mapping
from pathlib import Path

from macholib.mach_o import LC_DYSYMTAB
from macholib.MachO import MachO

from torchkiln.cache import conda
from torchkiln.core import console, files, process
from torchkiln.errors import KilnError
from torchkiln.inspect.binaries import read_binary
from torchkiln.inspect.facts import Binary
from torchkiln.model.context import Context
from torchkiln.model.versions import version_of
from torchkiln.wheel.archive import Wheel
from torchkiln.wheel.bundling import Contents, dependencies, file_name
from torchkiln.wheel.elf import origin_paths
from torchkiln.wheel.spec import RepairSpec, tables

TOOL = "llvm-tools", ("llvm-tools=19",)
_HEADER_BYTES = 32
# Where LC_DYSYMTAB has the offset and the number of the indirect symbols, and an entry that names no symbol.
_INDIRECT_FIELDS = 56
_NO_SYMBOL = struct.pack("<I", 0xC0000000)
_SYSTEM_FOLDERS = ("/usr/lib/", "/System/Library/")
_MACHINE_TAGS = {"aarch64": "arm64", "x86_64": "x86_64"}


def _install_name_tool(ctx: Context) -> str:
    prefix = conda.ensure(ctx, *TOOL).path
    found = (shutil.which("llvm-install-name-tool", path=prefix / folder) for folder in ("bin", "Library/bin"))
    return next(filter(None, found))


def _run_tool(ctx: Context, path: Path, words: list[str]) -> None:
    _even_out_indirect_symbols(path)
    process.run(ctx, [_install_name_tool(ctx), *words, path])


def _even_out_indirect_symbols(path: Path) -> None:
    """The tool puts the string table right after these 4-byte entries, and dyld wants it at a multiple of 8.

    So an odd table gets one more entry, which nothing uses. It is put at the file's end, and the tool moves it back.
    """
    headers = MachO(path, allow_unknown_load_commands=True).headers
    if len(headers) > 1:
        raise KilnError(f"{path.name} holds code for several processors", "Build it for arm64 alone.")
    position = _HEADER_BYTES
    for load, command, _ in headers[0].commands:
        if load.cmd == LC_DYSYMTAB and command.nindirectsyms % 2:
            with path.open("r+b") as stream:
                stream.seek(command.indirectsymoff)
                table = stream.read(4 * command.nindirectsyms) + _NO_SYMBOL
                start = -(-stream.seek(0, os.SEEK_END) // 8) * 8
                stream.seek(start)
                stream.write(table)
                stream.seek(position + _INDIRECT_FIELDS)
                stream.write(struct.pack("<II", start, command.nindirectsyms + 1))
        position += load.cmdsize


def edit_binary(
    ctx: Context,
    path: Path,
    binary: Binary,
    *,
    install_name: str | None,
    needed: Mapping[str, str],
    rpath: tuple[str, ...],
) -> None:
    """Set the install name, rename dependencies and replace the search paths."""
    # dyld refuses a search path that is given twice, as upstream's build gives one. The tool takes each once a run.
    while repeated := [entry for entry in binary.rpath if binary.rpath.count(entry) > 1]:
        _run_tool(ctx, path, ["-delete_rpath", repeated[0]])
        shorter = read_binary(path)
        assert shorter is not None
        binary = shorter
    words = ["-id", install_name] if install_name and install_name != binary.soname else []
    for old, new in needed.items():
        words += ["-change", old, new] if old != new else []
    for stale in (entry for entry in binary.rpath if entry not in rpath):
        words += ["-delete_rpath", stale]
    for fresh in (entry for entry in rpath if entry not in binary.rpath):
        words += ["-add_rpath", fresh]
    if not words:
        return
    room = [header.low_offset for header in MachO(path, allow_unknown_load_commands=True).headers]
    _run_tool(ctx, path, words)
    # The tool does not notice when the load commands grow into the code.
    if any(size > limit for size, limit in zip(_command_bytes(path), room, strict=True)):
        raise KilnError(
            f"{path.name} has no room for its new load commands",
            "Link it with -Wl,-headerpad_max_install_names.",
        )


def _command_bytes(path: Path) -> list[int]:
    """Where the load commands of each slice end. macholib cannot open a file in which they overflowed."""
    with path.open("rb") as stream:
        head = stream.read(4096)
        count = int.from_bytes(head[4:8]) if head.startswith(b"\xca\xfe\xba\xbe") else 0
        ends = []
        for start in [int.from_bytes(head[16 + 20 * at : 20 + 20 * at]) for at in range(count)] or [0]:
            stream.seek(start + 20)
            ends.append(_HEADER_BYTES + int.from_bytes(stream.read(4), "little"))
    return ends


def repair(ctx: Context, wheel: Wheel, spec: RepairSpec) -> str:
    contents = Contents(ctx, wheel, spec)
    contents.bundle(lambda needed: _system_name(needed) is not None)
    tag = _tag(contents, spec)
    if not spec.torch_lib and (openmp := contents.bundled.get("libomp.dylib")):
        _add_openmp_header(wheel, openmp)
    for path, binary in contents.binaries.items():
        names = {
            needed: _system_name(needed) or str(contents.outside(needed) or f"@rpath/{file_name(needed)}")
            for needed in dependencies(binary)
        }
        folders = (contents.folder_of(needed) for needed in names if not _system_name(needed))
        edit_binary(
            ctx,
            path,
            binary,
            install_name=f"@rpath/{path.name}" if binary.soname else None,
            needed=names,
            rpath=origin_paths(path, filter(None, folders), "@loader_path"),
        )
    return tag


def _add_openmp_header(wheel: Wheel, library: Path) -> None:
    """The C++ that torch.compile writes includes it, and Apple's clang has none."""
    header, place = library.parents[1] / "include" / "omp.h", wheel.torch / "include" / "omp.h"
    if header.is_file():
        files.write_if_changed(place, header.read_bytes())
    elif not place.is_file():
        console.warn(f"{header} is missing, so torch.compile will need the user's own OpenMP")


def _system_name(needed: str) -> str | None:
    if needed.startswith(_SYSTEM_FOLDERS):
        return needed
    return f"/usr/lib/{file_name(needed)}" if file_name(needed) in tables().system_dylibs else None


def _tag(contents: Contents, spec: RepairSpec) -> str:
    """The tag of the deployment target, once the binaries are seen to agree with it."""
    machine, wanted = spec.target.platform.machine, spec.target.deployment_target or ""
    version = version_of(wanted)
    if version.major < 11 or version.minor or version.micro:
        raise KilnError(
            f"no wheel tag stands for deployment target {wanted!r}",
            'Installers know whole versions of macOS only: set deployment_target = "14.0", for example.',
        )
    wrong = []
    for path, binary in contents.binaries.items():
        built_for = binary.min_os.get(machine, wanted)
        if version_of(built_for) > version or (version_of(built_for) < version and not contents.is_bundled(path)):
            wrong.append(f"{contents.name(path)} is for {built_for}")
    if wrong:
        raise KilnError(
            f"the deployment target is macOS {wanted}, but {', '.join(wrong)}",
            "Change deployment_target, or use libraries and flags made for that version.",
        )
    return f"macosx_{version.major}_0_{_MACHINE_TAGS[machine]}"
