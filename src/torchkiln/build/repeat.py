"""Make ninja repeat steps whose inputs have changed in a way that it cannot see."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import msgspec

from torchkiln.build import headers, ledger
from torchkiln.build.ledger import Entry
from torchkiln.build.ninja import Ninja
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files
from torchkiln.inspect.ninja import target_of
from torchkiln.toolchain.install import Toolchain

LOG, DEPS = ".ninja_log", ".ninja_deps"
OBJECTS = (".o", ".obj")
_NOTE = "regenerating.msgpack"
_TOOLCHAIN = "toolchain.identity"
# Where setuptools gathers copies for the wheel.
_PACKAGED = re.compile(r"build/(bdist|lib|temp)\.[^/]*-")


class _Before(msgspec.Struct):
    """What the objects were compiled with, kept while the generated files are made anew."""

    headers: set[str]
    generated: dict[str, Entry]


def steps(workspace: Workspace) -> None:
    """Have CMake, every generator and every link run again: no tool knows all the files that they read and write.

    Objects stay, unless what they were compiled from comes out new.
    """
    workspace.state.configured = ""
    workspace.save()
    _forget(workspace, objects=False)


def compiles(workspace: Workspace) -> None:
    """Have every object made again. The compiler cache holds those whose code is the same."""
    _forget(workspace, objects=True)


def _forget(workspace: Workspace, *, objects: bool) -> None:
    for log in (workspace.build / LOG, *workspace.root.glob(f"host-tools/*/{LOG}")):
        if log.is_file():
            header, *lines = log.read_bytes().splitlines(keepends=True) or [b""]
            kept = (line for line in lines if _output(line).endswith(OBJECTS) != objects)
            files.write_if_changed(log, b"".join((header, *kept)))


def made(workspace: Workspace) -> set[str]:
    """The absolute paths of the outputs of the steps that have run."""
    log = workspace.build / LOG
    lines = log.read_bytes().splitlines()[1:] if log.is_file() else []
    return {os.path.normpath(workspace.build / _output(line)) for line in lines}


def _output(line: bytes) -> str:
    return line.rpartition(b"\t")[0].rpartition(b"\t")[2].decode(errors="replace")


def for_toolchain(workspace: Workspace, toolchain: Toolchain) -> None:
    """A compiler or a linker can change under its old name."""
    note, compilers = workspace.root / _TOOLCHAIN, files.digest(toolchain.compilers)
    before = note.read_text("ascii", "replace").split() if note.is_file() else []
    if toolchain.identity not in before:
        steps(workspace)
    if compilers not in before:
        compiles(workspace)
    files.write_if_changed(note, f"{toolchain.identity}\n{compilers}\n")


def generated_files(workspace: Workspace, products: Mapping[str, Entry]) -> None:
    """`steps`, from nothing but the objects, so that no file stays that a generator has ceased to write.

    `generate` has to follow before anything is compiled.
    """
    steps(workspace)
    note, read = workspace.root / _NOTE, ledger.read_by_compiles(workspace.build)
    if note.exists():  # The last attempt did not end, so nothing says what each object was compiled with.
        compiles(workspace)
    doomed = {name for name in products.keys() - {LOG, DEPS} if not name.endswith(OBJECTS)}
    generated = {name: products[name] for name in doomed if str(workspace.build / name) in read}
    files.write_if_changed(note, msgspec.msgpack.encode(_Before(_all_headers(workspace, read), generated)))
    for name in doomed:
        (workspace.build / name).unlink(missing_ok=True)


def generate(workspace: Workspace, ninja: Ninja, objects: Iterable[str], jobs: int, deadline: float | None) -> None:
    """After `generated_files`, run the generators that `objects` wait for, and keep the objects that stay valid."""
    note = workspace.root / _NOTE
    if not note.exists():
        return
    same = False
    with suppress(msgspec.DecodeError):
        before = msgspec.msgpack.decode(note.read_bytes(), type=_Before)
        read, log = ledger.read_by_compiles(workspace.build), workspace.logs / "generate.log"
        console.step(f"Generating sources again; the log is {log}")
        log.unlink(missing_ok=True)
        targets = set(map(target_of, objects)) - {""}
        goals = sorted(f"cmake_object_order_depends_target_{target}" for target in targets)
        _restore_times(workspace.build, before.generated)
        with workspace.timed("compile"):
            outcome = ninja.run([f"-j{jobs}", *goals], log, deadline, lambda _: None, workspace.note_memory)
        _restore_times(workspace.build, before.generated)
        # The compile that follows meets a failure again, and explains it.
        same = not outcome.status and before.headers == _all_headers(workspace, read)
    if not same:
        compiles(workspace)
    note.unlink()


def _all_headers(workspace: Workspace, read: set[str]) -> set[str]:
    names = (name for one in (workspace.build, workspace.source) for name in ledger.names_in(str(one), f"{one.name}/"))
    return headers.among(filterfalse(_PACKAGED.match, names), headers.file_names(read), bare=False)


def _restore_times(build: Path, before: Mapping[str, Entry]) -> None:
    """A file that came out the same is no reason to compile."""
    for name, entry in ledger.scan(f"{build}/", before, {}).items():
        if entry.holds_the_same(before[name]):
            os.utime(build / name, ns=(before[name].modified, before[name].modified))
