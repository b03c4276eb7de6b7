"""Whether each of an artifact's libraries has code for an AMD GPU. One may have it where the next has not."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from torchkiln.audit.findings import Answer, LibraryAnswer, Support, some
from torchkiln.audit.libraries import Libraries, is_bundled
from torchkiln.audit.subject import Subject
from torchkiln.devices.amd import cards, table
from torchkiln.devices.amd.cards import AmdCard
from torchkiln.devices.amd.code import KERNEL_LIBRARY, PORTABLE, Bundles, KernelIndex
from torchkiln.inspect.binaries import stem
from torchkiln.inspect.facts import GpuCode, Unread

#: Some kernels use instructions of certain processors, and are compiled only for those.
_MOST = 0.5


@dataclass
class Library:
    """A library's own code, and the kernel files that it loads. Each of those is for one processor."""

    row: table.Library
    own: list[Bundles] = field(default_factory=list)
    kernels: list[Bundles] = field(default_factory=list)
    indexes: set[str | None] = field(default_factory=set)
    unread: set[str] = field(default_factory=set)

    @property
    def targets(self) -> list[str]:
        """Those for which it has most of its code."""
        named = {target for code in (*self.own, *self.kernels) for target in code.targets}
        found = [target for target in named if self._has(partial(_has_target, target))]
        return sorted(found or named, key=lambda target: (len(_base(target)), target))

    def _has(self, is_served: Callable[[Sequence[str]], bool]) -> bool:
        served = sum(code.count for code in self.own if is_served(code.targets))
        has_own = served >= _MOST * sum(code.count for code in self.own)
        return has_own and (not self.kernels or any(is_served(code.targets) for code in self.kernels))

    def answer(self, processor: str, modes: Sequence[str]) -> tuple[Support, str]:
        if not self.own and not self.kernels:
            return "uncertain", f"its code was not judged, as it is in {some(sorted(self.unread))}"
        has_code = self._has(lambda ids: any(_runs_on(target, processor, modes) for target in ids))
        has_index = not self.indexes or not self.indexes.isdisjoint((None, processor))
        if has_code and has_index:
            return "machine code", ""
        if self.unread:
            return "uncertain", f"its code in {some(sorted(self.unread))} was not judged, and the rest is for others"
        if has_code:
            return "no", f"it has no TensileLibrary file for {processor}"
        return "no", f"it has code for {' '.join(self.targets)}"


def _base(target: str) -> str:
    return target.partition(":")[0]


def _has_target(target: str, ids: Sequence[str]) -> bool:
    return target in ids or _base(target) in ids


def _runs_on(target: str, processor: str, modes: Sequence[str]) -> bool:
    base, *needed = target.split(":")
    row = table.read().processors.get(processor)
    return base in (processor, PORTABLE, *(row.generic if row else ())) and set(needed) <= set(modes)


def libraries_of(package: Subject, chosen: Libraries | None = None) -> dict[str, Library]:
    """By title. For an installed torch, those that it loads from elsewhere count too."""
    artifact = package.artifact
    files: dict[str, Sequence[GpuCode]] = dict(artifact.gpu_code)
    if artifact.is_torch and artifact.disk:
        files |= artifact.disk.gpu_code
    elif chosen and package.is_extension:
        passed_over = {name for name in artifact.binaries if not is_bundled(name)} - set(chosen.members)
        files = {name: code for name, code in files.items() if name not in passed_over}
    return _gathered(files)


def _gathered(files: Mapping[str, Sequence[GpuCode]]) -> dict[str, Library]:
    by_key: dict[str, list[tuple[bool, GpuCode]]] = defaultdict(list)
    for name, codes in files.items():
        folder = KERNEL_LIBRARY.search(name)
        key = folder[1] if folder else stem(name) if stem(name) in table.read().libraries else _key_of(name)
        is_loose = bool(folder) or not _is_library(name)
        by_key[key] += [(is_loose, code) for code in codes if isinstance(code, Bundles | KernelIndex | Unread)]
    found = {}
    for key, parts in sorted(by_key.items()):
        library = Library(table.read().libraries.get(key) or table.Library(title=key, operations="its own kernels"))
        for is_kernel_file, code in parts:
            if isinstance(code, Bundles):
                (library.kernels if is_kernel_file else library.own).append(code)
            elif isinstance(code, KernelIndex):
                library.indexes.add(code.processor)
            elif isinstance(code, Unread):
                library.unread.add(code.form)
        if library.own or library.kernels or library.unread:
            found[library.row.title] = library
    return found


def _is_library(name: str) -> bool:
    return not name.endswith((".co", ".hsaco", ".kpack", ".aks2"))


def _key_of(name: str) -> str:
    """Loose code objects lie in a folder for their library, often with one below it for each processor."""
    if _is_library(name):
        return posixpath.basename(name)
    folders = [part for part in name.split("/")[:-1] if "gfx" not in part]
    return next((part for part in folders if part.endswith(".images")), folders[-1] if folders else name)


def answer(package: Subject, chosen: Libraries, card: AmdCard) -> Answer:
    def verdict(support: Support, note: str, each: Sequence[LibraryAnswer] = ()) -> Answer:
        return Answer(package.facts.name, str(card), card.target, support, note, None, libraries=tuple(each))

    row = table.read().processors.get(card.target)
    if card.override and card.override != (row and row.same_as):
        return verdict("no", f"{cards.OVERRIDE} makes it run code for {card.override}, whose instructions differ")
    libraries = libraries_of(package, chosen)
    each = [
        LibraryAnswer(title, *_answer_of(library, card.override or card.target, card.modes))
        for title, library in libraries.items()
    ]
    if not each:
        return verdict("no", "there is no GPU code")
    if all(one.support not in ("no", "uncertain") for one in each):
        return verdict("machine code", f"{cards.OVERRIDE} is relied on" if card.override else "", each)
    vital = {title for title, library in libraries.items() if library.row.essential or _is_main(chosen, title)}
    return verdict(*_when_some_lack_code(each, vital), each)


def _when_some_lack_code(each: Sequence[LibraryAnswer], vital: set[str]) -> tuple[Support, str]:
    served = [one.library for one in each if one.support == "machine code"]
    lacking = [one for one in each if one.support == "no"]
    doubtful = [one for one in each if one.support == "uncertain"]
    notes = [f"{one.library}: {one.note}" for one in (*lacking, *doubtful)]
    if served:
        notes.append(f"there is code for it in {some(served, 8)}")
    is_useless = any(one.library in vital for one in lacking) or not (served or doubtful)
    return "no" if is_useless else "uncertain", "; ".join(notes)


def _is_main(chosen: Libraries, title: str) -> bool:
    return any(posixpath.basename(member) == title and chosen.is_main(member) for member in chosen.members)


def _answer_of(library: Library, processor: str, modes: Sequence[str]) -> tuple[Support, str]:
    support, note = library.answer(processor, modes)
    return support, f"{note}, so {library.row.operations} fail" if support == "no" else note


def advice(found: Answer) -> list[str]:
    """What can be done about the libraries that do not serve the card."""
    rows = {row.title: row for row in table.read().libraries.values()}
    lacking = [rows[one.library] for one in found.libraries if one.support == "no" and one.library in rows]
    return [row.otherwise for row in lacking if row.otherwise]
