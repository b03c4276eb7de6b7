"""Python packages as files in the cache, so that they can be locked, checked and copied to another machine.

uv chooses them. Its own cache is not used to keep them: it lies elsewhere, and nothing there is verified.
"""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

from torchkiln.cache import download, holds, rules
from torchkiln.core import console, files, process
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError
from torchkiln.model.context import Context
from torchkiln.model.lockfile import Lock, PythonPackage

INDEX_REMEDY = "Check that the package index can be reached; UV_DEFAULT_INDEX or PIP_INDEX_URL selects a mirror."
Packages = tuple[PythonPackage, ...]
_INDEX_VARIABLE = "UV_DEFAULT_INDEX"
_WITH_LOGINS = (_INDEX_VARIABLE, "PIP_INDEX_URL", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_ONLY_SOURCE = "building from source is disabled"
_DESCRIBE = (
    "import platform, sys; "
    "print(sys.implementation.cache_tag + getattr(sys, 'abiflags', ''), sys.platform, platform.machine())"
)


def uv(ctx: Context, *arguments: str | Path, remedy: str | None = None, pythons: bool = False) -> str:
    """Only with `pythons` does it download an interpreter."""
    # The system's certificates serve company mirrors; uv's own list would not.
    env = {"UV_SYSTEM_CERTS": "1", "UV_PYTHON_DOWNLOADS": "manual" if pythons else "never", **ctx.env}
    if "PIP_INDEX_URL" in env:
        env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
    if ctx.offline:
        env["UV_OFFLINE"] = "1"
    return process.run(ctx, [find_uv_bin(), "--quiet", *arguments], env=env, remedy=remedy).stdout


class NoWheel(KilnError):
    """A package exists only as source, or elsewhere than in an index."""


class Wanted(msgspec.Struct, frozen=True):
    """Requirements that are installed together."""

    python: Path
    requirements: tuple[str, ...]
    foreign: tuple[str, ...] = ()
    """uv's options for another platform or version than that of `python`."""

    def interpreter(self, shell: Shell) -> str:
        return " ".join(self.foreign) or process.run(shell, [self.python, "-I", "-c", _DESCRIBE]).stdout.strip()


def folder(ctx: Context) -> Path:
    return ctx.cache_dir / "pypi" / "wheels"


def choice_file(ctx: Context, *question: object) -> Path:
    """Where the answer to a question about requirements is kept."""
    holds.hold(ctx)
    return folder(ctx).with_name("chosen") / f"{files.digest(*question)[:16]}.json"


def packages_of(ctx: Context, wanted: Wanted) -> Packages:
    """The lock's packages, or else those that were first chosen with this cache."""
    interpreter, requirements = wanted.interpreter(ctx), sorted(set(wanted.requirements))
    what = f"the Python packages {', '.join(requirements)} for {interpreter}"
    if lock := ctx.lock:
        for found in lock.python:
            if (found.interpreter, sorted(set(found.requirements))) == (interpreter, requirements):
                return found.packages
        raise rules.OutOfDate(lock, f"it lacks {what}")
    choice = choice_file(ctx, interpreter, requirements)
    with files.locked(choice.with_suffix(".lock"), what):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(choice.read_bytes(), type=Packages)
        if ctx.offline:
            raise rules.Absent([what])
        packages = solve(ctx, wanted)
        files.write_if_changed(choice, msgspec.json.encode(packages))
    return packages


def pins(packages: Sequence[PythonPackage]) -> list[str]:
    return [f"{package.name}=={package.version}" for package in packages]


def solve(ctx: Context, wanted: Wanted) -> Packages:
    packages = []
    for package in _compile(ctx, wanted, wanted.requirements):
        name, wheel = max(_files(ctx, package).items(), key=lambda item: _fitness(item[0]))
        sha256 = wheel.get("hashes", {}).get("sha256") or _checksum_of(ctx, wheel)
        packages.append(PythonPackage(name=package["name"], version=package["version"], wheel=name, sha256=sha256))
    return tuple(packages)


def obtain(ctx: Context, wanted: Wanted) -> list[Path]:
    """The wheels for `wanted`, each with its checksum verified."""
    packages = packages_of(ctx, wanted)
    if ctx.lock:  # Later commands install these without the lock, and still need their checksums.
        files.write_if_changed(choice_file(ctx, "locked", packages), msgspec.json.encode(packages))
    holds.hold(ctx, folder(ctx))
    absent = [one for one in packages if not download.is_intact(folder(ctx) / one.wheel, one.sha256)]
    if absent and ctx.offline:
        raise rules.Absent([package.wheel for package in absent])
    if absent:
        console.step(f"Downloading {' '.join(pins(absent))}")
        # uv knows the user's indexes, so it is asked where these very versions are.
        found = _compile(ctx, wanted, pins(absent), "--no-deps")
        offered = {name: wheel for package in found for name, wheel in _files(ctx, package).items()}
        download.together(
            ctx, [partial(_download, package=package, wheel=offered.get(package.wheel)) for package in absent]
        )
    return [folder(ctx) / package.wheel for package in packages]


def on_record(ctx: Context) -> dict[Path, str]:
    """Each wheel in the cache with the SHA-256 that the lock gives it or, with no lock, that it was fetched by."""
    packages = _of_lock(ctx.lock) if ctx.lock else _ever_chosen(ctx)
    found: dict[Path, str] = {}
    for package in packages:
        path = folder(ctx) / package.wheel
        # Two indexes may have given two files one name. The cache holds only one of them.
        is_new = path not in found and path.is_file()
        if is_new or (found.get(path) != package.sha256 and download.is_intact(path, package.sha256)):
            found[path] = package.sha256
    return found


def _of_lock(lock: Lock) -> list[PythonPackage]:
    return [package for one in lock.python for package in one.packages]


def _ever_chosen(ctx: Context) -> list[PythonPackage]:
    packages: list[PythonPackage] = []
    for choice in sorted(folder(ctx).with_name("chosen").glob("*.json")):
        with suppress(msgspec.DecodeError):  # It is damaged, or answers another kind of question.
            packages += msgspec.json.decode(choice.read_bytes(), type=Packages)
    return packages


def _compile(ctx: Context, wanted: Wanted, requirements: Sequence[str], *options: str) -> list[dict[str, Any]]:
    """The packages of a PEP 751 lock, with those of their wheels that the interpreter can use."""
    with download.scratch_folder(ctx) as scratch:
        (scratch / "wanted.in").write_text("\n".join(requirements), encoding="utf-8")
        added = (option for option in options if option not in wanted.foreign)  # uv refuses one that is repeated.
        given = (f"--python={wanted.python}", *wanted.foreign, "--only-binary=:all:", *added, f"{scratch}/wanted.in")
        try:
            text = uv(ctx, "pip", "compile", "--format=pylock.toml", "--no-header", *given, remedy=INDEX_REMEDY)
        except KilnError as problem:
            if _ONLY_SOURCE in " ".join(problem.message.split()):
                raise NoWheel(problem.message, "Choose a Python or a version for which it has a wheel.") from None
            raise
    return list(tomllib.loads(text).get("packages", []))


def _files(shell: Shell, package: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if not package.get("wheels"):
        raise NoWheel(f"{package['name']} does not come from an index as a wheel", "Require a version that does.")
    return {unquote(urlsplit(_address(shell, wheel)).path).rpartition("/")[2]: wheel for wheel in package["wheels"]}


def _fitness(wheel: str) -> bool:
    """A wheel with compiled code is preferred to a pure one, as installers do."""
    return any(tag.platform != "any" for tag in parse_wheel_filename(wheel)[3])


def _address(shell: Shell, wheel: dict[str, Any]) -> str:
    if "url" not in wheel:
        return shell.path(wheel["path"]).resolve().as_uri()
    indexes = [word for name in _WITH_LOGINS for word in shell.env.get(name, "").split()]
    return download.with_login(wheel["url"], indexes)


def _checksum_of(ctx: Context, wheel: dict[str, Any]) -> str:
    """A plain folder of wheels states no checksums."""
    with download.scratch_folder(ctx) as scratch:
        download.get(_address(ctx, wheel), scratch / "wheel", _INDEX_VARIABLE)
        return files.sha256(scratch / "wheel")


def _download(ctx: Context, package: PythonPackage, wheel: dict[str, Any] | None) -> Path:
    if wheel is None:
        raise KilnError(
            f"the package index does not offer {package.wheel} for this machine",
            f"Set {_INDEX_VARIABLE} to one that does. Or choose anew: delete {folder(ctx).with_name('chosen')}, "
            "and write any lock again.",
        )
    save = partial(download.save, _address(ctx, wheel), sha256=package.sha256, variable=_INDEX_VARIABLE)
    return download.kept(ctx, folder(ctx) / package.wheel, package.sha256, save)
