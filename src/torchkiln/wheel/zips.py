"""Zip archives whose bytes depend only on their contents, compressed on every core."""

import shutil
import stat
import time
import zipfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from zlib_ng import zlib_ng

from torchkiln.core import resources
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError

BLOCK = 2**20
_WINDOW = 2**15
_LEVEL = 6
_EARLIEST = 315532800  # 1980, where zip's calendar starts
_PROGRAM_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!")


def source_date(shell: Shell) -> int:
    """The time that every file of an archive gets."""
    epoch = shell.env.get("SOURCE_DATE_EPOCH") or "0"
    if not (epoch.isascii() and epoch.isdigit() and len(epoch) < 11 and int(epoch) < 2**32):
        raise UsageError(f"SOURCE_DATE_EPOCH is {epoch!r}", "Give seconds since 1970, or unset it.")
    return max(int(epoch), _EARLIEST)


def mode_of(path: Path) -> int:
    """Permissions by content: neither the umask nor a host without execute bits may show in an archive."""
    with path.open("rb") as stream:
        return 0o755 if stream.read(4).startswith(_PROGRAM_MAGIC) else 0o644


def listing(root: Path) -> list[str]:
    """The files under `root`, as sorted archive names."""
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if not path.is_dir())


def _deflate(block: bytes, history: bytes, ending: int) -> bytes:
    compressor = zlib_ng.compressobj(_LEVEL, zlib_ng.DEFLATED, -15, zdict=history)
    return compressor.compress(block) + compressor.flush(ending)


class _BlockDeflater:
    """One deflate stream made of blocks that are compressed side by side, as pigz does."""

    def __init__(self, pool: Executor, ahead: int) -> None:
        self._pool = pool
        self._ahead = ahead
        self._pending: deque[Future[bytes]] = deque()
        self._held = b""
        self._history = b""

    def compress(self, block: bytes) -> bytes:
        # The newest block is held back because only the last one may end the stream.
        if self._held:
            self._pending.append(self._pool.submit(_deflate, self._held, self._history, zlib_ng.Z_SYNC_FLUSH))
            self._history = self._held[-_WINDOW:]
        self._held = block
        return self._pending.popleft().result() if len(self._pending) > self._ahead else b""

    def flush(self) -> bytes:
        last = _deflate(self._held, self._history, zlib_ng.Z_FINISH)
        return b"".join(block.result() for block in self._pending) + last


class Writer:
    def __init__(self, archive: zipfile.ZipFile, pool: Executor, epoch: int) -> None:
        self._archive = archive
        self._pool = pool
        self._ahead = 2 * resources.cores()
        self._date = time.gmtime(max(epoch, _EARLIEST))[:6]

    def add(self, name: str, path: Path, *, compress: bool = True) -> None:
        member = zipfile.ZipInfo(name, self._date)
        member.create_system = 3  # Unix, or readers ignore the mode
        member.external_attr = (stat.S_IFREG | mode_of(path)) << 16
        member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        member.file_size = path.stat().st_size
        with path.open("rb") as source, self._archive.open(member, "w") as sink:
            if compress:
                # zipfile has no public way to choose the compressor; if this name goes, it uses its own.
                vars(sink)["_compressor"] = _BlockDeflater(self._pool, self._ahead)
            shutil.copyfileobj(source, sink, BLOCK)


@contextmanager
def writing(path: Path, epoch: int) -> Iterator[Writer]:
    with ThreadPoolExecutor(resources.cores()) as pool, zipfile.ZipFile(path, "w") as archive:
        yield Writer(archive, pool, epoch)
