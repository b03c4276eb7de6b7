"""What shipped Python modules import and what shipped headers include, whatever the conditions."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from isal import isal_zlib

from torchkiln.inspect.site_packages import text_of

MAX_BYTES = 2**23
_WHOLE_IMPORT = re.compile(rb"\n((?:from \S+ )?import (?:\([^)]*\)|(?:\\\r?\n|[^\n])*))")
_IMPORT = re.compile(rb"\n(?:from (\.*[\w.]*) import\b|import ([\w.]+))")
_DIRECTIVE = re.compile(
    rb"\n[ \t]*+#[ \t]*+(?:include[ \t]*[<\"]([\w./+-]+)"
    rb"|(ifndef \w+\s+#\s*define|if !defined\(TORCH_STABLE_ONLY)|(if|endif))"
)


class Module:
    """A Python file. Parsing thousands would take many seconds, so it is parsed only to confirm a suspicion."""

    def __init__(self, source: bytes | str) -> None:
        """`source` is its content, or the path from which that is read when it is asked for."""
        self._source = isal_zlib.compress(source, 0) if isinstance(source, bytes) else source

    @property
    def content(self) -> bytes:
        if isinstance(self._source, bytes):
            return isal_zlib.decompress(self._source)
        return text_of(Path(self._source)).encode()

    @cached_property
    def imports(self) -> set[str]:
        """From lines that look like imports at the top level. A relative one keeps its dots."""
        return {(first or second).decode() for first, second in _IMPORT.findall(b"\n" + self.content)}

    def statements(self) -> list[ast.stmt]:
        """Those of its top level; none if it is not Python."""
        return _parsed(self.content)

    def import_statements(self) -> list[ast.stmt]:
        """Those of its top level, at a small part of the cost of all."""
        return [node for text in _WHOLE_IMPORT.findall(b"\n" + self.content) for node in _parsed(text)]

    @property
    def is_whole(self) -> bool:
        """Whether it reads as Python and is not empty, as after an edit and not after damage."""
        return bool(self.statements())

    def really_imports(self, name: str) -> bool:
        return any(
            f"{'.' * node.level}{node.module or ''}" == name
            if isinstance(node, ast.ImportFrom)
            else isinstance(node, ast.Import) and any(alias.name == name for alias in node.names)
            for node in self.statements()
        )


def _parsed(source: bytes) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def includes(content: bytes) -> Iterator[str]:
    """Those outside every condition but an include guard."""
    conditions: list[bool] = []
    for header, guard, directive in _DIRECTIVE.findall(b"\n" + content):
        if directive == b"endif":
            del conditions[-1:]
        elif not header:
            conditions.append(not guard)
        elif not any(conditions):
            yield header.decode()
