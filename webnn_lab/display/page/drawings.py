"""One folder as boxes and links, which Graphviz places.

Graphviz gets no names, only the structure, so the layers of a model share one layout.
"""

from __future__ import annotations

import importlib.util
import json
from typing import Literal, NamedTuple, TypeAlias

from webnn_lab.analysis.view import Edge, Vertex
from webnn_lab.display.page.content import SHOWN_VALUES, Content, Json

MOST_BOXES, MOST_LINKS, MOST_CROSSED_ROWS = 300, 900, 4000
"""Beyond these a layout takes seconds, and cannot be read anyway."""
_MANY_PORTS = 8
_BOX_WIDTH, _BOX_HEIGHT, _POINTS_PER_INCH = 156, 36, 72


class Box(NamedTuple):
    kind: Literal["node", "folder", "in", "out"]
    what: tuple[int, ...]
    """The node or the folder; or the tensors that come in or go out."""


Structure: TypeAlias = tuple[int, tuple[tuple[int, int, int], ...]]
"""The number of boxes; and for each link its two boxes and the width of its label."""


def has_graphviz() -> bool:
    return importlib.util.find_spec("pygraphviz") is not None


def _ports(kind: Literal["in", "out"], attached: dict[int, dict[Box, None]]) -> list[Box]:
    """A box for each tensor that crosses the folder's edge. If there are many, those with the same ends share one."""
    if len(attached) <= _MANY_PORTS:
        return [Box(kind, (tensor,)) for tensor in attached]
    groups: dict[tuple[Box, ...], list[int]] = {}
    for tensor, boxes in attached.items():
        groups.setdefault(tuple(boxes), []).append(tensor)
    return [Box(kind, tuple(tensors)) for tensors in groups.values()]


def _diagram(content: Content, folder: int, arithmetic: bool) -> tuple[list[Box], dict[tuple[Box, Box], list[int]]]:
    view, outline = content.view, content.outline
    hidden = ("constant",) if arithmetic else ("constant", "shape")
    box_of: dict[Vertex, Box] = {}
    for node in outline.folders[folder].nodes:
        if arithmetic or not view.is_arithmetic(node):
            chain = outline.ancestry(node)
            inside = chain[chain.index(folder) + 1 :]
            box_of[node] = Box("folder", (inside[0],)) if inside else Box("node", (content.node_at[node],))
    links: dict[tuple[Box, Box], dict[int, None]] = {}
    entering: dict[int, dict[Box, None]] = {}
    leaving: dict[int, dict[Box, None]] = {}
    outputs = set(view.outputs.values())
    for node, box in box_of.items():
        for name in node.inputs:
            if view.edges[name].role in hidden:
                continue
            source = box_of.get(view.producers[name]) if name in view.producers else None
            if source is None:
                entering.setdefault(content.tensor_at[name], {})[box] = None
            elif source != box:
                links.setdefault((source, box), {})[content.tensor_at[name]] = None
        for name in node.outputs:
            users = [user for user in view.users[name] if arithmetic or not view.is_arithmetic(user)]
            if name in outputs or any(user not in box_of for user in users):
                leaving[content.tensor_at[name]] = {box: None}
    sources, sinks = _ports("in", entering), _ports("out", leaving)
    links |= {(port, box): dict.fromkeys(port.what) for port in sources for box in entering[port.what[0]]}
    links |= {(box, port): dict.fromkeys(port.what) for port in sinks for box in leaving[port.what[0]]}
    return [*sources, *dict.fromkeys(box_of.values()), *sinks], {ends: list(held) for ends, held in links.items()}


def _label_width(edge: Edge) -> int:
    """Room for a shape, or for the values on a shape chain, whose digits change with the sizes."""
    x = edge.tensor
    if edge.role == "shape" and x.value is not None and len(x.value) <= SHOWN_VALUES:
        return 30 + 26 * max(len(x.value), 1)
    return 16 + 26 * max(x.rank, 1)


def _crossed_rows(structure: Structure) -> int:
    """How many rows the links pass in all, which is what makes a layout slow."""
    count, links = structure
    forward = sorted((source, target) for source, target, _ in links if source < target)
    rows = [0] * count
    for source, target in forward:
        rows[target] = max(rows[target], rows[source] + 1)
    fed = {target for _, target in forward}
    for box in set(range(count)) - fed:  # a box with no input sits just above its first reader
        rows[box] = min((rows[target] for source, target in forward if source == box), default=1) - 1
    return sum(rows[target] - rows[source] for source, target in forward)


def _place(structure: Structure) -> Json:
    import pygraphviz

    count, links = structure
    graph = pygraphviz.AGraph(directed=True, nodesep=0.25, ranksep=0.16, nslimit=4, nslimit1=4, mclimit=0.5)
    width, height = _BOX_WIDTH / _POINTS_PER_INCH, _BOX_HEIGHT / _POINTS_PER_INCH
    graph.node_attr.update(shape="box", fixedsize="true", label="", width=width, height=height)
    graph.edge_attr.update(arrowhead="none")
    graph.add_nodes_from(range(count))
    for source, target, room in links:
        space = f'<<table border="0" fixedsize="true" width="{room}" height="12"><tr><td></td></tr></table>>'
        graph.add_edge(source, target, label=space)
    placed = json.loads(graph.draw(format="json0", prog="dot"))
    graph.close()
    _, _, right, top = map(float, placed["bb"].split(","))

    def point(text: str) -> list[int]:
        x, y = map(float, text.split(","))
        return [round(x), round(top - y)]

    routes = {(edge["tail"], edge["head"]): edge for edge in placed.get("edges", ())}
    curves = []
    for source, target, room in links:
        route = routes[source, target]
        x, y = point(route["lp"])
        curves.append({"points": list(map(point, route["pos"].split())), "label": [x - room // 2 + 4, y]})
    return {
        "size": [round(right), round(top)],
        "boxes": [point(box["pos"]) for box in placed["objects"]],
        "links": curves,
    }


class Drawings:
    def __init__(self, content: Content) -> None:
        self.content = content
        self._widths = list(map(_label_width, content.view.edges.values()))
        self._positions: dict[Structure, int] = {}
        self.layouts: list[Json] = []

    def draw(self, folder: int, arithmetic: bool) -> Json:
        """`layout` is a position in `layouts`. Without Graphviz it is None, and the page puts the boxes in rows."""
        boxes, links = _diagram(self.content, folder, arithmetic)
        if len(boxes) > MOST_BOXES or len(links) > MOST_LINKS:
            return {"tooLarge": [len(boxes), len(links)]}
        at = {box: position for position, box in enumerate(boxes)}
        listed = [(at[source], at[target], held) for (source, target), held in links.items()]
        rooms = [(a, b, self._widths[held[0]] + 24 * (len(held) > 1)) for a, b, held in listed]
        structure = len(boxes), tuple(rooms)
        if structure not in self._positions:
            if _crossed_rows(structure) > MOST_CROSSED_ROWS:
                return {"tooLarge": [len(boxes), len(links)]}
            if boxes and has_graphviz():
                self._positions[structure] = len(self.layouts)
                self.layouts.append(_place(structure))
        return {"boxes": boxes, "links": listed, "layout": self._positions.get(structure)}
