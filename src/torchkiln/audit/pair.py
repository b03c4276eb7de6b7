"""An extension together with the torch that it will meet: what loads, and what each failure costs the package."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from torchkiln.audit import loading_checks, packaging_checks
from torchkiln.audit.findings import Severity
from torchkiln.audit.libraries import Choice, Libraries, word_of
from torchkiln.audit.subject import Subject
from torchkiln.devices import vendors
from torchkiln.inspect import binaries, loader, symbol_names
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.linking import Undefined
from torchkiln.inspect.loader import Edge


@dataclass
class Pair:
    """Libraries are named as they are once installed beside torch."""

    extension: Subject
    host: Sequence[Subject]
    """torch, which in conda is two packages. With none, it is taken to bring its own libraries and NVIDIA's."""

    @property
    def torch(self) -> Subject:
        return self.host[0] if self.host else self.extension

    @cached_property
    def libraries(self) -> Libraries:
        return Libraries(self.extension.artifact, self.extension.facts.name, self.torch.claims if self.host else None)

    @cached_property
    def _site(self) -> str:
        if (folder := self.extension.artifact.elsewhere) and self.extension.disk:
            return self.extension.disk.name_of(folder)
        return self.torch.artifact.site if self.host and self.extension.facts.kind != "conda" else ""

    @cached_property
    def own(self) -> dict[str, str]:
        """Each of the extension's libraries, with its name in the extension."""
        found = self.extension.artifact.binaries
        return {self._site + name: name for name, binary in found.items() if not binary.executable}

    @cached_property
    def together(self) -> Artifact:
        both = replace(self.torch.artifact, members={}, binaries={}, damaged={})
        for site, one in (*(("", one.artifact) for one in self.host), (self._site, self.extension.artifact)):
            both.members |= {site + name: member for name, member in one.members.items()}
            both.binaries |= {site + name: binary for name, binary in one.binaries.items()}
            both.damaged |= {site + name: why for name, why in one.damaged.items()}
        both.package = self.torch.artifact.package if self.host else None
        both.disk = both.disk or self.extension.artifact.disk
        return both

    @cached_property
    def python(self) -> bytes:
        return b"\n".join(module.content for module in self.extension.artifact.modules.values())

    @cached_property
    def loading(self) -> loader.Loading:
        given = {one.claims.name for one in self.host}  # These supply what they hold, and no more.
        declared = (d for one in (*self.host, self.extension) for d in one.claims.dependencies)
        dependencies = tuple(d for d in declared if d.name not in given)
        claims = msgspec.structs.replace(self.torch.claims, dependencies=dependencies)
        opened = [self._site + member for member in self.libraries.members]
        loading = loader.simulate_after_import(self.together, claims, opened, shares=False)
        if loading.undefined and (b"RTLD_GLOBAL" in self.python or self._binds_late):
            return loader.simulate_after_import(self.together, claims, opened, shares=True)
        return loading

    @property
    def _binds_late(self) -> bool:
        """Whether it works without torch, and reaches one that it meets through the stable C interface alone.

        Such a package, as NVIDIA's cuda-core is, makes torch's symbols global from its compiled code.
        """
        held = self.extension.artifact.binaries.values()
        links_it = any(binaries.is_of_torch(name) for one in held for name in one.needed)
        requires_it = any(one.name == "torch" for one in self.extension.claims.dependencies)
        wanted = (symbol for one in held for symbol in one.undefined if symbol_names.of_torch(symbol))
        return not links_it and not requires_it and all(symbol.startswith(symbol_names.STABLE) for symbol in wanted)

    @cached_property
    def unmet(self) -> list[Edge]:
        """What torch itself lacks is torch's fault. An extension may open its own libraries in order, from Python."""
        lacking = {edge.needed for edge in self.loading.edges if edge.when == "import"}
        found = []
        for edge in self.loading.edges:
            if edge.when == "import" or edge.optional or edge.needed in lacking or self._comes_with_torch(edge):
                continue
            is_astray = edge.source == "off-path" and edge.supplier in self.own and not self._is_named(edge.supplier)
            if edge.source == "missing" or is_astray or self._is_absent(edge):
                found.append(edge)
        return found

    def _comes_with_torch(self, edge: Edge) -> bool:
        is_usual = binaries.is_of_torch(edge.name) or loading_checks.is_openmp(edge.name)
        return not self.host and (is_usual or vendors.behind_libraries([edge.name]) is not None)

    def _is_absent(self, edge: Edge) -> bool:
        """Whether a package should supply the library, and the environment shows that it does not."""
        disk = self.extension.disk
        if disk and edge.supplier in disk.damaged:
            return True
        is_promised = edge.source in ("dependency", "off-path") and edge.supplier not in self.own
        return is_promised and self.extension.is_in_use and self.torch.claims.system == "linux"

    def _is_named(self, member: str | None) -> bool:
        word = word_of(member or "").rstrip("0123456789")
        return word.encode() in self.python

    @cached_property
    def undefined(self) -> list[Undefined]:
        """With no torch at hand, only versions can be judged."""
        has_torch = self.host and self.together.library("torch_cpu")
        return [lack for lack in self.loading.undefined if has_torch or lack.versions]

    @cached_property
    def for_other_pythons(self) -> dict[str, str]:
        """Each module that this Python does not look at, with the Python that it is for."""
        built = packaging_checks.built_for(self.extension) if self.host and self.torch.pythons else {}
        return {self._site + name: python for name, python in built.items() if python not in self.torch.pythons}

    @cached_property
    def _failing(self) -> dict[Choice, set[str]]:
        """Each choice of which no library loads, with all that those would load."""
        at_fault = {edge.user for edge in self.unmet} | {lack.user for lack in self.undefined}
        at_fault |= self.for_other_pythons.keys()
        found = {}
        for choice in self.libraries.choices:
            reaches = [set(self.loading.links.reach(self._site + member)) for member in choice]
            if all(reach & at_fault for reach in reaches):
                found[choice] = set.union(*reaches)
        return found

    @cached_property
    def _is_all_lost(self) -> bool:
        held = self.extension.artifact.binaries
        users = [choice for choice in self.libraries.choices if any(binaries.uses_torch(held[one]) for one in choice)]
        return all(choice in self._failing for choice in users or self.libraries.choices)

    def severity(self, member: str) -> Severity | None:
        """What a fault of `member` means. It means nothing if the package has another library in its place."""
        hurt = [choice for choice, reach in self._failing.items() if member in reach]
        if not hurt:
            return None
        return "error" if self._is_all_lost or any(map(self.libraries.is_essential, hurt)) else "warning"

    def worst(self, members: Iterable[str]) -> Severity | None:
        return min(filter(None, map(self.severity, members)), default=None)

    def lost(self, members: Iterable[str]) -> list[str]:
        """The names of the libraries that the package is without, through faults of `members`."""
        at_fault = set(members)
        hurt = (choice for choice, reach in self._failing.items() if reach & at_fault)
        return [
            word_of(choice[0]).rstrip("0123456789") if choice[1:] else posixpath.basename(choice[0]) for choice in hurt
        ]
