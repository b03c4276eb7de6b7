"""The ``.conda`` format."""

import tarfile
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from torchkiln.cache import folders
from torchkiln.core import console, files, resources
from torchkiln.inspect.trees import CONDA_INDEX
from torchkiln.wheel import zips

# conda puts the environment's path in place of this.
PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
_LEVEL = 9


class Index(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A package's ``info/index.json``."""

    name: str
    version: str
    build: str
    build_number: int
    constrains: list[str]
    depends: list[str]
    license: str
    subdir: str
    timestamp: int
    track_features: str | None = None

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"

    @property
    def pin(self) -> str:
        """The spec that only this package meets."""
        return f"{self.name} {self.version} {self.build}"


class Package(msgspec.Struct, frozen=True):
    index: Index
    path: Path


def _listing(root: Path) -> list[str]:
    """Files, and links to files or folders."""
    found = (path for path in root.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(root).as_posix() for path in found)


def paths_in(prefix: Path) -> list[dict[str, Any]]:
    """The entries of ``info/paths.json``."""
    entries = []
    for name in _listing(prefix):
        path = prefix / name
        # micromamba wants a size for a link too.
        entry: dict[str, Any] = {"_path": name, "path_type": "softlink", "size_in_bytes": 0}
        if not path.is_symlink():
            entry |= {"path_type": "hardlink", "sha256": files.sha256(path), "size_in_bytes": path.stat().st_size}
            if name.startswith("bin/") and path.read_bytes().startswith(f"#!{PLACEHOLDER}".encode()):
                entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
        entries.append(entry)
    return entries


def write(index: Index, prefix: Path, about: Path, folder: Path) -> Package:
    """Pack `prefix` into `folder`. `about` holds the folder ``info``, with the licences in it."""
    epoch = index.timestamp // 1000
    described = {
        "index.json": index,
        "paths.json": {"paths": paths_in(prefix), "paths_version": 1},
        "about.json": {"license": index.license, "summary": f"{index.name}, packaged by torchkiln"},
    }
    for name, content in described.items():
        files.write_if_changed(about / "info" / name, console.to_json(content))
    package, part = folder / f"{index.stem}.conda", about.with_name("part")
    with zips.writing(package, epoch) as archive:
        part.write_bytes(b'{"conda_pkg_format_version": 2}')
        archive.add("metadata.json", part, compress=False)
        for kind, root in (("pkg", prefix), ("info", about)):
            _tar(part, root, epoch)
            archive.add(f"{kind}-{index.stem}.tar.zst", part, compress=False)
    return Package(index, package)


def _tar(path: Path, root: Path, epoch: int) -> None:
    compressor = zstandard.ZstdCompressor(level=_LEVEL, threads=resources.cores())
    with compressor.stream_writer(path.open("wb")) as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
        for name in _listing(root):
            source, member = root / name, tarfile.TarInfo(name)
            member.mtime = epoch
            if source.is_symlink():
                member.type, member.linkname, member.mode = tarfile.SYMTYPE, source.readlink().as_posix(), 0o777
                archive.addfile(member)
                continue
            member.size, member.mode = source.stat().st_size, zips.mode_of(source)
            with source.open("rb") as content:
                archive.addfile(member, content)


def unpack_as_one(libtorch: Package, pytorch: Package, folder: Path) -> None:
    """Unpack the two halves as one package, so that an audit can follow the needs of one into the other."""
    for package in (libtorch, pytorch):
        folders.unpack(package.path, folder, lambda name: [] if name.startswith("info/") else [name])
    depends = sorted({*libtorch.index.depends, *pytorch.index.depends} - {libtorch.index.pin})
    whole = msgspec.structs.replace(pytorch.index, depends=depends)
    files.write_if_changed(folder / CONDA_INDEX, console.to_json(whole))
