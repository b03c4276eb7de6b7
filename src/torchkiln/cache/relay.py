"""A server on loopback that takes ccache's plain HTTP on to a store behind HTTPS or S3.

It lives as long as this process, and answers only those who know its token. The store's own credentials stay here,
and reach no program of the build.
"""

import hmac
import re
import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import requests
from requests.auth import AuthBase, HTTPBasicAuth

from torchkiln.cache import http, s3
from torchkiln.core import files, secrets
from torchkiln.model.stores import RELAYED, Store

_FOR_CCACHE = ("read-only", "shards", "layout", "operation-timeout")
# ccache's own limit for an operation is ten seconds, which a large object may need for the upload alone.
_SECONDS = 60
_SECONDS_TO_CONNECT = 5
# After this many failures in a row the store counts as down, and only every so many requests try it.
_PATIENCE = 10
_PATH = re.compile(r"/(\w[\w.:-]*)/((?:\w+/)*\w+)")
_NO_SHARD = "all"

_running: dict[str, "_Relay"] = {}
_starting = threading.Lock()


class _Relay(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, store: Store, env: Mapping[str, str]) -> None:
        self.session = http.session(attempts=1)
        self.address, self.session.auth = _destination(store, env)
        self.session.headers.update(_headers(store))
        self.token = token_hex(16)
        self.fault: str | None = None
        self._failures = 0
        super().__init__(("127.0.0.1", 0), _Handler)

    def forward(self, method: str, shard: str, key: str, body: bytes) -> tuple[int, bytes]:
        if self._failures >= _PATIENCE and self._failures % _PATIENCE:
            self._failures += 1
            return HTTPStatus.BAD_GATEWAY, b""
        address = f"{self.address.replace('*', shard).rstrip('/')}/{key}"
        timeout = (_SECONDS_TO_CONNECT, _SECONDS)
        try:
            reply = self.session.request(method, address, data=body, timeout=timeout, allow_redirects=method != "PUT")
        except requests.RequestException as problem:
            self._failures += 1
            self.fault = str(getattr(next(iter(problem.args), None), "reason", problem))
            return HTTPStatus.BAD_GATEWAY, b""
        self._failures = 0
        is_absent = reply.status_code == HTTPStatus.NOT_FOUND and method != "PUT"
        if reply.status_code >= HTTPStatus.MULTIPLE_CHOICES and not is_absent:
            self.fault = f"it answers {method} with HTTP {reply.status_code} {reply.reason}"
        return reply.status_code, reply.content

    def handle_error(self, request: object, client_address: object) -> None:
        """ccache has hung up, and counts that itself."""


class _Handler(BaseHTTPRequestHandler):
    server: _Relay

    def _relay(self) -> None:
        status, content = int(HTTPStatus.FORBIDDEN), b""
        shown = self.headers.get("Authorization", "").encode()
        path = _PATH.fullmatch(self.path)
        if path and hmac.compare_digest(shown, f"Bearer {self.server.token}".encode()):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = self.server.forward(self.command, path[1], path[2], body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_DELETE = _relay

    def log_message(self, format: str, *args: object) -> None:
        pass


def _destination(store: Store, env: Mapping[str, str]) -> tuple[str, AuthBase | None]:
    if store.scheme == "s3":
        return s3.address(store, env), s3.signer(store, env)
    parts = urlsplit(store.url)
    plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if parts.username is None:
        return plain, None
    return plain, HTTPBasicAuth(unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or ""))


def _headers(store: Store) -> dict[str, str]:
    headers = {}
    for name, value in store.settings:
        if name == "bearer-token":
            headers["Authorization"] = f"Bearer {unquote(value)}"
        elif name == "header":
            header, _, content = unquote(value).partition("=")
            headers[header] = content
    return headers


def check(store: Store, env: Mapping[str, str]) -> None:
    """Raise if the store's settings or keys are malformed. Nothing is asked of it."""
    if store.scheme in RELAYED:
        _destination(store, env)


def standing_in_for(store: Store, env: Mapping[str, str]) -> Store:
    """The store that ccache is given in place of `store`."""
    key = files.digest(store, {name: value for name, value in env.items() if name.startswith("AWS_")})
    with _starting:
        if key not in _running:
            _running[key] = _Relay(store, env)
            threading.Thread(target=_running[key].serve_forever, daemon=True).start()
    relay = _running[key]
    settings = {"operation-timeout": str(_SECONDS * 1000), "bearer-token": relay.token, "keep-alive": "false"}
    settings |= {name: value for name, value in store.settings if name in _FOR_CCACHE}
    shard = "*" if "shards" in settings else _NO_SHARD
    return Store(f"http://127.0.0.1:{relay.server_port}/{shard}", tuple(settings.items()))


def faults() -> list[str]:
    """What has gone wrong since the last call. ccache would take a refused login for an object that is absent."""
    found = []
    for relay in _running.values():
        if relay.fault:
            found.append(secrets.scrub(relay.fault))
            relay.fault = None
    return found
