"""Questions that are answered by building or running something."""

from __future__ import annotations

import statistics
import time

from webnn_lab.base.errors import ShapeError
from webnn_lab.decoding.decode import STRATEGIES, decode
from webnn_lab.decoding.layout import NotADecoder
from webnn_lab.evidence.model_analysis import Figures, Study, question
from webnn_lab.evidence.optimized import folding
from webnn_lab.evidence.questions.sizes import data_starts
from webnn_lab.symbolic.expr import Atom, Expr, Size, symbol
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.walk import Evaluator, Walker
from webnn_lab.webnn.draft import Checks, Draft, Settings, Validation
from webnn_lab.webnn.graph import Graph, Method
from webnn_lab.webnn.interpreter import Replay
from webnn_lab.webnn.nodes import Arguments, Node, Operand


class _Counting(Checks):
    undecided = 0
    """How many checks so far must wait for the sizes."""

    def require(self, cond: Truth, reason: str) -> None:
        self.undecided += (cond if self.defer else self.simplify(cond)) is not True
        super().require(cond, reason)


class _Validation(Replay):
    """The graph built again from its inputs alone. Under "names", an input's formula is one more opaque name."""

    def __init__(self, graph: Graph, validation: Validation) -> None:
        draft = Draft(Settings(validation, empty_tensors=True))
        draft.facts = self.checks = _Counting(defer=validation == "names")
        for name, low in graph.constraints.minimums.items():
            self.checks.declare(name, low)
        super().__init__(graph, draft, self._size)
        self.deferred = 0
        """The nodes with a check that must wait."""
        self.run()

    def _size(self, size: Expr) -> Size:
        return symbol(size.name or str(size)) if self.checks.defer else size

    def node(self, node: Node, args: Arguments) -> list[Operand]:
        before = self.checks.undecided
        outputs = super().node(node, args)
        self.deferred += self.checks.undecided > before
        return outputs


class _Depth(Walker):
    def constant(self, number: object) -> int:
        return 0

    def symbol(self, name: str) -> int:
        return 0

    def polynomial(self, size: Expr) -> int:
        return max(int(self.done[atom]) for monomial, _ in size.terms for atom in monomial) + (size.atom is None)

    def apply(self, atom: Atom, args: list[int]) -> int:
        return max(args) + (atom.op != "named")


def _milliseconds(study: Study, graph: Graph) -> dict[str, float | None]:
    """Each call is at new sizes, so that no result comes from the cache. The first is a warm-up."""
    seconds: dict[Method, list[float]] = {"interpreter": [], "formula": []}
    for point in study.finder.points[:6]:
        shapes = {name: tuple(map(Evaluator(point), x.dims)) for name, x in graph.inputs.items()}
        for method, times in seconds.items():
            start = time.perf_counter()
            try:
                graph.compute_shapes(shapes, method=method)
            except ShapeError:  # valid for the model, but beyond WebNN's limits
                break
            times.append(time.perf_counter() - start)
    return {f"{name}_ms": 1e3 * statistics.median(times[1:]) if times[1:] else None for name, times in seconds.items()}


@question(
    5,
    "Names or expressions?",
    {
        "modelled": "nodes deferred_with_names deferred_with_expressions fresh_names expressions largest_expression "
        "deepest_expression interpreter_ms formula_ms"
    },
)
def names(study: Study) -> Figures:
    """On our minimal graph for the proposal: the nodes with a check that `build()` must defer under each rule, the
    fresh names that one makes up, and the different expressions that the other carries, with the most parts and the
    deepest nesting in one. The times are for `compute_shapes` in our Python, so only their ratio means anything.
    """
    if (graph := study.graph()) is None:
        return {}
    by_name, by_expression = _Validation(graph, "names"), _Validation(graph, "expressions")
    sizes = {size for node in graph.nodes for x in node.outputs for size in x.dims}
    expressions = [size for size in sizes if isinstance(size, Expr) and size.name is None]
    return {
        "nodes": len(graph.nodes),
        "deferred_with_names": by_name.deferred,
        "deferred_with_expressions": by_expression.deferred,
        "fresh_names": len(by_name.checks.unknowns),
        "expressions": len(expressions),
        "largest_expression": max((size.weight for size in expressions), default=0),
        "deepest_expression": max(map(_Depth(), expressions), default=0),
        **_milliseconds(study, graph),
        "example": study.example((name, None) for name in study.computed_sizes.values()),
    }


@question(
    10,
    "Rebuild, pad to buckets, or go dynamic?",
    {"measured": "original runs", "modelled": " ".join(STRATEGIES)},
)
def strategies(study: Study) -> Figures:
    """For a decoder that `wl.decode` can drive, the tokens per second under each strategy on onnxruntime's CPU
    provider, builds included: a prompt of 8, then 12 tokens, with buckets of 8 and a fixed maximum of 64. It is one
    run of our own conversion, and a build is largely our Python, so the rates say little about a browser. `runs` also
    has the builds, the share of attended positions that were padding, and whether the tokens are the original's.
    """
    try:
        runs = decode(study.whole.model, 8, 12, bucket=8, maximum=64, repeats=1)
    except NotADecoder:
        return {}
    rates = dict(zip(runs["strategy"], runs["tokens_per_second"]))
    columns = ["backend", "strategy", "tokens_per_second", "builds", "build_s", "run_s", "padded_work", "same_tokens"]
    sizes = [(name, size) for name in study.shapes.model.outputs for size in study.shapes[name].shape or ()]
    grown = [name for name, size in sizes if size in study.computed_sizes]
    figures = {"runs": runs[columns].to_dict("records"), "example": study.example((name, None) for name in grown)}
    return {name: rates[name] for name in (*STRATEGIES, "original") if name in rates} | figures


@question(
    13,
    "Does any chain survive once all input sizes are fixed?",
    {"measured": "shape_nodes onnxruntime_left onnxruntime_keeps", "proved": "ours_left"},
)
def survivors(study: Study) -> Figures:
    """The model's shape nodes, and how many are left at the typical sizes: by us, and by onnxruntime's basic
    optimisations under free dimension overrides. `onnxruntime_keeps` names the operators that it leaves.
    """
    constraints = study.shapes.constraints
    sizes = constraints.read(study.finder.typical)
    frame = folding(study.shapes.model, [{name: size for name, size in sizes.items() if name not in constraints.flags}])
    return {
        "shape_nodes": int(frame["nodes"].sum()),
        "ours_left": int((frame["left"] + frame["to_formulas"]).sum()),
        "onnxruntime_left": int(frame["onnxruntime_left"].sum()),
        "onnxruntime_keeps": sorted(frame.loc[frame["onnxruntime_left"] > 0, "op"]),
        "example": study.example([(node.outputs[0], None) for node in data_starts(study)], from_data=True),
    }
