"""`convert`: an ONNX model as a WebNN graph."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from webnn_lab.base.errors import ConversionError, LabError, ShapeError, unknown_name
from webnn_lab.inference.inputs import Dims, Values
from webnn_lab.inference.resolve import ModelLike, infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.blocked_model_report import Examination, Findings
from webnn_lab.lowering.blockers import NeverValid, causes, conversion_error
from webnn_lab.lowering.graph_io import Form, lower
from webnn_lab.lowering.mismatch_kinds import overall_mismatches
from webnn_lab.models.model import paused_collector
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.passes.empties import doubtful_sizes
from webnn_lab.passes.legalise import blockers
from webnn_lab.passes.pipeline import finish, fit
from webnn_lab.passes.plain import on_both_forms
from webnn_lab.webnn.graph import Graph, Target
from webnn_lab.webnn.limits import LimitsLike, read_limits
from webnn_lab.webnn.mismatches import mismatch_frame

if TYPE_CHECKING:
    import pandas as pd

ChainStyle: TypeAlias = Literal["minimal", "literal"]


def convert(
    model: ModelLike,
    dims: Dims | None = None,
    target: Target = "spec",
    *,
    values: Values | None = None,
    limits: LimitsLike = None,
    optimize: bool = True,
    style: ChainStyle = "minimal",
) -> Graph:
    """Convert a model to WebNN, or raise one ConversionError that lists every node that blocks it.

    `dims` and `values` are as for `infer`. With `target="spec"`, open sizes become formulas in the options, and a
    browser builds one graph per shape. With `"proposal"` they become shape chains: the fewest in the `"minimal"`
    style, the exporter's own in the `"literal"` one. `limits` is "chromium" (the default), "spec" for the minimum that
    every implementation has, "coreml" or "windows-ml" (both read in Chromium's source, not run), or a result of
    `opSupportLimits()`. `optimize=False` turns fusions and sharing off.
    """
    shapes = shapes_to_convert(model, dims, target, values, style)
    return Conversion(shapes, limits, form_of(target, style), optimize=optimize).graph()


def form_of(target: Target, style: ChainStyle) -> Form:
    return "spec" if target == "spec" else style


def shapes_to_convert(
    model: ModelLike, dims: Dims | None, target: Target, values: Values | None, style: ChainStyle
) -> Shapes:
    for what, value, choices in (("target", target, get_args(Target)), ("style", style, get_args(ChainStyle))):
        if value not in choices:
            raise LabError(unknown_name(what, value, choices))
    if style == "literal" and target != "proposal":
        raise LabError('The literal style keeps shape operators, so it needs target="proposal".')
    try:
        return infer(model, dims, values=values)
    except ShapeError as error:
        raise NeverValid(str(error)) from None


def for_any_data(shapes: Shapes) -> Shapes:
    """Without what `dims` supposes of sizes that depend on data. No graph may rest on that."""
    if len(shapes.input_dims) == len(shapes.dims):
        return shapes
    return infer(shapes.model, shapes.input_dims, values=shapes.pinned_values)


def mismatches(model: ModelLike, dims: Dims | None = None, target: Target = "spec", **options: Any) -> pd.DataFrame:
    """The bridges that converting a model takes. If it cannot be converted, its blockers are rows too.

    The rows then cover what lies behind a blocker, and both branches of an If. If some nodes could not be examined,
    the last row says how many, and `attrs["not_examined"]` names them.
    """
    style = options.pop("style", "minimal")
    shapes = shapes_to_convert(model, dims, target, options.pop("values", None), style)
    limits = options.pop("limits", None)
    conversion = Conversion(shapes, limits, form_of(target, style), **options)
    if not conversion.blockers:
        try:
            return conversion.graph().mismatches
        except ConversionError as error:
            if error.mismatches is None:
                raise
            refused: pd.DataFrame = error.mismatches
            return refused
    findings = conversion.findings()
    frame = mismatch_frame(findings.rows())
    frame.attrs["not_examined"] = findings.left_out
    return frame


class Conversion:
    """One lowering of a model, and the passes after it. It always runs to the end, whatever blocks it."""

    def __init__(self, shapes: Shapes, limits: LimitsLike, form: Form = "spec", *, optimize: bool = True) -> None:
        self._limits, self._optimize = read_limits(limits), optimize and form != "literal"
        self._body = shapes.model.body
        self._shapes = shapes = for_any_data(shapes)
        self._examination = Examination(self._limits, form, self._optimize)
        with paused_collector():
            graph, without_lowering = lower(shapes, self._limits, form)
            self._graph = finish(graph, self._limits, optimize=self._optimize)
        self.blockers = blockers(self._graph, self._limits)
        """What stops the conversion."""
        self.callers = graph.provenance.callers
        self.unsupported = [*without_lowering, *self.blockers]
        """Also the nodes that we do without, because only their shapes are used. A framework would run them."""

    def graph(self) -> Graph:
        return self.finished(self.unfinished())

    def findings(self) -> Findings:
        """The bridges and the blockers of the whole of a model that does not convert."""
        return self._examination.completing(self._shapes, causes(self.blockers))

    def unfinished(self) -> Graph:
        """The graph with formulas in its options, whatever the target. Raises the ConversionError if it is blocked."""
        graph = self._graph
        if self.blockers:
            raise conversion_error(graph.name, self.blockers, [*graph.rewrites, *overall_mismatches(graph, self._body)])
        return graph

    def finished(self, graph: Graph, *, refit: bool = False) -> Graph:
        """The last steps for that graph, or with `refit` for a part of it, whose ends the limits have yet to take."""
        if refit:
            graph = fit(graph, self._limits, optimize=self._optimize)
            if found := blockers(graph, self._limits):
                raise conversion_error(graph.name, found, graph.rewrites)
        mismatches = (*graph.provenance.mismatches, *overall_mismatches(graph, self._body))
        provenance = replace(graph.provenance, mismatches=mismatches)
        settings = graph.settings if doubtful_sizes(graph) else replace(graph.settings, empty_tensors=False)
        graph = on_both_forms(graph, lambda form: replace(form, provenance=provenance, settings=settings))
        return make_dynamic(graph) if graph.target == "proposal" else graph
