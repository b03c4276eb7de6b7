"""What each system's loader would do with an artifact's binaries."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from torchkiln.catalog import nvidia
from torchkiln.inspect import suppliers
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Claims

When = Literal["import", "later", "program"]
Source = Literal["artifact", "dependency", "baseline", "driver", "off-path", "missing"]

_ORIGIN = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")


class Edge(msgspec.Struct, frozen=True):
    """One binary's need of one library."""

    chain: tuple[str, ...]
    """The members from the one that was opened first to the one that has this need."""
    needed: str
    when: When
    optional: bool
    source: Source
    """``off-path``: the artifact or a dependency has it, but no search path leads there."""
    supplier: str | None = None
    """The member or the dependency."""

    @property
    def user(self) -> str:
        return self.chain[-1]

    @property
    def name(self) -> str:
        return posixpath.basename(self.needed)

    def trail(self) -> str:
        names = (posixpath.basename(member).partition(".")[0] for member in self.chain)
        return " -> ".join([*names, self.name])


@dataclass
class Loading:
    edges: list[Edge] = field(default_factory=list)
    imported: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each member that ``import torch`` loads, with its chain. For libtorch: that linking it does."""


def is_relative_to_binary(search_path: str) -> bool:
    return bool(_ORIGIN.match(search_path))


def _expand(search_path: str, owner: str) -> str | None:
    if match := _ORIGIN.match(search_path):
        return posixpath.normpath(f"{posixpath.dirname(owner) or '.'}/{search_path[match.end() :]}")
    return None


def entry_points(artifact: Artifact, system: str | None) -> list[str]:
    package = artifact.package
    if package is None:
        names = ["torch", "torch_cpu", "torch_cuda", "c10"]
        return [name for name in map(artifact.library, names) if name in artifact.binaries]
    module = [name for name in artifact.binaries if name.startswith(f"{package}/_C.")]
    if system == "windows":  # torch/__init__.py loads every DLL that it finds.
        dlls = (name for name in artifact.binaries if name.lower().endswith(".dll"))
        return [*module, *(name for name in dlls if posixpath.dirname(name) == f"{package}/lib")]
    names = ["torch_global_deps"] if module else ["torch_global_deps", "torch_python", "torch", "torch_cpu"]
    return [name for name in (*map(artifact.library, names), *module) if name in artifact.binaries]


class _Process:
    """A library is loaded once, and from then on answers to its name wherever it is needed."""

    def __init__(self, artifact: Artifact, claims: Claims) -> None:
        self.artifact, self.claims = artifact, claims
        self.chains: dict[str, tuple[str, ...]] = {}
        self.known: dict[str, tuple[Source, str | None]] = {}

    def _key(self, name: str) -> str:
        return name.lower() if self.claims.system == "windows" else name

    def open(self, chain: tuple[str, ...], when: When) -> Iterator[Edge]:
        queue = deque([chain] if self._load(chain) else [])
        while queue:
            chain = queue.popleft()
            binary = self.artifact.binaries[chain[-1]]
            for needed in (*binary.needed, *binary.optional):
                optional = needed not in binary.needed
                source, supplier = self.known.get(self._key(needed)) or self._find(needed, chain)
                if source not in ("missing", "off-path"):
                    self.known[self._key(needed)] = source, supplier
                yield Edge(chain, needed, when, optional, source, supplier)
                delayed = optional and binary.format == "pe"
                if source == "artifact" and supplier and not delayed and self._load((*chain, supplier)):
                    queue.append((*chain, supplier))

    def _load(self, chain: tuple[str, ...]) -> bool:
        member = chain[-1]
        if member in self.chains or member not in self.artifact.binaries:
            return False
        self.chains[member] = chain
        binary = self.artifact.binaries[member]
        if name := posixpath.basename(member) if binary.format == "pe" else binary.soname:
            self.known.setdefault(self._key(name), ("artifact", member))
        return True

    def _folders(self, chain: tuple[str, ...]) -> list[str]:
        binaries, user = self.artifact.binaries, chain[-1]
        if binaries[user].format == "pe":
            return [posixpath.dirname(user), f"{self.artifact.package}/lib", "Library/bin"]
        # RUNPATH serves its own binary only, and switches off every RPATH. LC_RPATH is inherited like RPATH.
        owners = (
            [user] if binaries[user].runpath is not None else [m for m in chain[::-1] if binaries[m].runpath is None]
        )
        paths = ((path, m) for m in owners for path in binaries[m].runpath or binaries[m].rpath)
        folders = [folder for path, owner in paths if (folder := _expand(path, owner))]
        # conda's python has its environment's lib in its own RPATH.
        inherits = self.artifact.kind == "conda" and self.artifact.package and binaries[user].runpath is None
        return [*folders, "lib"] if inherits else folders

    def _candidates(self, needed: str, chain: tuple[str, ...]) -> list[str]:
        if direct := _expand(needed, chain[-1]):
            return [direct]
        if self.artifact.binaries[chain[-1]].format == "macho" and not needed.startswith("@rpath/"):
            return []
        name = needed.removeprefix("@rpath/")
        return [] if name.startswith("/") else [posixpath.join(folder, name) for folder in self._folders(chain)]

    def _member(self, path: str) -> str | None:
        files = (*self.artifact.binaries, *self.artifact.damaged)
        wanted = self._key(self.artifact.resolve(path) or "")
        return next((name for name in files if self._key(name) == wanted), None)

    def _find(self, needed: str, chain: tuple[str, ...]) -> tuple[Source, str | None]:
        artifact, name = self.artifact, posixpath.basename(needed)
        candidates = self._candidates(needed, chain)
        if member := next(filter(None, map(self._member, candidates)), None):
            return "artifact", member
        if nvidia.is_driver(name):
            return "driver", None
        if suppliers.is_baseline(needed, self.claims.system):
            return "baseline", None
        find = suppliers.from_conda if artifact.kind == "conda" else suppliers.from_pypi
        if supply := find(name, self.claims.dependencies):
            folders = {posixpath.dirname(artifact.resolve(path) or "") for path in candidates}
            reached = supply.folders is None or self.claims.system == "windows" or folders & set(supply.folders)
            return "dependency" if reached else "off-path", supply.dependency.name
        elsewhere = (m for m in artifact.binaries if self._key(posixpath.basename(m)) == self._key(name))
        return next((("off-path", member) for member in elsewhere), ("missing", None))


def simulate(artifact: Artifact, claims: Claims) -> Loading:
    process, loading = _Process(artifact, claims), Loading()
    for member in entry_points(artifact, claims.system):
        loading.edges += process.open((member,), "import")
    loading.imported = dict(process.chains)
    # Libraries that are opened by name have the search path of the one that opens them.
    opener = process.chains.get(artifact.library("torch_cpu") or "", ())
    wanted = {posixpath.basename(needed) for binary in artifact.binaries.values() for needed in binary.needed}
    for member in sorted(artifact.binaries, key=lambda name: posixpath.basename(name) in wanted):
        if artifact.binaries[member].executable:
            loading.edges += _Process(artifact, claims).open((member,), "program")
        else:
            beside = opener and posixpath.dirname(member) == posixpath.dirname(opener[-1])
            loading.edges += process.open((*opener, member) if beside else (member,), "later")
    return loading
