"""Windows DLLs and programs."""

import mmap
from typing import BinaryIO

import pefile

from torchkiln.core.archives import Damaged
from torchkiln.inspect import fatbin, marks
from torchkiln.inspect.marks import Region
from torchkiln.inspect.model import Binary

_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "x86"}
# Directory -> the size of its entries, and where in one the DLL's name is.
_IMPORTS = {"IMPORT": (20, 12), "DELAY_IMPORT": (32, 4)}
_MAX_IMPORTS = 4096


def read(stream: BinaryIO, size: int, *, with_marks: bool) -> Binary | None:
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
        image = pefile.PE(data=view, fast_load=True)
        sections = {s.Name.rstrip(b"\0"): Region(s.PointerToRawData, s.SizeOfRawData) for s in image.sections}
        if any(offset + length > size for offset, length in sections.values()):
            raise Damaged("its contents are cut short")
        needed, delayed = (_imports(image, name, *shape) for name, shape in _IMPORTS.items())
        machine, is_dll = image.FILE_HEADER.Machine, image.FILE_HEADER.IMAGE_FILE_DLL
    # Exported names lie among the strings.
    data = [sections[b".rdata"]] if with_marks and b".rdata" in sections else []
    return Binary(
        format="pe",
        machines=(_MACHINES.get(machine, f"processor {machine:#x}"),),
        executable=not is_dll,
        needed=needed,
        optional=delayed,
        gpu_code=fatbin.read(stream, *sections[b".nv_fatb"]) if b".nv_fatb" in sections else (),
        marks=marks.in_strings(stream, data) | marks.in_symbols(stream, data),
    )


def _imports(image: "pefile.PE", directory: str, entry_size: int, name_at: int) -> tuple[str, ...]:
    """pefile's own parser reads every imported symbol, and gives up past a few thousand."""
    directories = image.OPTIONAL_HEADER.DATA_DIRECTORY
    index = pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{directory}"]
    start = directories[index].VirtualAddress if index < len(directories) else 0
    names = []
    for number in range(_MAX_IMPORTS if start else 0):
        address = image.get_dword_at_rva(start + number * entry_size + name_at)
        if not address:
            break
        names.append(image.get_string_at_rva(address, 512).decode(errors="replace"))
    return tuple(names)
