"""Fill batches with the sources of configured builds. Batches that exist are kept as they are."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from torchkiln.model.context import Context
from torchkiln.unity import commands, units
from torchkiln.unity.clashes import Analysis
from torchkiln.unity.layout import SAFE_PATH, Batch, Layout
from torchkiln.unity.tree import Tree


class Limit(NamedTuple):
    files: int
    size: int


# The first row that matches a source applies. Source bytes stand in for the compiler's memory.
LIMITS = (
    (r"\.cu$", Limit(4, 200_000)),
    (r"\.c$", Limit(64, 800_000)),
    (r"ATen/native/(quantized/cpu/kernels|cpu)/", Limit(14, 170_000)),
    (r"torch/csrc/(.*/)?(python_\w+|init|\w*Module|\w+_init)\.cpp$", Limit(24, 300_000)),
    (r"\.(cpp|cc|cxx)$", Limit(40, 500_000)),
)
# Overloads are tried in the order of their registration, so these files keep their order in the link.
_REGISTRARS = frozenset({"RegisterOperators", "TORCH_LIBRARY", "TORCH_LIBRARY_FRAGMENT", "RegisterPass"})
# Registering a kernel aborts the import if a custom class in its signature is not registered yet.
_CLASS_USER = frozenset({"TORCH_LIBRARY_IMPL", "intrusive_ptr"})
_CLASS_REGISTRARS = frozenset({"class_", "selective_class_"})
# Switching oneDNN changes the few sources that test this, so they have groups of their own and the others stay cached.
SWITCH = "AT_MKLDNN_ENABLED"
# A linker takes an archive's objects whole, and a program has one entry point.
_ENTRY_POINTS = frozenset({"main"})


@dataclass(frozen=True)
class Candidate:
    source: str
    copies: str
    target: str
    flags: str


def limit_of(source: str) -> Limit | None:
    return next((limit for pattern, limit in LIMITS if re.search(pattern, source)), None)


def _inside(path: Path, root: Path) -> str | None:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None


def origin(path: Path, root: Path, build_dir: Path) -> tuple[str | None, str]:
    """The tree's file behind a compiled file, and the ending that its copy adds."""
    if (name := _inside(path, build_dir)) is None:
        return _inside(path, root), ""
    original = PurePosixPath(name).with_suffix("").with_suffix("")
    if original.suffix and (root / original).is_file():
        return str(original), name.removeprefix(str(original))
    return None, ""


def _survey(root: Path, build_dir: Path, include_dirs: dict[str, None]) -> Iterator[Candidate]:
    folders: dict[str, None] = {}
    for command in commands.load(build_dir):
        words = command.words()
        folders.update((word[2:], None) for word in words if word.startswith(("-I", "/I")))
        folders.update((folder, None) for flag, folder in pairwise(words) if flag == "-isystem")
        flags = " ".join(word for word in words if command.source.name not in word)
        for path in units.sources_of(command.source):
            source, copies = origin(path, root, build_dir)
            if source and limit_of(source) and SAFE_PATH.fullmatch(source) and (root / source).is_file():
                yield Candidate(source, copies, command.target, flags)
    for folder in folders:
        path = Path(os.path.normpath(build_dir / folder))
        if not path.is_relative_to(build_dir) and (name := _inside(path, root)):
            include_dirs[name] = None


def admitted(analysis: Analysis, layout: Layout, batch: Batch) -> tuple[list[str], dict[str, str]]:
    """The batch's sources that may still share a unit in this tree, and why the others may not."""
    kept: list[str] = []
    refused = {}
    for source in batch.sources:
        if source not in analysis.sources or source in layout.excluded:
            continue
        clashes = (f"{other}: {why}" for other in kept if (why := analysis.clash(other, source)))
        if reason := analysis.obstacle(source) or next(clashes, None):
            refused[source] = reason
        else:
            kept.append(source)
    return kept, refused


class _Packer:
    def __init__(self, analysis: Analysis, clashes: dict[str, str]) -> None:
        self.analysis, self.clashes = analysis, clashes

    def _registers(self, source: str) -> bool:
        return not _REGISTRARS.isdisjoint(self.analysis.sources[source].words)

    def _apart(self, source: str) -> bool:
        """A source that has a place to keep in the link would start a new group each time, so it is left out."""
        facts = self.analysis.sources[source]
        ordered = _CLASS_USER.issubset(facts.words) or not _CLASS_REGISTRARS.isdisjoint(facts.words)
        return SWITCH in facts.tested and not (ordered or self._registers(source))

    def _fits(self, batch: list[str], source: str) -> bool:
        limits = [limit for member in (*batch, source) if (limit := limit_of(member))]
        size = sum(self.analysis.sources[member].size for member in (*batch, source))
        return all(len(batch) < limit.files and size <= limit.size for limit in limits)

    def _place(self, batch: list[str], source: str) -> int | None:
        """The last position at which `source` neither harms nor is harmed."""
        position = len(batch)
        for index, member in enumerate(batch):
            if reason := self.analysis.clash(member, source):
                position = index
                break
        for member in batch[position:]:
            if self.analysis.clash(source, member) or (self._registers(source) and self._registers(member)):
                self.clashes.setdefault(source, f"{batch[position]}: {reason}")
                return None
        return position

    def pack(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, list[str]]]:
        """First fit, over one target's sources in link order. A batch is linked where its first file was."""
        batches: list[tuple[Candidate, list[str]]] = []
        by_kind: dict[tuple[str, str, str, bool], list[int]] = defaultdict(list)
        last_registrar = after_classes = 0
        for candidate in candidates:
            source = candidate.source
            kind = (candidate.flags, candidate.copies, PurePosixPath(source).suffix, self._apart(source))
            words = self.analysis.sources[source].words
            start = last_registrar if self._registers(source) else 0
            if _CLASS_USER.issubset(words):
                start = max(start, after_classes)
            for index in (i for i in by_kind[kind] if i >= start):
                batch = batches[index][1]
                if self._fits(batch, source) and (position := self._place(batch, source)) is not None:
                    batch.insert(position, source)
                    break
            else:
                index = len(batches)
                batches.append((candidate, [source]))
                by_kind[kind].append(index)
            if self._registers(source):
                last_registrar = index
            if not _CLASS_REGISTRARS.isdisjoint(words):
                after_classes = max(after_classes, index + 1)
        return [entry for entry in batches if len(entry[1]) > 1]


def _name(first: Candidate, taken: set[str]) -> str:
    stem = re.sub(r"\W+", "_", first.target + first.copies.rpartition(".")[0], flags=re.ASCII)
    name = next(name for n in range(1, len(taken) + 2) if (name := f"{stem}-{n}") not in taken)
    taken.add(name)
    return name


def extend(ctx: Context, layout: Layout, root: Path, build_dirs: Sequence[Path], cache: Path) -> Layout:
    """`layout`, less what now clashes, plus batches for the sources that it does not place yet."""
    include_dirs = dict.fromkeys(layout.include_dirs)
    candidates = [found for folder in build_dirs for found in _survey(root, folder, include_dirs)]
    tree = Tree(ctx, root, list(include_dirs), cache)
    candidates = [candidate for candidate in candidates if tree.has(candidate.source)]
    listed = [source for batch in layout.batches for source in batch.sources if tree.has(source)]
    analysis = Analysis(tree, dict.fromkeys([*listed, *(candidate.source for candidate in candidates)]))
    tree.save()
    result = replace(layout, include_dirs=list(include_dirs), clashes=dict(layout.clashes), batches=[])
    _keep_sound_batches(layout, tree, analysis, result)
    in_units = _already_in_units(root, build_dirs)
    free = [one for one in candidates if one.source not in layout.excluded and one.source not in in_units]
    taken = {batch.name for batch in layout.batches}
    for group in _unplaced_by_target(free, analysis, result).values():
        for first, sources in _Packer(analysis, result.clashes).pack(group):
            result.batches.append(Batch(_name(first, taken), sources, first.copies))
    result.clashes = dict(sorted(result.clashes.items()))
    return result


def _keep_sound_batches(layout: Layout, tree: Tree, analysis: Analysis, result: Layout) -> None:
    for batch in layout.batches:
        kept, refused = admitted(analysis, layout, batch)
        result.clashes.update(refused)
        # What this tree lacks may be in another of the same release, as oneDNN's source is.
        kept = [source for source in batch.sources if source in kept or not tree.has(source)]
        if len(kept) > 1:
            result.batches.append(Batch(batch.name, kept, batch.copies))


def _already_in_units(root: Path, build_dirs: Sequence[Path]) -> set[str | None]:
    compiled = [command.source for folder in build_dirs for command in commands.load(folder)]
    return {_inside(path, root) for file in compiled for path in units.sources_of(file) if path != file}


def _unplaced_by_target(candidates: list[Candidate], analysis: Analysis, result: Layout) -> dict[str, list[Candidate]]:
    """Return those that may join a batch and are in none of `result`, which is told why the others may not."""
    placed = {(source, batch.copies) for batch in result.batches for source in batch.sources}
    by_target: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        source = candidate.source
        if (source, candidate.copies) in placed:
            continue
        placed.add((source, candidate.copies))
        if reason := analysis.obstacle(source):
            result.clashes[source] = reason
        elif not any(name.name in _ENTRY_POINTS for name in analysis.sources[source].names):
            by_target[candidate.target].append(candidate)
    return by_target
