"""`folding`: which shape nodes go as sizes are pinned, for us and for onnxruntime's optimiser."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from webnn_lab.inference.resolve import infer, load
from webnn_lab.inference.shapes import Shapes
from webnn_lab.measure.results import stamp
from webnn_lab.models.loading import Source
from webnn_lab.models.nodes import Node
from webnn_lab.runtime.native import NativeSession
from webnn_lab.symbolic.expr import symbols_of
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import sizes_text


def shape_nodes(shapes: Shapes) -> list[Node]:
    """Shape and Size, and the nodes that compute on their results and on constants alone."""
    derived: set[str] = set()
    found = []
    for node in shapes.model.body.walk():
        inputs = [name for name in node.inputs if name in shapes]
        plain = all(name in derived or not shapes.tensors[name].data for name in inputs)
        if node.outputs[0] in shapes and (node.op in ("Shape", "Size") or (plain and not derived.isdisjoint(inputs))):
            found.append(node)
            derived.update(node.outputs)
    return found


def _fate(shapes: Shapes, x: Tensor) -> str:
    symbols = symbols_of(*map(shapes.facts.simplify, (*x.shape, *(x.value or ()))))
    if not x.ranked or not symbols <= set(shapes.symbols):
        return "left"
    if x.known and not symbols:
        return "to_numbers"
    return "to_formulas" if x.known else "at_build"


def _left_by_onnxruntime(shapes: Shapes, dims: Mapping[str, int]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "optimised.onnx")
        NativeSession(shapes.model, overrides=dims, save_optimized=path).close()
        return Counter(node.op for node in shape_nodes(infer(path, strict=False)))


def folding(model: Source, dims: Mapping[str, int] | Sequence[Mapping[str, int]] | None = None) -> pd.DataFrame:
    """A row for each set of pinned sizes and each operator among the model's shape nodes.

    By default no size is pinned, then the first, then all; a dict adds its own stage before all. Our folding takes
    each node `to_numbers` or `to_formulas`. One whose result is a whole tensor, such as a mask, is computed `at_build`
    or by ordinary operators. `left` counts those that depend on data. `onnxruntime_left` counts the shape nodes after
    onnxruntime's basic optimisations, with the same sizes as free dimension overrides.
    """
    open_shapes = infer(load(model))
    constraints, nodes = open_shapes.constraints, shape_nodes(open_shapes)
    if dims is None or isinstance(dims, Mapping):
        full = {name: size for name, size in constraints.example(dims).items() if name in constraints.minimums}
        stages = [{}, dict(dims or list(full.items())[:1]), full]
    else:
        stages = [dict(stage) for stage in dims]
    rows = []
    for stage in {tuple(sorted(stage.items())): stage for stage in stages}.values():
        shapes = infer(open_shapes.model, stage)
        named = {name: size for name, size in shapes.constraints.aliases.items() if isinstance(size, int)}
        ours = Counter(
            (node.op, _fate(shapes, shapes.tensors[node.outputs[0]])) for node in nodes if node.outputs[0] in shapes
        )
        theirs = _left_by_onnxruntime(open_shapes, named)
        kind = "open" if not stage else "partly pinned" if shapes.symbols else "pinned"
        for op in dict.fromkeys([*[node.op for node in nodes], *theirs]):
            fates = {fate: ours[op, fate] for fate in ("to_numbers", "to_formulas", "at_build", "left")}
            rows.append([kind, sizes_text(stage), op, sum(fates.values()), *fates.values(), theirs[op]])
    frame = pd.DataFrame(
        rows,
        columns=["stage", "sizes", "op", "nodes", "to_numbers", "to_formulas", "at_build", "left", "onnxruntime_left"],
    )
    stamp(frame, open_shapes.model)
    return frame
