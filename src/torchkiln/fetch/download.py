"""Pinned files from a Debian archive, a Python package index or a conda channel, kept in the cache."""

import html
import re
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

from torchkiln.core import _ambient, files
from torchkiln.core._secrets import without_password
from torchkiln.errors import KilnError

DEBIAN_VARIABLE = "TORCHKILN_DEBIAN_MIRROR"
INDEX_VARIABLE = "TORCHKILN_PYPI_INDEX"
CONDA_VARIABLE = "TORCHKILN_CONDA_CHANNEL"
# Plain HTTP, as in apt, so that caching proxies work. The pinned checksum vouches for the file.
DEBIAN = "http://deb.debian.org/debian"
INDEX = "https://pypi.org/simple"
CONDA = "https://conda.anaconda.org"
ATTEMPTS = 3
TIMEOUT_SECONDS = 30


def from_debian(pool_path: str, sha256: str) -> Path:
    path = _cached(pool_path.rpartition("/")[2], sha256)
    with files.locked(path.with_name(f"{path.name}.lock"), path.name):
        if not _is_intact(path, sha256):
            base = (_ambient.env().get(DEBIAN_VARIABLE) or DEBIAN).rstrip("/")
            _save(f"{base}/{quote(pool_path)}", path, sha256, DEBIAN_VARIABLE)
    return path


def from_index(project: str, file_name: str, sha256: str) -> Path:
    path = _cached(file_name, sha256)
    with files.locked(path.with_name(f"{path.name}.lock"), path.name):
        if not _is_intact(path, sha256):
            _save(_find(project, file_name, path.with_name(f"{path.name}.html")), path, sha256, INDEX_VARIABLE)
    return path


def from_conda(subdir: str, file_name: str, sha256: str) -> Path:
    path = _cached(file_name, sha256)
    with files.locked(path.with_name(f"{path.name}.lock"), path.name):
        if not _is_intact(path, sha256):
            channel = _ambient.env().get(CONDA_VARIABLE) or "conda-forge"
            base = channel.rstrip("/") if "://" in channel else f"{CONDA}/{channel}"
            _save(f"{base}/{subdir}/{quote(file_name)}", path, sha256, CONDA_VARIABLE)
    return path


def _cached(file_name: str, sha256: str) -> Path:
    return files.cache_dir() / "downloads" / sha256[:16] / file_name


def _is_intact(path: Path, sha256: str) -> bool:
    return path.is_file() and files.sha256(path) == sha256


def _find(project: str, file_name: str, scratch: Path) -> str:
    """The address of a file, from the project's page in the index."""
    names = (INDEX_VARIABLE, "UV_DEFAULT_INDEX", "PIP_INDEX_URL")
    index = next(filter(None, map(_ambient.env().get, names)), INDEX)
    page = f"{index.rstrip('/')}/{project}/"
    try:
        answered = _get(page, scratch, INDEX_VARIABLE)
        text = scratch.read_text(encoding="utf-8", errors="replace")
    finally:
        scratch.unlink(missing_ok=True)
    base = page if answered == without_password(page) else answered
    for link in re.findall(r"""href=["']([^"'#]+)""", text):
        address = urljoin(base, html.unescape(link))
        if unquote(urlsplit(address).path).endswith(f"/{file_name}"):
            return address
    raise _gone(f"{without_password(page)} does not list {file_name}", INDEX_VARIABLE)


def _gone(message: str, variable: str) -> KilnError:
    return KilnError(
        f"a pinned file is gone: {message}",
        f"Set {variable} to an archive that still has it, upgrade torchkiln, or use another --source.",
    )


def _save(address: str, path: Path, sha256: str, variable: str) -> None:
    with files.replacing(path) as scratch:
        _get(address, scratch, variable)
        if (found := files.sha256(scratch)) != sha256:
            raise KilnError(
                f"{without_password(address)} has sha256 {found}, but the pin is {sha256}",
                f"Something on the way changed the file. Try again, or set {variable} to another mirror.",
            )


def _get(address: str, path: Path, variable: str) -> str:
    """Write what `address` serves to `path`, and return the address that answered."""
    from torchkiln.fetch import _http  # requests is slow to import, and most commands download nothing.

    try:
        return _http.save(address, path, ATTEMPTS, TIMEOUT_SECONDS)
    except _http.Failed as problem:
        shown = without_password(address)
        if problem.status in (404, 410):
            raise _gone(f"{shown} answers {problem.status}", variable) from None
        raise KilnError(
            f"cannot download {shown}: {problem}", f"Check the network; {variable} selects a mirror."
        ) from None
