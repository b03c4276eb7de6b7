"""The symbols in an ELF file's dynamic symbol table. pyelftools would take seconds over libtorch's."""

import struct
from collections.abc import Mapping

from elftools.elf.elffile import ELFFile

from torchkiln.core.archives import Damaged
from torchkiln.inspect._symbols import FOLLOWED
from torchkiln.inspect.marks import Region

# The name's offset, the binding and type, and the section.
_LAYOUTS = {32: "I8xBxH", 64: "IBxH16x"}
_GLOBAL = 1
_MAX_BYTES = 2**27


def read(elf: ELFFile, regions: Mapping[str, Region]) -> tuple[frozenset[bytes], frozenset[bytes]]:
    """Those that it defines, and those that it must be given."""

    def section(name: str) -> bytes:
        offset, size = regions.get(name, Region(0, 0))
        if size > _MAX_BYTES:
            raise Damaged(f"its {name} is over the limit of {_MAX_BYTES >> 20} MiB")
        elf.stream.seek(offset)
        return bytes(elf.stream.read(size))

    names, layout = section(".dynstr"), ("<" if elf.little_endian else ">") + _LAYOUTS[elf.elfclass]
    defined, undefined, total = set(), set(), 0
    for offset, info, index in struct.iter_unpack(layout, section(".dynsym")):
        if match := FOLLOWED.match(names, offset):
            if (total := total + len(match[0])) > _MAX_BYTES:
                raise Damaged(f"the names of its symbols are over the limit of {_MAX_BYTES >> 20} MiB")
            if index:
                defined.add(match[0])
            elif info >> 4 == _GLOBAL:
                undefined.add(match[0])
    return frozenset(defined), frozenset(undefined)
