"""Branches, loops and sequences, and operators that WebNN cannot express, whose shapes can still be checked."""

import numpy as np
import onnx
from onnx.helper import make_graph, make_node

from fuzz.case import declare
from fuzz.draft import FLOATS, Unfit
from fuzz.recipes.chains import scalar, size

FLOAT, BOOL, INT64 = map(np.dtype, ["float32", "bool", "int64"])


def branch(g, x, name, padding):
    """A graph that reads `x` from outside and keeps its shape. With `padding`, the last axis must be longer."""
    if g.opset < 13 or not padding:
        nodes, constants = [make_node(g.choice(["Neg", "Relu", "Tanh", "Abs"]), [x.name], [name])], []
    else:
        amounts = np.array([0] * (2 * x.rank - 1) + [padding])
        constants = [onnx.numpy_helper.from_array(amounts, f"{name}_pads")]
        nodes = [
            make_node("Pad", [x.name, f"{name}_pads"], [f"{name}_padded"], mode="reflect"),
            make_node("ReduceMean", [f"{name}_padded"], [f"{name}_mean"]),
            make_node("Sub", [x.name, f"{name}_mean"], [name]),
        ]
    return make_graph(nodes, name, [], [declare(name, FLOAT)], constants)


def choose(g):
    x = g.pick(["float32"], range(1, 5), lambda x: not x.fixed(-1) or g.chance(0.1))
    way = g.choice(["size", "input", "data", "constant"])
    paddings = {"then": g.between(0, 3), "else": g.between(0, 3)}
    if way == "size":
        condition = g.node("Greater", scalar(g, size(g)), np.array(g.between(1, 5)), keep=False)
    elif way == "data":
        condition = g.node("Equal", g.input([], "int64", 0, 1), np.array(1), keep=False)
        paddings["then"] = g.between(1, 3)
    elif way == "input":
        condition = g.input([], "bool", 0, 1)
    else:
        condition = g.array([], "bool")
    branches = {f"{side}_branch": branch(g, x, f"{side}{len(g.nodes)}", paddings[side]) for side in paddings}
    g.node("If", condition, **branches)


def loop(g):
    x = g.pick(["float32"], range(1, 4))
    turn, going, state, again, result, seen = (f"{name}{len(g.nodes)}" for name in ("i", "go", "s", "on", "r", "seen"))
    nodes = [make_node("Identity", [going], [again]), make_node(g.choice(["Add", "Max"]), [state, x.name], [result])]
    nodes.append(make_node("Neg", [state], [seen]))
    inputs = [declare(turn, INT64, []), declare(going, BOOL, []), declare(state, FLOAT)]
    body = make_graph(nodes, "body", inputs, [declare(again, BOOL, []), declare(result, FLOAT), declare(seen, FLOAT)])
    g.node("Loop", np.array(g.between(1, 3)), np.array(True), g.node("Tanh", x), body=body, outputs=2)


def sequence(g):
    x = g.pick(ranks=range(1, 5))
    axis = g.axis(x.rank)
    if g.chance(0.5):
        x.need_fixed(axis)
        parts = g.node("SplitToSequence", x, axis=axis, keepdims=g.between(0, 1))
    else:
        parts = g.node("SequenceConstruct", x, x)
    if g.chance(0.5):
        g.node("SequenceAt", parts, np.array(g.choice([0, -1])))
    else:
        g.node("ConcatFromSequence", parts, axis=0, new_axis=g.between(0, 1))


def from_values(g):
    x, op = g.pick(ranks=range(1, 4)), g.choice(["NonZero", "Unique", "Compress", "Det"])
    if op == "Compress":
        g.node(op, x, g.input([x.least(0)], "bool", 0, 1), axis=0)
    elif op == "Det" and x.dtype not in FLOATS:
        raise Unfit
    else:
        g.node(op, x)


CONTROL = (choose, choose, loop, sequence)
BEYOND_WEBNN = (from_values,)
