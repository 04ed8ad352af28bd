"""`partition_cost`: a model cut at its shape operators, timed beside the same model whole."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np
import onnx
import pandas as pd

from webnn_lab.analysis.opening import identity
from webnn_lab.backend.feeds import make_feeds
from webnn_lab.backend.latency import summarise
from webnn_lab.backend.native import NativeSession
from webnn_lab.backend.parity import difference
from webnn_lab.backend.results import stamp
from webnn_lab.backend.running import is_browser
from webnn_lab.backend.session import Timing
from webnn_lab.base.errors import BackendError, at_least
from webnn_lab.evidence.folding import shape_nodes
from webnn_lab.evidence.partitions import alternating
from webnn_lab.inference.inputs import dims_dict
from webnn_lab.inference.resolve import ModelLike, shapes_around, typical_sizes
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPE_CODES, Node
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.weights import Array


def _piece(shapes: Shapes, nodes: list[Node], wanted: set[str]) -> Model:
    """Some nodes as a model of their own, with the constants that they read."""
    model = shapes.model
    made = [name for node in nodes for name in node.outputs if name]
    read = [name for name in dict.fromkeys(n for node in nodes for n in node.reads()) if name and name not in made]
    proto = onnx.ModelProto(ir_version=max(model.skeleton.ir_version, 4), opset_import=model.skeleton.opset_import)
    proto.functions.extend(model.skeleton.functions)
    for name in read:
        producer, sizes = shapes.producers.get(name), shapes[name].shape
        if name in model.body.initializers:
            proto.graph.initializer.append(model.body.initializers[name])
        elif producer is not None and producer.op == "Constant":
            proto.graph.node.append(producer.proto)
        else:
            named = [size if isinstance(size, int) else str(size) for size in sizes or ()]
            dtype = DTYPE_CODES[shapes.tensors[name].dtype or ""]
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, None if sizes is None else named))
    proto.graph.node.extend(node.proto for node in nodes)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in [n for n in made if n in wanted] or made[-1:])
    return Model(proto, model.name, model.path, model.regions)


def partition_cost(
    model: ModelLike, dims: Mapping[str, int] | None = None, *, backend: str = "cpu", repeats: int = 15, warmup: int = 3
) -> pd.DataFrame:
    """Latency of a model whole, and cut into the fewest partitions that keep its shape operators on the CPU.

    The other partitions run on `backend`, a provider of onnxruntime. Both times include the copies to and from the
    host, since those are what cutting costs on a GPU. The two take turns.
    """
    if is_browser(backend):
        raise BackendError("partition_cost runs ONNX partitions, so it needs one of onnxruntime's providers.")
    at_least(1, repeats=repeats)
    at_least(0, warmup=warmup)
    shapes = shapes_around(model, dims_dict(dims))
    sizes = shapes.constraints.example(dims_dict(dims) or typical_sizes(model, shapes))
    whole, on_cpu, feeds = shapes.model, set(shape_nodes(shapes)), make_feeds(shapes, sizes)
    parts = alternating({node: node not in on_cpu for node in whole.body.nodes if node.op != "Constant"})
    cut = []
    for index, (on_backend, nodes) in enumerate(parts):
        wanted = {
            *whole.outputs,
            *[name for later in parts[index + 1 :] for node in later.nodes for name in node.reads()],
        }
        cut.append((_piece(shapes, nodes, wanted), backend if on_backend else "cpu"))
    timings: dict[str, list[Timing]] = {"whole": [], "cut": []}
    results: dict[str, dict[str, Array]] = {}
    with contextlib.ExitStack() as stack:
        plans = {
            variant: [(piece, stack.enter_context(NativeSession(piece, place))) for piece, place in pieces]
            for variant, pieces in (("whole", [(whole, backend)]), ("cut", cut))
        }
        for _ in range(warmup + repeats):
            for variant, plan in plans.items():
                results[variant] = known = dict(feeds)
                for piece, session in plan:
                    known.update(session.run({name: known[name] for name in piece.inputs}))
                timings[variant].append(Timing(sum(session.run_seconds for _, session in plan), None))
    computed = [name for name in whole.outputs if name in results["cut"]]
    errors = [difference(results["cut"][name], results["whole"][name], 1).relative_error for name in computed]
    rows = [
        {"variant": variant, "partitions": len(plan), **summarise(timings[variant][warmup:])}
        | {"relative_error": np.max(errors) if variant == "cut" else 0.0, "backend": backend}
        | plans["whole"][0][1].placement._asdict()
        for variant, plan in plans.items()
    ]
    frame = pd.DataFrame(rows).drop(columns="transfer_ms").assign(**identity(shapes), sizes=sizes_text(sizes))
    stamp(frame, whole, sizes=sizes, warmup=warmup, tf32=False)
    return frame
