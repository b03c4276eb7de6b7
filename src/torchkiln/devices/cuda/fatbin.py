"""CUDA fat binaries. Their headers are plain even where the images are compressed, and say nearly all."""

import struct
from collections import Counter
from typing import BinaryIO

import zstandard
from msgspec.structs import replace

from torchkiln.core.archives import Damaged
from torchkiln.inspect.facts import GpuCode
from torchkiln.model.gpus import Arch

_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4sHHQ")
# Kind, header size, payload size, the format's minor and major version, architecture, flags.
_IMAGE = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _MACHINE_CODE = 1, 2
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_WINDOW = 4096
_LARGEST_STUB = 2048
# Windows cuts a section's name to eight letters.
SECTIONS = (".nv_fatbin", ".nv_fatb")


class CodeGroup(GpuCode, frozen=True):
    """Fat binaries with machine code for `sass`, and PTX for `ptx`."""

    sass: tuple[Arch, ...]
    ptx: tuple[Arch, ...]
    ptx_version: tuple[int, int] = (0, 0)
    """The newest version of the language among that PTX."""
    has_kernels: bool = True

    def images(self) -> dict[str, tuple[str, ...]]:
        return {"sass": tuple(map(str, self.sass)), "ptx": tuple(map(str, self.ptx))}


def read(stream: BinaryIO, start: int, size: int) -> tuple[CodeGroup, ...]:
    """The fat binaries in one section. Linkers leave padding between them."""
    groups: Counter[CodeGroup] = Counter()
    position, end = start, start + size
    while position + _CONTAINER.size <= end:
        stream.seek(position)
        window = stream.read(min(_WINDOW, end - position))
        if len(window) < _CONTAINER.size:
            raise Damaged("its GPU code is cut short")
        if not window.startswith(_MAGIC):
            found = window.find(_MAGIC)
            position += found if found > 0 else len(window) - len(_MAGIC) + 1
            continue
        _, _, header, length = _CONTAINER.unpack_from(window)
        if header < _CONTAINER.size or position + header + length > end:
            raise Damaged("a fat binary runs past the end of its section")
        groups[_images(stream, position + header, position + header + length)] += 1
        position += header + length
    return tuple(replace(one, count=count) for one, count in groups.items() if one.sass or one.ptx)


def _images(stream: BinaryIO, position: int, end: int) -> CodeGroup:
    images: dict[int, list[Arch]] = {_PTX: [], _MACHINE_CODE: []}
    ptx_version, stubs = (0, 0), 0
    while position + _IMAGE.size <= end:
        stream.seek(position)
        raw = stream.read(_IMAGE.size)
        if len(raw) < _IMAGE.size:
            raise Damaged("its GPU code is cut short")
        kind, header, payload, minor, major, number, flags = _IMAGE.unpack(raw)
        position += header + payload
        if header < _IMAGE.size or position > end:
            raise Damaged("a GPU image runs past the end of its fat binary")
        if payload <= _LARGEST_STUB and not _has_kernels(stream, position - payload, payload):
            stubs += 1
        # Machine code for a family runs wherever the plain one would, and NVIDIA's tools list it as that.
        suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC and kind == _PTX else ""
        if kind in images:
            images[kind].append(Arch(number // 10, number % 10, suffix))
        if kind == _PTX:
            ptx_version = max(ptx_version, (major, minor))
    sass, ptx = tuple(sorted(images[_MACHINE_CODE])), tuple(sorted(images[_PTX]))
    return CodeGroup(1, sass, ptx, ptx_version, has_kernels=bool(ptx) or stubs < len(sass))


def _has_kernels(stream: BinaryIO, start: int, size: int) -> bool:
    """When nvcc links, it adds machine code that holds no function, and never has PTX."""
    stream.seek(start)
    image = stream.read(size)
    if image.startswith(zstandard.FRAME_HEADER):
        try:
            image = zstandard.ZstdDecompressor().stream_reader(image).read(_WINDOW)
        except zstandard.ZstdError:
            return True
    # LZ4 leaves the first bytes as they are, and so the first section of code by its name.
    return b"\x7fELF" not in image[:8] or b"text" in image or len(image) > _LARGEST_STUB
