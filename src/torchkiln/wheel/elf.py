"""Edit ELF files, from any host that has patchelf."""

import os
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from elftools.elf.sections import SymbolTableSection

from torchkiln.cache import conda
from torchkiln.core import process
from torchkiln.inspect.facts import Binary
from torchkiln.model.context import Context

TOOL = "patchelf", ("patchelf=0.19",)


class OlderSymbol(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    version: str
    older_name: str
    older_version: str


def _patchelf(ctx: Context) -> Path:
    if ctx.machines_tools:
        return Path(ctx.which("patchelf") or "patchelf")
    return conda.ensure(ctx, *TOOL).path / "bin" / "patchelf"


def origin_paths(binary: Path, folders: Iterable[Path], origin: str = "$ORIGIN") -> tuple[str, ...]:
    """`folders` as search paths of `binary`, without repeats."""
    relative = (Path(os.path.relpath(folder, binary.parent)).as_posix() for folder in folders)
    return tuple(dict.fromkeys(origin if way == "." else f"{origin}/{way}" for way in relative))


def page_size_of(binary: Binary) -> int:
    """The largest page that the binary's processor is run with."""
    return 4096 if "x86_64" in binary.machines else 65536


class Editor:
    """Changes to one file. Each is a run of its own, because patchelf has corrupted files that combine them."""

    def __init__(self, ctx: Context, path: Path, binary: Binary, page_size: int) -> None:
        self.ctx = ctx
        self._path = path
        self._binary = binary
        self._page_size = page_size

    def _run(self, *arguments: str) -> None:
        process.run(self.ctx, [_patchelf(self.ctx), "--page-size", str(self._page_size), *arguments, self._path])

    def set_soname(self, soname: str) -> None:
        if self._binary.soname != soname:
            self._run("--set-soname", soname)

    def add_needed(self, names: Iterable[str]) -> None:
        if words := [word for name in names for word in ("--add-needed", name)]:
            self._run(*words)

    def replace_needed(self, names: Mapping[str, str | None]) -> None:
        """None removes the dependency."""
        for old, new in names.items():
            self._run(*(("--replace-needed", old, new) if new else ("--remove-needed", old)))

    def clear_exec_stack(self) -> None:
        if self._binary.exec_stack:
            self._run("--clear-execstack")

    def set_rpath(self, paths: tuple[str, ...]) -> None:
        """DT_RPATH, which LD_LIBRARY_PATH cannot override, and no DT_RUNPATH."""
        binary = self._binary
        if not binary.needed or (binary.rpath == paths and binary.runpath is None):
            return
        if not paths or (binary.rpath and binary.runpath is not None):
            self._run("--remove-rpath")
        if paths:
            self._run("--force-rpath", "--set-rpath", ":".join(paths))


def use_older_symbols(ctx: Context, path: Path, binary: Binary, rows: Iterable[OlderSymbol]) -> list[OlderSymbol]:
    """Rebind symbols to their older equivalents, where that frees the file of a whole symbol version.

    Returns the rows that were applied. No string is overwritten, because linkers let names share their endings.
    """
    applied = []
    for row in rows:
        if not ({row.version, row.older_version} <= binary.versions and _rebinding(path, row)):
            continue
        if _string_offset(path, row.older_name) is None:
            # patchelf appends a dependency's name to the string table, and leaves it there afterwards.
            editor = Editor(ctx, path, binary, page_size_of(binary))
            editor.add_needed([row.older_name])
            editor.replace_needed({row.older_name: None})
        name, found = _string_offset(path, row.older_name), _rebinding(path, row)
        assert name is not None and found is not None
        with path.open("r+b") as stream:
            for offset, data in ((found.symbol_at, struct.pack("<I", name)), (found.version_at, found.older_version)):
                stream.seek(offset)
                stream.write(data)
        applied.append(row)
    return applied


class _Rebinding(msgspec.Struct, frozen=True):
    symbol_at: int
    """Where the file has the symbol's entry, which starts with the offset of its name."""
    version_at: int
    older_version: bytes


def _string_offset(path: Path, name: str) -> int | None:
    with path.open("rb") as stream:
        strings = ELFFile(stream).get_section_by_name(".dynstr")
        offset = strings.data().find(name.encode() + b"\0") if strings else -1
    return None if offset < 0 else int(offset)


def _rebinding(path: Path, row: OlderSymbol) -> _Rebinding | None:
    """None unless the row's symbol is the only one that needs its version."""
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        symbols, needs = elf.get_section_by_name(".dynsym"), elf.get_section_by_name(".gnu.version_r")
        indices = elf.get_section_by_name(".gnu.version")
        if not (isinstance(symbols, SymbolTableSection) and isinstance(needs, GNUVerNeedSection) and indices):
            return None
        entries = {}
        start = needs["sh_offset"]
        for need, auxiliaries in needs.iter_versions():
            offset = start + need["vn_aux"]
            for auxiliary in auxiliaries:
                entries[auxiliary.name] = offset, auxiliary
                offset += auxiliary["vna_next"]
            start += need["vn_next"]
        (offset, new), (_, old) = entries[row.version], entries[row.older_version]
        numbers = (number for (number,) in struct.iter_unpack("<H", indices.data()))
        users = [at for at, number in enumerate(numbers) if number == new["vna_other"]]
        if [symbols.get_symbol(at).name for at in users] != [row.name]:
            return None
    version = struct.pack("<IHHI", old["vna_hash"], new["vna_flags"], new["vna_other"], old["vna_name"])
    return _Rebinding(symbols["sh_offset"] + users[0] * symbols["sh_entsize"], offset, version)
