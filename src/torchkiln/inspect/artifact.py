"""Everything that the bytes of one artifact say, gathered in a single pass."""

import hashlib
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from torchkiln.core import archives, temporary
from torchkiln.core.archives import Damaged
from torchkiln.core.shell import Shell
from torchkiln.devices import readers
from torchkiln.errors import UsageError
from torchkiln.inspect import binaries, interpreter, sources, trees
from torchkiln.inspect.disk import Disk
from torchkiln.inspect.facts import Binary, GpuCode

Kind = Literal["wheel", "conda", "libtorch", "tree"]

MAX_TEXT_BYTES = 32 * 2**20
_MAX_ALL_TEXT_BYTES = 4 * MAX_TEXT_BYTES
_MAX_LINKS = 40
_TEXTS = re.compile(
    r"(\.dist-info/(METADATA|WHEEL|RECORD|INSTALLER)|\.egg-info/PKG-INFO|torch/version\.py|ATen/(cuda/CUDA)?Config\.h"
    r"|caffe2/core/macros\.h|(Config|-config|[Tt]argets(-\w+)?)\.cmake|^info/index\.json|build-version)$"
)
_MUST_BE_BINARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
# ATen/ops is most of the headers. They are generated from a few templates, and include only what others do too.
_HEADER = re.compile(r"(^|/)include/(?!ATen/ops/).*\.(h|hpp|cuh)$")
_PLAIN_ENDINGS = (".h", ".hpp", ".cuh", ".inl", ".cu", ".cpp", ".json", ".pyi", ".pyc", ".yaml", ".md")
_REMEDY = "Give a complete wheel, conda package, libtorch archive or installed torch; download it again if need be."


class Member(NamedTuple):
    size: int
    sha256: bytes
    link: str | None = None
    executable: bool = False
    leads_somewhere: bool = False
    """For a link on disk, whether anything is at its end."""


@dataclass
class Artifact:
    path: Path
    archive_bytes: int | None = None
    members: dict[str, Member] = field(default_factory=dict)
    binaries: dict[str, Binary] = field(default_factory=dict)
    gpu_code: dict[str, tuple[GpuCode, ...]] = field(default_factory=dict)
    """Of each binary that has any, and of the files that hold nothing else."""
    texts: dict[str, str] = field(default_factory=dict)
    """The few files in which a build describes itself."""
    damaged: dict[str, str] = field(default_factory=dict)
    repeated: set[str] = field(default_factory=set)
    malformed: dict[str, str] = field(default_factory=dict)
    """Members whose headers in the archive a strict installer refuses."""
    modules: dict[str, sources.Module] = field(default_factory=dict)
    includes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each C++ header includes unconditionally."""
    disk: Disk | None = None
    """What lies around it, if it is installed."""
    elsewhere: Path | None = None
    """For an installed extension that does not lie beside torch, the folder that its members' names start from."""

    @cached_property
    def is_torch(self) -> bool:
        """An extension that has wrongly bundled torch's libraries is still an extension."""
        if self.dist_info and not self.dist_info.lower().startswith("torch-") and self.package != "torch":
            return False
        has_module = any(f"{self.package}/_C." in name for name in self.members)
        return has_module or any(map(self.library, ("torch_cpu", "torch_python", "torch", "c10")))

    @cached_property
    def uses_torch(self) -> bool:
        return any(map(binaries.uses_torch, self.binaries.values()))

    @property
    def site(self) -> str:
        """The folder that holds the package: empty, or with a slash at its end."""
        return (self.package or "").removesuffix("torch")

    @cached_property
    def dist_info(self) -> str | None:
        found = (re.fullmatch(r"([^/]+\.dist-info)/(?:METADATA|WHEEL|RECORD)", name) for name in self.texts)
        return next((match[1] for match in found if match), None)

    @cached_property
    def kind(self) -> Kind:
        if trees.CONDA_INDEX in self.texts:
            return "conda"
        if self.archive_bytes is not None and (self.dist_info or self.path.suffix.lower() == ".whl"):
            return "wheel"
        return "libtorch" if self.package is None and self.is_torch else "tree"

    @cached_property
    def package(self) -> str | None:
        """The folder of the Python package ``torch``."""
        found = (re.fullmatch(r"((?:.*/)?torch)/(?:__init__|version)\.py", name) for name in self.members)
        return min((match[1] for match in found if match and "info/" not in match[1]), key=len, default=None)

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        names = sorted([*self.binaries, *self.damaged], key=lambda name: ("lib/" in name, -len(name)))
        return {binaries.stem(name): name for name in names}

    def library(self, stem: str) -> str | None:
        """The member that is, say, ``torch_cpu``."""
        return self._by_stem.get(stem)

    def marks(self, stem: str) -> dict[str, str]:
        binary = self.binaries.get(self.library(stem) or "")
        return binary.marks if binary else {}

    def text(self, ending: str) -> tuple[str, str] | None:
        """The name and the contents of the kept file whose name ends so."""
        name = min((name for name in self.texts if f"/{name}".endswith(f"/{ending}")), key=len, default=None)
        return None if name is None else (name, self.texts[name])

    def resolve(self, name: str) -> str | None:
        """`name` with every link followed, whether or not anything is there; None for a loop."""
        done: list[str] = []
        todo, followed = name.split("/")[::-1], 0
        while todo:
            part = todo.pop()
            if part == ".." and done and done[-1] != "..":
                done.pop()
            elif part not in ("", "."):
                member = self.members.get("/".join([*done, part]))
                if member is None or member.link is None:
                    done.append(part)
                elif (followed := followed + 1) > _MAX_LINKS:
                    return None
                elif posixpath.isabs(member.link):
                    return member.link
                else:
                    todo += member.link.split("/")[::-1]
        return "/".join(done)


class _Reader:
    def __init__(self, artifact: Artifact, scratch: Path | None) -> None:
        """With no `scratch`, the entries are files on disk and are not hashed."""
        self.artifact, self.scratch, self.text_bytes = artifact, scratch, 0
        self.with_includes = True

    def take(self, entry: archives.Entry) -> None:
        artifact, name = self.artifact, entry.name
        if name in artifact.members:
            artifact.repeated.add(name)
        if entry.malformed:
            artifact.malformed[name] = entry.malformed
        chunks = filter(None, entry.chunks)
        head = next(chunks, b"")
        content: Iterable[bytes] = chain([head], chunks)
        digest = hashlib.sha256()
        if entry.link is None:
            content = self._look_into(entry, head, content)
        if self.scratch:
            for chunk in content:
                digest.update(chunk)
        leads_somewhere = entry.link is not None and entry.path is not None
        artifact.members[name] = Member(entry.size, digest.digest(), entry.link, entry.executable, leads_somewhere)

    def _look_into(self, entry: archives.Entry, head: bytes, content: Iterable[bytes]) -> Iterable[bytes]:
        """Note what a file says. Return its content, for the hash."""
        artifact, name = self.artifact, entry.name
        if entry.unreadable:
            artifact.damaged[name] = f"it cannot be read ({entry.unreadable})"
        elif readers.is_code_file(name, head):
            return self._from_a_file(entry, content, self._read_code)
        elif binaries.looks_binary(name, head):
            return self._from_a_file(entry, content, self._read_binary)
        elif _MUST_BE_BINARY.search(name):
            if not binaries.is_linker_script(head):
                artifact.damaged[name] = "it does not start like a library"
        elif _TEXTS.search(name):
            self.text_bytes += entry.size
            if entry.size > MAX_TEXT_BYTES or self.text_bytes > _MAX_ALL_TEXT_BYTES:
                raise Damaged(f"its member {name} is over the limit of {MAX_TEXT_BYTES >> 20} MiB for text")
            whole = b"".join(content)
            artifact.texts[name] = whole.decode("utf-8-sig", "replace").replace("\r\n", "\n")
            return [whole]
        elif name.endswith(".py") and entry.size <= sources.MAX_BYTES:
            whole = b"".join(content)
            artifact.modules[name] = sources.Module(whole)
            return [whole]
        elif self.with_includes and _HEADER.search(name):
            artifact.includes[name] = tuple(sources.includes(head))
        return content

    def _from_a_file(
        self, entry: archives.Entry, content: Iterable[bytes], read: Callable[[str, Path], None]
    ) -> Iterable[bytes]:
        """A parser must be able to seek, so a member of an archive is copied while its content is gone through."""
        if entry.path:
            read(entry.name, Path(entry.path))
            return content
        return self._copied(entry.name, content, read)

    def _copied(self, name: str, content: Iterable[bytes], read: Callable[[str, Path], None]) -> Iterator[bytes]:
        assert self.scratch
        with self.scratch.open("wb") as copy:
            for chunk in content:
                copy.write(chunk)
                yield chunk
        read(name, self.scratch)
        self.scratch.unlink()

    def _read_binary(self, name: str, path: Path) -> None:
        try:
            if binary := binaries.read_binary(path, name):
                self.artifact.binaries[name] = binary
                if binary.gpu_code:
                    self.artifact.gpu_code[name] = binary.gpu_code
        except Damaged as problem:
            self.artifact.damaged[name] = str(problem)

    def _read_code(self, name: str, path: Path) -> None:
        try:
            self.artifact.gpu_code[name] = readers.of_file(path, name)
        except Damaged as problem:
            self.artifact.damaged[name] = str(problem)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Damaged as problem:
        raise UsageError(f"cannot audit {path}: {problem}", _REMEDY) from problem
    except OSError as problem:
        remedy = "Check its permissions, and that TMPDIR has room for its largest library."
        raise UsageError(f"cannot read {problem.filename or path}: {problem.strerror}", remedy) from problem


def read(shell: Shell, path: Path, *, extension: bool = False) -> Artifact:
    """Read a build of PyTorch or, if `extension` allows it, a package that is compiled against one or has GPU code."""
    path = interpreter.folder_of(path)
    if path.is_file():
        return read_file(path, extension=extension)
    if not path.is_dir():
        raise UsageError(f"cannot read {path}: there is no such file or folder", "Check the path.")
    artifact = Artifact(path)
    with _reading(artifact) as reader:
        root, entries = trees.locate(shell, path, gpu_code=extension)
        reader.with_includes = trees.environment(path) is None  # Only a packager can mend a lost header.
        if root is None and not (path / trees.CONDA_INDEX).is_file():  # No record lists other libraries' hashes.
            reader.scratch = None
        for entry in archives.limited(entries):
            reader.take(entry)
    _require_known(artifact, extension)
    if root:
        artifact.disk = Disk(shell, root, artifact.site, trees.places(shell, path), trees.environment(path))
    return artifact


def read_file(path: Path, *, extension: bool = False) -> Artifact:
    """Read an archive or, if `extension` allows it, one library."""
    artifact = Artifact(path, path.stat().st_size)
    with _reading(artifact) as reader:
        if extension and _is_one_library(path):
            for entry in trees.named(path.resolve().parent, [path.resolve().name]):
                reader.take(entry)
        else:
            archives.visit(path, reader.take)
    _require_known(artifact, extension)
    return artifact


@contextmanager
def _reading(artifact: Artifact) -> Iterator[_Reader]:
    """One binary of an archive at a time is copied to a temporary folder, as its parser must be able to seek."""
    with _explained(artifact.path), temporary.folder(Path(tempfile.gettempdir()), "torchkiln") as folder:
        yield _Reader(artifact, folder / "binary")


def _require_known(artifact: Artifact, extension: bool) -> None:
    if artifact.is_torch or (extension and (artifact.uses_torch or artifact.gpu_code)):
        return
    path = artifact.path
    if artifact.damaged:
        name, why = next(iter(artifact.damaged.items()))
        raise UsageError(f"cannot audit {path}: {name} is damaged: {why}", _REMEDY)
    remedy = "Give a wheel, conda package, libtorch archive or environment of torch"
    if extension:
        message = f"cannot audit {path}: it is not PyTorch, and has no GPU code and no compiled code that uses PyTorch"
        raise UsageError(message, f"{remedy}, or an extension's wheel.")
    raise UsageError(f"cannot use {path}: it is not PyTorch, having none of its libraries", f"{remedy}.")


def _is_one_library(path: Path) -> bool:
    with path.open("rb") as stream:
        head = stream.read(64)
    return binaries.looks_binary(path.name, head) or readers.is_code_file(path.name, head)


def of_files(path: Path, root: Path, names: Iterable[str]) -> Artifact:
    """An installed distribution, known as `path`, from the names of its files."""
    reader, telling = _Reader(Artifact(path), None), []
    for name in names:
        if name.endswith(".py"):
            reader.artifact.modules[name] = sources.Module(f"{root}/{name}")
        elif not name.endswith(_PLAIN_ENDINGS):
            telling.append(name)
    with _explained(path):
        for entry in archives.limited(trees.named(root, telling)):
            reader.take(entry)
    return reader.artifact
