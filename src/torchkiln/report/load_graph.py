"""A picture of what loads what: each library stands one column after the one that first needs it."""

import posixpath
from collections import Counter

from torchkiln.inspect.loader import Edge, Loading
from torchkiln.report.document import Graph, Node

_WIDTH, _COLUMN, _ROW = 158, 196, 30
_MAX_NODES = 120


def _kind(edge: Edge) -> str:
    if edge.source in ("missing", "off-path") or (
        edge.source == "driver" and edge.when == "import" and not edge.optional
    ):
        return "fault"
    return "dependency" if edge.source != "artifact" else "" if edge.when == "import" else "later"


def draw(loading: Loading) -> Graph:
    nodes: dict[str, Node] = {}
    filled: Counter[int] = Counter()
    lines: dict[tuple[Node, Node], None] = {}

    def place(key: str, kind: str, column: int) -> Node:
        if key not in nodes:
            label = posixpath.basename(key)
            label = "_C" if label.startswith("_C.") else label
            nodes[key] = Node(label, kind, 2 + column * _COLUMN, 2 + filled[column] * _ROW)
            filled[column] += 1
        return nodes[key]

    for edge in loading.edges:
        if edge.when != "program" and edge.source != "baseline" and len(nodes) < _MAX_NODES:
            start = place(edge.user, "" if edge.when == "import" else "later", 0)
            key = edge.supplier if edge.source == "artifact" and edge.supplier else edge.name
            end = place(key, _kind(edge), start.x // _COLUMN + 1)
            if end.x > start.x:
                lines[start, end] = None
    return Graph("Load graph", list(nodes.values()), list(lines), _WIDTH)
