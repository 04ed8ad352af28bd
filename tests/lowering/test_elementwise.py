"""Element-wise operators and types that WebNN lacks, against onnxruntime."""

import numpy as np
import pytest
from support import fault, parse, session

import webnn_lab as wl
from lowering.agreement import assert_agrees


def test_image_scaler(backend):
    assert_agrees(fault("image_scaler"), backend, [{"N": 1, "H": 5, "W": 4}, {"N": 2, "H": 3, "W": 3}])


def test_a_detour_through_doubles_is_approximate(backend):
    assert_agrees(fault("double_detour"), backend, [{"N": 2}], 1e-6)
    rows = wl.mismatches(fault("double_detour"))
    assert set(rows[rows.kind == "missing-type"].result) == {"approximate"}


def test_a_detour_may_end_in_doubles(backend):
    model = parse("(float[N] x) => (double[] y)", "d = Cast<to = 11>(x) y = Mul(d, d)")
    assert_agrees(model, backend, [{"N": 3}], 1e-6)


def test_an_input_of_doubles_is_the_one_blocker():
    with pytest.raises(wl.ConversionError, match="float64") as caught:
        wl.convert(parse("(double[N] x) => (y)", "a = Abs(x) y = Mul(a, x)"))
    assert list(caught.value.blockers.node) == ["x"]


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_shifts_by_every_count(dtype, direction, backend):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.min + 1, limits.max, 0, 1, limits.max // 3, limits.min // 5], dtype)
    counts = np.array([*range(35), limits.min, limits.max], dtype)[:, None]
    model = parse(f"({dtype}[N] x, {dtype}[M, 1] n) => (y)", f'y = BitShift<direction = "{direction}">(x, n)', opset=28)
    assert_agrees(model, backend, [{"N": 7, "M": 37}], feeds=lambda _: {"x": x, "n": counts}, targets=["spec"])


def test_an_input_of_doubles_may_lend_its_shape(backend):
    model = parse("(double[N] x, float[1] z) => (y)", "s = Shape(x) y = Expand(z, s)")
    assert_agrees(model, backend, [{"N": 3}], targets=["spec"])


@pytest.mark.parametrize("op", ["Sinh", "Cosh"])
def test_a_hyperbolic_function_is_finite_a_little_beyond_exp(op, backend):
    x = np.float32([-89.3, -88.8, -20, -1, -0.99, -1e-20, 0, 0.3, 1.01, 88.5, 89.3])
    graph = wl.convert(parse("(float[N] x) => (y)", f"y = {op}(x)"))
    expected = getattr(np, op.lower())(x.astype(float))
    np.testing.assert_allclose(wl.run(graph, {"x": x}, backend)["y"], expected, rtol=8e-6)  # twice exp's 32 ULP


@pytest.mark.parametrize("bounds", ["", ", one", ", , one", ", infinity"])
def test_a_clip_of_constants_has_its_default_bounds(bounds):
    constants = "float[3] c = {-inf, 0.5, inf}, float one = {1}, float infinity = {inf}"
    model = parse("(float[3] x) => (y)", f"k = Clip(c{bounds}) y = Mul(k, x)", constants)
    feeds = {"x": np.full(3, 0.5, np.float32)}
    np.testing.assert_array_equal(wl.run(wl.convert(model), feeds)["y"], session(model)(feeds)["y"])


def test_a_slope_of_zero_keeps_the_sign_on_cpu():
    model = parse("(float[2] x) => (y)", "p = PRelu(x, slope) y = Reciprocal(p)", "float[1] slope = {0}")
    feeds = {"x": np.float32([-2, 2])}
    np.testing.assert_array_equal(wl.run(wl.convert(model), feeds)["y"], session(model)(feeds)["y"])


@pytest.mark.parametrize(("reduction", "x", "u", "y"), [("add", -60000, 60000, 60000), ("mul", 2**-10, 1024, 1024)])
def test_scattered_halves_may_overflow_among_themselves(reduction, x, u, y, backend):
    """onnxruntime has no kernel for these."""
    body = f'y = ScatterElements<reduction = "{reduction}">(x, i, u)'
    graph = wl.convert(parse("(float16[1] x, float16[2] u) => (y)", body, "int64[2] i = {0, 0}"))
    assert wl.run(graph, {"x": np.float16([x]), "u": np.float16([u, u])}, backend)["y"].tolist() == [y]


@pytest.mark.parametrize("copies", [1, 500])
def test_a_constant_to_the_power_of_a_half_is_no_square_root(copies):
    values = ", ".join(["-inf, -0.0, 4"] * copies)
    constants = f"float[{3 * copies}] c = {{{values}}}, float half = {{0.5}}"
    model = parse("(float[1] x) => (y)", "p = Pow(c, half) y = Div(x, p)", constants)
    feeds = {"x": np.ones(1, np.float32)}
    np.testing.assert_array_equal(wl.run(wl.convert(model), feeds)["y"], session(model)(feeds)["y"])


def test_the_remainder_of_a_large_float(backend):
    assert wl.run(wl.convert(fault("float_mod_large")), {"x": np.float32([1e9])}, backend)["y"].tolist() == [1]


@pytest.mark.parametrize("limits", ["chromium", "coreml"])
@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_float_remainder_is_exact_unless_its_quotient_overflows(dtype, fmod, limits, backend):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    edges = np.array([0, np.inf, -np.inf, np.nan, info.max, info.tiny, 1, -1, 0.1, 3, 1 + info.eps], dtype)
    drawn = random.integers(0, 256, (2, 20_000 * info.bits // 8), np.uint8).view(dtype)
    x, y = np.concatenate([drawn, np.reshape(np.meshgrid(edges, edges), (2, -1))], 1)
    name = "float" if dtype == "float32" else dtype
    model = parse(f"({name}[N] x, {name}[N] z) => (y)", f"y = Mod<fmod={fmod}>(x, z)", opset=28)
    ours = wl.run(wl.convert(model, limits=limits), {"x": x, "z": y}, backend)["y"]
    with np.errstate(all="ignore"):
        right, overflows = (np.fmod if fmod else np.mod)(x, y), np.isinf(x.astype("float32") / y)
        # A back end may flush subnormal numbers.
        normal = ~np.any([(v != 0) & (abs(v) < info.tiny) for v in (x, y, np.fmod(x, y), right)], 0)
    np.testing.assert_array_equal(ours[normal], np.where(overflows & np.isnan(ours), np.nan, right)[normal])
