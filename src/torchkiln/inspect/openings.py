"""What importing a package opens, as far as its Python code shows without being run.

The code that runs at import is followed: the top level of each imported module, and the functions that it calls.
"""

import ast
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torchkiln.inspect.sources import Module

_MAX_MODULES = 300
# An import inside a block, a call or a guard at the top level, or a word of the ways to open a library.
_MAY_OPEN = re.compile(
    rb"\n[ \t]+(?:from \S+ )?import |\n[\w.]+(?: = [\w.]+)?\(|\ntry:|[Ll]oad\w*\(|DLL|dll|import_module|\.so\b"
)

How = Literal["always", "sometimes", "guarded"]
"""``sometimes``: under a condition. ``guarded``: where a failure is caught."""


@dataclass
class Openings:
    """The last parts of the imported names, and of the strings, in the code that runs at import."""

    always: set[str] = field(default_factory=set)
    guarded: set[str] = field(default_factory=set)


class _Code(NamedTuple):
    node: ast.AST
    module: str
    how: How


def of(modules: Mapping[str, Module]) -> Openings:
    """`modules` are those of one distribution, by their paths from site-packages."""
    walk = _Walk(modules)
    for name in modules:
        if name.count("/") == 1 and name.endswith("/__init__.py"):
            walk.load(posixpath.dirname(name), "always")
    walk.finish()
    return walk.found


class _Walk:
    def __init__(self, modules: Mapping[str, Module]) -> None:
        self.modules, self.found = modules, Openings()
        self.waiting = deque[_Code]()
        self.loaded: set[tuple[str, How]] = set()
        self.functions: dict[str, dict[ast.FunctionDef, str]] = defaultdict(dict)
        self.calls: set[tuple[str, How]] = set()
        self.parsed: dict[str, list[ast.stmt]] = {}

    def load(self, path: str, how: How) -> None:
        """Import the module at `path`, which has no ending, and the packages above it."""
        while path:
            for name in (f"{path}.py", f"{path}/__init__.py"):
                if name in self.modules and (name, how) not in self.loaded and len(self.loaded) < _MAX_MODULES:
                    self.loaded.add((name, how))
                    self._add(self._statements(name), name, how)
            path = posixpath.dirname(path)

    def _statements(self, name: str) -> list[ast.stmt]:
        """Parsing is slow, and of most modules only the imports can lead to a library."""
        if name not in self.parsed:
            module = self.modules[name]
            is_plain = not name.endswith("/__init__.py") and not _MAY_OPEN.search(b"\n" + module.content)
            self.parsed[name] = module.import_statements() if is_plain else module.statements()
        return self.parsed[name]

    def finish(self) -> None:
        entered: set[tuple[ast.AST, How]] = set()
        while self.waiting:
            while self.waiting:
                self._visit(*self.waiting.popleft())
            for name, how in self.calls:
                for function, module in self.functions[name].items():
                    if (function, how) not in entered:
                        entered.add((function, how))
                        self._add(function.body, module, how)

    def _add(self, nodes: Iterable[ast.AST], module: str, how: How) -> None:
        self.waiting += (_Code(node, module, how) for node in nodes)

    def _note(self, word: str, how: How) -> None:
        if how != "sometimes":
            (self.found.always if how == "always" else self.found.guarded).add(posixpath.basename(word))

    def _visit(self, node: ast.AST, module: str, how: How) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                for path in _imported(node, module):
                    self._note(path, how)
                    self.load(path, how)
            case ast.Constant(value=str(text)):
                self._note(text, how)
            case ast.FunctionDef():
                self.functions[node.name][node] = module
            case ast.ClassDef() | ast.Lambda() | ast.AsyncFunctionDef():
                pass
            case ast.If():
                self._add([node.test], module, how)
                self._add([*node.body, *node.orelse], module, "sometimes" if how == "always" else how)
            case ast.Try() | ast.With() if _catches(node):
                self._add(node.body, module, "guarded")
            case ast.For() if any(isinstance(part, ast.Try | ast.With) and _catches(part) for part in node.body):
                self._add([node.iter, *node.body], module, "guarded")
            case ast.Assign(value=ast.List() | ast.Tuple() | ast.Dict() | ast.Set()):
                pass  # A list of names says nothing of how they are opened.
            case _:
                if isinstance(node, ast.Call):
                    self.calls.add((getattr(node.func, "id", None) or getattr(node.func, "attr", ""), how))
                self._add(ast.iter_child_nodes(node), module, how)


def _imported(node: ast.Import | ast.ImportFrom, module: str) -> list[str]:
    """The paths that a statement may import. What follows ``from X import`` need not be a module."""
    if isinstance(node, ast.Import):
        return [alias.name.replace(".", "/") for alias in node.names]
    base = "/".join(module.split("/")[: -node.level]) if node.level else ""
    parent = posixpath.join(base, (node.module or "").replace(".", "/")).rstrip("/")
    return [parent, *(f"{parent}/{alias.name}" for alias in node.names)]


def _catches(node: ast.Try | ast.With) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in ast.unparse(item) for item in node.items)
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
