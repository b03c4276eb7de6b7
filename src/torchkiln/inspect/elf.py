"""ELF libraries and programs."""

from collections.abc import Sequence
from typing import BinaryIO

from elftools.elf.constants import P_FLAGS
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import Segment as ElfSegment

from torchkiln.core.archives import Damaged
from torchkiln.devices import readers
from torchkiln.inspect import elf_symbols, instructions, symbol_names
from torchkiln.inspect.facts import Binary, Segment
from torchkiln.inspect.symbol_names import Region

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "x86", "EM_PPC64": "ppc64le"}
_GPUS = ("EM_CUDA", "EM_AMDGPU", "EM_INTELGT", 205)
_MAX_ENTRIES = 4096


def read(stream: BinaryIO, size: int, *, with_marks: bool, shallow: bool = False) -> Binary | None:
    """None for object files and GPU code, which no system loader opens."""
    elf = ELFFile(stream)
    machine = elf["e_machine"]
    if elf["e_type"] not in ("ET_DYN", "ET_EXEC") or machine in _GPUS:
        return None
    segments, mapped = _segments(elf, size)
    tags = _dynamic_tags(segments)
    regions, versions = _sections(elf, size)
    has_interpreter = any(segment["p_type"] == "PT_INTERP" for segment in segments)
    symbols = elf_symbols.read(elf, regions, versions)
    processor = _MACHINES.get(machine, str(machine).removeprefix("EM_").lower())
    strings = [region for name, region in regions.items() if name.startswith(".rodata") and not shallow]
    above_baseline = None
    if not shallow and elf.elfclass == 64 and elf.little_endian:
        above_baseline = instructions.above_baseline_in_elf(stream, processor, mapped, regions, own=with_marks)
    return Binary(
        format="elf",
        machines=(processor,),
        executable=elf["e_type"] == "ET_EXEC" or (has_interpreter and not tags["soname"]),
        soname=next(iter(tags["soname"]), None),
        needed=tuple(tags["needed"]),
        rpath=_split(tags["rpath"]),
        runpath=_split(tags["runpath"]) if tags["runpath"] else None,
        symbol_versions=versions.needed,
        exec_stack=_has_executable_stack(segments, machine),
        segments=mapped,
        gpu_code=readers.of_sections(stream, regions, shallow=shallow),
        defined=frozenset(symbols.defined),
        undefined=frozenset(symbols.undefined),
        has_all_symbols=".dynsym" in regions,
        defined_versions=frozenset(versions.defined),
        exported_as=symbols.exported_as,
        wanted_as=symbols.wanted_as,
        marks=_marks(stream, strings, regions) if with_marks else {},
        opens=symbol_names.opened_by_name(stream, strings, b".so"),
        above_baseline=above_baseline,
    )


def _segments(elf: ELFFile, size: int) -> tuple[list[ElfSegment], tuple[Segment, ...]]:
    """Return all of them, and those that the loader maps."""
    if elf.num_segments() > _MAX_ENTRIES or elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size:
        raise Damaged("its headers lie past its end")
    segments = list(elf.iter_segments())
    loads = [segment for segment in segments if segment["p_type"] == "PT_LOAD"]
    mapped = tuple(Segment(load["p_offset"], load["p_vaddr"], load["p_align"], load["p_filesz"]) for load in loads)
    if not mapped or any(segment.offset + segment.size > size for segment in mapped):
        raise Damaged("its contents are cut short")
    return segments, mapped


def _dynamic_tags(segments: Sequence[ElfSegment]) -> dict[str, list[str]]:
    tags: dict[str, list[str]] = {"needed": [], "soname": [], "rpath": [], "runpath": []}
    dynamic = next((segment for segment in segments if isinstance(segment, DynamicSegment)), None)
    if dynamic:
        for tag in dynamic.iter_tags():
            key = str(tag["d_tag"]).removeprefix("DT_").lower()
            if key in tags:
                tags[key].append(str(getattr(tag, key)))
    return tags


def _has_executable_stack(segments: Sequence[ElfSegment], machine: str) -> bool:
    """With no header for it, the stack is executable everywhere but on aarch64."""
    for segment in segments:
        if segment["p_type"] == "PT_GNU_STACK":
            return bool(segment["p_flags"] & P_FLAGS.PF_X)
    return machine != "EM_AARCH64"


def _split(paths: list[str]) -> tuple[str, ...]:
    """The loader ignores a path that is empty as a whole, but not an empty entry among others."""
    return tuple(entry for path in paths if path for entry in path.split(":"))


def _sections(elf: ELFFile, size: int) -> tuple[dict[str, Region], elf_symbols.Versions]:
    """Opening a hash section reads all of it, so only headers are looked at for most."""
    regions, versions = {}, elf_symbols.Versions()
    names = elf.get_section(elf.get_shstrndx()) if elf.num_sections() else None
    for index in range(min(elf.num_sections(), _MAX_ENTRIES)):
        elf.stream.seek(elf["e_shoff"] + index * elf["e_shentsize"])
        header = elf.structs.Elf_Shdr.parse_stream(elf.stream)
        if header["sh_type"] == "SHT_NOBITS":
            continue
        if header["sh_offset"] + header["sh_size"] > size:
            raise Damaged("a section lies past its end")
        regions[names.get_string(header["sh_name"])] = Region(header["sh_offset"], header["sh_size"])  # type: ignore[union-attr]
        if header["sh_type"] in ("SHT_GNU_verneed", "SHT_GNU_verdef"):
            versions.take(elf.get_section(index))
    return regions, versions


def _marks(stream: BinaryIO, strings: list[Region], regions: dict[str, Region]) -> dict[str, str]:
    found = symbol_names.in_strings(stream, strings)
    found |= symbol_names.in_symbols(stream, [regions[".dynstr"]] if ".dynstr" in regions else [])
    return found | (symbol_names.in_symbol_table(stream, regions[".strtab"]) if ".strtab" in regions else {})
