"""A build's own working copy: the origin plus its patches, kept up to date file by file."""

import hashlib
import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchkiln.cache import folders
from torchkiln.core import console, files, twins
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.context import Context
from torchkiln.model.record import PatchRecord, SourceRecord
from torchkiln.model.targets import Target
from torchkiln.source import additions, damage, git, placeholders, reach, series, snapshot, submodules, work
from torchkiln.source.origin import Origin
from torchkiln.source.patching import Changes, Content, Overlay, read_content
from torchkiln.source.snapshot import Seen

STATE = Path(".torchkiln", "tree.json")
SCHEMA = 1


class Tree(msgspec.Struct, frozen=True, kw_only=True):
    path: Path
    record: SourceRecord
    origin_sha256: str = ""
    """Of the unpatched tree."""


class State(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    written: dict[str, tuple[str, ...]] = {}
    """The digests that are our own work, for each file. An update in flight lists the old and the new."""
    origin_files: dict[str, Seen] = {}
    copy_files: dict[str, Seen] = {}
    times: dict[str, int | None] = {}
    """The time of each file when it last held our own work. None while it is being written."""

    def edits(self, present: Mapping[str, Seen]) -> list[str]:
        return sorted(name for name, seen in present.items() if seen.sha256 not in self.written.get(name, ()))


def read_state(dest: Path) -> State:
    """Without a usable state, a file that differs from what is wanted counts as an edit: nothing is lost."""
    try:
        state = msgspec.json.decode((dest / STATE).read_bytes(), type=State)
    except (FileNotFoundError, msgspec.DecodeError):
        return State()
    return state if state.schema == SCHEMA else State()


def prepare(ctx: Context, origin: Origin, target: Target, dest: Path) -> Tree:
    """Make `dest` hold `origin` with the patches for `target`. A refusal leaves it as it was."""
    dest = dest.resolve()
    if origin.path.resolve().is_relative_to(dest):
        raise UsageError(f"the source {origin.path} lies in the build's own copy", "Use another --build-dir.")
    overlay = Overlay(ctx, origin.path)
    patches = [entry.read() for entry in series.load(ctx, origin.release).select(target, origin.kind)]
    if origin.kind != "mirror":
        created = (diff.new for patch in patches for diff in patch.diffs if diff.new and not diff.old)
        submodules.check(ctx, origin.path, target, created)
    statuses = {patch.name: reach.apply(ctx, overlay, patch, origin) for patch in patches}
    applied = tuple(PatchRecord(name=one.name, sha256=one.sha256, status=statuses[one.name]) for one in patches)
    for patch in applied:
        if patch.status == "upstream":
            console.info(f"{patch.name} is already upstream")
    for warning in overlay.warnings.values():
        console.warn(warning)
    for _, warning in reach.unread(overlay, [patch for patch in patches if statuses[patch.name] == "applied"]):
        console.warn(warning)
    if not reach.uses_scikit_build(overlay) and not overlay.read("setup.py"):
        raise KilnError(
            f"{origin.path} has no setup.py, and does not build with scikit-build-core either",
            f"Use a whole PyTorch tree, or check the patches in {series.own_folder(ctx, origin.release)}.",
        )
    with files.locked(dest / STATE.with_name("lock"), str(dest)):
        digest, origin_digest, modified = _synchronise(ctx, origin, overlay, _unread(ctx, origin, target), dest)
    record = SourceRecord(
        kind=origin.kind,
        release=origin.release,
        commit=origin.commit,
        sha256=digest,
        location=origin.location,
        patches=applied,
        modified=modified,
    )
    return Tree(path=dest, record=record, origin_sha256=origin_digest)


def as_built(ctx: Context, tree: Tree) -> Tree:
    """`tree` with the record of what it holds now. A file may have been saved or added while the build ran."""
    state = read_state(tree.path)
    names = state.written.keys() | additions.in_copy(ctx, tree.path, state.written)
    digest = _digest(snapshot.scan(tree.path, names, state.copy_files))
    if digest == tree.record.sha256:
        return tree
    console.warn(f"{tree.path} changed during the build, so the source is recorded as modified")
    return replace(tree, record=replace(tree.record, sha256=digest, modified=True))


def _unread(ctx: Context, origin: Origin, target: Target) -> tuple[str, ...]:
    """The submodules of our own checkout that are left out of the copy. Another target may have fetched them."""
    if origin.kind != "submodule":
        return ()
    is_wanted = submodules.wanted_by(ctx, replace(target, release=origin.release))
    return tuple(f"{one.path}/" for one in submodules.declared(ctx, origin.path) if not is_wanted(one.path))


def _synchronise(
    ctx: Context, origin: Origin, overlay: Overlay, unread: tuple[str, ...], dest: Path
) -> tuple[str, str, bool]:
    """Bring `dest` up to date. Return the digests of it and of the origin, and whether it has the user's changes."""
    state = read_state(dest)
    source = _scan_origin(ctx, origin.path, unread, dest, state)
    changes = overlay.changes | placeholders.for_tree(ctx, overlay, _wanted(source, overlay.changes))
    wanted = _wanted(source, changes)
    present = _sound_files(dest, state, wanted, lambda name: changes.get(name) or origin.path / name)
    edits = _kept_edits(state, wanted, present, dest)
    stale = [name for name in wanted if name not in edits and not _holds(present.get(name), wanted[name])]
    dropped = present.keys() - wanted.keys()
    if stale or dropped:
        console.step(f"Updating {len(stale) + len(dropped)} files in {dest}")
        in_flight = {name: (*state.written.get(name, ()), wanted[name].sha256) for name in stale}
        times = state.times | dict.fromkeys(stale)
        _save(dest, State(written=state.written | in_flight, origin_files=source, copy_files=present, times=times))
        _remove(dest, dropped)
        for name in stale:
            _write(dest, name, changes.get(name) or origin.path / name, wanted[name])
        twins.set_apart(twins.among(dest, {name: seen.sha256 for name, seen in wanted.items()}))
    unchanged = {name: present[name] for name in wanted.keys() - set(stale)}
    _follow_modes(dest, unchanged.keys() - edits, present, wanted)
    written: dict[str, tuple[str, ...]] = {name: (seen.sha256,) for name, seen in wanted.items()}
    times = {name: _time(dest, name, unchanged.get(name)) for name in wanted.keys() - edits}
    if (final := State(written=written, origin_files=source, copy_files=unchanged, times=times)) != state:
        _save(dest, final)
    added = _added_files(ctx, dest, wanted)
    held = wanted | {name: present[name] for name in edits} | added
    return _digest(held), _digest(source), _is_dirty(ctx, origin, source, unread) or bool(edits or added)


def _holds(present: Seen | None, wanted: Seen) -> bool:
    return present is not None and present.sha256 == wanted.sha256


def _sound_files(
    dest: Path, state: State, wanted: Mapping[str, Seen], content_of: Callable[[str], Content | Path]
) -> dict[str, Seen]:
    """Return what the copy holds, without the files that a crash has damaged."""
    present = snapshot.scan(dest, wanted.keys() | state.written.keys(), state.copy_files)
    for name in state.edits(present):
        if name in wanted and _is_damaged(dest / name, state.times.get(name, -1), content_of(name)):
            console.info(f"Restoring {dest / name}, which is cut short or zeroed")
            del present[name]
    return present


def _follow_modes(dest: Path, names: Iterable[str], present: Mapping[str, Seen], wanted: Mapping[str, Seen]) -> None:
    for name in names:
        if present[name].executable != wanted[name].executable and stat.S_ISREG(present[name].mode):
            _set_executable(dest / name, wanted[name].executable)


def _added_files(ctx: Context, dest: Path, wanted: Mapping[str, Seen]) -> dict[str, Seen]:
    added = snapshot.scan(dest, additions.begin_run(ctx, dest, wanted), {})
    if added:
        console.warn(
            f"building with files added in {dest}: {some(sorted(added))}. "
            "`torchkiln patches refresh --file PATH` puts one into a patch"
        )
    return added


def _is_dirty(ctx: Context, origin: Origin, source: Mapping[str, Seen], unread: tuple[str, ...]) -> bool:
    """Whether a checkout differs from its commit in what is copied from it."""
    if git.head(ctx, origin.path) is None:
        return False

    def counts(name: str) -> bool:
        if f"{name}/".startswith(unread):
            return False
        if name in source or name == "." or not os.path.lexists(origin.path / name):
            return True
        return (origin.path / name).is_dir() and any(one.startswith(f"{name}/") for one in source)

    names = sorted(filter(counts, work.differences(ctx, origin.path)))
    if names:
        console.warn(f"building with changes that commit {origin.commit} of {origin.path} lacks: {some(names)}")
    return bool(names)


def _digest(held: Mapping[str, Seen]) -> str:
    return hashlib.sha256("".join(f"{held[name].sha256} {name}\0" for name in sorted(held)).encode()).hexdigest()


def _time(dest: Path, name: str, seen: Seen | None) -> int:
    return seen.stamp[1] if seen and seen.stamp else (dest / name).lstat().st_mtime_ns


def _is_damaged(path: Path, time: int | None, source: Content | Path) -> bool:
    if time is not None and path.lstat().st_mtime_ns != time:
        return False
    content = source if isinstance(source, Content) else read_content(source)
    return content is not None and damage.is_remnant(path, content.data)


def _scan_origin(ctx: Context, root: Path, unread: tuple[str, ...], dest: Path, state: State) -> dict[str, Seen]:
    names = [name for name in snapshot.source_files(ctx, root) if not name.startswith(unread)]
    if dest.is_relative_to(root):  # The build folder is inside the user's tree: do not copy it into itself.
        build_folder = dest.parent if dest.parent != root else dest
        prefix = f"{build_folder.relative_to(root).as_posix()}/"
        names = [name for name in names if not name.startswith(prefix)]
    if odd := [name for name in names if not name.isascii() and not name.isprintable()]:
        raise UsageError(f"{root} holds {odd[0]!a}, whose name is not UTF-8 text", "Rename or remove it.")
    found = snapshot.scan(root, names, state.origin_files)
    if gone := sorted(set(names) - found.keys()):
        console.warn(f"building without files that git tracks and {root} lacks: {some(gone)}")
    return found


def _wanted(source: Mapping[str, Seen], changes: Changes) -> dict[str, Seen]:
    wanted = {name: seen for name, seen in source.items() if name not in changes}
    for name, content in changes.items():
        if content is None:
            continue
        parent = name
        while parent := posixpath.dirname(parent):
            if parent in wanted:
                raise KilnError(f"a patch writes {name}, but {parent} is not a folder", "Patch the real path.")
        mode = stat.S_IFREG | (0o755 if content.executable else 0o644)
        wanted[name] = Seen(hashlib.sha256(content.data).hexdigest(), mode, None)
    return wanted


def _kept_edits(state: State, wanted: Mapping[str, Seen], present: Mapping[str, Seen], dest: Path) -> set[str]:
    """Files that the user changed in `dest`. Refuses if one of them is due to change."""
    edits = [n for n in state.edits(present) if n not in wanted or wanted[n].sha256 != present[n].sha256]
    if clashes := [n for n in edits if n not in wanted or wanted[n].sha256 not in state.written.get(n, ())]:
        raise KilnError(
            f"the source or its patches now change files that were edited in {dest}: {some(clashes)}",
            "Nothing was changed. Move those files away, run the same command, and make the edits again. "
            f"If you have edited nothing, delete {dest}.",
        )
    if edits:
        console.warn(
            f"building with edits made in {dest}: {some(edits)}. "
            "`torchkiln patches refresh` turns them into patches; deleting a file restores it"
        )
    return set(edits)


def some(names: list[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _save(dest: Path, state: State) -> None:
    files.write_if_changed(dest / STATE, msgspec.json.encode(state))


def _remove(dest: Path, names: Iterable[str]) -> None:
    for name in names:
        (dest / name).unlink()
        with suppress(OSError):  # The first folder that still holds something ends the climb.
            for folder in Path(name).parents[:-1]:
                (dest / folder).rmdir()


def _write(dest: Path, name: str, source: Content | Path, wanted: Seen) -> None:
    """The new file gets the present time, whatever the origin's says, so that ninja sees the change."""
    scratch = dest / STATE.with_name("part")
    scratch.unlink(missing_ok=True)
    if isinstance(source, Content):
        scratch.write_bytes(source.data)
    elif stat.S_ISLNK(wanted.mode):
        folders.make_link(scratch, snapshot.link_target(source))
    else:
        shutil.copyfile(source, scratch)
    if wanted.executable:
        _set_executable(scratch, True)
    path = dest / name
    try:
        scratch.replace(path)
    except FileNotFoundError:
        path.parent.mkdir(parents=True)
        scratch.replace(path)


def _set_executable(path: Path, executable: bool) -> None:
    if os.name != "nt":
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2 if executable else mode & ~0o111)


def holds_edits(ctx: Context, folder: Path) -> bool:
    state = read_state(folder)
    edited = state.edits(snapshot.scan(folder, state.written, state.copy_files))
    return bool(edited or additions.in_copy(ctx, folder, state.written))


def checkout_holds_work(ctx: Context, folder: Path) -> bool:
    return git.head(ctx, folder) is not None and work.is_in(ctx, folder)
