"""Chromium refuses a stride or a dilation beyond the input's size, although it means the same as that size."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.symbolic.expr import Size
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node
from webnn_lab.webnn.rules import relaid

_LAYOUTS = {"conv2d": "inputLayout", "averagePool2d": "layout", "l2Pool2d": "layout", "maxPool2d": "layout"}


def cap_strides(graph: Graph) -> Graph:
    """A capped stride may be a formula, which only a JavaScript module can hold. So the result is only printed."""
    return rewrite(graph, _capped)


def _extent(node: Node) -> Sequence[Size] | None:
    if node.op == "slice":
        sizes: Sequence[Size] = node["sizes"]
        return sizes
    if node.op not in _LAYOUTS or node.args.get("outputShapeRounding") == "ceil" or "outputSizes" in node.args:
        return None
    top, bottom, left, right = node["padding"] or (0, 0, 0, 0)
    height, width = relaid(node["input"].dims, node[_LAYOUTS[node.op]], "hw")
    return height + top + bottom, width + left + right


def _capped(b: Rewrite, node: Node) -> Replacement:
    steps = {name: node[name] for name in ("strides", "dilations") if name in node.args}
    if not steps or (extent := _extent(node)) is None:
        return None
    capped = {name: tuple(b.facts.min(k, b.facts.max(n, 1)) for k, n in zip(ks, extent)) for name, ks in steps.items()}
    return None if capped == steps else b.add_as_it_is(node.with_args(node.args | capped))
