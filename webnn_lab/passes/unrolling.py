"""gru, lstm and their cells, spelled out a step at a time. https://www.w3.org/TR/webnn/#api-mlgraphbuilder-gru"""

from __future__ import annotations

from collections.abc import Mapping

from webnn_lab.passes.rewrite import Rewrite
from webnn_lab.webnn.nodes import Node, Operand

_PER_DIRECTION = ("weight", "recurrentWeight", "bias", "recurrentBias", "peepholeWeight")


def unrolled(b: Rewrite, node: Node) -> list[Operand]:
    """The results of a recurrent node whose number of steps is known."""
    is_lstm = node.op in ("lstm", "lstmCell")
    if node.op in ("gruCell", "lstmCell"):
        given = [node["hiddenState"], node["cellState"]] if is_lstm else [node["hiddenState"]]
        return _step(b, node, node.args, node["input"], given)
    finals, sequences = [], []
    for way in range(2 if node["direction"] == "both" else 1):
        weights = {name: _row(b, node[name], way) for name in _PER_DIRECTION if name in node.args}
        states = [
            _row(b, node[name], way) if name in node.args else b.full(node.outputs[0].dims[1:], 0, node["input"].dtype)
            for name in (("initialHiddenState", "initialCellState") if is_lstm else ("initialHiddenState",))
        ]
        steps, hidden = range(node["steps"]), {}
        for step in reversed(steps) if way == 1 or node["direction"] == "backward" else steps:
            states = _step(b, node, weights, _row(b, node["input"], step), states)
            hidden[step] = states[0]
        finals.append(states)
        if node["returnSequence"]:
            sequences.append(_stacked(b, [hidden[step] for step in steps], 0))
    results = [_stacked(b, list(states), 0) for states in zip(*finals)]
    return [*results, _stacked(b, sequences, 1)] if sequences else results


def _row(b: Rewrite, x: Operand, index: int) -> Operand:
    return b.reshape(b.cut(x, 0, index, 1), x.dims[1:])


def _stacked(b: Rewrite, parts: list[Operand], axis: int) -> Operand:
    return b.concat([b.reshape(x, (*x.dims[:axis], 1, *x.dims[axis:])) for x in parts], axis)


def _step(b: Rewrite, node: Node, weights: Mapping[str, Operand], x: Operand, states: list[Operand]) -> list[Operand]:
    size, activations = node["hiddenSize"], node["activations"] or ("sigmoid", "tanh", "tanh")

    def activate(which: int, value: Operand) -> Operand:
        return b.emit(activations[which], {"input": value})[0]

    def term(gate: str, value: Operand, weight: str, bias: str) -> Operand:
        first = node["layout"].index(gate) * size
        product = b.gemm(value, b.cut(weights[weight], 0, first, size), bTranspose=True)
        return b.add(product, b.cut(weights[bias], 0, first, size)) if bias in weights else product

    def from_input(gate: str) -> Operand:
        return term(gate, x, "weight", "bias")

    def from_state(gate: str, state: Operand) -> Operand:
        return term(gate, state, "recurrentWeight", "recurrentBias")

    def opened(gate: str) -> Operand:
        total = b.add(from_input(gate), from_state(gate, states[0]))
        if "peepholeWeight" in weights:
            total = b.add(total, b.mul(states[1], b.cut(weights["peepholeWeight"], 0, "iof".index(gate) * size, size)))
        return activate(0, total)

    if len(states) == 2:
        candidate = activate(1, b.add(from_input("g"), from_state("g", states[0])))
        cell = b.add(b.mul(opened("f"), states[1]), b.mul(opened("i"), candidate))
        states = [states[0], cell]  # as in ONNX, the output gate's peephole sees the new cell
        return [b.mul(opened("o"), activate(2, cell)), cell]
    update, reset = opened("z"), opened("r")
    if node["resetAfter"]:
        remembered = b.mul(reset, from_state("n", states[0]))
    else:
        remembered = from_state("n", b.mul(reset, states[0]))
    candidate = activate(1, b.add(from_input("n"), remembered))
    return [b.add(b.mul(update, states[0]), b.mul(b.sub(1, update), candidate))]
