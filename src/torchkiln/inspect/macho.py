"""Mach-O libraries and programs, universal ones included. Only load commands are parsed."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from macholib import mach_o

from torchkiln.core.archives import Damaged
from torchkiln.inspect import marks
from torchkiln.inspect.marks import Region
from torchkiln.inspect.model import Binary

THIN, UNIVERSAL = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"
# Java's class files start like a universal binary, and have their version, from 45 up, in this place.
_MAX_SLICES = 20
_MAX_COMMAND_BYTES = 2**24
_MACHINES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}
_HEADER = struct.Struct("<4sI4xIII8x")
_SECTION = struct.Struct("<16s24xQI28x")
_SEGMENT_BYTES = 72
_NEEDED = (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB, mach_o.LC_LOAD_UPWARD_DYLIB)


def read(stream: BinaryIO, size: int, *, with_marks: bool) -> Binary | None:
    magic, count = struct.unpack(">4sI", stream.read(8))
    if magic == THIN:
        return _slice(stream, 0, size, with_marks)
    if count > _MAX_SLICES:
        return None
    places = [struct.unpack(">8xII4x", stream.read(20)) for _ in range(count)]
    if any(start + length > size for start, length in places):
        raise Damaged("one of its slices is cut short")
    slices = [found for start, length in places if (found := _slice(stream, start, length, with_marks))]
    if not slices:
        return None
    return msgspec.structs.replace(
        min(slices, key=lambda part: part.machines),
        machines=tuple(part.machines[0] for part in slices),
        min_os={machine: version for part in slices for machine, version in part.min_os.items()},
    )


def _commands(data: bytes, count: int) -> Iterator[tuple[int, bytes]]:
    position = 0
    for _ in range(count):
        kind, length = struct.unpack_from("<II", data, position)
        if length < 8 or position + length > len(data):
            raise Damaged("a load command runs past the end of the header")
        yield kind, data[position : position + length]
        position += length


def _text(command: bytes) -> str:
    (offset,) = struct.unpack_from("<I", command, 8)
    return command[offset:].partition(b"\0")[0].decode(errors="replace")


def _version(number: int) -> str:
    return f"{number >> 16}.{number >> 8 & 0xFF}" + (f".{number & 0xFF}" if number & 0xFF else "")


def _slice(stream: BinaryIO, start: int, size: int, with_marks: bool) -> Binary | None:
    stream.seek(start)
    magic, processor, file_type, count, length = _HEADER.unpack(stream.read(_HEADER.size))
    if magic != THIN or file_type not in (mach_o.MH_EXECUTE, mach_o.MH_DYLIB, mach_o.MH_BUNDLE):
        return None
    machine = _MACHINES.get(processor, f"processor {processor:#x}")
    commands = list(_commands(stream.read(min(length, _MAX_COMMAND_BYTES)), count))
    min_os, strings, symbols = {}, [], []
    for kind, command in commands:
        if kind in (mach_o.LC_BUILD_VERSION, mach_o.LC_VERSION_MIN_MACOSX):
            place = 12 if kind == mach_o.LC_BUILD_VERSION else 8
            min_os[machine] = _version(struct.unpack_from("<I", command, place)[0])
        elif kind == mach_o.LC_SYMTAB:
            offset, extent = struct.unpack_from("<II", command, 16)
            symbols.append(Region(start + offset, extent))
        elif kind == mach_o.LC_SEGMENT_64:
            if sum(struct.unpack_from("<QQ", command, 40)) > size:
                raise Damaged("its contents are cut short")
            sections = _SECTION.iter_unpack(command[_SEGMENT_BYTES:])
            strings += [Region(start + at, n) for name, n, at in sections if name.startswith(b"__cstring\0")]

    def texts(*kinds: int) -> tuple[str, ...]:
        return tuple(_text(command) for kind, command in commands if kind in kinds)

    return Binary(
        format="macho",
        machines=(machine,),
        executable=file_type == mach_o.MH_EXECUTE,
        soname=next(iter(texts(mach_o.LC_ID_DYLIB)), None),
        needed=texts(*_NEEDED),
        optional=texts(mach_o.LC_LOAD_WEAK_DYLIB),
        rpath=texts(mach_o.LC_RPATH),
        min_os=min_os,
        marks=marks.in_strings(stream, strings) | marks.in_symbols(stream, symbols) if with_marks else {},
    )
