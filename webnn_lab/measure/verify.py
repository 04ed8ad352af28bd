"""Checks inferred shapes against onnxruntime."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import pandas as pd

from webnn_lab.base.errors import BackendError, ShapeError
from webnn_lab.inference.branches import inline_branches
from webnn_lab.inference.inputs import named_shape
from webnn_lab.inference.reports import measure
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.runtime.feeds import make_feeds, model_feeds
from webnn_lab.runtime.native import NativeSession
from webnn_lab.symbolic.constraints import Constraints
from webnn_lab.symbolic.points import size_grid

_MAX_BYTES = 1 << 29
"""Boundary sizes at which one tensor would be larger are passed over."""
_SHAPE_OF = "webnn-lab shape of "


def boundary_sizes(constraints: Constraints) -> list[dict[str, int]]:
    """The least valid sizes, a typical set, and each size at and just past its limits, under each flag."""
    typical = constraints.example()
    points = [constraints.nearest(dict.fromkeys(typical, 0)), typical]
    for name in constraints.minimums:
        low, high, step = constraints.range(name)
        for value in (low + step, low + 36 * step, high or low):
            points.append(constraints.nearest({name: value}))
        for value in (low - 1, low + 1 if step > 1 else 0, (high or -1) + 1):
            if value >= max(constraints.minimums[name], 1) and name not in constraints.followers:
                points.append(typical | {name: value})
    for flag in constraints.flags:
        points = [point | {flag: value} for point in points for value in (0, 1)]
    return list({tuple(point.items()): point for point in points}.values())


def _feeds_at(shapes: Shapes, dims: Mapping[str, int]) -> dict[str, Any]:
    """Feeds at sizes that the constraints may forbid."""
    with contextlib.suppress(ShapeError):
        return make_feeds(shapes, dims)
    feeds = make_feeds(shapes, {flag: dims[flag] for flag in shapes.constraints.flags})
    values = shapes.constraints.read(dims)
    for name, type_proto in shapes.model.inputs.items():
        shape = [
            values.get(size, now) if isinstance(size, str) else size
            for size, now in zip(named_shape(name, type_proto) or (), feeds[name].shape)
        ]
        feeds[name] = np.resize(feeds[name], shape)
    return feeds


def _differences(ours: Mapping[str, Any], real: Mapping[str, Any]) -> tuple[int, list[str]]:
    checked, wrong = 0, []
    for name, shape in [(n.removeprefix(_SHAPE_OF), v.tolist()) for n, v in real.items() if n.startswith(_SHAPE_OF)]:
        if isinstance(ours.get(name), tuple):
            checked += 1
            if len(ours[name]) != len(shape) or any(a not in (None, b) for a, b in zip(ours[name], shape)):
                wrong.append(f"{name}: ours {list(ours[name])}, onnxruntime {shape}")
    return checked, wrong


def verify(shapes: Shapes, sizes: Sequence[Mapping[str, int]] | None, feeds: Mapping[str, Any] | None) -> pd.DataFrame:
    if feeds is not None:
        feeds, given = model_feeds(shapes.model, feeds)
        sizes = [given | {flag: int(feeds[flag].item()) for flag in shapes.constraints.flags}]
    points = boundary_sizes(shapes.constraints) if sizes is None else size_grid(sizes)
    sessions: dict[Any, NativeSession] = {}
    rows = []
    for dims in points:
        try:
            if not shapes.constraints.minimums.keys() <= dims.keys() or shapes.constraints.flags:
                with contextlib.suppress(ShapeError):
                    dims = shapes.constraints.example(dims)
            ours, note = shapes.evaluate(dims), ""
        except ShapeError as error:
            ours, note = {}, str(error)
        if sizes is None and any((measure(shape, "float32")[1] or 0) > _MAX_BYTES for shape in ours.values()):
            continue
        taken = shapes.branches_taken(dims) if ours else {}
        if (key := tuple(taken.items())) not in sessions:
            sessions[key] = NativeSession(_reporting(inline_branches(shapes.model, taken), shapes), optimize=False)
        try:
            real = sessions[key].run({**(feeds or _feeds_at(shapes, dims)), **shapes.pinned_values})
        except BackendError as error:
            real, note = {}, note or str(error)
        checked, wrong = _differences(ours, real)
        user_bound = not ours and (broken := shapes.constraints.broken(dims)) is not None and not broken.node
        agrees = (bool(ours) == bool(real) and not wrong) or user_bound
        rows.append(
            {
                "sizes": dims,
                "accepted": bool(ours),
                "runs": bool(real),
                "tensors": checked,
                "wrong": len(wrong),
                "agrees": agrees,
                "note": "; ".join(wrong[:3]) or note,
            }
        )
    for session in sessions.values():
        session.close()
    return pd.DataFrame(rows)


def _reporting(model: Model, shapes: Shapes) -> Model:
    """The model with the shape of each tensor as a further output. Unlike the tensors, those take no memory."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.skeleton)
    for name in [name for node in model.body.nodes for name in node.outputs if name in shapes]:
        if shapes[name].kind not in ("sequence", "optional") and shapes[name].dtype is not None:
            proto.graph.node.append(onnx.helper.make_node("Shape", [name], [_SHAPE_OF + name]))
            proto.graph.output.add(name=_SHAPE_OF + name)
    return Model(proto, model.name, model.path, model.regions)
