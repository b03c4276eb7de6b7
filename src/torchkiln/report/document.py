"""A report as a list of blocks, and its three renderings for people."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torchkiln.core import console

Tone = Literal["good", "warning", "bad", ""]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2
    tone: Tone = ""


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    tones: Sequence[Tone] = ()


@dataclass(frozen=True)
class Notice:
    """Something to act on: a finding or a failed test."""

    label: str
    tone: Tone
    title: str
    lines: Sequence[str] = ()
    verbatim: str = ""


@dataclass(frozen=True)
class Bars:
    """HTML only. Each row is a label, a length and that length in words."""

    title: str
    rows: Sequence[tuple[str, int, str]]


@dataclass(frozen=True)
class Node:
    label: str
    kind: str
    x: int
    y: int
    note: str = ""


@dataclass(frozen=True)
class Graph:
    """HTML only: a tree with one node on each row. `node_width` is what the longest row takes."""

    title: str
    nodes: Sequence[Node]
    edges: Sequence[tuple[Node, Node]]
    node_width: int


Block = Heading | Paragraph | Table | Notice | Bars | Graph


def _line(text: str) -> str:
    return console.printable(text).replace("\n", "\\n")


def as_text(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading | Paragraph):
            parts.append(("\n" if isinstance(block, Heading) else "") + _line(block.text))
        elif isinstance(block, Table):
            parts.append(console.table(block.header, [list(map(_line, row)) for row in block.rows], "  "))
        elif isinstance(block, Notice):
            lines = [*map(_line, block.lines), *console.printable(block.verbatim).splitlines()]
            parts.append("\n      ".join([f"  {block.label}: {_line(block.title)}", *lines]))
    return "\n".join(parts).strip("\n")


def _markdown(text: str) -> str:
    """Character references are never markup, a link or a mention."""
    special = r"[\\`*\[\]<>|&~#!@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//|\w+:)|(?<=www)\.|^[-+=]"
    return re.sub(special, lambda match: f"&#{ord(match[0])};", _line(text))


def as_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"{'#' * block.level} {_markdown(block.text)}")
        elif isinstance(block, Paragraph):
            parts.append(_markdown(block.text))
        elif isinstance(block, Table):
            rows = [list(map(_markdown, row)) for row in (block.header, *block.rows)]
            rows.insert(1, ["---"] * len(block.header))
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif isinstance(block, Notice):
            parts.append("  \n".join([f"**{block.label}**: {_markdown(block.title)}", *map(_markdown, block.lines)]))
            if block.verbatim:
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.verbatim))])
                parts.append(f"{fence}text\n{console.printable(block.verbatim)}\n{fence}")
    return "\n\n".join(parts)


def as_html(blocks: Sequence[Block], title: str) -> str:
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: console.printable(value) if type(value) is str else value,
    )
    return pages.get_template("page.html").render(title=title, blocks=[(type(b).__name__, b) for b in blocks])


def render(blocks: Sequence[Block], style: str, title: str) -> str:
    if style == "html":
        return as_html(blocks, title)
    return as_markdown(blocks) if style == "markdown" else as_text(blocks)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
