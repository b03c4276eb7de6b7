"""AMD's GPU code: clang's offload bundles, code objects, and the kernel libraries of rocBLAS and hipBLASLt.

Only headers are read. Of a compressed bundle, only as much is inflated as holds its list of entries.
"""

import io
import mmap
import re
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import zstandard
from msgspec.structs import replace

from torchkiln.core.archives import MAX_BYTES, Damaged
from torchkiln.devices.amd import table
from torchkiln.inspect.facts import GpuCode, Unread

_KPACK_SECTION = ".rocm_kpack_ref"
SECTIONS = (".hip_fatbin", ".hip_fat", _KPACK_SECTION)
KERNEL_LIBRARY = re.compile(r"(?:^|/)(rocblas|hipblaslt|hipsparselt)/(?:[^/]+/)?library/")
"""The folder from which that library loads its matrix kernels."""
PORTABLE = "amdgcnspirv"
MAX_BUNDLES, MAX_ENTRIES = 10_000, 256
_MAX_ID_BYTES = 256

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_BUNDLE = re.compile(_PLAIN + b"|" + _COMPRESSED)
_ENTRY = struct.Struct("<QQQ")  # The offset, the size, and the length of the ID.
_PREAMBLE = struct.Struct("<4xHH")  # The version and the method.
# By version: the size of the whole, which the first lacks, the inflated size, and a hash.
_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_ZLIB, _ZSTD = 0, 1
_ENOUGH_TO_INFLATE = 2**18
_LONGEST_LIST = len(_PLAIN) + 8 + MAX_ENTRIES * (_ENTRY.size + _MAX_ID_BYTES)
_TARGET = re.compile(rf"(gfx[0-9a-f-]+?(?:-generic)?|{PORTABLE})((?::\w+[+-])*)$")

_ELF_HEADER = struct.Struct("<4s4xB9xH28xI")  # The magic, the ABI's version, the machine and the flags.
_EM_AMDGPU = 224
_INDEX = re.compile(r"TensileLibrary(?:_lazy)?(?:_(gfx[0-9a-f]+)(?:-xnack[+-])?)?\.(dat|yaml)(\.zlib)?$")
_OTHER_FORMS = {".kpack": "a kpack archive", ".aks2": "an AOTriton archive"}

Bytes = bytes | mmap.mmap


class Bundles(GpuCode, frozen=True):
    """Offload bundles, or code objects, for these target IDs, such as ``gfx90a:xnack-``."""

    targets: tuple[str, ...]

    def images(self) -> dict[str, tuple[str, ...]]:
        return {"amdgpu": self.targets}


class KernelIndex(GpuCode, frozen=True):
    """The file through which a kernel library finds its kernels for one processor, or with None for all."""

    processor: str | None


def of_section(name: str, stream: BinaryIO, start: int, size: int) -> tuple[GpuCode, ...]:
    if name == _KPACK_SECTION:
        return (Unread(1, _OTHER_FORMS[".kpack"]),)
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bundles_in(data, start, start + size)


def is_code_file(name: str, head: bytes) -> bool:
    is_index = KERNEL_LIBRARY.search(name) and _INDEX.search(name)
    is_named_so = name.endswith((".hsaco", *_OTHER_FORMS)) or (KERNEL_LIBRARY.search(name) and name.endswith(".co"))
    return bool(is_index or is_named_so or _BUNDLE.match(head) or _is_code_object(head))


def of_file(path: Path, name: str) -> tuple[GpuCode, ...]:
    if form := _OTHER_FORMS.get(Path(name).suffix):
        return (Unread(1, form),)
    if not path.stat().st_size:
        raise Damaged("it is empty")
    if index := _INDEX.search(name):
        return (KernelIndex(1, index[1]),)
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if _BUNDLE.match(data):
            return bundles_in(data, 0, len(data))
        if _is_code_object(data[: _ELF_HEADER.size]):
            return (_code_object(data),)
    raise Damaged("it does not start like a code object")


def code_files_of(library: Path) -> Iterator[Path]:
    name = library.name.removeprefix("lib").partition(".")[0]
    if KERNEL_LIBRARY.search(f"{name}/library/"):
        yield from (path for path in sorted(library.parent.glob(f"{name}/**/*")) if path.is_file())


def bundles_in(data: Bytes, start: int, end: int) -> tuple[GpuCode, ...]:
    """There is one bundle for each compiled file, with padding between them."""
    found = Counter[GpuCode]()
    position, count = start, 0
    while bundle := _BUNDLE.search(data, position, end):
        count += 1
        if count > MAX_BUNDLES:
            raise Damaged(f"it is over the limit of {MAX_BUNDLES} offload bundles")
        read = _plain if bundle[0] == _PLAIN else _compressed
        code, position = read(data, bundle.start(), end)
        found.update(code)
    if not count and data[start : min(end, start + 4096)].strip(b"\0"):
        return (Unread(1, "a section that holds no offload bundle"),)
    return tuple(replace(code, count=count) for code, count in found.items())


def _plain(data: Bytes, start: int, end: int) -> tuple[list[GpuCode], int]:
    """The bundle's code, and where it ends."""
    code, length = _entries(io.BytesIO(data[start : min(end, start + _LONGEST_LIST)]).read, end - start)
    return code, start + length


def _entries(read: Callable[[int], bytes], room: int) -> tuple[list[GpuCode], int]:
    """`read` gives a plain bundle from its start, and `room` is the most that it can take."""

    def exactly(size: int) -> bytes:
        taken = read(size)
        if len(taken) < size:
            raise Damaged("an offload bundle is cut short")
        return taken

    if exactly(len(_PLAIN)) != _PLAIN:
        raise Damaged("a compressed offload bundle holds something else")
    count = int.from_bytes(exactly(8), "little")
    if count > MAX_ENTRIES:
        raise Damaged(f"an offload bundle is over the limit of {MAX_ENTRIES} entries")
    targets, code, length = [], list[GpuCode](), len(_PLAIN)
    for _ in range(count):
        offset, size, id_length = _ENTRY.unpack(exactly(_ENTRY.size))
        if id_length > _MAX_ID_BYTES or offset + size > room:
            raise Damaged("an entry of an offload bundle lies past its end")
        length = max(length, offset + size)
        entry = exactly(id_length).decode(errors="replace")
        if target := _TARGET.search(entry):
            targets.append(target[0])
        elif not entry.startswith("host-"):
            code.append(Unread(1, f"an entry for {entry}"))
    if targets:
        code.append(Bundles(1, tuple(sorted(set(targets)))))
    return code, length


def _compressed(data: Bytes, start: int, end: int) -> tuple[list[GpuCode], int]:
    head = data[start : min(end, start + 32)].ljust(32, b"\0")
    version, method = _PREAMBLE.unpack_from(head)
    if version not in _SIZES or method not in (_ZLIB, _ZSTD):
        form = f"a compressed offload bundle of version {version} and method {method}"
        return [Unread(1, form)], _next_page(data, start, end)
    sizes = _SIZES[version].unpack_from(head, _PREAMBLE.size)
    first = start + _PREAMBLE.size + _SIZES[version].size
    last = start + sizes[0] if version > 1 else _next_page(data, start, end)
    if not first < last <= end:
        raise Damaged("a compressed offload bundle is cut short")
    if sizes[-1] > MAX_BYTES:
        raise Damaged(f"a compressed offload bundle is over the limit of {MAX_BYTES >> 30} GiB")
    packed = data[first : min(last, first + _ENOUGH_TO_INFLATE)]
    read: Callable[[int], bytes]
    try:
        if method == _ZLIB:
            read = io.BytesIO(zlib.decompressobj().decompress(packed, _LONGEST_LIST)).read
        else:
            read = zstandard.ZstdDecompressor(max_window_size=2**31).stream_reader(packed).read
        return _entries(read, sizes[-1])[0], last
    except (zlib.error, zstandard.ZstdError) as problem:
        raise Damaged(f"a compressed offload bundle cannot be inflated ({problem})") from problem


def _next_page(data: Bytes, start: int, end: int) -> int:
    """The end of a bundle that does not state its size. The next one begins a multiple of 4 KiB later."""
    pages = range(start + 4096, end, 4096)
    return next((page for page in pages if _BUNDLE.match(data, page, end)), end)


def _is_code_object(head: bytes) -> bool:
    if len(head) < _ELF_HEADER.size:
        return False
    magic, _, machine, _ = _ELF_HEADER.unpack_from(head)
    return bool(magic == b"\x7fELF" and machine == _EM_AMDGPU)


def _code_object(data: Bytes) -> GpuCode:
    _, abi, _, flags = _ELF_HEADER.unpack_from(data)
    sections_at, entry_size, entries = struct.unpack_from("<40xQ10xHH", data[:64].ljust(64, b"\0"))
    if len(data) < 64 or sections_at + entry_size * entries > len(data):
        raise Damaged("its contents are cut short")
    processor = table.by_number().get(flags & 0xFF)
    if processor is None:
        return Unread(1, f"a code object for processor {flags & 0xFF:#x}")
    if abi >= 2:  # From version 4 of the format, two bits say: no such feature, either mode, off, or on.
        modes = {"sramecc": ("", "", "-", "+")[flags >> 10 & 3], "xnack": ("", "", "-", "+")[flags >> 8 & 3]}
    else:
        modes = {"sramecc": "+" if flags & 0x200 else "", "xnack": "+" if flags & 0x100 else ""}
    return Bundles(1, (processor + "".join(f":{feature}{mode}" for feature, mode in modes.items() if mode),))
