"""Shape inference beside onnxruntime's symbolic_shape_infer and onnx-shape-inference, in one process.

Each tool starts from a ModelProto. A tensor counts if onnxruntime gives it different shapes at two sets of sizes.
It is resolved if its shape is a formula in the input names, and wrong if that formula gives another shape.
"""

import contextlib
import logging
import sys
import time

import onnx
import onnx_ir
import onnx_shape_inference
from common import MINILM, MODELS, print_environment, race
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import webnn_lab as wl
from webnn_lab.backend.native import NativeSession
from webnn_lab.models.model import declared_shape
from webnn_lab.symbolic.parse import parse_size
from webnn_lab.symbolic.walk import Evaluator

TOOLS = {
    "webnn-lab": wl.infer,
    "onnxruntime": lambda proto: SymbolicShapeInference.infer_shapes(proto, auto_merge=True),
    "onnx-shape-inference": lambda proto: onnx_shape_inference.infer_symbolic_shapes(onnx_ir.from_proto(proto)),
}
TIMED = ["llama30_torchscript", "llama_torchscript", "MiniLM"]


def load(name):
    proto = wl.load(MINILM if name == "MiniLM" else MODELS[name]).to_proto()
    del proto.graph.value_info[:]  # so that no tool is handed the exporter's answers
    return proto


def formulas(result):
    if isinstance(result, wl.Shapes):
        return {name: info.shape for name, info in result.items()}
    graph = (result if isinstance(result, onnx.ModelProto) else onnx_ir.to_proto(result)).graph
    found = {}
    for value in [*graph.value_info, *graph.output]:
        with contextlib.suppress(wl.FormatError, TypeError):
            found[value.name] = [parse_size(s) if isinstance(s, str) else s for s in declared_shape(value.type)]
    return found


def score(proto):
    shapes = wl.infer(proto)
    small = shapes.constraints.example()
    free = [name for name in small if name not in shapes.constraints.followers]
    points = [shapes.constraints.nearest({name: small[name] * k + 1 for name in free}) for k in (3, 7)]
    session = NativeSession(shapes.model, expose=list(shapes.producers), optimize=False)
    real = [{name: x.shape for name, x in session.run(wl.make_feeds(shapes, dims)).items()} for dims in points]
    dynamic = [name for name in real[0] if real[0][name] != real[1][name]]
    scores = {}
    for tool, function in TOOLS.items():
        try:
            found = formulas(function(proto))
        except Exception as error:  # a peer that gives up resolves nothing
            scores[tool] = f"failed ({type(error).__name__})"
            continue
        values = {
            n: [tuple(map(Evaluator(dims), found[n])) for dims in points] for n in dynamic if found.get(n) is not None
        }
        resolved = [name for name, at in values.items() if None not in at[0]]
        scores[tool] = f"{len(resolved)} ({sum(values[name] != [r[name] for r in real] for name in resolved)} wrong)"
    return len(dynamic), scores


def stacked(proto, times):
    """Copies of a graph side by side, with the same names for their sizes, as the layers of one model have."""
    big = onnx.ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import)
    for index in range(times):
        graph = onnx.compose.add_prefix_graph(proto.graph, f"c{index}_")
        big.graph.MergeFrom(graph)
    return big


def main():
    logging.disable(logging.WARNING)
    print_environment()
    for name in TIMED:
        proto = load(name)
        seconds = race({tool: lambda f=f, p=proto: f(p) for tool, f in TOOLS.items()}, 7)
        ours = seconds.pop("webnn-lab")
        peers = ", ".join(f"{tool} {1e3 * s:.0f} ms" for tool, s in seconds.items())
        print(f"{name}: webnn-lab {1e3 * ours:.1f} ms, {peers}: {min(seconds.values()) / ours:.1f} times faster")
    one, ten = load("llama30_torchscript"), stacked(load("llama30_torchscript"), 10)
    seconds = race({"one": lambda: wl.infer(one), "ten": lambda: wl.infer(ten)}, 5)
    print(f"ten times the layers: {seconds['ten'] / seconds['one']:.1f} times the time")
    shapes, times = wl.infer(one), []
    for n in range(1, 22):
        start = time.perf_counter()
        shapes.evaluate({"batch": 2, "seq": n, "past": 3 * n, "total": 4 * n})
        times.append(1e3 * (time.perf_counter() - start))
    print(f"evaluate on llama30 at new sizes: first {times[0]:.1f} ms, then a median of {sorted(times)[10]:.1f} ms")
    for name in [] if "--times-only" in sys.argv else ["MiniLM", *sorted(MODELS)]:
        count, scores = score(load(name))
        print(f"| {name} | {count} | {' | '.join(scores.values())} |", flush=True)


if __name__ == "__main__":
    main()
