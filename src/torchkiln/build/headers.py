"""Which headers exist. ninja knows the files that a compile read, but not those that it looked for in vain."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from torchkiln.build import ledger
from torchkiln.model.context import Context

_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def")
_FLAGS = re.compile(r"^  (?:INCLUDES|FLAGS) = (.*)", re.MULTILINE)
_FOLDER = re.compile(r'(?<!\S)"?(?:-I|-isystem|-iquote|-idirafter|-external:I)[ =]?(?:"([^"]+)"|([^\s"]+))')
_IMPLICIT = re.compile(r'_IMPLICIT_INCLUDE_DIRECTORIES "(.*)"')


def file_names(paths: Iterable[str]) -> set[str]:
    return {_file_name(path) for path in paths}


def _file_name(path: str) -> str:
    return path.rpartition(os.sep)[2].rpartition("/")[2]


def among(paths: Iterable[str], included: Collection[str], *, bare: bool = True) -> set[str]:
    """Those of `paths` that an ``#include`` or a ``__has_include`` may name.

    `included` are the names of the files that compiles have read. With `bare`, a name with no suffix counts too.
    """

    def counts(name: str) -> bool:
        return name.lower().endswith(_SUFFIXES) or name in included or (bare and "." not in name)

    return {path for path in paths if counts(_file_name(path))}


def taken_in_unlisted(paths: Iterable[str], build: Path, read: Iterable[str]) -> set[str]:
    """Those of `paths` that a compiler may read without telling ninja: a flag names them, or code embeds them."""
    manifest = build / "build.ninja"
    texts = set(_FLAGS.findall(manifest.read_text("utf-8", "replace") if manifest.is_file() else ""))
    for name in read:
        if name.startswith(str(build.parent)) and not name.endswith((".o", ".obj")):
            with suppress(OSError):
                code = Path(name).read_bytes()
                if b".incbin" in code:
                    texts.add(code.decode(errors="replace"))
    return {path for path in paths if any(_file_name(path) in text for text in texts)}


def outside_folders(ctx: Context, build: Path, root: Path) -> set[str]:
    """The machine's folders that compiles search, whether or not they exist. Those of the cache are pinned."""
    names = set[str]()
    with suppress(OSError):  # The tree is not configured.
        for line in set(_FLAGS.findall((build / "build.ninja").read_text("utf-8", "replace"))):
            names.update(quoted or plain for quoted, plain in _FOLDER.findall(re.sub(r"\$(.)", r"\1", line)))
        for facts in build.glob("CMakeFiles/*/CMake*Compiler.cmake"):
            names.update(";".join(_IMPLICIT.findall(facts.read_text("utf-8", "replace"))).split(";"))
    folders = {(build / name).resolve() for name in names if name.isprintable()}
    ours = (root.resolve(), ctx.cache_dir)
    return {str(folder) for folder in folders if not any(map(folder.is_relative_to, ours))}


def under(ctx: Context, folder: str, root: Path) -> list[str]:
    """The paths of the headers in one of `outside_folders`, which may hold the build folder `root`."""
    own = (f"{root.resolve().as_posix()}/", f"{ctx.cache_dir.as_posix()}/")
    paths = ledger.names_in(folder, f"{Path(folder).as_posix()}/")
    return sorted(among((path for path in paths if not path.startswith(own)), ()))
