"""A picture of what loads what. It is a tree with one library on each row, so that no line crosses a box."""

from typing import NamedTuple

from torchkiln.inspect.loader import Edge, Loading
from torchkiln.report.document import Graph, Node

_INDENT, _ROW, _LETTER = 24, 28, 8
_MAX_NODES = 150


class _Library(NamedTuple):
    kind: str
    note: str
    first_needs: list[str]


def _library(edge: Edge) -> _Library:
    kind = "dependency" if edge.source != "artifact" else "" if edge.when == "import" else "later"
    unmet = edge.source == "missing" or (edge.source == "driver" and edge.when == "import")
    notes = {
        "dependency": f"from {edge.supplier}",
        "off-path": f"no search path leads to {edge.supplier}",
        "missing": "not found",
        "driver": "NVIDIA's driver",
        "machine": "on this machine",
    }
    return _Library("fault" if unmet and not edge.optional else kind, notes.get(edge.source, ""), [])


def draw(loading: Loading) -> Graph:
    libraries: dict[str, _Library] = {}
    todo: list[tuple[str, Node | None]] = []
    for edge in loading.edges:
        if edge.when != "program" and edge.source != "baseline" and len(libraries) < _MAX_NODES:
            if edge.user not in libraries:
                libraries[edge.user] = _Library("" if edge.when == "import" else "later", "", [])
                todo.insert(0, (edge.user, None))
            name = edge.supplier if edge.supplier and edge.source in ("artifact", "installed", "machine") else edge.name
            if name not in libraries:
                libraries[name] = _library(edge)
                libraries[edge.user].first_needs.append(name)
    nodes, lines = list[Node](), []
    while todo:
        name, parent = todo.pop()
        kind, note, needs = libraries[name]
        nodes.append(node := Node(name, kind, parent.x + _INDENT if parent else 2, 2 + len(nodes) * _ROW, note))
        lines += [(parent, node)] if parent else []
        todo += ((need, node) for need in reversed(needs))
    width = max((node.x + _LETTER * (len(node.label) + len(node.note) + 3) for node in nodes), default=0)
    return Graph("Load graph", nodes, lines, width)
