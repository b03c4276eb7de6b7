"""Windows DLLs and programs."""

import mmap
import re
import struct
from collections.abc import Iterator
from itertools import count, islice
from typing import BinaryIO

import pefile

from torchkiln.core.archives import Damaged
from torchkiln.devices import readers
from torchkiln.inspect import symbol_names
from torchkiln.inspect.facts import Binary
from torchkiln.inspect.symbol_names import Region

_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "x86"}
# Directory -> its entries: where the DLL's name and the table of imported names are.
_IMPORTS = {"IMPORT": (struct.Struct("<I8xII"), 1, (0, 2)), "DELAY_IMPORT": (struct.Struct("<4xI8xI12x"), 0, (1,))}
# The counts of functions and of names, and where their tables are.
_EXPORTS = struct.Struct("<20xIIII")
_MAX_IMPORTS, _MAX_SYMBOLS, _LONGEST_NAME = 4096, 2**17, 2**12
_TORCH = re.compile(r"(c10|torch)(_(cpu|cuda|python|hip|xpu))?\.dll", re.IGNORECASE)


class _Image:
    """pefile's own parsers of imports and exports are slow, and give up past a few thousand names."""

    def __init__(self, view: mmap.mmap) -> None:
        self.view, self.headers = view, pefile.PE(data=view, fast_load=True)
        self._spans = [(s.VirtualAddress, s.SizeOfRawData, s.PointerToRawData) for s in self.headers.sections]

    def _offset(self, address: int) -> int:
        for start, length, offset in self._spans:
            if 0 <= address - start < length:
                return int(offset + address - start)
        raise Damaged("a table of its imports or exports lies outside it")

    def _text(self, address: int) -> bytes:
        start = self._offset(address)
        return self.view[start : max(self.view.find(b"\0", start, start + _LONGEST_NAME), start)]

    def _directory(self, name: str) -> range:
        directories = self.headers.OPTIONAL_HEADER.DATA_DIRECTORY
        index = pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"]
        start = directories[index].VirtualAddress if index < len(directories) else 0
        return range(start, start + max(directories[index].Size, 1) if start else 0)

    def imports(self, directory: str) -> dict[str, int]:
        """Each DLL, with the address of its table of names."""
        (entry, name_at, tables_at), span, found = _IMPORTS[directory], self._directory(directory), {}
        for number in range(_MAX_IMPORTS if span else 0):
            fields = entry.unpack_from(self.view, self._offset(span.start) + number * entry.size)
            if not fields[name_at]:
                break
            found[self._text(fields[name_at]).decode(errors="replace")] = next(
                (fields[at] for at in tables_at if fields[at]), 0
            )
        return found

    def names(self, table: int) -> Iterator[bytes]:
        slot = struct.Struct("<Q" if self.headers.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else "<I")
        for offset in islice(count(self._offset(table), slot.size), _MAX_SYMBOLS):
            (address,) = slot.unpack_from(self.view, offset)
            if not address:
                break
            if not address >> (8 * slot.size - 1):  # Otherwise it is imported by number.
                yield self._text(address + 2)

    def exports(self) -> tuple[frozenset[bytes], list[str]]:
        """The names, and the DLLs that some of them are forwarded to."""
        if not (span := self._directory("EXPORT")):
            return frozenset(), []
        counts_and_tables = _EXPORTS.unpack_from(self.view, self._offset(span.start))
        functions, names = (
            struct.unpack_from(f"<{min(length, _MAX_SYMBOLS)}I", self.view, self._offset(table)) if length else ()
            for length, table in zip(counts_and_tables[:2], counts_and_tables[2:], strict=True)
        )
        targets = (self._text(at).decode(errors="replace").rpartition(".")[0] for at in functions if at in span)
        dlls = [name if name.lower().endswith(".dll") else f"{name}.dll" for name in dict.fromkeys(targets)]
        return frozenset(map(self._text, names)), dlls


def read(stream: BinaryIO, size: int, *, with_marks: bool, shallow: bool = False) -> Binary | None:
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
        image = _Image(view)
        headers = image.headers
        sections = {s.Name.rstrip(b"\0"): Region(s.PointerToRawData, s.SizeOfRawData) for s in headers.sections}
        if any(offset + length > size for offset, length in sections.values()):
            raise Damaged("its contents are cut short")
        needed, delayed = map(image.imports, _IMPORTS)
        defined, forwarded = image.exports()
        undefined = frozenset(
            name for dll, table in needed.items() if _TORCH.fullmatch(dll) for name in image.names(table)
        )
        found = _runtime(image, needed)
    # Exported names lie among the strings.
    data = [sections[b".rdata"]] if b".rdata" in sections and not shallow else []
    if with_marks:
        found |= symbol_names.in_strings(stream, data) | symbol_names.in_symbols(stream, data)
    machine, known = headers.FILE_HEADER.Machine, {name.lower() for name in needed}
    by_name = {name.decode(errors="replace"): region for name, region in sections.items()}
    return Binary(
        format="pe",
        machines=(_MACHINES.get(machine, f"processor {machine:#x}"),),
        executable=not headers.FILE_HEADER.IMAGE_FILE_DLL,
        needed=(*needed, *(name for name in forwarded if name.lower() not in known)),
        optional=tuple(delayed),
        gpu_code=readers.of_sections(stream, by_name, shallow=shallow),
        defined=defined,
        undefined=undefined,
        marks=found,
        opens=symbol_names.opened_by_name(stream, data, b".dll"),
    )


def _runtime(image: _Image, needed: dict[str, int]) -> dict[str, str]:
    """Microsoft's C++ runtime must be no older than the toolset, whose version the linker leaves in the header."""
    header = image.headers.OPTIONAL_HEADER
    found = {"toolset": f"{header.MajorLinkerVersion}.{header.MinorLinkerVersion}"}
    names = {name for dll, table in needed.items() if dll.lower() == "msvcp140.dll" for name in image.names(table)}
    return found | ({"constexpr_mutex": ""} if b"_Mtx_lock" in names and b"_Mtx_init_in_situ" not in names else {})
