"""`show_mismatch`: one kind of mismatch in ONNX and in JavaScript, and what happens without the bridge."""

from __future__ import annotations

import base64
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from webnn_lab.base import card
from webnn_lab.base.errors import BackendError, ConversionError, LabError, ShapeError
from webnn_lab.base.text import clip
from webnn_lab.formats.javascript import builder_calls
from webnn_lab.inference.resolve import load
from webnn_lab.lowering.convert import convert
from webnn_lab.lowering.mismatch_kinds import Kind, mismatch_kind
from webnn_lab.measure.parity import TOLERANCES, difference
from webnn_lab.runtime.feeds import make_feeds, model_feeds
from webnn_lab.runtime.running import probe, run
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, numpy_type


@dataclasses.dataclass(repr=False)
class Lesson:
    kind: Kind
    onnx: str
    javascript: str
    results: dict[str, tuple[str, str]]
    """For "input", "onnxruntime", "bridged" and "direct": the values or the error, and a verdict."""
    provider: str

    def _rows(self) -> list[tuple[str, str, str]]:
        titles = {
            "input": "Input",
            "onnxruntime": "ONNX on onnxruntime",
            "bridged": "With the bridge",
            "direct": "Without it",
        }
        return [(titles[key], *result) for key, result in self.results.items()]

    def __repr__(self) -> str:
        rows = [f"{title}: {shown}" + f" ({verdict})" * bool(verdict) for title, shown, verdict in self._rows()]
        return "\n".join([f"{self.kind.id}: {self.kind.bridge}", self.onnx, self.javascript, *rows])

    def _repr_html_(self) -> str:
        sides = (f"ONNX: {self.kind.onnx}", self.onnx, 36), (f"WebNN: {self.kind.webnn}", self.javascript, 64)
        head = "".join(
            f'<th style="width:{width}%;text-align:left">{card.text(title)}</th>' for title, _, width in sides
        )
        code = "".join(f"<td>{card.preformatted(code)}</td>" for _, code, _ in sides)
        both = f'<table style="width:97%"><thead><tr>{head}</tr></thead><tbody><tr>{code}</tr></tbody></table>'
        results = card.table(["Results", f"on {self.provider}", ""], self._rows()) if self.results else ""
        return card.card(self.kind.id, f"· The bridge: {self.kind.bridge}", both, results)


def _values(array: Array) -> str:
    rounded = np.round(array.astype(float), 3) if array.dtype.kind == "f" else array.astype(np.int64)
    return f"{array.dtype}{list(array.shape)} {clip(rounded.tolist(), 200)}"


def _outcome(make: Callable[[], Graph], feeds: Mapping[str, Array], expected: Array, backend: str) -> tuple[str, str]:
    try:
        result = run(make(), feeds, backend)["y"]
    except (ShapeError, ConversionError, BackendError) as error:
        return str(error), "refused"
    return _values(result), "right" if difference(result, expected, TOLERANCES["float32"]).agrees else "WRONG"


def show_mismatch(
    kind: str, direct: Callable[..., Any] | None = None, *, feeds: Mapping[str, Any] | None = None, backend: str = "cpu"
) -> Lesson:
    """The example of a kind of mismatch beside the JavaScript that bridges it, with the results of both.

    `direct` is the mapping without a bridge: a function from a `Builder` and the example's inputs to the result, such
    as `lambda b, x: b.cast(x, "uint8")`. It runs on the same `feeds`, and may be refused or wrong.
    """
    entry, place = mismatch_kind(kind), probe(backend)
    model = load(entry.example())
    arrays = model_feeds(model, make_feeds(model) if feeds is None else feeds)[0]
    try:
        graph = convert(model, **entry.options)
    except ConversionError as error:
        return Lesson(entry, _laid_out(entry.code), f"// {error}".replace("\n", "\n// "), {}, place.provider)

    def mapped(mapping: Callable[..., Any]) -> Graph:
        b = Builder()
        inputs = [b.input(name, graph.inputs[name].dtype, array.shape) for name, array in arrays.items()]
        return dataclasses.replace(b.build({"y": mapping(b, *inputs)}), as_written=True)

    try:
        expected = run(model, arrays)["y"]
    except BackendError as error:
        raise LabError(f"onnxruntime does not run the example of {kind} on these feeds: {error}") from None
    results = {
        "input": ("; ".join(f"{name} = {_values(array)}" for name, array in arrays.items()), ""),
        "onnxruntime": (_values(expected), ""),
        "bridged": _outcome(lambda: graph, arrays, expected, backend),
    }
    if direct is not None:
        results["direct"] = _outcome(lambda: mapped(direct), arrays, expected, backend)
    calls = re.sub(r', \{ label: "[^"]*" \}|, label: "[^"]*"', "", "\n".join(builder_calls(graph)))
    calls = re.sub(r'(dataType: "(\w+)".*)decode\("(.*)"\)', _spelled_out, calls)
    return Lesson(entry, _laid_out(entry.code), calls, results, place.provider)


def _spelled_out(constant: re.Match[str]) -> str:
    """A constant's numbers in place of its base64."""
    numbers = np.frombuffer(base64.b64decode(constant[3]), numpy_type(constant[2]))
    return f'{constant[1]}values("{constant[2]}", [{", ".join(map(str, numbers))}])'


def _laid_out(code: str) -> str:
    """An example with a line for each input, constant and node."""
    inputs, _, rest = code[1:].partition(")")
    constants, _, nodes = rest.partition("> {") if rest.startswith(" <") else ("", "", rest.strip()[1:])
    declared = [part for text in (inputs, constants[2:]) for part in re.split(r", (?=[a-z]\w+[\[ ])", text) if part]
    return "\n".join([*declared, *re.split(r"(?<=\)) (?=[\w\", /:]+ = )", nodes[:-1].strip())])
