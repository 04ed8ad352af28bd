"""What is particular to the files of rustnn 0.5 and pywebnn: operands given by index, and values that are left out."""

from __future__ import annotations

import functools
import re
from typing import Any

from webnn_lab.base.errors import FormatError
from webnn_lab.formats.text import Document
from webnn_lab.webnn.operators import OPERATORS, Operator

_NONE_IF_EMPTY = ("padding", "strides", "dilations", "outputPadding", "outputSizes", "windowDimensions", "permutation")
_NONE_IF_EMPTY_IN = {"squeeze": ("axes",), "resample2d": ("scales", "sizes", "axes")}
_NUMBERED = re.compile(r"operand_(\d+)")


def without_defaults(operator: Operator, options: Document) -> Document:
    """rustnn writes "" or [] for an option that was not given. The empty `axes` of a reduction do mean none."""
    lists = (*_NONE_IF_EMPTY, "activations", *_NONE_IF_EMPTY_IN.get(operator.name, ()))
    return {
        name: value
        for name, value in options.items()
        if value is not None and value != "" and not (value == [] and name in lists)
    }


def _results(entry: Document) -> list[str]:
    return list(entry.get("outputs") or [entry["id"]])


def load_order(document: Document) -> list[str]:
    """The operands as rustnn numbers them when it loads a file."""
    results = [name for entry in document["nodes"] for name in _results(entry)]
    return [*sorted(document.get("inputs", {})), *sorted(document.get("consts") or {}), *results]


def _indices(entry: Document) -> list[int]:
    """Those among a node's options that stand for operands."""
    parameters = OPERATORS[entry["op"]].parameters if entry["op"] in OPERATORS else {}
    options = (entry.get("options") or {}).items()
    return [v for name, v in options if type(v) is int and name in parameters and parameters[name].kind == "operand"]


class Numbering:
    """Which operand an index means.

    pywebnn's builder numbers operands as they are made, and saves each as `operand_N` unless it is an input or an
    output. Any other file can only mean the order in which rustnn loads it.
    """

    def __init__(self, document: Document) -> None:
        self.document = document

    @functools.cached_property
    def is_saved_by_rustnn(self) -> bool:
        return all(entry.get("id") == f"op_{position}" for position, entry in enumerate(self.document["nodes"]))

    @functools.cached_property
    def _by_index(self) -> dict[int, str]:
        order = load_order(self.document)
        ends = {*self.document.get("inputs", {}), *self.document["outputs"].values()}
        matches = [_NUMBERED.fullmatch(name) for name in order if name not in ends]
        if not all(matches) or not (matches or self.is_saved_by_rustnn):
            return dict(enumerate(order))
        numbered = {int(match[1]): match[0] for match in matches if match}
        return numbered | self._by_elimination(numbered, order)

    def _by_elimination(self, numbered: dict[int, str], order: list[str]) -> dict[int, str]:
        """The indices of inputs and outputs, whose order is not saved, as far as there is no choice."""
        nodes, inputs = self.document["nodes"], list(self.document.get("inputs", {}))
        free = sorted(set(range(len(order))) - numbered.keys())
        if len(free) != len(order) - len(numbered):  # operands were left out, so that nothing follows
            return {}
        if len(inputs) == 1:  # results are made in the order of their nodes, and here after the one input
            named = [name for name in order if name not in numbered.values()]
            return dict(zip(free, named)) if nodes and inputs[0] in nodes[0]["inputs"] else {}
        unread = set(inputs).difference(*[entry["inputs"] for entry in nodes])
        wanted = {index for entry in nodes for index in _indices(entry)} - numbered.keys()
        return {wanted.pop(): unread.pop()} if len(wanted) == len(unread) == 1 else {}

    def name(self, index: int) -> str:
        if index in self._by_index:
            return self._by_index[index]
        if not 0 <= index < len(load_order(self.document)):
            raise FormatError(f"an operand is given by rustnn's index {index}, but the graph has none with that index")
        raise FormatError(
            f"an operand is given by rustnn's index {index}, which is that of an input or an output. pywebnn 0.5.12 "
            "does not save their order, so the file does not say which. Write the operand's name in its place"
        )

    def check_complete(self, operator: Operator, args: dict[str, Any]) -> None:
        """pywebnn saves a call's options, but not its other arguments, such as a new shape."""
        missing = [p.name for p in operator.required if p.kind != "operand" and args.get(p.name) is None]
        if missing and self.is_saved_by_rustnn:
            raise FormatError(
                f"{operator.name} lacks its {' and '.join(missing)}. That is a gap in pywebnn 0.5.12 (rustnn 0.5), "
                "which does not save this argument, so no tool can read the file rightly. Add it to the node's "
                "options, or export the graph with pywebnn's convert_to_onnx() and convert that"
            )
