"""`compare`: does the converted graph compute what the model does, and if not, where does it first go wrong?"""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from webnn_lab.base.card import FEW_ROWS, Section, card
from webnn_lab.base.errors import BackendError, LabError
from webnn_lab.formats.names import Identifiers
from webnn_lab.inference.branches import inline_branches
from webnn_lab.inference.resolve import infer, load
from webnn_lab.lowering.convert import convert
from webnn_lab.measure.results import stamp
from webnn_lab.models.loading import Source
from webnn_lab.models.model import Model
from webnn_lab.runtime.feeds import make_feeds, model_feeds
from webnn_lab.runtime.native import NativeSession
from webnn_lab.runtime.running import Subject, backend_list, execute, is_browser, open_subject
from webnn_lab.symbolic.points import size_grid
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand
from webnn_lab.weights import Array

TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "requantised": 0.25}
"""Relative to the largest value of an output. Integers and booleans must be equal.

A model that rounds its activations to 8 bits turns a last-bit difference into a whole step, and later layers spread
it, so single elements stray far. There the cosine similarity is the sharper test.
"""
MIN_COSINE = 0.99
_REQUANTISING = {"DynamicQuantizeLinear", "QuantizeLinear", "DynamicQuantizeMatMul"}


class Comparison(pd.DataFrame):
    """A DataFrame with a row for each set of sizes, back end, subject and output."""

    @property
    def ok(self) -> bool:
        """Whether every output agrees."""
        return bool(self["agrees"].all())

    def headline(self) -> str:
        worst = f"largest relative error {self['relative_error'].max():.1e}"
        if self.ok:
            subject = "The result agrees" if len(self) == 1 else f"All {len(self)} results agree"
            return f"{subject} with onnxruntime on the CPU ({worst})"
        first = next(iter(self.loc[~self["agrees"], "first_divergence"]))
        return f"{int((~self['agrees']).sum())} of {len(self)} results differ ({worst})" + (
            f", first at {first}" if first else ""
        )

    def __repr__(self) -> str:
        brief = pd.DataFrame(self)[["sizes", "backend", "subject", "output", "relative_error", "verdict"]]
        return f"{self.headline()}\n{brief.to_string(index=False, max_rows=20)}"

    def sections(self) -> list[Section]:
        shown = ["sizes", "backend", "subject", "output", "absolute_error", "relative_error", "cosine", "verdict"]
        rows = [
            (*row[:4], f"{row[4]:.1e}", f"{row[5]:.1e}", f"{row[6]:.6f}", row[7])
            for row in self.sort_values("agrees", kind="stable")[shown].itertuples(index=False)
        ]
        columns = [name.replace("_", " ") for name in shown]
        places = ["backend", "provider", "device", "nodes_elsewhere", "software_adapter"]
        return [
            Section("Results", columns, rows, len(rows) <= FEW_ROWS or not self.ok),
            Section("Where they ran", places, list(dict.fromkeys(zip(*[self[name] for name in places])))),
        ]

    def _repr_html_(self) -> str:
        return card("Comparison", self.headline(), *self.sections())


class Difference(NamedTuple):
    absolute_error: float
    relative_error: float
    cosine: float
    tolerance: float
    agrees: bool
    verdict: str


def difference(ours: Array, reference: Array, tolerance: float) -> Difference:
    tolerance = tolerance if reference.dtype.kind == "f" else 0
    if ours.shape != reference.shape:
        return Difference(
            np.inf, np.inf, np.nan, tolerance, False, f"shape {list(ours.shape)}, not {list(reference.shape)}"
        )
    equal = (ours == reference) | ((ours != ours) & (reference != reference))
    a, b = ours.astype(np.float64).ravel(), reference.astype(np.float64).ravel()
    finite = np.isfinite(a) & np.isfinite(b)
    error = float(np.abs(a[finite] - b[finite]).max(initial=0)) if (finite | equal.ravel()).all() else np.inf
    scale, norms = float(np.abs(b[finite]).max(initial=0)), np.linalg.norm(a[finite]) * np.linalg.norm(b[finite])
    relative = error / scale if scale else error
    cosine = float(a[finite] @ b[finite] / norms) if norms else 1.0 if equal.all() else np.nan
    close = tolerance > 0 and relative <= tolerance and not cosine < MIN_COSINE
    verdict = "equal" if equal.all() else "close" if close else "differs"
    return Difference(error, relative, cosine, tolerance, verdict != "differs", verdict)


def default_tolerance(model: Model, outputs: Mapping[str, Array]) -> float:
    coarse = any(node.op in _REQUANTISING or node.attributes.get("accuracy_level", 0) > 1 for node in model.body.walk())
    halves = [t.data_type == t.FLOAT16 for t in model.skeleton.graph.initializer] + [
        x.dtype == np.float16 for x in outputs.values()
    ]
    return TOLERANCES["requantised" if coarse else "float16" if any(halves) else "float32"]


def _counterparts(model: Model, graph: Graph) -> dict[str, Operand]:
    """The operand for each of the model's tensors that has one. A conversion labels nodes and names results."""
    by_name = {(node.label, x.name): x for node in graph.nodes for x in node.outputs}
    found = {}
    for node in model.body.nodes:
        for name in node.outputs:
            if (
                x := graph.outputs.get(name)
                or by_name.get((node.name, name))
                or by_name.get((node.name, Identifiers().make(name)))
            ):
                found[name] = x
    return found


def first_divergence(
    model: Model, subject: Model | Graph, feeds: Mapping[str, Any], backend: str, tolerance: float
) -> str:
    """The first of the model's nodes whose result differs, found by running both with every tensor as an output."""
    arrays, dims = model_feeds(model, feeds)
    flags = {name: x for name, x in arrays.items() if getattr(x, "dtype", None) == np.bool_ and x.size == 1}
    shapes = infer(model, dims, values=flags, strict=False)
    model = inline_branches(model, shapes.branches_taken({}))
    nodes = {
        name: node
        for node in model.body.nodes
        for name in node.outputs
        if name in shapes and shapes[name].value is None
    }
    nodes = {
        name: node
        for name, node in nodes.items()
        if str(shapes[name].dtype) in ("float32", "float16", "int64", "int32", "bool")
    }
    if isinstance(subject, Graph):
        operands = {name: x for name, x in _counterparts(model, subject).items() if name in nodes}
        outputs = {name: x for x, name in {x: name for name, x in reversed(operands.items())}.items()}
        ours = execute(dataclasses.replace(subject, outputs=outputs | subject.outputs), feeds, backend)[0]
    else:
        with NativeSession(model, backend, expose=list(nodes)) as session:
            ours = session.run(arrays)
    with NativeSession(model, expose=[name for name in nodes if name in ours], optimize=False) as session:
        reference = session.run(arrays)
    for name, node in nodes.items():
        if name in ours and not difference(ours[name], reference[name], tolerance).agrees:
            return f"{node.name} ({node.op})"
    return ""


def compare(
    model: Source,
    graph: Subject | None = None,
    *,
    dims: Mapping[str, Any] | Sequence[Mapping[str, int]] | None = None,
    backends: str | Iterable[str] = "cpu",
    feeds: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
) -> Comparison:
    """Run a model and its converted graph on some back ends, against the model on onnxruntime's CPU provider.

    Without `graph`, the model is converted, with `values` pinned. `dims` is one set of sizes or several, and the
    feeds are made from `seed`, unless `feeds` gives your own. TF32 is off.
    """
    model = load(model)
    converted = convert(model, values=values) if graph is None else open_subject(graph)
    if not isinstance(converted, Graph):
        raise LabError("The second argument of compare is the WebNN graph. Leave it out to convert the model.")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and float(tolerance) >= 0):
        raise LabError(f"tolerance must be a number of at least 0, such as 1e-3, not {tolerance!r}.")
    rows, points = [], [{}] if feeds is not None else size_grid(dims)
    if not points:
        raise LabError("dims holds no sizes to compare at. Leave it out for small valid ones.")
    for point in points:
        given = {**converted.provenance.values, **(make_feeds(converted, point, seed=seed) if feeds is None else feeds)}
        arrays, sizes = model_feeds(model, given)
        reference = execute(model, arrays, "cpu")[0]
        limit = default_tolerance(model, reference) if tolerance is None else tolerance
        label = sizes_text(sizes)
        for backend in backend_list(backends):
            subjects: dict[str, Model | Graph] = {} if backend == "cpu" or is_browser(backend) else {"original": model}
            for kind, subject in (subjects | {"converted": converted}).items():
                outputs, placement = execute(subject, arrays, backend)
                if missing := [name for name in reference if name not in outputs]:
                    raise LabError(f"The graph has no output {missing[0]}, so it was not converted from this model.")
                found = {name: difference(outputs[name], expected, limit) for name, expected in reference.items()}
                first = ""
                if not all(entry.agrees for entry in found.values()):
                    first = "unknown"
                    with contextlib.suppress(BackendError):
                        first = first_divergence(model, subject, arrays, backend, limit) or first
                for name, entry in found.items():
                    head = {
                        "sizes": label,
                        "backend": backend,
                        "subject": kind,
                        "output": name,
                        "dtype": reference[name].dtype.name,
                    }
                    rows.append(
                        head
                        | entry._asdict()
                        | {"first_divergence": "" if entry.agrees else first}
                        | placement._asdict()
                    )
    result = Comparison(rows)
    stamp(result, model, seed=seed, tf32=False)
    return result
