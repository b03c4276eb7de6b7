"""Keeping a series in order: trying it on a tree, and turning edits into patches."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from torchkiln.core import files
from torchkiln.core.archives import is_inside
from torchkiln.core.shell import Shell
from torchkiln.errors import KilnError, UsageError
from torchkiln.model.context import Context
from torchkiln.model.targets import Target
from torchkiln.source import diffs, reach, series, snapshot, tree
from torchkiln.source.origin import Origin
from torchkiln.source.patching import Changes, Conflict, Content, Overlay, read_content

NEW_HEADER = "Local changes\n\nSay here why they are needed.\n\nUpstream: not submitted.\n\n"
_UPSTREAM = re.compile(r"(?mi)^upstream(-status)?:")


class Verdict(msgspec.Struct, frozen=True):
    patch: str
    status: str
    """``applies``, ``upstream`` or ``conflict``."""
    targets: list[str]
    detail: str = ""
    remedy: str = ""
    """For a conflict."""


def check(ctx: Context, origin: Origin, targets: Sequence[Target]) -> list[Verdict]:
    """Try each target's patches in memory. One that conflicts is passed over, so all are reported."""
    whole = series.load(ctx, origin.release)
    verdicts: dict[tuple[str, str, str], Verdict] = {}
    for target in targets:
        for one in _try(ctx, origin, whole.select(target, origin.kind)):
            verdicts.setdefault((one.patch, one.status, one.detail), one).targets.append(target.name)
    order = [entry.name for entry in whole.entries]
    return sorted(verdicts.values(), key=lambda verdict: order.index(verdict.patch))


def _try(ctx: Context, origin: Origin, entries: Sequence[series.Entry]) -> list[Verdict]:
    """The verdicts name no target yet."""
    overlay, verdicts, applied = Overlay(ctx, origin.path), [], []
    for entry in entries:
        patch = entry.read()
        try:
            if reach.apply(ctx, overlay, patch, origin) == "applied":
                applied.append(patch)
            else:
                verdicts.append(Verdict(patch.name, "upstream", []))
        except Conflict as conflict:
            verdicts.append(Verdict(patch.name, "conflict", [], conflict.message, conflict.remedy or ""))
    doubts = [*overlay.warnings.items(), *reach.unread(overlay, applied)]
    for patch in applied:
        detail = "\n".join(warning for name, warning in doubts if name == patch.name)
        verdicts.append(Verdict(patch.name, "applies", [], detail))
    return verdicts


def remarks(shell: Shell, release: str) -> Iterator[str]:
    whole = series.load(shell, release)
    for path in sorted({*whole.folder.glob("*.patch")} - {entry.path for entry in whole.entries}):
        yield f"{path} is not in the series, so it is never applied"
    silent = [entry.name for entry in whole.entries if not _UPSTREAM.search(entry.read().header)]
    if len(silent) == 1:
        yield f'{silent[0]} has no "Upstream:" line to say whether upstream has it'
    elif silent:
        yield f'{len(silent)} patches have no "Upstream:" line to say whether upstream has them: {tree.some(silent)}'


def refresh(
    ctx: Context, origin: Origin, target: Target, copy: Path, also: Sequence[str], name: str | None
) -> list[Path]:
    """Write the edits in the working copy `copy` into the series, and return the patches written.

    With no `name`, an edit goes into the last patch that changes its file, if that can be written again with
    nothing lost. All else goes into a new patch. The built-in patches change only in torchkiln's own checkout.
    """
    if name is not None and not series.PATCH_NAME.fullmatch(name := name.removesuffix(".patch") + ".patch"):
        raise UsageError(f"{name!r} cannot name a patch", "Use letters, digits, '-' and '_', with no folder.")
    whole, overlay = series.load(ctx, origin.release), Overlay(ctx, origin.path)
    own = series.own_folder(ctx, origin.release)
    steps, owners = _apply_all(overlay, whole.select(target, origin.kind), own if name is None else None)
    edits = _edits(copy, overlay, also)
    texts = {}
    for owner in dict.fromkeys(owners[path] for path in edits if path in owners):
        patch, before, after = steps[owner]
        after |= {path: content for path, content in edits.items() if owners.get(path) == owner}
        if not (body := _render(before, after)):
            raise KilnError(f"the edits undo all of {owner}", "Take it out of the series instead.")
        texts[owner] = patch.header + body
    added = None
    if rest := {path: content for path, content in edits.items() if path not in owners}:
        added = name or _next_name(whole)
        if (own / added).exists() or added in (entry.name for entry in whole.entries):
            raise UsageError(f"{added} exists", "Choose another --name, or leave it out to update the patches.")
        texts[added] = NEW_HEADER + _render({path: overlay.read(path) for path in rest}, rest)
    return _save(whole, own, texts, added)


def _apply_all(
    overlay: Overlay, entries: Sequence[series.Entry], own: Path | None
) -> tuple[dict[str, tuple[diffs.Patch, Changes, Changes]], dict[str, str]]:
    """Return each applied patch with its files before and after, and for each file the patch that can take an edit.

    That is the last to change the file, if it lies in the folder `own` and can be written again.
    """
    steps: dict[str, tuple[diffs.Patch, Changes, Changes]] = {}
    owners: dict[str, str] = {}
    for entry in entries:
        patch = entry.read()
        before = {path: overlay.read(path) for path in patch.paths}
        if overlay.apply(patch) != "applied":
            continue
        steps[patch.name] = patch, before, {path: overlay.read(path) for path in patch.paths}
        owners = {path: owner for path, owner in owners.items() if path not in before}
        if own and entry.path.parent.resolve() == own.resolve() and _is_plain(entry, *steps[patch.name]):
            owners |= dict.fromkeys(before, patch.name)
    return steps, owners


def _is_plain(entry: series.Entry, patch: diffs.Patch, before: Changes, after: Changes) -> bool:
    """Whether the patch is one commit of changes to text, at the top of the tree."""
    contents = filter(None, (*before.values(), *after.values()))
    return (
        (entry.folder, entry.strip) == ("", 1)
        and len({diff.commit for diff in patch.diffs}) == 1
        and all(diff.old in (None, diff.new) or not diff.new for diff in patch.diffs)
        and all(_is_text(content) and b"\r" not in content.data for content in contents)
        and _is_text(Content(patch.header.encode(errors="surrogateescape")))
    )


def _edits(copy: Path, overlay: Overlay, also: Sequence[str]) -> Changes:
    state = tree.read_state(copy)
    if not state.written:
        raise UsageError(f"{copy} holds no working copy", "Make one: torchkiln build TARGET --stop-after source")
    named = [Path(path).as_posix() for path in also]
    for path in named:
        if not is_inside(path) or not ((copy / path).is_file() or overlay.read(path)):
            raise UsageError(f"{path!r} is not a file of {copy}", "Give its path from the top of that tree.")
    edits: Changes = {}
    for path in (*state.edits(snapshot.scan(copy, state.written, state.copy_files)), *named):
        now, base = read_content(copy / path), overlay.read(path)
        if (now and now.text) == (base and base.text):
            continue
        if base and hashlib.sha256(base.data).hexdigest() not in state.written.get(path, ()):
            raise KilnError(
                f"the source or the series has changed {path} since it was edited, and a patch would undo that",
                "Move the file away, run the build with --stop-after source, and make the edit again.",
            )
        if any(not _is_text(content) for content in (now, base) if content):
            raise UsageError(f"{path} is not UTF-8 text, which is all that a patch can change", "Undo that edit.")
        edits[path] = now
    return edits


def _is_text(content: Content) -> bool:
    return not re.search("[\0\r\udc80-\udcff]", content.text)


def _render(before: Mapping[str, Content | None], after: Mapping[str, Content | None]) -> str:
    parts = []
    for path, new in after.items():
        old = before[path]
        modes = (bool(old and old.executable), bool(new and new.executable))
        parts.append(diffs.render(path, old.text if old else None, new.text if new else None, modes))
    return "".join(parts)


def _next_name(whole: series.Series) -> str:
    paths = (*whole.folder.glob("*.patch"), *(entry.path for entry in whole.entries))
    numbers = [int(match[0]) for path in paths if (match := re.match(r"[0-9]+", path.name))]
    return f"{max(numbers, default=0) + 1:04}-local-changes.patch"


def _save(whole: series.Series, own: Path, texts: Mapping[str, str], added: str | None) -> list[Path]:
    if not texts:
        return []
    listing = own / series.FILE_NAME
    listed = (
        files.read_text(listing).rstrip("\n") + "\n" if listing.is_file() else "@builtin\n" if whole.entries else ""
    )
    for name, text in texts.items():
        files.write_if_changed(own / name, text)
    files.write_if_changed(own / series.FILE_NAME, (listed + (f"{added}\n" if added else "")).lstrip("\n"))
    return [own / name for name in texts]
