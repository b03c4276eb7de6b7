"""The one place where passwords and tokens are removed from what is shown, logged or stored.

Two rules work together. Anything shaped like an address loses its credentials. And the credentials that the
environment, the command line and the configuration hold are removed wherever they stand, because a program that
cannot parse an address often repeats a piece of it.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

MASK = "***"
_KEYS = r"(?:[\w-]{0,30}(?:token|password|passwd|secret|signature|credential|api[_-]?key)|sig|key|auth)"
# The one group that takes part in a match is the secret.
_IN_ADDRESS = re.compile(
    # A password may hold a slash or an @, so the login ends at the last @ of the word.
    r"://([^/\s:]{0,256}:\S{0,4096}|(?!git@)[^/\s]{1,4096})@"
    # conda's channel tokens, signed links, and the attributes of ccache's storage.
    r"|(?:://|(?<=@))[^/\s]{1,256}(?:/conda|/repo)?/t/([^/\s'\"]+)"
    rf"|(?:[?&|]{_KEYS}|\bbearer-token)=([^\s&|'\"]+)"
    r"|\bauthorization[:=] ?(?:basic|bearer|token) ([^\s'\"]+)",
    re.IGNORECASE,
)
_ADDRESS_VARIABLE = re.compile(
    r"(TORCHKILN|PIP|UV|GIT|CONDA)_\w*(URL|INDEX|MIRROR|REMOTE|REMOTE_CACHE|CHANNEL|LINKS|VALUE_\d+)|\w*PROXY", re.I
)
_SECRET_NAME = r"\w{0,200}(?:TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
_SECRET_VARIABLE = re.compile(_SECRET_NAME, re.IGNORECASE)
# Inside a list of flags, as in -DSITE_TOKEN=\"...\" or --token=...
_IN_FLAGS = re.compile(rf"\b{_SECRET_NAME}(?::[A-Z]+)?=[\\'\"]{{0,4}}([^\s\\'\";]+)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(?:--set=)?\s*(?:-D)?([\w-]+)(?::[A-Z]+)?\s*=(.*)", re.DOTALL)
# A setting with one of these values is a switch, whatever its name.
_SWITCH = re.compile(r"|[01yn]|on|off|true|false|yes|no|default|if.available", re.IGNORECASE)

_Setting = tuple[str, str]
_learnt: set[_Setting] = set()
_variables: set[_Setting] = set()


def learn(*words: str) -> None:
    """Remember the credentials in addresses and in ``NAME=VALUE`` words that did not come from the environment."""
    for word in words:
        match = _ASSIGNMENT.fullmatch(word)
        learn_settings({match[1]: match[2].strip()} if match else {"": word})


def learn_settings(settings: Mapping[str, object]) -> None:
    """Remember the credentials in named settings, by the rules for environment variables."""
    for name, value in settings.items():
        if _is_secret(name, str(value)) or spellings(name, str(value)):
            _learnt.add((name, str(value)))


def learn_variables(env: Mapping[str, str]) -> None:
    """Remember the credentials in an environment that need not be the process's own."""
    _variables.update((name, value) for name, value in env.items() if any(_in_variable(name, value)))


def spellings(name: str, value: str) -> set[str]:
    """The strings that would give away a credential which this setting holds."""
    if _SWITCH.fullmatch(value):
        return set()
    in_flags = filter(_distinctive, _IN_FLAGS.findall(value))
    return _spelt([*_in_variable(name, value), *in_flags])


def scrub(text: str) -> str:
    return scrubber()(text)


def scrubber() -> Callable[[str], str]:
    """`scrub` for many strings: the environment is read once, now."""
    return _scrubber((*os.environ.items(), *_variables), frozenset(_learnt))


def scrub_values(value: object) -> object:
    """Nested lists and dictionaries, with every string in them scrubbed."""
    clean = scrubber()
    named = {(name.upper(), text) for name, text in _learnt if _is_secret(name, text)}

    def entry(key: object, item: object) -> object:
        return MASK if isinstance(item, str) and (str(key).upper(), item) in named else walk(item)

    def walk(item: object) -> object:
        if isinstance(item, dict):
            return {walk(key): entry(key, inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [walk(inner) for inner in item]
        return clean(item) if isinstance(item, str) else item

    return walk(value)


@lru_cache(maxsize=8)
def _scrubber(variables: tuple[_Setting, ...], learnt: frozenset[_Setting]) -> Callable[[str], str]:
    found = _spelt(secret for name, value in variables for secret in _in_variable(name, value))
    known = sorted(found.union(*(spellings(*setting) for setting in learnt)), key=len, reverse=True)
    # Plans and commands show a setting beside its name, and there even a plain word is known for the secret.
    assignments = [
        re.compile(rf"{re.escape(name)}(?::[A-Z]+)?=['\"]?({re.escape(value)})(?!\w)", re.IGNORECASE)
        for name, value in learnt
        if _is_secret(name, value) and not _distinctive(value)
    ]

    def clean(text: str) -> str:
        for secret in known:
            # What is left of a login keeps its colon, so the rule for addresses still takes the rest.
            text = text.replace(secret, f"{MASK}:{MASK}" if ":" in secret else MASK)
        for assignment in assignments:
            text = assignment.sub(_masked, text)
        return _IN_ADDRESS.sub(_masked, text)

    return clean


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_VARIABLE.fullmatch(name)) and not _SWITCH.fullmatch(value)


def _spelt(secrets: Iterable[str]) -> set[str]:
    """Each secret as it is, and as addresses, Python, JSON and shell commands write it."""
    found = set()
    for secret in secrets:
        found |= {secret, unquote(secret), quote(secret, errors="replace")}
        found |= {repr(secret)[1:-1], json.dumps(secret)[1:-1], shlex.quote(f" {secret}")[2:-1]}
    return found


def _masked(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _in_variable(name: str, value: str) -> Iterator[str]:
    if _SECRET_VARIABLE.fullmatch(name) and _distinctive(value):
        yield value
        yield from filter(_distinctive, value.splitlines())  # Logs are scrubbed line by line.
    if _ADDRESS_VARIABLE.fullmatch(name) and not re.match(r"file:|/|[A-Za-z]:[\\/]|git@", value):
        # Here the scheme may be missing or mistyped, and the password may hold a space.
        for address in re.split(r"\s+(?=[\w+]+://)", value):
            yield from _in_login(re.sub(r"^(?:[\w+]*:?//+|[\w+]+:/)", "", address).rpartition("@")[0], whole=True)
    if "://" in value or "authorization" in value.lower():
        yield from _in_addresses(value)


def _in_addresses(text: str) -> Iterator[str]:
    for match in _IN_ADDRESS.finditer(text):
        yield from _in_login(match[match.lastindex or 0], whole=match.lastindex == 1)


def _in_login(login: str, *, whole: bool) -> Iterator[str]:
    """The strings that would give away a token, or with `whole` a ``USER:PASSWORD``."""
    user, colon, password = login.partition(":") if whole else ("", "", "")
    secret = password or login.removesuffix(":")
    pieces = re.split(r"[/?#@:|\s]", secret)
    if password and pieces[0]:
        pieces += [login, f"{user}:{pieces[0]}"]
    elif whole and "/" in secret and not colon:  # Most likely HOST/PATH@REF.
        return
    yield from filter(_distinctive, (secret, *pieces))


def _distinctive(secret: str) -> bool:
    """A password such as "linux" or "2024" goes only where it stands in an address: elsewhere it is a plain word."""
    return len(secret) >= 6 and not re.fullmatch(r"[a-z_-]{1,11}|[\d.]{1,9}", secret)
