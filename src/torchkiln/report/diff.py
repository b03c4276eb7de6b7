"""The report of what changed between two artifacts."""

from collections.abc import Callable, Iterator
from pathlib import Path

from torchkiln.audit.changes import Change, Changes, Value
from torchkiln.core.units import format_size
from torchkiln.report.document import Block, Heading, Notice, Paragraph, Table

TITLE = "torchkiln diff"
_SHOWN, _SHOWN_LOSSES = 20, 200


def _word(value: Value, absent: str = "-") -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    return absent if value is None else str(value)


def _growth(change: Change) -> int:
    return int(change.new or 0) - int(change.old or 0)


def _section(title: str, changes: dict[str, Change], spell: Callable[[Value], str]) -> Iterator[Block]:
    if changes:
        yield Heading(title, 3)
        yield Table(("", "old", "new"), [(name, spell(c.old), spell(c.new)) for name, c in changes.items()])


def _losses(lost: dict[str, list[str]]) -> Iterator[Block]:
    if lost:
        yield Heading("Lost", 3)
    for kind, names in lost.items():
        more = [f"and {len(names) - _SHOWN_LOSSES} more; --format json lists them"] if names[_SHOWN_LOSSES:] else []
        yield Notice(kind, "warning", str(len(names)), [*names[:_SHOWN_LOSSES], *more])


def blocks(changes: Changes) -> list[Block]:
    sizes = dict(sorted(changes.size.items(), key=lambda item: -abs(_growth(item[1])))[:_SHOWN])
    found = [
        *_losses(changes.lost),
        *_section("Build", changes.build, _word),
        *_section("Features", changes.features, lambda value: _word(value, "not settled")),
        *_section("Dependencies", changes.dependencies, _word),
        *_section("Architectures", changes.architectures, _word),
        *_section("GPUs, by capability", changes.gpus, lambda value: _word(value, "no")),
        *_section("System floor", changes.system_floor, _word),
        *_section("Size", sizes, lambda value: "-" if value is None else format_size(int(value))),
    ]
    files = {"added": changes.files.added, "removed": changes.files.removed, "changed": changes.files.changed}
    if any(files.values()):
        found.append(Heading(f"Files: {', '.join(f'{len(names)} {how}' for how, names in files.items())}", 3))
        rows = [(how, name) for how, names in files.items() for name in names[:_SHOWN]]
        found.append(Table(("", "file"), rows))
        if len(rows) < sum(map(len, files.values())):
            found.append(Paragraph("--format json lists them all."))
    title = Heading(f"{Path(changes.old).name} -> {Path(changes.new).name}")
    return [title, *(found or [Paragraph("Nothing differs.")])]
