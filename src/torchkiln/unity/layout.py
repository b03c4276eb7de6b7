"""What is stored: which files of a release may share a unit, the proofs of that, and their cost."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec

from torchkiln.core import console, files
from torchkiln.core.shell import Shell
from torchkiln.errors import UsageError
from torchkiln.model import stored

SCHEMA = 1
FOLDER = "batches"
_REMEDY = "Restore the file, or delete it and run `torchkiln batches`."
# Paths end up in CMake lists and #include lines.
SAFE_PATH = re.compile(r"[\w+-][\w.+-]*(/[\w+-][\w.+-]*)*", re.ASCII)


class Batch(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    sources: list[str]
    #: Set where CMake compiles one-line files in the build folder that include the sources, as it does for
    #: each instruction set's CPU kernels: the ending that those files add to the source's path.
    copies: str = ""


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    source: str
    #: A digest of the source's preprocessed code, when it is compiled alone.
    text: str
    #: Whether it keeps its place in the link, as it runs code when it is loaded.
    ordered: bool = False
    #: The source's own macros, which the unit takes back after it.
    undefine: tuple[str, ...] = ()


class Proof(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Each member had the same code in this unit as alone. With one member, it only says that others may pass it."""

    name: str
    target: str
    members: tuple[Member, ...]
    #: Digests of the compiler with its options, of the unit's preprocessed code, and of all the files that were read.
    compiler: str
    text: str
    files: str
    #: The files that a member reads alone, and the unit does not.
    also_reads: tuple[str, ...] = ()
    copies: str = ""


class Layout(msgspec.Struct, forbid_unknown_fields=True):
    schema: int = SCHEMA
    include_dirs: list[str] = []
    #: Source -> why it is never batched. From the compiler or from people, for what the analysis cannot see.
    excluded: dict[str, str] = {}
    #: Source -> what the analysis found against it.
    clashes: dict[str, str] = {}
    #: The groups that the analysis proposes. Only --unproved-batches uses them.
    batches: list[Batch] = []
    #: A unit or a source, from the build's folder -> how long it took to compile in one cold build.
    seconds: dict[str, Annotated[float, msgspec.Meta(gt=0, le=10**6)]] = {}
    proofs: list[Proof] = []
    #: Source -> the last difference that the compiler found between its code in a unit and alone.
    differences: dict[str, str] = {}


def local_path(shell: Shell, release: str) -> Path:
    return shell.folder / FOLDER / f"{release}.json"


def find(shell: Shell, release: str) -> Path | None:
    """The working folder's file for `release`, or else the packaged one."""
    candidates = (local_path(shell, release), files.DATA / FOLDER / f"{release}.json")
    return next((path for path in candidates if path.is_file()), None)


def load(path: Path) -> Layout:
    layout = stored.read(path, Layout, SCHEMA, "a list of batches", _REMEDY)
    seen: set[tuple[str, str]] = set()
    for batch in layout.batches:
        if not SAFE_PATH.fullmatch(f"{batch.name}{batch.copies}") or PurePosixPath(batch.name).name != batch.name:
            raise UsageError(f"{path}: {batch.name + batch.copies!r} is not a plain file name", _REMEDY)
        for key in ((batch.name, "/"), *((source, batch.copies) for source in batch.sources)):
            if not SAFE_PATH.fullmatch(key[0]):
                raise UsageError(f"{path}: {key[0]!r} is not a plain path inside the tree", _REMEDY)
            if key in seen:
                raise UsageError(f"{path}: {key[0]} is listed twice", _REMEDY)
            seen.add(key)
    for proof in layout.proofs:
        _check_words(proof, path)
    return layout


def _check_words(proof: Proof, path: Path) -> None:
    names = [f"{proof.name}{proof.copies}", proof.target]
    names += [macro for member in proof.members for macro in member.undefine]
    wrong = [name for name in names if "/" in name or not SAFE_PATH.fullmatch(name)]
    wrong += [member.source for member in proof.members if not SAFE_PATH.fullmatch(member.source)]
    if wrong:
        raise UsageError(f"{path}: {wrong[0]!r} is not a plain name", _REMEDY)
    if not proof.members:
        raise UsageError(f"{path}: the proof {proof.name} has no members", _REMEDY)


def save(layout: Layout, path: Path) -> None:
    files.write_if_changed(path, console.to_json(layout))
