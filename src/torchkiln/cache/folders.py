"""Unpacking tarballs, wheels and Debian packages into folders that appear whole or not at all."""

import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchkiln.cache import holds, manifest
from torchkiln.core import archives, console, files, owned
from torchkiln.errors import UsageError
from torchkiln.model.context import Context


def remove_tree(folder: Path) -> None:
    def failed(_: object, path: str, raised: tuple[object, BaseException, object]) -> None:
        problem = raised[1]
        if isinstance(problem, OSError) and problem.errno:
            problem.filename = path  # It had only the last part of the path.
        if not isinstance(problem, FileNotFoundError):
            raise problem

    if not folder.exists():
        return
    if os.name == "nt":  # Git's objects are read-only, which stops their removal there.
        for path in folder.rglob("*"):
            path.chmod(stat.S_IWRITE)
    shutil.rmtree(folder, onerror=failed)


@contextmanager
def staged(folder: Path, scratch: Path) -> Iterator[Path]:
    """Yield the empty folder `scratch`, which becomes `folder` if the block completes."""
    remove_tree(scratch)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if folder.is_dir():
            folder.rmdir()
        scratch.rename(folder)
    finally:
        remove_tree(scratch)


def made_once(ctx: Context, folder: Path, fill: Callable[[Path], None], key: str = "") -> Path:
    """`folder`, filled by `fill` unless it is still as an earlier run with the same `key` left it.

    `fill` gets an empty folder beside it. A folder that is already there is then mended file by file, so
    that a build that is using its sound files is not disturbed. Files that were changed or added are set aside.
    """
    holds.hold(ctx, folder)
    with files.locked(folder.with_name(f"{folder.name}.lock"), str(folder)):
        scratch = folder.with_name(f"{folder.name}.part")
        if not any(folder.glob("*")):
            with staged(folder, scratch):
                fill(scratch)
        elif fault := manifest.fault(folder, key, remember=True) or _addition_to_source(folder):
            console.step(f"Restoring {folder}: {fault}")
            remove_tree(scratch)
            scratch.mkdir()
            try:
                fill(scratch)
                _mend(ctx, folder, scratch)
            finally:
                remove_tree(scratch)
        else:
            return folder
        manifest.seal(folder, key)
    return folder


def _addition_to_source(folder: Path) -> str | None:
    """A file that was added to an unpacked source would be built as if it were upstream's."""
    added = next(manifest.strays(folder), None) if folder.parent.name == "sources" else None
    return added and f"{added} has been added"


def _mend(ctx: Context, folder: Path, model: Path) -> None:
    wanted = {name: item.content for name, item in manifest.scan(model).items()}
    present = {name: item.content for name, item in manifest.scan(folder).items()}
    root = ctx.cache_dir
    made = owned.Record(root if folder.is_relative_to(root) else folder.parent)
    for name in list(manifest.strays(folder)):
        if present[name] != wanted.get(name):
            made.set_aside(folder / name)
            del present[name]
    for name, content in reversed(present.items()):
        if content == manifest.FOLDER and wanted.get(name) != content:
            remove_tree(folder / name)
        elif content != manifest.FOLDER and wanted.get(name, manifest.FOLDER) == manifest.FOLDER:
            (folder / name).unlink()
    for name, content in wanted.items():
        if content == manifest.FOLDER:
            (folder / name).mkdir(exist_ok=True)
        elif content != present.get(name):
            (model / name).replace(folder / name)


def make_link(path: Path, target: str) -> None:
    """A symbolic link or, where the system allows none, a file that holds the target, as git writes."""
    try:
        path.symlink_to(target)
    except OSError:
        path.write_bytes(os.fsencode(target))


def unpack(archive: Path, folder: Path, place: Callable[[str], Sequence[str]]) -> None:
    """Write each member of `archive` to the paths under `folder` that `place` gives for its name."""
    links: dict[str, str] = {}

    def take(entry: archives.Entry) -> None:
        places = place(entry.name) if archives.is_inside(entry.name) else ()
        paths = [folder / name for name in places]
        if entry.link is None:
            _write(entry, paths)
        elif (
            entry.hard
            and (first := place(posixpath.normpath(f"{posixpath.dirname(entry.name)}/{entry.link}")))
            and archives.is_inside(first[0])
        ):
            _copy(folder / first[0], paths)
        else:
            links.update(dict.fromkeys(places, entry.link))

    try:
        archives.visit(archive, take)
    except archives.Damaged as problem:
        remedy = "Check that it is the right file, and download or build it again."
        raise UsageError(f"{archive} is not a readable archive: {problem}", remedy) from problem
    _link(folder, links)


def _write(entry: archives.Entry, paths: Sequence[Path]) -> None:
    if paths:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        with paths[0].open("wb") as stream:
            stream.writelines(entry.chunks)
        if entry.executable:
            paths[0].chmod(0o755)
        _copy(paths[0], paths[1:])


def _copy(first: Path, paths: Sequence[Path]) -> None:
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(first, path)


def _link(folder: Path, links: dict[str, str]) -> None:
    """Links come last and must lead to somewhere inside, so that nothing is written through one."""
    root = folder.resolve()
    for name, target in links.items():
        path = root / name
        leads_to = Path(os.path.realpath(path.parent / target))
        direct = Path(os.path.realpath(path.parent)) == path.parent
        if direct and leads_to.is_relative_to(root) and not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            make_link(path, target)
        else:
            console.warn(f"left out the link {name}, which leads out of its archive")
