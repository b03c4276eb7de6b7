"""Unpacking tarballs, wheels and Debian packages into folders that appear whole or not at all."""

import io
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from torchkiln import console, files, units
from torchkiln.errors import UsageError

MAX_BYTES = 20 * 10**9
MAX_MEMBERS = 10**6
_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, KeyError, ValueError)


class _Member(NamedTuple):
    name: str
    size: int = 0
    mode: int = 0
    content: IO[bytes] | None = None
    link: str = ""


def is_inside(name: str) -> bool:
    """Whether the relative path `name` stays inside its folder, and out of git's, on every system."""
    parts = name.replace("\\", "/").lower().split("/")
    return not {"", "..", ".git"} & set(parts) and "\0" not in name and name[1:2] != ":"


def remove_tree(folder: Path) -> None:
    if not folder.exists():
        return
    if os.name == "nt":  # Git's objects are read-only, which stops their removal there.
        for path in folder.rglob("*"):
            path.chmod(stat.S_IWRITE)
    shutil.rmtree(folder)


@contextmanager
def staged(folder: Path, scratch: Path) -> Iterator[Path]:
    """Yield the empty folder `scratch`, which becomes `folder` if the block completes."""
    remove_tree(scratch)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if folder.is_dir():
            folder.rmdir()
        scratch.rename(folder)
    finally:
        remove_tree(scratch)


def made_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, filled by `fill` unless an earlier run did that."""
    with files.locked(folder.with_name(f"{folder.name}.lock"), str(folder)):
        if not any(folder.glob("*")):
            with staged(folder, folder.with_name(f"{folder.name}.part")) as scratch:
                fill(scratch)
    return folder


def make_link(path: Path, target: str) -> None:
    """A symbolic link or, where the system allows none, a file that holds the target, as git writes."""
    try:
        path.symlink_to(target)
    except OSError:
        path.write_bytes(os.fsencode(target))


def unpack(archive: Path, folder: Path, place: Callable[[str], Sequence[str]]) -> None:
    """Write each member of `archive` to the paths under `folder` that `place` gives for its name."""
    remedy = "Download it again. Tarballs may be compressed with gzip, bzip2 or xz."
    links: dict[str, str] = {}
    total = 0
    try:
        for count, member in enumerate(_members(archive)):
            total += member.size
            if total > MAX_BYTES or count >= MAX_MEMBERS:
                limit = f"{units.format_size(MAX_BYTES)} or {MAX_MEMBERS} files"
                raise UsageError(f"{archive} unpacks to more than {limit}", "Check that it is the right file.")
            name = posixpath.normpath(member.name)
            if ".git" in name.split("/"):
                continue
            if not is_inside(name):
                raise UsageError(f"{archive} holds {member.name!r}, which lies outside it", remedy)
            if member.content is None:
                links |= dict.fromkeys(place(name), member.link)
            elif places := place(name):
                _write(member.content, member.mode, [folder / path for path in places])
    except _DAMAGE as problem:
        reason = str(problem).partition("\n")[0].rstrip(":")
        raise UsageError(f"{archive} is not a readable archive: {reason}", remedy) from problem
    except OSError as problem:
        if problem.errno is not None:
            raise
        raise UsageError(f"{archive} is damaged: {problem}", remedy) from problem
    _link(folder, links)


def _write(content: IO[bytes], mode: int, paths: Sequence[Path]) -> None:
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    with paths[0].open("wb") as stream:
        shutil.copyfileobj(content, stream)
    if mode & stat.S_IXUSR:
        paths[0].chmod(0o755)
    for path in paths[1:]:
        shutil.copy(paths[0], path)


def _link(folder: Path, links: dict[str, str]) -> None:
    """Links come last and must lead to somewhere inside, so that nothing is written through one."""
    root = folder.resolve()
    for name, target in links.items():
        path = root / name
        leads_to = Path(os.path.realpath(path.parent / target))
        direct = Path(os.path.realpath(path.parent)) == path.parent
        if direct and leads_to.is_relative_to(root) and not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            make_link(path, target)
        else:
            console.warn(f"left out the link {name}, which leads out of its archive")


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as stream:
        magic = stream.read(len(_AR_MAGIC))
        if magic == _AR_MAGIC:
            yield from _tar_members(_deb_data(stream))
            return
        stream.seek(0)
        yield from _zip_members(stream) if magic.startswith(b"PK\3\4") else _tar_members(stream)


def _tar_members(stream: IO[bytes]) -> Iterator[_Member]:
    with tarfile.open(fileobj=stream) as tar:
        for entry in tar:
            if entry.issym():
                yield _Member(entry.name, link=entry.linkname)
            elif entry.isfile() or entry.islnk():
                yield _Member(entry.name, entry.size, entry.mode, tar.extractfile(entry))
        # tarfile stops quietly at a cut or a bad header; only the end marker shows that all was read.
        assert tar.fileobj is not None
        if tar.fileobj.tell() != tar.offset + tarfile.BLOCKSIZE or tar.fileobj.read(tarfile.BLOCKSIZE).strip(b"\0"):
            raise EOFError("it ends early")
        while tar.fileobj.read(2**20):  # The compressor's checksum comes last.
            pass


def _zip_members(stream: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(stream) as archive:
        for entry in archive.infolist():
            if not entry.is_dir():
                with archive.open(entry) as content:
                    yield _Member(entry.filename, entry.file_size, entry.external_attr >> 16, content)


def _deb_data(stream: IO[bytes]) -> IO[bytes]:
    """The data tarball in a Debian package, which is an ``ar`` archive."""
    while header := stream.read(_AR_HEADER_BYTES):
        size = int(header[48:58])
        if size < 0:
            break
        if header.startswith(b"data.tar"):
            return io.BytesIO(stream.read(size))
        stream.seek(size + size % 2, os.SEEK_CUR)
    raise ValueError("it has no data.tar")
