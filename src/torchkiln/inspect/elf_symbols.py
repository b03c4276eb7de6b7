"""The dynamic symbols of an ELF file. The table is read directly, as pyelftools would take seconds over libtorch's."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import repeat

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection

from torchkiln.core.archives import Damaged
from torchkiln.inspect.symbol_names import Region

# The name's offset, the binding and type, and the section.
_LAYOUTS = {32: "I8xBxH", 64: "IBxH16x"}
_LOCAL, _GLOBAL = 0, 1
_BASE_VERSION, _WEAK_VERSION = 1, 2
_VERSION_INDEX = 0x7FFF
_MAX_BYTES = 2**27
_MAX_VERSIONS = 4096


@dataclass
class Versions:
    needed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By library."""
    defined: set[str] = field(default_factory=set)
    by_index: dict[int, str] = field(default_factory=dict)

    def take(self, section: object) -> None:
        if isinstance(section, GNUVerNeedSection):
            _check_count(section.num_versions())
            for need, entries in section.iter_versions():
                _check_count(len(self.by_index) + need["vn_cnt"])
                wanted = list(entries)
                self.by_index |= {one["vna_other"]: str(one.name) for one in wanted}
                self.needed[str(need.name)] = tuple(
                    str(one.name) for one in wanted if not one["vna_flags"] & _WEAK_VERSION
                )
        elif isinstance(section, GNUVerDefSection):
            _check_count(section.num_versions())
            for definition, names in section.iter_versions():
                if not definition["vd_flags"] & _BASE_VERSION:
                    name = str(next(names).name)
                    self.by_index[definition["vd_ndx"]] = name
                    self.defined.add(name)


def _check_count(count: int) -> None:
    if count > _MAX_VERSIONS:
        raise Damaged("it has an impossible number of symbol versions")


@dataclass
class Symbols:
    defined: set[bytes] = field(default_factory=set)
    undefined: set[bytes] = field(default_factory=set)
    exported_as: dict[bytes, tuple[str, ...]] = field(default_factory=dict)
    wanted_as: dict[bytes, str] = field(default_factory=dict)


def read(elf: ELFFile, regions: Mapping[str, Region], versions: Versions) -> Symbols:
    """A weak symbol that the file does not define is left out, as it loads without it."""

    def section(name: str) -> bytes:
        offset, size = regions.get(name, Region(0, 0))
        if size > _MAX_BYTES:
            raise Damaged(f"its {name} is over the limit of {_MAX_BYTES >> 20} MiB")
        elf.stream.seek(offset)
        return bytes(elf.stream.read(size))

    order, names = "<" if elf.little_endian else ">", section(".dynstr")
    rows = struct.iter_unpack(order + _LAYOUTS[elf.elfclass], section(".dynsym"))
    indexes = struct.iter_unpack(f"{order}H", section(".gnu.version")) if ".gnu.version" in regions else repeat((0,))
    found, total = Symbols(), 0
    for (offset, info, place), (index,) in zip(rows, indexes, strict=False):
        binding = info >> 4
        if binding == _LOCAL:
            continue
        name = names[offset : names.index(0, offset)]
        total += len(name)
        if total > _MAX_BYTES:
            raise Damaged(f"the names of its symbols are over the limit of {_MAX_BYTES >> 20} MiB")
        version = versions.by_index.get(index & _VERSION_INDEX)
        if place:
            found.defined.add(name)
            if version and version not in found.exported_as.get(name, ()):
                found.exported_as[name] = (*found.exported_as.get(name, ()), version)
        elif binding == _GLOBAL:
            found.undefined.add(name)
            if version:
                found.wanted_as[name] = version
    return found
