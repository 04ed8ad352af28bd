"""Cuts a failing Case down to a few nodes that fail in the same way."""

import contextlib
import dataclasses
import time

import numpy as np
import onnx

from fuzz.case import Point, ancestors, declare, from_data, make_model, reads, subgraphs
from fuzz.reference import Reference, Rejected, Undefined


def known_tensors(case):
    """For each point, the tensors that onnxruntime gets to. Some may be missing where it rejects a node."""
    reference, found = Reference(case.model), []
    for point in case.points:
        tensors = {}
        with contextlib.suppress(Rejected, Undefined):
            reference.fill(tensors, point.feeds)
        found.append(tensors)
    return found


def rebuilt(case, known, outputs, nodes=None, inputs=(), initializers=(), sizes=None):
    """The case with only what these outputs need. `sizes` has the new inputs' own sizes for each point."""
    graph, opset = case.model.graph, case.model.opset_import[0].version
    nodes = ancestors(make_model(graph.node if nodes is None else nodes, [], [], [], opset), outputs)
    needed = {name for node in nodes for name in reads(node)}
    inputs = [value for value in [*graph.input, *inputs] if value.name in needed]
    initializers = [tensor for tensor in [*graph.initializer, *initializers] if tensor.name in needed]
    symbols = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim}
    points = []
    for index, point in enumerate(case.points):
        own = point.sizes | (sizes[index] if sizes else {})
        feeds = {value.name: known[index][value.name] for value in inputs}
        points.append(Point({name: size for name, size in own.items() if name in symbols}, feeds))
    whole = max(known, key=len)  # after a cut, the first point may no longer run
    model = make_model(nodes, inputs, [declare(name, whole[name].dtype) for name in outputs], initializers, opset)
    dims = {name: value for name, value in case.dims.items() if name in symbols}
    return dataclasses.replace(case, model=model, points=points, dims=dims)


def open_shape(case, name, arrays):
    """A shape for these arrays that reuses the names of sizes where they fit, and the new sizes at each point."""
    shape, sizes = [], [dict(point.sizes) for point in case.points]
    for axis in range(arrays[0].ndim):
        own = [x.shape[axis] for x in arrays]
        alike = [symbol for symbol in sizes[0] if [each[symbol] for each in sizes] == own]
        if len(set(own)) == 1:
            shape.append(own[0])
        elif alike:
            shape.append(alike[0])
        else:
            shape.append(f"{name}_{axis}")
            for each, size in zip(sizes, own):
                each[shape[-1]] = size
    return shape, sizes


def without(case, known, node, outputs):
    """Cases in which a node is replaced: by one of its inputs, by a constant, or by a new input of the model."""
    others = [other for other in case.model.graph.node if other.name != node.name]
    read = {name for other in others for name in reads(other)}
    used = [name for name in node.output if name in read]
    outputs = [name for name in outputs if name not in node.output]
    if len(used) != 1 or not outputs or not all(isinstance(each.get(used[0]), np.ndarray) for each in known):
        return
    name, arrays = used[0], [each[used[0]] for each in known]
    if all(np.array_equal(x, arrays[0]) for x in arrays):
        yield rebuilt(case, known, outputs, others, initializers=[onnx.numpy_helper.from_array(arrays[0], name)])
    if name in from_data(case.model) and all(x.size and x.ndim == arrays[0].ndim for x in arrays):
        shape, sizes = open_shape(case, name, arrays)
        yield rebuilt(case, known, outputs, others, [declare(name, arrays[0].dtype, shape)], sizes=sizes)
    if any(map(subgraphs, others)):
        return
    for source in reads(node):
        if isinstance(known[0][source], np.ndarray) and known[0][source].dtype == arrays[0].dtype:
            yield rebuilt(case, known, outputs, [rewired(other, name, source) for other in others])


def rewired(node, old, new):
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [new if name == old else name for name in node.input]
    return copy


def smaller(case, tried):
    """Cases with less in them, the boldest first. `tried` collects the cuts, and those in it are left out."""

    def is_new(*cut):
        known_before = cut in tried
        tried.add(cut)
        return not known_before

    known, nodes = known_tensors(case), case.model.graph.node
    outputs = [value.name for value in case.model.graph.output]
    tensors = [name for node in nodes for name in node.output if isinstance(known[0].get(name), np.ndarray)]
    # An output alone is the likeliest to fail, and then the first tensor that is wrong.
    tensors.sort(key=lambda name: (name not in outputs, len(ancestors(case.model, [name]))))
    for name in tensors:
        if is_new("only", name):
            yield rebuilt(case, known, [name])
    for name in outputs:
        if len(outputs) > 1 and is_new("drop", name):
            yield rebuilt(case, known, [other for other in outputs if other != name])
    for node in reversed(nodes):
        if is_new("replace", node.name):
            yield from without(case, known, node, outputs)
    for field, plain in (("options", {}), ("through_file", False), ("dims", {})):
        if getattr(case, field) and is_new("plain", field):
            yield dataclasses.replace(case, **{field: plain})


def cost(case):
    graph = case.model.graph
    return len(graph.node), len(graph.output), bool(case.options) + case.through_file + bool(case.dims)


def shrink(case, result, examine, seconds):
    """The smallest case found within `seconds`, and its Result. `examine` gives the Results of a case's one stage."""
    deadline = time.monotonic() + seconds

    def same_fault(candidate):
        return next((found for found in examine(candidate) if found.outcome is result.outcome), None)

    # The first two points stay, since they show which sizes are open.
    kept = sorted({0, 1, result.point or 0} & set(range(len(case.points))))
    fewer = dataclasses.replace(case, points=[case.points[index] for index in kept])
    if found := same_fault(fewer):
        case, result = fewer, found
    tried, at_start = set(), cost(case)
    while True:
        for candidate in smaller(case, tried):
            if time.monotonic() > deadline:
                return case, result
            if cost(candidate) < cost(case) and (found := same_fault(candidate)):
                case, result = candidate, found
                break
        else:
            if cost(case) == at_start:
                return case, result
            tried, at_start = set(), cost(case)  # a cut that failed may work now
