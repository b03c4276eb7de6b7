"""A quick look at a 64-bit ELF library, to tell whether it is worth reading. An environment has hundreds."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torchkiln.devices import readers

_HEADER = struct.Struct("<6s34xQ12xHH")  # The magic, and the sections' table, their number and that of their names.
_SECTION = struct.Struct("<4xI16xQQI20x")  # The type, the offset, the size and the linked section.
_DYNAMIC_SYMBOLS, _MAX_NAME_BYTES = 11, 2**24


class Glance(NamedTuple):
    names: bytes = b""
    """Of its symbols and of the libraries that it needs. Empty if the table of sections does not lead to them."""
    has_gpu_code: bool = False


def of(path: Path) -> Glance:
    with suppress(OSError, struct.error, IndexError, ValueError, OverflowError):
        if not path.is_file():
            return Glance()
        with path.open("rb") as stream:
            magic, start, count, of_names = _HEADER.unpack(stream.read(_HEADER.size))
            if magic != b"\x7fELF\2\1":
                return Glance()
            stream.seek(start)
            sections = list(_SECTION.iter_unpack(stream.read(count * _SECTION.size)))
            of_symbols = next((link for kind, _, _, link in sections if kind == _DYNAMIC_SYMBOLS), 0)
            tables = []
            for index in (of_symbols, of_names):
                _, offset, size, _ = sections[index]
                stream.seek(offset)
                tables.append(stream.read(min(size, _MAX_NAME_BYTES)))
        return Glance(tables[0].strip(b"\0"), any(name.encode() + b"\0" in tables[1] for name in readers.SECTIONS))
    return Glance()
