"""Files of known checksum from a Debian archive, a Python package index or a conda channel, whole or not at all."""

import html
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote, urljoin, urlsplit

from msgspec.structs import replace

from torchkiln.cache import holds, rules
from torchkiln.core import files, temporary
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.context import Context

CONDA_VARIABLE = "TORCHKILN_CONDA_CHANNEL"
CONDA = "https://conda.anaconda.org"
ATTEMPTS = 3
TIMEOUT_SECONDS = 30
_AT_ONCE = 6

DEBIAN_VARIABLE = "TORCHKILN_DEBIAN_MIRROR"
SNAPSHOT_VARIABLE = "TORCHKILN_DEBIAN_SNAPSHOT"
INDEX_VARIABLE = "TORCHKILN_PYPI_INDEX"
# Plain HTTP, as in apt, so that caching proxies work. The pinned checksum vouches for the file.
DEBIAN = "http://deb.debian.org/debian"
# The archive as it was just after the release of Debian 13, whose files are the ones that are pinned.
SNAPSHOT = "http://snapshot.debian.org/archive/debian/20250810T000000Z"
INDEX = "https://pypi.org/simple"


class Index(NamedTuple):
    address: str
    variable: str
    """The one that selects a mirror of it."""


class Gone(KilnError):
    def __init__(self, message: str, variable: str) -> None:
        super().__init__(
            f"a pinned file is gone: {message}",
            f"Set {variable} to an archive that still has it, upgrade torchkiln, or use another --source.",
        )


class LoginRefused(KilnError):
    """The server answers 401 or 403."""


def server(shell: Shell, variable: str) -> str:
    """The address that `variable` holds, or nothing."""
    address = shell.env.get(variable, "").strip().rstrip("/")
    try:
        _ = urlsplit(address).port
    except ValueError:
        # Where a password ends is not known, so no part of the address is shown.
        remedy = "Write it as https://USER:PASSWORD@HOST/PATH, with %2F for /, %3F for ? and %23 for # in a password."
        raise UsageError(f"{variable} does not hold a valid address", remedy) from None
    is_folder = address.startswith((".", "~")) or Path(address).is_absolute()
    return shell.path(address).resolve().as_uri() if is_folder else address


def conda_channel(shell: Shell) -> str:
    channel = server(shell, CONDA_VARIABLE) or "conda-forge"
    return channel if "://" in channel else f"{CONDA}/{channel}"


def with_login(address: str, indexes: Sequence[str]) -> str:
    """`address`, with the login of the index that is on the same server."""
    parts = urlsplit(address)
    for index in map(urlsplit, indexes):
        if (index.scheme, index.netloc.rpartition("@")[2].lower()) == (parts.scheme, parts.netloc.lower()):
            return parts._replace(netloc=index.netloc).geturl()
    return address


def cached(ctx: Context, file_name: str, sha256: str) -> Path:
    return ctx.cache_dir / "downloads" / sha256[:16] / file_name


def is_intact(path: Path, sha256: str) -> bool:
    return path.is_file() and files.sha256(path) == sha256


@contextmanager
def scratch_folder(ctx: Context) -> Iterator[Path]:
    holds.hold(ctx)
    with temporary.folder(ctx.scratch or ctx.cache_dir / "downloads", "download") as folder:
        yield folder


def lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def kept(ctx: Context, path: Path, sha256: str, write: Callable[[Path], None]) -> Path:
    """`path`, after `write` has written the file to a scratch name if it was absent or damaged."""
    holds.hold(ctx)
    made = holds.ownership(ctx)
    if not path.parent.exists():
        made.claim(path.parent)
    made.claim(path)
    with files.locked(lock_of(path), path.name):
        if not is_intact(path, sha256):
            if ctx.offline:
                raise rules.Absent([path.name])
            with scratch_folder(ctx) as folder:
                write(folder / path.name)
                (folder / path.name).replace(path)
        with suppress(PermissionError):
            os.utime(path)  # `cache clean --older-than` goes by it.
    return path


def together(ctx: Context, downloads: Sequence[Callable[[Context], Path]]) -> list[Path]:
    """Make several downloads at a time. Offline, all that are absent are named in one error.

    A failure or a signal ends the call at once, and leaves no part of a file. A pool of the standard library
    would wait for its threads, however slow their servers are.
    """
    results = [Future[Path]() for _ in downloads]
    waiting = deque(zip(downloads, results, strict=True))

    def work(ctx: Context) -> None:
        with suppress(IndexError):
            while True:
                download, result = waiting.popleft()
                try:
                    result.set_result(download(ctx))
                except BaseException as problem:
                    result.set_exception(problem)

    with scratch_folder(ctx) as root:
        try:
            for _ in downloads[:_AT_ONCE]:
                threading.Thread(target=work, args=(replace(ctx, scratch=root),), daemon=True).start()
            return rules.each([result.result for result in results])
        finally:
            waiting.clear()


def save(address: str, path: Path, sha256: str, variable: str) -> None:
    get(address, path, variable)
    if (found := files.sha256(path)) != sha256:
        raise KilnError(
            f"{address} has sha256 {found}, but the pin is {sha256}",
            f"Something on the way changed the file. Try again, or set {variable} to another mirror.",
        )


def get(address: str, path: Path, variable: str) -> str:
    """Write what `address` serves to `path`, and return the address that answered."""
    from torchkiln.cache import http  # requests is slow to import, and most commands download nothing.

    try:
        return http.save(address, path, ATTEMPTS, TIMEOUT_SECONDS)
    except http.Failed as problem:
        if problem.status in (404, 410):
            raise Gone(f"{address} answers {problem.status}", variable) from None
        message, mirror = f"cannot download {address}: {problem}", f"{variable} selects a mirror."
        if problem.status in (401, 403):
            raise LoginRefused(message, f"Check the login; {mirror}") from None
        raise KilnError(message, f"Check the network; {mirror}") from None


def from_debian(ctx: Context, pool_path: str, sha256: str) -> Path:
    """A file that has left Debian's archive comes from its snapshot service.

    A site that names a mirror of its own is sent to no other server, unless it names a snapshot too.
    """

    def get(scratch: Path) -> None:
        mirror = server(ctx, DEBIAN_VARIABLE)
        snapshot = server(ctx, SNAPSHOT_VARIABLE) or (None if mirror else SNAPSHOT)
        try:
            save(f"{mirror or DEBIAN}/{quote(pool_path)}", scratch, sha256, DEBIAN_VARIABLE)
        except Gone as gone:
            if not snapshot:
                gone.remedy = f"{gone.remedy} {SNAPSHOT_VARIABLE}={SNAPSHOT} adds Debian's snapshot service."
                raise
            save(f"{snapshot}/{quote(pool_path)}", scratch, sha256, SNAPSHOT_VARIABLE)

    return kept(ctx, cached(ctx, pool_path.rpartition("/")[2], sha256), sha256, get)


def from_index(ctx: Context, project: str, file_name: str, sha256: str, index: Index | None = None) -> Path:
    """Without `index`, it is the one that serves PyPI's packages."""

    def get(scratch: Path) -> None:
        chosen = index or _index(ctx)
        save(_find(ctx, project, file_name, scratch, chosen), scratch, sha256, chosen.variable)

    return kept(ctx, cached(ctx, file_name, sha256), sha256, get)


def from_conda(ctx: Context, subdir: str, file_name: str, sha256: str) -> Path:
    def get(scratch: Path) -> None:
        address = f"{conda_channel(ctx)}/{subdir}/{quote(file_name)}"
        save(address, scratch, sha256, CONDA_VARIABLE)

    return kept(ctx, cached(ctx, file_name, sha256), sha256, get)


def _index(shell: Shell) -> Index:
    chosen = (server(shell, name) for name in (INDEX_VARIABLE, "UV_DEFAULT_INDEX", "PIP_INDEX_URL"))
    return Index(next(filter(None, chosen), INDEX), INDEX_VARIABLE)


def save_page(shell: Shell, project: str, path: Path, index: Index | None = None) -> str:
    """Write the project's page of the index to `path`, and return the address that answered."""
    index = index or _index(shell)
    page = f"{index.address}/{project}/"
    return get(f"{page}index.html" if page.startswith("file:") else page, path, index.variable)


def listed(shell: Shell, project: str, scratch: Path, index: Index | None = None) -> dict[str, str]:
    """The address of each file on the project's page in the index, by its name. `scratch` gets the page."""
    answered = save_page(shell, project, scratch, index)
    links = re.findall(r"""href=["']([^"']+)""", scratch.read_text(encoding="utf-8", errors="replace"))
    addresses = (urljoin(answered, html.unescape(link)) for link in links)
    return {unquote(urlsplit(address).path).rpartition("/")[2]: address for address in addresses}


def checksum_in(address: str) -> str | None:
    """Return the SHA-256 that an index puts at the end of a file's address."""
    stated = parse_qs(urlsplit(address).fragment).get("sha256", [""])[0].lower()
    return stated if re.fullmatch(r"[0-9a-f]{64}", stated) else None


def _find(shell: Shell, project: str, file_name: str, scratch: Path, index: Index) -> str:
    if address := listed(shell, project, scratch, index).get(file_name):
        return with_login(address.partition("#")[0], [index.address])
    raise Gone(f"{index.address}/{project}/ does not list {file_name}", index.variable)
