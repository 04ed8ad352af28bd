"""Helpers for the tests. Expected values come from onnxruntime itself, called directly."""

import functools
import importlib
import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import webnn_lab as wl

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def unavailable(need, detail=""):
    """Skip a test that needs something outside the checkout. In CI it must be there.

    `need` names the thing and how to get it in a few words, since the summary of the run repeats it.
    """
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {need}. {detail}")
    pytest.skip(need, allow_module_level=True)


def needed_module(name):
    """Like pytest.importorskip, but in CI the module must be there."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        unavailable(f"the module {name} (`pip install .[lab,browser]`)", error)


def fixture(relative):
    """The path of a file in tests/fixtures, such as "zoo/bert_ts.onnx". The catalogue's models are in data/models."""
    for folder in (FIXTURES, ROOT / "data"):
        if (folder / relative).exists():
            return folder / relative
    raise FileNotFoundError(f"There is no fixture {relative}")


def fixture_index(folder):
    """What is known of each model in "cases", "models" or "zoo", by its name."""
    return json.loads(fixture(f"{folder}/index.json").read_text("utf-8"))


def fault(name):
    """The ModelProto of a graph in tests/fixtures/faults."""
    return onnx.parser.parse_model(fixture(f"faults/{name}.onnxtxt").read_text("utf-8"))


def shared(relative):
    """The path of a file that may not be stored here, and is kept in a folder beside the checkout."""
    if not (SHARED / relative).exists():
        unavailable("other projects' files in ../shared (tests/fixtures/README.md lists them)", f"No {relative}.")
    return SHARED / relative


def shared_json(relative):
    return json.loads(shared(relative).read_text("utf-8"))


@functools.cache
def hub(repository, file):
    try:
        return wl.load(repository, file)
    except wl.LabError as error:
        unavailable("a model from huggingface.co (go online)", error)


def parse(signature, body, constants="", opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "custom": 1]>'
    model = onnx.parser.parse_model(f"{header} g {signature} {f'<{constants}>' if constants else ''} {{ {body} }}")
    del model.graph.value_info[:]
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return model


def session(model, everything=False, full_bytes=False):
    """onnxruntime on a ModelProto or a path, unoptimised. With `everything`, each tensor is an output.

    Without VNNI its products of `full_bytes` saturate. Its own cure for that is a step of its optimiser.
    """
    proto = (
        onnx.ModelProto.FromString(model.SerializeToString())
        if isinstance(model, onnx.ModelProto)
        else onnx.load(model)
    )
    if everything:
        outputs = {output.name for output in proto.graph.output}
        names = [name for node in proto.graph.node for name in node.output if name and name not in outputs]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if full_bytes:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
    real = ort.InferenceSession(proto.SerializeToString(), options)
    return lambda feeds: dict(zip([output.name for output in real.get_outputs()], real.run(None, feeds)))


def random_feeds(proto, dims, ranges=(-9, 9), seed=0):
    random, feeds = np.random.default_rng(seed), {}
    initializers = {tensor.name for tensor in proto.graph.initializer}
    for value in proto.graph.input:
        if value.name not in initializers:
            shape = [dims[d.dim_param] if d.dim_param else d.dim_value for d in value.type.tensor_type.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            low, high = ranges.get(value.name, (0, 1)) if isinstance(ranges, dict) else ranges
            low, high = (0, 1) if dtype.kind == "b" else (max(low, 0) if dtype.kind == "u" else low, high)
            drawn = random.normal(size=shape) if dtype.kind == "f" else random.integers(low, high + 1, shape)
            feeds[value.name] = np.asarray(drawn).astype(dtype)
    return feeds


def assert_shapes(shapes, dims, real):
    """Both `evaluate` and the formulas themselves give the shapes of these real tensors."""
    evaluated = shapes.evaluate(dims)
    for name, value in real.items():
        assert evaluated[name] == value.shape, (name, dims, shapes[name])
        if shapes[name].shape is not None and not shapes.constraints.outside(shapes.constraints.complete(dims)):
            assert tuple(s if isinstance(s, int) else s.evaluate(dims) for s in shapes[name].shape) == value.shape
        assert shapes[name].dtype == value.dtype, name


def assert_close(ours, expected, tolerance=1e-4):
    """Within a tolerance relative to the largest finite expected value. If all are zero, it is absolute."""
    assert list(ours) == list(expected)
    for name, want in expected.items():
        assert (ours[name].shape, ours[name].dtype) == (want.shape, want.dtype), name
        if want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=0) or 1
            np.testing.assert_allclose(ours[name], want, rtol=0, atol=tolerance * float(scale), err_msg=name)
        else:
            np.testing.assert_array_equal(ours[name], want, err_msg=name)
