"""The members of zip and tar archives, conda packages and Debian packages, streamed. Nothing is unpacked here."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

from isal import igzip_lib, isal_zlib

MAX_MEMBERS = 1_000_000
MAX_BYTES = 64 * 2**30
CHUNK = 2**20
_OUTSIDE = re.compile(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)|\0")
_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_ZIP64, _IN_ZIP64, _SIZES_FOLLOW = 1, 0xFFFFFFFF, 8
_ZSTD = b"\x28\xb5\x2f\xfd"
_INFLATE_ERROR: Any = isal_zlib.error  # Its type stub calls the class an instance.
_DAMAGE: tuple[type[Exception], ...] = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, _INFLATE_ERROR, lzma.LZMAError, struct.error),
    *(EOFError, ValueError, NotImplementedError, RuntimeError, OverflowError),
)


class Damaged(Exception):
    """Bytes that start like a known format and do not go on like it."""


class TooLarge(Damaged):
    def __init__(self) -> None:
        super().__init__(f"it is over the limit of {MAX_MEMBERS} files or {MAX_BYTES >> 30} GiB")


class Entry(NamedTuple):
    name: str
    size: int
    chunks: Iterable[bytes] = ()
    link: str | None = None
    """What a link leads to, from its own folder."""
    executable: bool = False
    hard: bool = False
    """Whether `link` is a hard link: a second name of an earlier member."""
    path: str | None = None
    """Where it lies, if it is a file on disk."""
    malformed: str | None = None
    """What strict installers refuse in its headers, though it can be read."""
    unreadable: str | None = None
    """Why a file on disk cannot be opened."""


def is_inside(name: str) -> bool:
    """Whether the relative path `name` stays inside its folder, and out of git's, on every system."""
    portable = name.replace("\\", "/").lower()
    enclosed = f"/{portable}/"
    return "//" not in enclosed and "/.git/" not in enclosed and not _OUTSIDE.search(portable)


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def limited(entries: Iterable[Entry]) -> Iterator[Entry]:
    total = 0
    for count, entry in enumerate(entries, 1):
        total += entry.size
        if count > MAX_MEMBERS or total > MAX_BYTES:
            raise TooLarge
        yield entry


def visit(path: Path, take: Callable[[Entry], None]) -> None:
    """Call `take` with each member, in order. Damage anywhere raises `Damaged`."""
    try:
        with path.open("rb") as stream:
            head = stream.read(512)
            stream.seek(0)
            if head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"<", b"{"):
                raise Damaged("it holds text, such as a server's error page")
            for entry in limited(_entries(stream, head)):
                name = entry.name.replace("\\", "/")
                if _OUTSIDE.search(name):
                    raise Damaged(f"its member {entry.name!r} would be unpacked outside it")
                take(entry._replace(name=posixpath.normpath(name)))
    except _DAMAGE as problem:
        raise Damaged(f"it is cut short or damaged ({problem})") from problem
    except OSError as problem:
        if problem.errno not in (None, 22):  # A damaged offset shows as an invalid seek.
            raise
        raise Damaged(f"it is cut short or damaged ({problem})") from problem


def _entries(stream: BinaryIO, head: bytes) -> Iterator[Entry]:
    if head.startswith(_AR_MAGIC):
        data = _deb_data(stream)
        return _tar(io.BytesIO(data), data[:512])
    return _zip(stream) if head.startswith(b"PK") else _tar(stream, head)


def _deb_data(stream: BinaryIO) -> bytes:
    """The data tarball in a Debian package, which is an ``ar`` archive."""
    stream.seek(len(_AR_MAGIC))
    while (header := stream.read(_AR_HEADER_BYTES)) and (size := int(header[48:58])) >= 0:
        if header.startswith(b"data.tar"):
            return stream.read(min(size, os.fstat(stream.fileno()).st_size))  # The header may state ten gigabytes.
        stream.seek(size + size % 2, 1)
    raise Damaged("it has no data.tar")


def _stated_members(stream: BinaryIO) -> int:
    """From the end record of a zip64 file, since listing millions of members would take a while."""
    stream.seek(max(stream.seek(0, 2) - 2**17, 0))
    tail = stream.read()
    found = tail.rfind(b"PK\6\6")
    return int.from_bytes(tail[found + 32 : found + 40], "little") if tail[found + 56 :][:4] == b"PK\6\7" else 0


def _zip(stream: BinaryIO) -> Iterator[Entry]:
    if _stated_members(stream) > MAX_MEMBERS:
        raise TooLarge
    with zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_BYTES:
            raise TooLarge
        parts = sorted(m.filename for m in members if re.fullmatch(r"(info|pkg)-.*\.tar\.zst", m.filename))
        for name in parts:
            with archive.open(name) as part:
                yield from _tar(part, _ZSTD)
        if parts:
            return
        for member in members:
            mode = member.external_attr >> 16
            if stat.S_ISLNK(mode) and member.file_size < 4096:
                yield Entry(member.filename, 0, link=archive.read(member).decode(errors="replace"))
                continue
            start, malformed = _local_header(stream, member)
            entry = Entry(member.filename, member.file_size, executable=bool(mode & stat.S_IXUSR), malformed=malformed)
            if member.compress_type == zipfile.ZIP_DEFLATED and not member.flag_bits & 1:
                yield entry._replace(chunks=_inflate(stream, start, member))
            else:
                with archive.open(member) as content:
                    yield entry._replace(chunks=chunks_of(content))


def _local_header(stream: BinaryIO, member: zipfile.ZipInfo) -> tuple[int, str | None]:
    """Where the data starts, and any fault. zipfile trusts the directory at the end; uv reads these as it downloads."""
    stream.seek(member.header_offset)
    magic, flags, method, crc, *sizes, name_length, extra_length = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    if magic != b"PK\3\4":
        raise Damaged(f"its member {member.filename} is damaged")
    name, extra, start = stream.read(name_length), stream.read(extra_length), stream.tell()
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if length + 4 > len(extra):
            return start, "an extra field of its local header is cut short"
        if kind == _ZIP64 and length not in (8 * sizes.count(_IN_ZIP64), 16):
            return start, "its local header has a ZIP64 field that its sizes do not call for"
        extra = extra[4 + length :]
    stated = (member.compress_size, member.file_size)
    agree = {
        "name": name.replace(b"\\", b"/") == member.orig_filename.replace("\\", "/").encode() or not name.isascii(),
        "compression": method == member.compress_type,
        "checksum": flags & _SIZES_FOLLOW or crc == member.CRC,
        "size": flags & _SIZES_FOLLOW or all(a in (b, _IN_ZIP64) for a, b in zip(sizes, stated, strict=True)),
    }
    return start, next((f"its two headers differ in the {what}" for what, same in agree.items() if not same), None)


def _inflate(stream: BinaryIO, start: int, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """With ISA-L, which is three times as fast as zlib."""
    stream.seek(start)
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP_NO_HDR)
    left, size = member.compress_size, 0
    while not inflater.eof and size <= member.file_size:
        data = stream.read(min(left, CHUNK // 4)) if inflater.needs_input else b""
        left -= len(data)
        chunk = inflater.decompress(data, min(CHUNK, member.file_size + 1))
        if not chunk and not data:
            break
        size += len(chunk)
        yield chunk
    if size != member.file_size or inflater.crc != member.CRC:
        raise Damaged(f"its member {member.filename} is damaged")


def _decompressed(stream: IO[bytes], head: bytes) -> Any:
    if head.startswith(_ZSTD):
        import zstandard

        return _Zstd(zstandard.ZstdDecompressor(max_window_size=2**31).stream_reader(stream, read_across_frames=True))
    for magic, module in ((b"BZh", bz2), (b"\x1f\x8b", gzip), (b"\xfd7zXZ", lzma)):
        if head.startswith(magic):
            return module.open(stream)
    if head[257:262] != b"ustar":
        raise Damaged("it is not an archive" if head else "it is empty")
    return stream


class _Zstd:
    """Gives zstandard's error the type that the other decompressors use."""

    def __init__(self, reader: IO[bytes]) -> None:
        self._reader = reader

    def read(self, size: int) -> bytes:
        import zstandard

        try:
            return self._reader.read(size)
        except zstandard.ZstdError as problem:
            raise ValueError(problem) from problem


def _tar(stream: IO[bytes], head: bytes) -> Iterator[Entry]:
    with tarfile.open(fileobj=_decompressed(stream, head), mode="r|", bufsize=2**16) as archive:
        for count, member in enumerate(archive):
            if count > 2 * MAX_MEMBERS:  # Folders count too.
                raise TooLarge
            if member.issym():
                yield Entry(member.name, 0, link=member.linkname)
            elif member.islnk():
                way_up = "../" * posixpath.normpath(member.name).count("/")
                yield Entry(member.name, 0, link=way_up + member.linkname, hard=True)
            elif member.isfile() and (content := archive.extractfile(member)):
                yield Entry(member.name, member.size, chunks_of(content), executable=bool(member.mode & stat.S_IXUSR))
        # tarfile stops quietly at a cut or a bad header; only the end marker, of zeros, shows that all was read.
        rest = archive.fileobj
        if (
            rest is None
            or rest.tell() < archive.offset + tarfile.BLOCKSIZE
            or rest.read(tarfile.BLOCKSIZE).strip(b"\0")
        ):
            raise EOFError("it ends early")
        while rest.read(CHUNK):  # The compressor's checksum comes last.
            pass
