"""An input of a rank that onnxruntime's kernel refuses is an error, not an unknown or a guess."""

import numpy as np
import pytest
from support import parse, session

import webnn_lab as wl

IMAGE, FILTER, STEPS, WEIGHTS = (1, 2, 3, 3), (2, 2, 1, 1), (3, 1, 2), (1, 2, 2)
CASES = [
    ("Conv(a, b)", [IMAGE, FILTER], 0, (2,)),
    ("Conv(a, b, c)", [IMAGE, FILTER, (2,)], 2, (1, 2)),
    ("ConvTranspose(a, b)", [IMAGE, FILTER], 1, ()),
    ('com.microsoft.FusedConv<activation="Relu">(a, b)', [IMAGE, FILTER], 0, (1,)),
    ("RNN<hidden_size=2>(a, b, c)", [STEPS, WEIGHTS, WEIGHTS], 1, (2, 2)),
    ("RNN<hidden_size=2>(a, b, c)", [STEPS, WEIGHTS, WEIGHTS], 2, (1, 2, 2, 1)),
    ("InstanceNormalization(a, b, c)", [IMAGE, (2,), (2,)], 0, (1, 2)),
    ("GridSample(a, b)", [IMAGE, (1, 3, 3, 2)], 1, (1, 3, 2)),
    ("Trilu(a)", [(3, 3)], 0, (3,)),
    ("EyeLike(a)", [(3, 3)], 0, (1, 3, 3)),
    ("SpaceToDepth<blocksize=1>(a)", [IMAGE], 0, (2, 3, 3)),
    ("com.microsoft.SkipLayerNormalization(a, b, c)", [STEPS, STEPS, (2,)], 2, ()),
    ("com.microsoft.MultiHeadAttention<num_heads=1>(a, b, c)", [STEPS, STEPS, STEPS], 0, (2,)),
]


@pytest.mark.parametrize(("node", "shapes", "index", "wrong"), CASES)
def test_a_rank_that_the_kernel_refuses(node, shapes, index, wrong):
    def model(types):
        inputs = ", ".join(f"{type_} {name}" for name, type_ in zip("abc", types))
        return parse(f"({inputs}) => (float[] y)", f"y = {node}")

    def declared(shapes):
        return model([f"float{list(shape)}" if shape else "float" for shape in shapes])

    def feeds(shapes):
        return {name: np.ones(shape, np.float32) for name, shape in zip("abc", shapes)}

    real = session(model(["float[]"] * len(shapes)))  # without ranks, so that the kernel judges and not the loader
    assert wl.infer(declared(shapes))["y"].shape == real(feeds(shapes))["y"].shape
    changed = [*shapes[:index], wrong, *shapes[index + 1 :]]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        real(feeds(changed))
    with pytest.raises(wl.ShapeError, match=r"the rank of \[.*\] must be"):
        wl.infer(declared(changed))


def test_a_branch_may_give_a_rank_that_a_later_node_refuses():
    body = """
        t = If(flag) <then_branch = flat() => (float[] f) { f = Reshape(x, all) },
                      else_branch = kept() => (float[] k) { k = Identity(x) }>
        y = com.microsoft.FusedConv<activation="Relu">(t, w)
    """
    constants = "int64[1] all = {-1}, float[1, 2, 1, 1] w = {1, 2}"
    model = parse("(bool flag, float[1, 2, n, 3] x) => (float[] y)", body, constants)
    shapes, real, x = wl.infer(model), session(model), np.ones(IMAGE, np.float32)
    assert shapes.evaluate({"n": 3, "flag": 0})["y"] == real({"flag": np.array(False), "x": x})["y"].shape
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        real({"flag": np.array(True), "x": x})
    with pytest.raises(wl.ShapeError, match=r"the rank of \[18\] must be at least 3"):
        shapes.evaluate({"n": 3, "flag": 1})


def test_a_crop_needs_a_size_for_each_axis():
    model = parse("(float[4, 4] x) => (float[] y)", "y = CenterCropPad(x, size)", "int64[1] size = {2}")
    with pytest.raises(wl.ShapeError, match="each axis needs one size"):
        wl.infer(model)
