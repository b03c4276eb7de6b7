"""A wheel unpacked into a folder, edited there, and packed again."""

import base64
import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from torchkiln.cache import folders
from torchkiln.core import files, temporary
from torchkiln.core.archives import Damaged
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect.binaries import read_binary
from torchkiln.inspect.facts import Binary
from torchkiln.model.sbom import Component
from torchkiln.wheel import zips

_REMEDY = "Give a complete torch wheel; download or build it again if it was cut short."
_NEVER_BINARY = (".py", ".pyi", ".h", ".hpp", ".cuh", ".cmake")


def whole_binary(path: Path) -> Binary | None:
    """None if the file is no binary. One that is cut short or garbled is an error."""
    try:
        return read_binary(path)
    except Damaged as problem:
        raise KilnError(
            f"{path} is damaged: {problem}", "Delete or replace the file that it came from, and run the same command."
        ) from problem


class Wheel:
    def __init__(self, root: Path, version: Version, tags: Iterable[Tag]) -> None:
        self.root = root
        self.version = version
        self.tags = sorted(tags, key=str)
        self.dist_info = next(root.glob("*.dist-info"))
        self.name = self.dist_info.name.partition("-")[0]
        self.torch = root / "torch"
        self.lib = self.torch / "lib" if self.torch.is_dir() else self._extension_lib()
        """Where bundled libraries go."""
        self.edits: list[str] = []
        """What has been done to the symbols of its binaries."""
        self.components: list[Component] = []
        """What its SBOM is to list."""

    def _extension_lib(self) -> Path:
        """Windows has no search paths, but looks beside the module that it loads."""
        modules = sorted(self.root.rglob("*.pyd"))
        return modules[0].parent if modules else self.root / f"{self.name}.libs"

    def metadata(self) -> Message:
        return HeaderParser().parsestr(files.read_text(self.dist_info / "METADATA"))

    def add_metadata(self, field: str, values: Iterable[str]) -> None:
        path = self.dist_info / "METADATA"
        head, _, body = files.read_text(path).partition("\n\n")
        lines = [head.rstrip("\n"), *(f"{field}: {value}" for value in values), "", body]
        path.write_bytes("\n".join(lines).encode())

    def edit_metadata(self, pattern: str, replacement: str) -> None:
        """Substitute in the fields of METADATA, and leave the description as it is."""
        path = self.dist_info / "METADATA"
        head, gap, body = files.read_text(path).partition("\n\n")
        path.write_bytes((re.sub(pattern, replacement, head) + gap + body).encode())

    def set_version(self, version: Version) -> None:
        self.edit_metadata(r"(?m)^Version: .*", f"Version: {version}")
        for data in self.root.glob("*.data"):
            data.rename(self.root / f"{self.name}-{version}.data")
        self.version, self.dist_info = version, self.dist_info.rename(self.root / f"{self.name}-{version}.dist-info")

    def binaries(self) -> dict[Path, Binary]:
        paths = (self.root / name for name in zips.listing(self.root) if not name.endswith(_NEVER_BINARY))
        return {path: binary for path in paths if (binary := whole_binary(path))}

    def pack(self, folder: Path, platform: str, epoch: int) -> Path:
        """Write the wheel into `folder` under a new platform tag. It appears whole or not at all."""
        pythons = ".".join(sorted({tag.interpreter for tag in self.tags}))
        abis = ".".join(sorted({tag.abi for tag in self.tags}))
        self._retag(platform)
        path = folder / f"{self.dist_info.name.removesuffix('.dist-info')}-{pythons}-{abis}-{platform}.whl"
        with files.replacing(path) as scratch, zips.writing(scratch, epoch) as archive:
            for name in self.write_record():
                archive.add(name, self.root / name)
        return path

    def _retag(self, platform: str) -> None:
        path = self.dist_info / "WHEEL"
        kept = [line for line in files.read_text(path).splitlines() if line and not line.startswith("Tag:")]
        tags = sorted({f"Tag: {tag.interpreter}-{tag.abi}-{platform}" for tag in self.tags})
        path.write_bytes("".join(f"{line}\n" for line in (*kept, *tags)).encode())

    def write_record(self) -> list[str]:
        """Write RECORD, and return every file in archive order: metadata last, where installers look."""
        record = f"{self.dist_info.name}/RECORD"
        names = [name for name in zips.listing(self.root) if name != record]
        names.sort(key=lambda name: name.startswith(self.dist_info.name))
        text = io.StringIO()
        rows = csv.writer(text, lineterminator="\n")
        for name in names:
            digest = base64.urlsafe_b64encode(bytes.fromhex(files.sha256(self.root / name)))
            rows.writerow((name, f"sha256={digest.decode().rstrip('=')}", (self.root / name).stat().st_size))
        rows.writerow((record, "", ""))
        (self.root / record).write_bytes(text.getvalue().encode())
        return [*names, record]


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """The archive of a wheel. Damage found while the block reads it becomes a clear error."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (FileNotFoundError, IsADirectoryError) as problem:
        raise UsageError(f"cannot read {path}: {problem.strerror}", "Give the path of a wheel.") from problem
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as problem:
        raise UsageError(f"{path} is damaged or not a wheel: {problem}", _REMEDY) from problem


def required_by(metadata: bytes) -> list[str]:
    """Return the Requires-Dist lines of a METADATA file, less those of extras."""
    stated = parse_email(metadata)[0].get("requires_dist", [])
    return [line for line in stated if "extra" not in str(Requirement(line).marker)]


def requirements(path: Path) -> list[str]:
    with opened(path) as archive:
        name = next(name for name in archive.namelist() if name.partition(".dist-info/")[2] == "METADATA")
        return required_by(archive.read(name))


def parse_name(path: Path) -> tuple[str, Version, frozenset[Tag]]:
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename as problem:
        remedy = "Give a wheel under its own name, such as torch-2.6.0-cp312-cp312-win_amd64.whl."
        raise UsageError(f"{path} is not named like a wheel", remedy) from problem
    return name, version, tags


@contextmanager
def unpacked(path: Path, near: Path, *, is_torch: bool = True) -> Iterator[Wheel]:
    """Unpack inside the folder `near`: the system's temporary folder is often too small for PyTorch."""
    _, version, tags = parse_name(path)
    with opened(path) as archive:
        _check_contents(set(archive.namelist()), path, is_torch)
    with temporary.folder(near, "unpacked") as scratch:
        root = scratch.resolve() / "wheel"
        folders.unpack(path, root, lambda name: [name])
        yield Wheel(root, version, tags)


def _check_contents(names: set[str], path: Path, is_torch: bool) -> None:
    infos = {top for name in names if (top := name.partition("/")[0]).endswith(".dist-info")}
    needed = {f"{info}/{name}" for info in infos for name in ("METADATA", "WHEEL")}
    if len(infos) != 1 or not needed <= names:
        raise UsageError(f"{path} is not a complete wheel", _REMEDY)
    if is_torch and "torch/__init__.py" not in names:
        raise UsageError(f"{path} is not a PyTorch wheel", _REMEDY)
