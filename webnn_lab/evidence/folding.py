"""`folding`: which shape nodes go as sizes are pinned, for us and for onnxruntime's optimiser."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, get_args

import pandas as pd

from webnn_lab.analysis.opening import identity
from webnn_lab.backend.results import stamp
from webnn_lab.evidence.optimized import optimise, pinned_sizes
from webnn_lab.inference.resolve import ModelLike, infer, shapes_around
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import symbols_of
from webnn_lab.symbolic.points import plain_sizes, size_grid
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import sizes_text

Fate: TypeAlias = Literal["to_numbers", "to_formulas", "at_build", "left"]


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


def _fate(shapes: Shapes, x: Tensor) -> Fate:
    symbols = symbols_of(*map(shapes.facts.simplify, (*x.shape, *(x.value or ()))))
    if not x.ranked or not symbols <= set(shapes.symbols):
        return "left"
    if x.known and not symbols:
        return "to_numbers"
    return "to_formulas" if x.known else "at_build"


def _left_by_onnxruntime(model: Model, dims: Mapping[str, int]) -> Counter[str]:
    return Counter(node.op for node in shape_nodes(infer(optimise(model, dims), strict=False)))


def _stage_name(shapes: Shapes) -> Literal["open", "partly pinned", "pinned"]:
    if not any(isinstance(shapes.constraints.aliases.get(name), int) for name in shapes.dims):
        return "open"
    return "partly pinned" if shapes.symbols else "pinned"


def folding(model: ModelLike, dims: Mapping[str, int] | Sequence[Mapping[str, int]] | None = None) -> pd.DataFrame:
    """A row for each set of pinned sizes and each operator among the model's shape nodes.

    By default no size is pinned, then the first, then all; a dict adds its own stage before all. Our folding takes
    each node `to_numbers` or `to_formulas`. One whose result is a whole tensor, such as a mask, is computed `at_build`
    or by ordinary operators. `left` counts those that depend on data. `onnxruntime_left` counts the shape nodes after
    onnxruntime's basic optimisations, with the same sizes as free dimension overrides. What an `Entry` or a `Shapes`
    pins is pinned at every stage.
    """
    dims = plain_sizes(dims)
    open_shapes = shapes_around(model, [name for point in size_grid(dims) for name in point])
    constraints, nodes = open_shapes.constraints, shape_nodes(open_shapes)
    if dims is None or isinstance(dims, Mapping):
        full = {name: size for name, size in constraints.example(dims).items() if name in constraints.minimums}
        stages = [{}, dict(dims or list(full.items())[:1]), full]
    else:
        stages = [dict(stage) for stage in dims]
    rows = []
    for stage in {tuple(sorted(stage.items())): stage for stage in stages}.values():
        shapes = infer(open_shapes, stage)
        ours = Counter(
            (node.op, _fate(shapes, shapes.tensors[node.outputs[0]])) for node in nodes if node.outputs[0] in shapes
        )
        theirs = _left_by_onnxruntime(open_shapes.model, pinned_sizes(shapes))
        for op in dict.fromkeys([*[node.op for node in nodes], *theirs]):
            fates = [ours[op, fate] for fate in get_args(Fate)]
            rows.append([_stage_name(shapes), sizes_text(stage), op, sum(fates), *fates, theirs[op]])
    columns = ["stage", "sizes", "op", "nodes", *get_args(Fate), "onnxruntime_left"]
    frame = pd.DataFrame(rows, columns=columns).assign(**identity(open_shapes))
    stamp(frame, open_shapes.model)
    return frame
