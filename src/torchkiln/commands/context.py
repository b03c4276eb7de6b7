"""Where and with what the API's functions run, and the types that their arguments are brought to."""

import functools
import inspect
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType, UnionType
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from torchkiln.core import secrets
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError, of_system
from torchkiln.model.config import load as load_config
from torchkiln.model.context import Context
from torchkiln.plan import Overrides

P = ParamSpec("P")
R = TypeVar("R")
_LISTS_IN_A_STRING = ("arch", "python")


class _Misfit(Exception):
    pass


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Take a path for a string and the reverse, and one item for a list. Any other type is a `UsageError`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        bound, hints = signature.bind(*arguments, **keywords), get_type_hints(function)
        for name, value in bound.arguments.items():
            if name in hints:
                value = _argument(name, value, hints[name])
            has_options = isinstance(signature.parameters[name].default, msgspec.Struct)
            bound.arguments[name] = _fields(value) if has_options else value
        return function(*bound.args, **bound.kwargs)

    return call


def _fields(options: msgspec.Struct) -> msgspec.Struct:
    given, hints = msgspec.structs.asdict(options), get_type_hints(type(options))
    if isinstance(options, Overrides):
        for name in _LISTS_IN_A_STRING:
            if isinstance(given[name], list | tuple):
                given[name] = ",".join(_argument(name, given[name], Sequence[str]))
    return type(options)(**{name: _argument(name, value, hints[name]) for name, value in given.items()})


def _argument(name: str, value: object, hint: Any) -> Any:
    try:
        return _as(value, hint)
    except _Misfit:
        wanted = hint.__name__ if isinstance(hint, type) else str(hint)
        raise UsageError(f"{name} cannot be this {type(value).__name__}", f"Give it as {wanted}.") from None


def _as(value: Any, hint: Any) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        for part in parts:
            with suppress(_Misfit):
                return _as(value, part)
    elif kind is Literal:  # The function names the choices if this is not one of them.
        return _as(value, type(parts[0]))
    elif kind in (Sequence, tuple, list):
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return (list if kind is list else tuple)(_as(item, parts[0]) for item in items)
    elif kind in (Mapping, dict):
        if isinstance(value, Mapping):
            return {_as(key, parts[0]): _as(item, parts[1]) for key, item in value.items()}
    elif kind is Path and isinstance(value, str | os.PathLike):
        return Path(value)
    elif kind is str and isinstance(value, os.PathLike):
        # Without its ./ a folder called mirror or torchvision would be read as that word.
        return os.path.join(os.curdir, value)  # noqa: PTH118
    elif isinstance(value, int | float if kind is float else kind):
        return value
    raise _Misfit


def load(folder: Path | None = None, env: Mapping[str, str] | None = None) -> Context:
    """Read and check the configuration of `folder`, by default the working folder.

    `env` stands for all of the process's environment variables. Relative paths in later calls start at `folder`.
    """
    process = Shell.here()
    where = process.path(folder or ".").resolve()
    if not where.is_dir():
        raise UsageError(f"{where} is not a folder", "Give the folder that holds torchkiln.toml and dist.")
    variables = process.env if env is None else MappingProxyType(dict(env))
    secrets.learn_variables(variables)
    with _reported():
        config = load_config(where)
    secrets.learn(config.cache.remote or "")
    return Context.of(Shell(folder=where, env=variables), config)


@contextmanager
def _reported() -> Iterator[None]:
    """Every error leaves the API as a `KilnError` that holds no secret, not even in the errors that caused it."""
    try:
        yield
    except (KilnError, OSError) as problem:
        failure = of_system(problem) if isinstance(problem, OSError) else problem
        story = "".join(traceback.format_exception(problem))
        failure.message, failure.remedy = secrets.scrub(failure.message), secrets.scrub(failure.remedy or "") or None
        failure.args = (failure.message,)
        if secrets.scrub(story) != story:
            raise failure from None
        if failure is problem:
            raise
        raise failure from problem


def in_context(function: Callable[Concatenate[Context, P], R]) -> Callable[Concatenate[Context, P], R]:
    """Check an API function's arguments, make its errors fit to show, and release the cache when it returns."""
    typed = checked(function)

    @functools.wraps(function)
    def call(ctx: Context, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        with _reported(), ctx.holding() as holding:
            return typed(holding, *arguments, **keywords)

    return call


def check_folder(shell: Shell, out: Path) -> Path:
    """`out`, once it is seen that it can be a folder for results."""
    out = shell.path(out)
    if blocker := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise UsageError(f"{blocker} is a file, so {out} cannot hold the results", "Use another --out.")
    return out
