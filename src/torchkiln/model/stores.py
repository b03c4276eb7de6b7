"""The stores of the shared compiler cache, as ccache's ``remote_storage`` writes them."""

import re
from urllib.parse import urlsplit

import msgspec

from torchkiln.core import secrets
from torchkiln.errors import UsageError

_OF_CCACHE = ("file", "http", "redis", "redis+unix", "crsh")
RELAYED = ("https", "s3")
"""ccache cannot reach these by itself."""
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*):")
_PROPERTIES = ("read-only", "shards", "helper", "data-timeout", "request-timeout", "idle-timeout")
_SETTING = re.compile(r"(@?)([a-z][a-z-]*)(?:=(.*))?")
_FORMS = "Write redis://HOST:PORT, https://HOST/PATH, s3://BUCKET/PATH or file:/FOLDER, and then any @NAME=VALUE."


class Store(msgspec.Struct, frozen=True):
    url: str
    settings: tuple[tuple[str, str], ...] = ()
    """ccache's properties and attributes. A name may come twice, as ``header`` does."""

    @property
    def scheme(self) -> str:
        return self.url.partition(":")[0]

    def setting(self, name: str) -> str | None:
        return dict(self.settings).get(name)

    def for_ccache(self) -> str:
        """In the one form that every version of ccache reads."""
        return "|".join([self.url, *(f"{name}={value}" for name, value in self.settings)])


def parse(text: str) -> list[Store]:
    """No error repeats a word of `text`, which may hold a password."""
    stores: list[Store] = []
    for word in text.split():
        first, *attached = word.split("|")
        if _SCHEME.match(first) or not stores:
            stores.append(Store(_address(first)))
            settings = []
        else:
            settings = [_setting(first, is_attached=False)]
        settings += [_setting(one, is_attached=True) for one in attached if one]
        stores[-1] = Store(stores[-1].url, (*stores[-1].settings, *settings))
    return stores


def _address(url: str) -> str:
    scheme = url.partition(":")[0]
    if scheme not in (*_OF_CCACHE, *RELAYED):
        raise UsageError("the remote cache's address is not one that ccache can use", _FORMS)
    try:
        is_whole = scheme not in RELAYED or (urlsplit(url).hostname and urlsplit(url).port != 0)
    except ValueError:
        is_whole = False
    if not is_whole:
        raise UsageError(f"the remote cache's {scheme} address lacks a host or bucket, or has a bad port", _FORMS)
    return url


def _setting(word: str, *, is_attached: bool) -> tuple[str, str]:
    match = _SETTING.fullmatch(word)
    if not match or not (is_attached or match[1] or match[2] in _PROPERTIES):
        raise UsageError("a word after the remote cache's address is no address, property or attribute", _FORMS)
    name, value = match[2], "true" if match[3] is None else match[3]
    if name == "read-only" and value not in ("true", "false"):
        raise UsageError("the remote cache's read-only is neither true nor false", "Write read-only=true.")
    if name == "header":
        secrets.learn_settings({"HEADER_TOKEN": value.partition("=")[2]})
    return name, value
