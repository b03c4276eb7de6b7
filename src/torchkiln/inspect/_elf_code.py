"""Where the code of a 64-bit ELF file starts to run: its initializers, and the functions that it exports."""

import mmap
import re
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from typing import BinaryIO

from torchkiln.inspect import _instructions
from torchkiln.inspect.marks import Region
from torchkiln.inspect.model import Segment

_RELOCATION = struct.Struct("<Q4xIQ")  # The slot, the symbol and the addend.
_SYMBOL = struct.Struct("<4xBxHQ8x")  # The binding and type, the section and the address.
_GLOBAL_FUNCTION, _INDIRECT_FUNCTION = 0x12, 10
_CHOOSES = re.compile(rb"(?i)avx|amx|sve|DispatchStub|cpuinfo|getauxval|cpu_?(capab|features|model)")
_CPUID = b"\x0f\xa2"
_MAX_ROOTS, _MAX_EXPORTS = 4096, 200
_SMALL_BYTES = 2**21


def above_baseline(
    stream: BinaryIO, machine: str, segments: Sequence[Segment], regions: Mapping[str, Region], *, own: bool
) -> str | None:
    """`own`: this is one of PyTorch's libraries, whose callers take every export to run anywhere."""
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def section(name: str, unit: int = 1) -> bytes:
            offset, size = regions.get(name, Region(0, 0))
            return data[offset : offset + size - size % unit]

        symbols = section(".dynsym", _SYMBOL.size)

        def address(symbol: int) -> int | None:
            if (symbol + 1) * _SYMBOL.size > len(symbols):
                return None
            info, index, value = _SYMBOL.unpack_from(symbols, symbol * _SYMBOL.size)
            return int(value) if index and info & 15 != _INDIRECT_FUNCTION else None

        @cache
        def imports() -> dict[int, int]:
            return {slot: symbol for slot, symbol, _ in _RELOCATION.iter_unpack(section(".rela.plt", _RELOCATION.size))}

        code = _instructions.Code(data, segments, lambda slot: address(imports().get(slot, 0)))
        roots = [value for (value,) in struct.iter_unpack("<Q", section(".init_array", 8)[: 8 * _MAX_ROOTS])]
        if not all(roots):  # Some linkers leave the slots to the loader.
            offset = regions[".init_array"].offset
            first = next((s.address + offset - s.offset for s in segments if 0 <= offset - s.offset < s.size), 0)
            slots = range(first, first + 8 * len(roots))
            relocations = _RELOCATION.iter_unpack(section(".rela.dyn", _RELOCATION.size))
            roots += [(address(symbol) if symbol else addend) for slot, symbol, addend in relocations if slot in slots]
        chooses = (
            regions.get(".text", Region(0, 0)).size > _SMALL_BYTES
            or _CHOOSES.search(section(".dynstr")) is not None
            or _CPUID in section(".text")
        )
        if own and not chooses:
            exports = (at for info, index, at in _SYMBOL.iter_unpack(symbols) if index and info == _GLOBAL_FUNCTION)
            roots += islice(exports, _MAX_EXPORTS)
        return _instructions.above_baseline(code, machine, filter(None, roots), chooses=chooses)
