"""`peak_memory`: how many bytes of activations a model holds at once, as a formula."""

from __future__ import annotations

from webnn_lab.inference.resolve import ModelLike, shapes_of, without_decided_branches
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.expr import Size, ceildiv, extreme, product, symbols_of, total
from webnn_lab.symbolic.tensor import bits_of


def bytes_of(shapes: Shapes, name: str) -> Size | None:
    """A tensor's size in bytes, or None if its rank or the width of its elements is not known."""
    shape, dtype = shapes[name].shape, shapes.tensors[name].dtype
    return None if shape is None or dtype in (None, "string") else ceildiv(product(shape) * bits_of(dtype or ""), 8)


def is_activation(shapes: Shapes, name: str) -> bool:
    """Whether a tensor has to be computed at run time: it is neither a constant nor shape arithmetic."""
    x = shapes.tensors[name]
    return name in shapes.model.inputs or (not x.known and (x.data or shapes[name].kind != "static"))


def peak_memory(model: ModelLike) -> Size | None:
    """Give a formula, in the input sizes, for the most bytes that a model's activations take at once.

    The nodes run in the file's order, without fusion, and a tensor is freed after its last reader. Inputs and outputs
    are never freed, and weights are not counted. A real runtime may need less or more.

    Parameters
    ----------
    model : str, path, ModelProto, Model, Shapes or Entry
        Anything that `load` opens, or the result of `infer`.

    Returns
    -------
    Expr, int or None
        None if a size has no formula, or if the model has a loop or an undecided branch.

    Examples
    --------
    >>> wl.peak_memory("tiny_transformer").evaluate({"batch_size": 1, "sequence_length": 10})
    9160
    """
    shapes = without_decided_branches(shapes_of(model))
    nodes, inputs = shapes.model.body.nodes, list(shapes.model.inputs)
    made = [*inputs, *[name for node in nodes for name in node.outputs if name]]
    sizes = {name: bytes_of(shapes, name) for name in made if is_activation(shapes, name)}
    known = {name: size for name, size in sizes.items() if size is not None}
    if any(node.graphs for node in nodes) or len(known) < len(sizes) or symbols_of(*known.values()) - {*shapes.symbols}:
        return None
    last_use = {name: node for node in nodes for name in [*node.inputs, *node.outputs]}
    for name in [*inputs, *shapes.model.outputs]:
        last_use.pop(name, None)
    live = total(known[name] for name in inputs)
    peaks: dict[Size, None] = {}
    for node in nodes:
        live = total([live, *[known.get(name, 0) for name in node.outputs]])
        if freed := [
            -known[name] for name in {*node.inputs, *node.outputs} & known.keys() if last_use.get(name) is node
        ]:
            peaks[live] = None
            live = total([live, *freed])
    return extreme("max", _undominated(shapes, [*peaks, live]))


def _undominated(shapes: Shapes, sizes: list[Size]) -> list[Size]:
    """Those that are not provably below another. The last come first, since outputs pile up towards the end."""
    kept: list[Size] = []
    for size in reversed(sizes):
        if not any(shapes.facts.intervals.lower(other - size, 0) >= 0 for other in kept):
            kept = [other for other in kept if shapes.facts.intervals.lower(size - other, 0) < 0] + [size]
    return kept
