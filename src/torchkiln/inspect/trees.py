"""The files of an installed or unpacked PyTorch, out of a folder that may hold much else."""

import io
import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from torchkiln.core.archives import Damaged, Entry
from torchkiln.core.shell import Shell
from torchkiln.devices import readers
from torchkiln.inspect import elf_glance, interpreter, site_packages

CONDA_INDEX = "info/index.json"
_CHUNK = 2**17  # Small enough to be hashed from the processor's cache.
_MAX_SEARCHED = 20_000
_OF_A_WHEEL = ("torch", "torchgen", "functorch", "caffe2", "torch.libs")
_CORE = ("lib/*torch_cpu.*", "libtorch/lib/*torch_cpu.*")


class _Installed(msgspec.Struct):
    name: str
    version: str
    subdir: str = ""
    depends: list[str] = []
    files: list[str] = []


def entries(shell: Shell, folder: Path) -> Iterator[Entry]:
    return locate(shell, folder)[1]


def places(shell: Shell, folder: Path) -> list[site_packages.Place]:
    """Where the environment that `folder` stands for imports from."""
    return site_packages.import_path(shell, _holder(folder))


def _holder(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.parent if (folder / "__init__.py").is_file() and folder.name == "torch" else folder


def locate(shell: Shell, folder: Path, *, gpu_code: bool = False) -> tuple[Path | None, Iterator[Entry]]:
    """The entries, and the folder that their names start from. An unpacked conda package is not installed anywhere.

    With `gpu_code`, a folder of other libraries will do if they have any.
    """
    folder = _holder(folder)
    if (folder / CONDA_INDEX).is_file():
        return None, named(folder, _walk(folder, [folder]))
    sites = [*(place.folder for place in places(shell, folder) if place.only in (None, "torch")), folder]
    # A folder with no __init__.py, such as an uninstall leaves, hides no package that comes after it.
    site = next((site for mark in ("torch/__init__.py", "torch/") for site in sites if any(site.glob(mark))), None)
    if of_conda := _in_conda(folder, site):
        return of_conda
    if site:
        tops = [site / name for name in _OF_A_WHEEL]
        if listed := site_packages.installed(site).get("torch"):
            tops.append(listed.info)
        return site, named(site, _walk(site, tops))
    if any(any(folder.glob(pattern)) for pattern in _CORE):
        return folder, named(folder, _walk(folder, [folder]))
    if gpu_code and interpreter.around(folder) is None and _holds_gpu_code(folder):
        return None, named(folder, _walk(folder, [folder]))
    raise Damaged("it is not PyTorch: it holds neither torch/ nor lib/ with torch_cpu")


def _in_conda(folder: Path, site: Path | None) -> tuple[Path, Iterator[Entry]] | None:
    """`site` is the folder whose torch a Python would import."""
    for holder in (folder, site or folder):
        above = holder.parents[1:3] if holder.name == "site-packages" else ()
        for prefix in (holder, *above):
            records = [one for name in ("libtorch", "pytorch") for one in prefix.glob(f"conda-meta/{name}-[0-9]*.json")]
            is_hidden = site is not None and not _is_condas(site, prefix)
            if records and not is_hidden and (prefix == folder or records[-1].name.startswith("pytorch")):
                return prefix, _conda_environment(prefix, records)
    return None


def _is_condas(site: Path, prefix: Path) -> bool:
    """Whether the torch in `site` is that of the conda environment, and not one that pip has put over or before it."""
    listed = site_packages.installed(site).get("torch")
    return site.is_relative_to(prefix) and not (listed and listed.installer in ("pip", "uv") and _has_own_core(site))


def _has_own_core(site: Path) -> bool:
    return any(not path.is_symlink() for path in site.glob("torch/lib/*torch_cpu.*"))


def _holds_gpu_code(folder: Path) -> bool:
    for name in islice(_walk(folder, [folder]), _MAX_SEARCHED):
        path = folder / name
        if readers.is_code_file(name, b"") or (".so" in path.name and elf_glance.of(path).has_gpu_code):
            return True
    return False


def holds_torch(shell: Shell, folder: Path) -> bool:
    return any(any(place.folder.glob("torch/")) for place in places(shell, folder))


def environment(folder: Path) -> interpreter.Environment | None:
    return interpreter.around(_holder(folder))


def _conda_environment(prefix: Path, paths: list[Path]) -> Iterator[Entry]:
    try:
        records = [msgspec.json.decode(path.read_bytes(), type=_Installed) for path in paths]
    except msgspec.DecodeError as problem:
        raise Damaged(f"its conda-meta cannot be read ({problem})") from problem
    depends = [spec for record in records for spec in record.depends]
    index = msgspec.json.encode(msgspec.structs.replace(records[-1], depends=depends, files=[]))
    yield Entry(CONDA_INDEX, len(index), [index])
    names = (name for record in records for name in record.files if ".." not in name.split("/"))
    yield from named(prefix, (name.lstrip("/") for name in names))


def _walk(root: Path, tops: Iterable[Path]) -> Iterator[str]:
    for top in tops:
        for folder, subfolders, names in os.walk(top):
            left_out = ("__pycache__", site_packages.SET_ASIDE)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith(left_out))
            links = [name for name in subfolders if Path(folder, name).is_symlink()]
            inside = Path(folder).relative_to(root).as_posix()
            yield from (f"{inside}/{name}".removeprefix("./") for name in sorted([*names, *links]))


def named(root: Path, names: Iterable[str]) -> Iterator[Entry]:
    """Installers that share files between environments link to them; such a link counts as the file."""
    for name in names:
        file = f"{root}/{name}"  # With ten thousand files, pathlib would take a second.
        try:
            found = os.lstat(file)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            continue
        if stat.S_ISLNK(found.st_mode):
            path = Path(file)
            if not path.is_file() or path.resolve().is_relative_to(root):
                target = path.readlink()
                target = Path(os.path.relpath(target, path.parent)) if target.is_relative_to(root) else target
                yield Entry(name, 0, link=target.as_posix(), path=file if os.path.exists(file) else None)  # noqa: PTH110
                continue
            found = path.stat()
        if stat.S_ISREG(found.st_mode):
            executable = os.name == "nt" or bool(found.st_mode & stat.S_IXUSR)
            try:
                stream = io.FileIO(file)
            except OSError as problem:
                yield Entry(name, found.st_size, unreadable=problem.strerror)
                continue
            with stream:
                chunks = iter(partial(stream.read, min(found.st_size, _CHUNK)), b"")
                yield Entry(name, found.st_size, chunks, executable=executable, path=file)
