"""An environment as it was, kept while installers change it, so that it can be put back with no network.

Installers delete a file before they write its successor, so a hard link keeps it at no cost.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from torchkiln.cache import folders
from torchkiln.core import console, files, stopping
from torchkiln.inspect.interpreter import Environment

FOLDER = ".torchkiln-before"
_LIST = "places.json"
_LOCK = ".torchkiln.lock"
# These are the environment's neighbours, not its packages.
_NOT_OF_A_PREFIX = ("envs", "pkgs", FOLDER, _LOCK)
# A file this small may be a list or a script that is edited in place.
_SMALL_BYTES = 2**16


class _Place(msgspec.Struct, frozen=True):
    path: str
    existed: bool


def places_of(environment: Environment, site: Path) -> list[Path]:
    """What installing packages can change. conda's may be anywhere in the prefix."""
    prefix, project = environment.prefix, environment.prefix.parent
    found = [site, prefix / "bin", prefix / "Scripts"]
    if environment.is_conda:
        found = [path for path in sorted(prefix.iterdir()) if path.name not in _NOT_OF_A_PREFIX]
    if environment.is_venv and (project / "uv.lock").is_file():
        found += [project / "uv.lock", project / "pyproject.toml"]
    return found


@contextmanager
def kept(environment: Environment, places: Sequence[Path]) -> Iterator[None]:
    """Put `places` back as they were unless the block completes. What a killed run left is put back first."""
    folder = environment.prefix / FOLDER
    with files.locked(environment.prefix / _LOCK, str(environment.prefix)):
        put_back(environment)
        folder.mkdir()
        try:
            for number, path in enumerate(places):
                _keep(path, folder / str(number))
            listed = [_Place(str(path), os.path.lexists(path)) for path in places]
            files.write_if_changed(folder / _LIST, msgspec.json.encode(listed))
            yield
            (folder / _LIST).unlink()
        finally:
            put_back(environment)


def is_unfinished(environment: Environment) -> bool:
    return (environment.prefix / FOLDER / _LIST).exists()


def put_back(environment: Environment) -> None:
    """With no list, the copy is incomplete or no longer wanted."""
    folder = environment.prefix / FOLDER
    if is_unfinished(environment):
        console.step(f"Putting the earlier packages of {environment.prefix} back")
        with stopping.deferred():
            for number, place in enumerate(msgspec.json.decode((folder / _LIST).read_bytes(), type=list[_Place])):
                _restore(folder / str(number), Path(place.path), place.existed)
            (folder / _LIST).unlink()
    folders.remove_tree(folder)


def _keep(path: Path, copy: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.copytree(path, copy, symlinks=True, copy_function=_link_or_copy)
    elif os.path.lexists(path):
        shutil.copy2(path, copy, follow_symlinks=False)


def _link_or_copy(source: str, copy: str) -> None:
    is_edited_in_place = "-packages" not in source or source.endswith(".pth")
    if not (is_edited_in_place and Path(source).stat().st_size < _SMALL_BYTES):
        with suppress(OSError):
            os.link(source, copy)
            return
    shutil.copy2(source, copy)


def _restore(copy: Path, path: Path, existed: bool) -> None:
    """It can be repeated after a kill: a copy that is gone has been moved into its place."""
    if existed and not os.path.lexists(copy):
        return
    if path.is_dir() and not path.is_symlink():
        folders.remove_tree(path)
    path.unlink(missing_ok=True)
    if existed:
        shutil.move(copy, path)
