"""What each system's loader would do with an artifact's binaries."""

import posixpath
import re
from collections import ChainMap, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import msgspec

from torchkiln.devices import runtimes
from torchkiln.inspect import linking, requirements, suppliers
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.claims import Claims

When = Literal["import", "later", "program"]
Source = Literal["artifact", "dependency", "baseline", "driver", "off-path", "missing", "installed", "machine"]

_ORIGIN = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")
# Every interpreter for Linux has loaded these, or has a C library that holds their functions.
_WITH_PYTHON = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "libutil.so.1")
_IN_FILES = ("artifact", "installed", "machine", "baseline", "driver")


class Edge(msgspec.Struct, frozen=True):
    """One binary's need of one library."""

    chain: tuple[str, ...]
    """The members from the one that was opened first to the one that has this need."""
    needed: str
    when: When
    optional: bool
    source: Source
    """``off-path``: the artifact or a dependency has it, but no search path leads there. Only for an installed tree,
    ``installed``: a search path leads to it on disk; and ``machine``: this machine's loader finds it by itself."""
    supplier: str | None = None
    """The member, the file on disk or the dependency. Of the baseline and the driver, the file if it is at hand."""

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
    links: linking.Links = field(default_factory=linking.Links)
    undefined: list[linking.Undefined] = field(default_factory=list)


def is_relative_to_binary(search_path: str) -> bool:
    return bool(_ORIGIN.match(search_path))


def _expand(search_path: str, owner: str) -> str | None:
    if match := _ORIGIN.match(search_path):
        return posixpath.normpath(f"{posixpath.dirname(owner) or '.'}/{search_path[match.end() :]}")
    return search_path if search_path.startswith("/") else None


def leads_out(search_path: str, owner: str, top: str) -> bool:
    """Whether a relative search path leaves the folder `top`, which is empty or ends in a slash."""
    folder = _expand(search_path, owner) if is_relative_to_binary(search_path) else None
    return folder is not None and (folder.startswith("..") or not f"{folder}/".startswith(top))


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
        self.artifact, self.claims, self.disk = artifact, claims, artifact.disk
        self.binaries = ChainMap(artifact.binaries, self.disk.binaries if self.disk else {})
        self.members = {self._key(name): name for name in (*artifact.binaries, *artifact.damaged)}
        self.chains: dict[str, tuple[str, ...]] = {}
        self.known: dict[str, tuple[Source, str | None]] = {}
        self.links = linking.Links(self.binaries, self.chains, defaultdict(dict))
        self.interpreter: tuple[str, ...] = ()

    def start_python(self) -> None:
        """The interpreter's libraries are loaded first, and all that it opens inherits its RPATH."""
        if self.disk is None or self.claims.system != "linux":
            return
        program = self.disk.environment and self.disk.environment.python
        found = program and self.disk.library(program.resolve().as_posix(), self.claims.machine)
        if found and found in self.binaries:
            first, self.interpreter = [found], (found,)
        else:
            paths = (self._at(self._on_machine(name), "machine") for name in _WITH_PYTHON)
            first = [path for _, path in filter(None, paths)]
        for member in first:
            deque(self.open(member, "import"), maxlen=0)
        self.links.shared += first

    def _key(self, name: str) -> str:
        return name.lower() if self.claims.system == "windows" else name

    def open(self, member: str, when: When, opener: tuple[str, ...] = ()) -> Iterator[Edge]:
        """`opener` lends its search paths. It is no part of a chain, as nothing shows that it opens this member."""
        queue = deque[tuple[str, ...]]([(member,)] if self._load((member,)) else [])
        lenders = (*self.interpreter, *opener)
        while queue:
            chain = queue.popleft()
            binary = self.binaries[chain[-1]]
            for needed in (*binary.needed, *binary.optional):
                optional = needed not in binary.needed
                source, supplier = self.known.get(self._key(needed)) or self._find(needed, (*lenders, *chain))
                if source not in ("missing", "off-path"):
                    self.known[self._key(needed)] = source, supplier
                yield Edge(chain, needed, when, optional, source, supplier)
                delayed = optional and binary.format == "pe"
                found = supplier if source in _IN_FILES and supplier in self.binaries else None
                if found or not optional:
                    self.links.needs[chain[-1]][needed] = found
                if found and not delayed and self._load((*chain, found)):
                    queue.append((*chain, found))

    def _load(self, chain: tuple[str, ...]) -> bool:
        member = chain[-1]
        if member in self.chains or member not in self.binaries:
            return False
        self.chains[member] = chain
        binary = self.binaries[member]
        if name := posixpath.basename(member) if binary.format == "pe" else binary.soname:
            source: Source = "baseline" if suppliers.is_baseline(name, self.claims.system) else "installed"
            self.known.setdefault(self._key(name), ("artifact" if member in self.artifact.binaries else source, member))
        return True

    def _folders(self, chain: tuple[str, ...]) -> list[str]:
        binaries, user = self.binaries, chain[-1]
        if binaries[user].format == "pe":
            # delvewheel's packages add their folder of DLLs when they are imported.
            bundles = {posixpath.dirname(name) for name in self.members.values() if ".libs/" in name}
            return [posixpath.dirname(user), f"{self.artifact.package}/lib", "Library/bin", *sorted(bundles)]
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
        if self.binaries[chain[-1]].format == "macho" and not needed.startswith("@rpath/"):
            return []
        return [posixpath.join(folder, needed.removeprefix("@rpath/")) for folder in self._folders(chain)]

    def _at(self, paths: Iterable[str], source: Source) -> tuple[Source, str] | None:
        for path in paths:
            name = None if path.startswith("/") else self.members.get(self._key(self.artifact.resolve(path) or ""))
            if name := name or (self.disk.library(path, self.claims.machine) if self.disk else None):
                return "artifact" if self._key(name) in self.members else source, name
        return None

    def _on_machine(self, name: str) -> list[str]:
        if self.disk is None or self.claims.system != "linux":
            return []
        return [*self.disk.variable_paths(name), *self.disk.system_paths(name)]

    def _by_search_path(self, needed: str, chain: tuple[str, ...]) -> tuple[Source, str] | None:
        found = None
        if self.disk and self.binaries[chain[-1]].runpath is not None:
            found = self._at(self.disk.variable_paths(needed), "machine")
        return found or self._at(self._candidates(needed, chain), "installed")

    @cached_property
    def _of_requirements(self) -> dict[str, list[str]]:
        """By file name, the libraries of the packages that are required. Importing those may have loaded them."""
        found = defaultdict(list)
        for required in requirements.follow(self.claims, self.disk.distributions if self.disk else {}):
            if self.disk and required.installed and required.dependency.name != "torch":
                site = self.disk.name_of(required.installed.info.parent)
                for name in required.installed.files:
                    if ".so" in name:
                        found[posixpath.basename(name)].append(site + name)
        return found

    def _find(self, needed: str, chain: tuple[str, ...]) -> tuple[Source, str | None]:
        name = posixpath.basename(needed)
        found = self._by_search_path(needed, chain)
        if found and found[0] == "artifact":
            return found
        if runtimes.is_driver(name) or suppliers.is_baseline(needed, self.claims.system):
            found = found or self._at(self._on_machine(name), "machine")
            return "driver" if runtimes.is_driver(name) else "baseline", found[1] if found else None
        return found or self._elsewhere(needed, chain)

    def _on_disk(self, name: str, folders: Sequence[str]) -> tuple[Source, str | None] | None:
        """Look in an installation. `folders` are those in which a requirement would put the library."""
        if not self.disk or self.claims.system != "linux":
            return None
        # PyTorch looks through NVIDIA's wheels itself when the loader gives up.
        sites = [*map(self.disk.name_of, self.disk.sites)] or [self.artifact.site]
        preloaded = [f"{site}{folder}/{name}" for site in sites for folder in folders]
        return (
            self._at(self.disk.variable_paths(name), "machine")
            or self._at(preloaded, "installed")
            or self._at(self._of_requirements.get(name, ()), "installed")
            or self._at(self.disk.system_paths(name), "machine")
        )

    def _elsewhere(self, needed: str, chain: tuple[str, ...]) -> tuple[Source, str | None]:
        """For a library to which the binary's own search paths do not lead."""
        artifact, name = self.artifact, posixpath.basename(needed)
        find = suppliers.from_conda if artifact.kind == "conda" else suppliers.from_pypi
        supply = find(name, self.claims.dependencies)
        if found := self._on_disk(name, supply.folders or () if supply else ()):
            return found
        # An environment shows what its packages have brought. Torch's check of NVIDIA's libraries names their package.
        is_settled = self.disk is not None and self.disk.root is not None and artifact.kind == "conda"
        if supply and not (is_settled and supply.dependency.name in ("libtorch", "pytorch")):
            searched = {posixpath.dirname(artifact.resolve(path) or "") for path in self._candidates(needed, chain)}
            reached = supply.folders is None or self.claims.system == "windows" or searched & set(supply.folders)
            return "dependency" if reached else "off-path", supply.dependency.name
        elsewhere = (m for m in artifact.binaries if self._key(posixpath.basename(m)) == self._key(name))
        return next((("off-path", member) for member in elsewhere), ("missing", None))


def _imported(artifact: Artifact, claims: Claims) -> tuple[_Process, Loading]:
    process, entries = _Process(artifact, claims), entry_points(artifact, claims.system)
    process.start_python()
    before = set(process.chains)
    edges = [edge for member in entries for edge in process.open(member, "import")]
    # torch opens one library so that all may use its symbols. A program that links libtorch does so with all of them.
    shared = artifact.library("torch_global_deps")
    process.links.shared += [shared] if artifact.package and shared in entries and shared else entries
    imported = {member: chain for member, chain in process.chains.items() if member not in before}
    return process, Loading(edges, imported, process.links)


def _roots_first(artifact: Artifact, members: Iterable[str]) -> list[str]:
    wanted = {posixpath.basename(needed) for binary in artifact.binaries.values() for needed in binary.needed}
    return sorted(members, key=lambda name: posixpath.basename(name) in wanted)


def simulate(artifact: Artifact, claims: Claims) -> Loading:
    process, loading = _imported(artifact, claims)
    # Libraries that are opened by name have the search path of the one that opens them.
    opener = process.chains.get(artifact.library("torch_cpu") or "", ())
    for member in _roots_first(artifact, artifact.binaries):
        if artifact.binaries[member].executable:
            program = _Process(artifact, claims)
            loading.edges += program.open(member, "program")
            loading.undefined += linking.undefined(program.links, [member])
        else:
            beside = opener and posixpath.dirname(member) == posixpath.dirname(opener[-1])
            loading.edges += process.open(member, "later", opener if beside else ())
    opened = (member for member in process.chains if member in artifact.binaries or member in loading.imported)
    loading.undefined += linking.undefined(process.links, opened)
    return loading


def simulate_after_import(artifact: Artifact, claims: Claims, members: Iterable[str], *, shares: bool) -> Loading:
    """`artifact` is torch together with an extension, whose `members` are opened once torch has been imported.

    With `shares`, the extension opens libraries so that all may use their symbols.
    """
    process, loading = _imported(artifact, claims)
    before = set(process.chains)
    for member in _roots_first(artifact, members):
        loading.edges += process.open(member, "later")
        # A bundled copy may keep its old soname under a new file name. Nothing says that it is loaded first.
        for name, (source, supplier) in list(process.known.items()):
            renamed = posixpath.basename(supplier or "").lower() != posixpath.basename(name).lower()
            if source == "artifact" and renamed and supplier not in loading.imported:
                del process.known[name]
    if shares:
        process.links.shared += process.chains
    loading.undefined += linking.undefined(process.links, [member for member in process.chains if member not in before])
    return loading
