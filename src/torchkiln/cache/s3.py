"""Where an S3-compatible store keeps an object, and the signature (version 4) that it asks for."""

import hashlib
import hmac
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import quote, unquote, urlsplit

import requests
from requests.auth import AuthBase

from torchkiln.errors import UsageError
from torchkiln.model.stores import Store

_ALGORITHM = "AWS4-HMAC-SHA256"
_ID, _SECRET = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"


def _region(store: Store, env: Mapping[str, str]) -> str:
    return store.setting("region") or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"


def address(store: Store, env: Mapping[str, str]) -> str:
    """The HTTP address of the store's folder."""
    parts = urlsplit(store.url)
    if "@" in parts.netloc:
        raise UsageError("an s3 address holds no login", f"Give the keys as {_ID} and {_SECRET}.")
    path = quote(unquote(parts.path), safe="/*")
    endpoint = store.setting("endpoint") or env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL")
    if endpoint is None:
        return f"https://s3.{_region(store, env)}.amazonaws.com/{parts.netloc}{path}"
    if not endpoint.startswith(("http://", "https://")):
        raise UsageError("the S3 endpoint is not an HTTP address", "Write @endpoint=https://HOST.")
    return f"{endpoint.rstrip('/')}/{parts.netloc}{path}"


def signer(store: Store, env: Mapping[str, str]) -> AuthBase | None:
    """None without keys, as for a public bucket. They are looked for in the environment and nowhere else."""
    if bool(env.get(_ID)) != bool(env.get(_SECRET)):
        raise UsageError(f"only one of {_ID} and {_SECRET} is set", "Set both, or neither for a public bucket.")
    if not env.get(_ID):
        return None
    return _Signer(env[_ID], env[_SECRET], env.get("AWS_SESSION_TOKEN"), _region(store, env))


class _Signer(AuthBase):
    def __init__(self, key: str, secret: str, token: str | None, region: str) -> None:
        self._key, self._secret, self._token, self._region = key, secret, token, region

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        parts = urlsplit(request.url or "")
        now = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
        content = hashlib.sha256(request.body if isinstance(request.body, bytes) else b"").hexdigest()
        headers = {"host": parts.netloc, "x-amz-content-sha256": content, "x-amz-date": now}
        if self._token:
            headers["x-amz-security-token"] = self._token
        names = ";".join(headers)
        lines = [f"{name}:{value}" for name, value in headers.items()]
        canonical = "\n".join([request.method or "", parts.path, "", *lines, "", names, content])
        scope = f"{now[:8]}/{self._region}/s3/aws4_request"
        statement = "\n".join([_ALGORITHM, now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        signature = f"AWS4{self._secret}".encode()
        for part in (*scope.split("/"), statement):
            signature = hmac.digest(signature, part.encode(), "sha256")
        request.headers.update(headers)
        request.headers["Authorization"] = (
            f"{_ALGORITHM} Credential={self._key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        return request
