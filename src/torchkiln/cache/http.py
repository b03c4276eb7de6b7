"""One download, through requests: logins, proxies, redirects and retries are its work."""

import ssl
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
import truststore
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests_file import FileAdapter

from torchkiln import __version__
from torchkiln.core import console, progress
from torchkiln.core.units import format_duration, format_size

_BUSY = (408, 425, 429, 500, 502, 503, 504)
# A server that asks for a longer pause than this is not asked again.
_LONGEST_PAUSE_SECONDS = 300


class Failed(Exception):
    def __init__(self, reason: object, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class _Patient(urllib3.Retry):
    def sleep_for_retry(self, response: urllib3.BaseHTTPResponse) -> bool:
        try:
            seconds = self.get_retry_after(response)
        except urllib3.exceptions.InvalidHeader:
            return False
        if seconds and seconds > _LONGEST_PAUSE_SECONDS:
            raise Failed(f"the server asks for a pause of {format_duration(seconds)}; try again after it")
        if seconds:
            console.info(f"The server is busy, and asks for a pause of {format_duration(seconds)}")
        return super().sleep_for_retry(response)


class _SystemCertificates(HTTPAdapter):
    """Company mirrors are signed by authorities that only the system knows."""

    @cached_property
    def _context(self) -> ssl.SSLContext:
        """Connections are kept for the next request only if it has the same one."""
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._context}


def session(attempts: int) -> requests.Session:
    retry = _Patient(attempts - 1, backoff_factor=0.5, status_forcelist=_BUSY, raise_on_status=False)
    made = requests.Session()
    made.headers.update({"User-Agent": f"torchkiln/{__version__}", "Accept-Encoding": "identity"})
    made.mount("http://", HTTPAdapter(max_retries=retry))
    made.mount("https://", _SystemCertificates(max_retries=retry))
    made.mount("file://", FileAdapter())
    return made


def save(address: str, path: Path, attempts: int, timeout: float) -> str:
    """Write what `address` serves to `path`, and return the address that answered."""
    try:
        parts = urlsplit(address)
        login = (
            HTTPBasicAuth(*map(unquote_to_bytes, (parts.username, parts.password or ""))) if parts.username else None
        )
        plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        with session(attempts) as client:
            # urllib3 retries until a reply begins. One that breaks off is begun again here.
            for _ in range(attempts):
                with client.get(plain, auth=login, stream=True, timeout=timeout) as reply:
                    if not reply.ok:
                        raise Failed(f"HTTP {reply.status_code} {reply.reason}", reply.status_code)
                    try:
                        _write(reply, path)
                    except urllib3.exceptions.HTTPError:
                        continue
                    return reply.url
    except (requests.RequestException, ValueError) as problem:
        raise Failed(getattr(next(iter(problem.args), None), "reason", problem)) from problem
    raise Failed("the connection closed early")


def _write(reply: requests.Response, path: Path) -> None:
    stated = str(reply.headers.get("Content-Length", ""))
    total = int(stated) if stated.isdecimal() else None
    with path.open("wb") as stream, progress.bar(path.name) as show:
        while block := reply.raw.read(2**20):
            stream.write(block)
            show(stream.tell(), total, format_size(stream.tell()))
