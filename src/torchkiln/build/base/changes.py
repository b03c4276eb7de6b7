"""Whether a tree is the one that a base's libraries were built from, as far as those libraries go."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from torchkiln import source
from torchkiln.build import ledger
from torchkiln.build.base.graph import Graph
from torchkiln.build.workspace import Workspace
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.inspect.ninja import Step
from torchkiln.model.base import Base
from torchkiln.plan import Plan
from torchkiln.source import series

_WITHOUT = "or leave --base out"
_INCLUDED = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"](?:\.\.?/)*([^>"\n]+)', re.MULTILINE)
_CODE = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".def", ".c", ".cc", ".cpp", ".cxx", ".cu")


def check_origin(plan: Plan, base: Base, tree: source.Tree) -> None:
    """A change to a ``.cpp`` file shows in no header, so the commit has to vouch for those."""
    if tree.record.modified:
        raise UsageError(
            f"the source has changes that are in no patch, and the libraries of {base.name} cannot have them",
            f"Make a patch of them with `torchkiln patches refresh`, {_WITHOUT}.",
        )
    if base.modified:
        message = f"{base.name} was built from a tree with changes that are in no patch"
        raise UsageError(message, f"Take another base, {_WITHOUT}.")
    commit = tree.record.commit
    if (commit and commit == base.commit) or base.origin_sha256 == tree.origin_sha256:
        return
    if base.is_official and _is_the_release(plan, tree):  # Upstream may have built it from the last candidate.
        return
    if commit and base.commit:
        message = f"{base.name} is of commit {base.commit}, and the source is of {commit}"
        raise UsageError(message, f"Give --source submodule --ref {base.commit}, {_WITHOUT}.")
    raise UsageError(
        f"nothing shows that {base.name} was built from this source",
        f"Give a checkout of its commit, upstream's own tarball or the very tree that it was built from, {_WITHOUT}.",
    )


def _is_the_release(plan: Plan, tree: source.Tree) -> bool:
    if pinned := plan.release.pins.commit:
        return tree.record.commit == pinned
    return tree.record.kind == "submodule" and plan.overrides.ref is None


def patched_files(shell: Shell, plan: Plan, base: Base, tree: source.Tree) -> dict[str, str]:
    """Return each file that a patch changes which the base lacks, with that patch's name.

    The built-in patches are left out. They change no interface, so the base's libraries serve without them.
    """
    every = series.load(shell, tree.record.release)
    shipped = {entry.name for entry in every.entries if entry.is_shipped}
    applied = {one.name: one.sha256 for one in tree.record.patches if one.status == "applied"}
    for name, digest in base.patches.items():
        if digest not in applied.values() and name not in shipped:
            message = f"{base.name} was built with the patch {name}, which this build lacks or has in another form"
            raise UsageError(message, f"Give this build the same patch, take another base, {_WITHOUT}.")
    new = {name for name, digest in applied.items() if name not in shipped and digest not in base.patches.values()}
    return {path: entry.name for entry in every.entries if entry.name in new for path in entry.read().paths}


def may_be_included(patched: Iterable[str]) -> bool:
    return any(name.endswith(_CODE) for name in patched)


def reaching(
    link: Step, patched: Iterable[str], graph: Graph, workspace: Workspace, own_words: re.Pattern[str]
) -> list[str]:
    """Return those of the files `patched` that may change the library which `link` makes. When in doubt, one does."""

    def absolute(names: Iterable[str]) -> set[Path]:
        return {Path(os.path.normpath(workspace.build / name)) for name in names}

    paths = {name: workspace.source / name for name in patched}
    read = absolute(graph.made_from(link))
    # CMake's files can give any target other flags or sources.
    of_cmake = absolute(graph.made_by_cmake_from())
    found = {name for name, path in paths.items() if path in read or (path in of_cmake and not own_words.search(name))}
    # A file that is deleted may have been matched by a pattern.
    found |= {name for name, path in paths.items() if not path.exists() and name.endswith(_CODE)}
    if may_be_included(paths.keys() - found):
        included = _included_from(absolute(graph.sources(link)), workspace)
        found |= {name for name, path in paths.items() if path in included}
    return sorted(found)


def _included_from(sources: set[Path], workspace: Workspace) -> set[Path]:
    """Every ``#include`` counts whatever its condition, and stands for each file whose path ends as it does."""
    by_name = defaultdict(list)
    for folder in (workspace.source, workspace.build):
        for name in ledger.names_in(str(folder), f"{folder}/"):
            by_name[name.rpartition("/")[2]].append(name)
    found, waiting, seen = set(sources), list(sources), set[bytes]()
    while waiting:
        path = waiting.pop()
        spellings = set(_INCLUDED.findall(path.read_bytes() if path.is_file() else b"")) - seen
        seen |= spellings
        for spelling in map(os.fsdecode, spellings):
            candidates = by_name[spelling.rpartition("/")[2]]
            new = {Path(name) for name in candidates if name.endswith(f"/{spelling.lstrip('/')}")} - found
            found |= new
            waiting += new
    return found
