"""ELF libraries and programs."""

from typing import BinaryIO

from elftools.elf.constants import P_FLAGS
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from torchkiln.core.archives import Damaged
from torchkiln.inspect import _elf_code, elf_symbols, fatbin, marks
from torchkiln.inspect.marks import Region
from torchkiln.inspect.model import Binary, Segment

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "x86", "EM_PPC64": "ppc64le"}
_GPUS = ("EM_CUDA", "EM_AMDGPU", "EM_INTELGT", 205)
_MAX_ENTRIES = 4096


def read(stream: BinaryIO, size: int, *, with_marks: bool, shallow: bool = False) -> Binary | None:
    """None for object files and GPU code, which no system loader opens."""
    elf = ELFFile(stream)
    machine = elf["e_machine"]
    if elf["e_type"] not in ("ET_DYN", "ET_EXEC") or machine in _GPUS:
        return None
    if elf.num_segments() > _MAX_ENTRIES or elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size:
        raise Damaged("its headers lie past its end")
    segments = list(elf.iter_segments())
    loads = [segment for segment in segments if segment["p_type"] == "PT_LOAD"]
    if not loads or any(segment["p_offset"] + segment["p_filesz"] > size for segment in loads):
        raise Damaged("its contents are cut short")
    dynamic = next((segment for segment in segments if isinstance(segment, DynamicSegment)), None)
    tags: dict[str, list[str]] = {"needed": [], "soname": [], "rpath": [], "runpath": []}
    for tag in dynamic.iter_tags() if dynamic else ():
        if (key := str(tag["d_tag"]).removeprefix("DT_").lower()) in tags:
            tags[key].append(str(getattr(tag, key)))
    regions, versions = _sections(elf, size)
    stack = next((segment["p_flags"] for segment in segments if segment["p_type"] == "PT_GNU_STACK"), None)
    has_interpreter = any(segment["p_type"] == "PT_INTERP" for segment in segments)
    defined, undefined = elf_symbols.read(elf, regions)
    processor = _MACHINES.get(machine, str(machine).removeprefix("EM_").lower())
    mapped = tuple(Segment(load["p_offset"], load["p_vaddr"], load["p_align"], load["p_filesz"]) for load in loads)
    strings = [region for name, region in regions.items() if name.startswith(".rodata") and not shallow]
    runs = not shallow and elf.elfclass == 64 and elf.little_endian
    return Binary(
        format="elf",
        machines=(processor,),
        executable=elf["e_type"] == "ET_EXEC" or (has_interpreter and not tags["soname"]),
        soname=next(iter(tags["soname"]), None),
        needed=tuple(tags["needed"]),
        rpath=_split(tags["rpath"]),
        runpath=_split(tags["runpath"]) if tags["runpath"] else None,
        symbol_versions=versions,
        # With no header for it, the stack is executable everywhere but on aarch64.
        exec_stack=machine != "EM_AARCH64" if stack is None else bool(stack & P_FLAGS.PF_X),
        segments=mapped,
        gpu_code=fatbin.read(stream, *regions[".nv_fatbin"]) if ".nv_fatbin" in regions and not shallow else (),
        defined=defined,
        undefined=undefined,
        marks=_marks(stream, strings, regions) if with_marks else {},
        opens=marks.opened_by_name(stream, strings, b".so"),
        above_baseline=_elf_code.above_baseline(stream, processor, mapped, regions, own=with_marks) if runs else None,
    )


def _split(paths: list[str]) -> tuple[str, ...]:
    """The loader ignores a path that is empty as a whole, but not an empty entry among others."""
    return tuple(entry for path in paths if path for entry in path.split(":"))


def _sections(elf: ELFFile, size: int) -> tuple[dict[str, Region], dict[str, tuple[str, ...]]]:
    """Opening a hash section reads all of it, so only headers are looked at for most."""
    regions, versions = {}, {}
    names = elf.get_section(elf.get_shstrndx()) if elf.num_sections() else None
    for index in range(min(elf.num_sections(), _MAX_ENTRIES)):
        elf.stream.seek(elf["e_shoff"] + index * elf["e_shentsize"])
        header = elf.structs.Elf_Shdr.parse_stream(elf.stream)
        if header["sh_type"] == "SHT_NOBITS":
            continue
        if header["sh_offset"] + header["sh_size"] > size:
            raise Damaged("a section lies past its end")
        regions[names.get_string(header["sh_name"])] = Region(header["sh_offset"], header["sh_size"])  # type: ignore[union-attr]
        if header["sh_type"] == "SHT_GNU_verneed" and isinstance(needs := elf.get_section(index), GNUVerNeedSection):
            if needs.num_versions() > _MAX_ENTRIES:
                raise Damaged("it needs an impossible number of libraries")
            for need, wanted in needs.iter_versions():
                versions[str(need.name)] = tuple(str(version.name) for version in wanted)
    return regions, versions


def _marks(stream: BinaryIO, strings: list[Region], regions: dict[str, Region]) -> dict[str, str]:
    found = marks.in_strings(stream, strings)
    found |= marks.in_symbols(stream, [regions[".dynstr"]] if ".dynstr" in regions else [])
    return found | (marks.in_symbol_table(stream, regions[".strtab"]) if ".strtab" in regions else {})
