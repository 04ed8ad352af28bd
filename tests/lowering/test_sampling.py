"""Reading images at computed positions, against onnxruntime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_close, fault, parse, random_feeds

import webnn_lab as wl
from lowering.agreement import assert_agrees

SIZES = [{"N": 1, "H": 1, "W": 2, "Q": 1}, {"N": 2, "H": 5, "W": 4, "Q": 9}]


def far_and_on_borders(feeds):
    """Half of the points lie on quarters, where rounding and mirrors have their ties. Some are several images away."""
    grid = feeds["grid"] * 1.5
    grid[:, ::2] = np.round(grid[:, ::2] * 4) / 4
    return feeds | {"grid": grid}


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode, padding, corners, backend):
    node = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, grid)'
    model = parse("(float[N, 3, H, W] x, float[N, Q, 4, 2] grid) => (y)", node)
    assert_agrees(model, backend, SIZES, feeds=far_and_on_borders)


@pytest.mark.parametrize(("mode", "padding"), [("linear", "zeros"), ("linear", "reflection"), ("nearest", "border")])
def test_volumes(mode, padding, backend):
    node = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}">(x, grid)'
    model = parse("(float[N, 2, 3, H, W] x, float[N, Q, 2, 2, 3] grid) => (y)", node)
    assert_agrees(model, backend, SIZES, feeds=far_and_on_borders)


def test_the_names_of_opset_16(backend):
    assert_agrees(fault("grid_sample"), backend, SIZES)


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[3, 4, 3, 3] w, float[N, 18, H, W] o", "<pads = [1, 1, 1, 1]>(x, w, o)"),
        (
            "float[6, 2, 2, 1] w, float[N, 8, H, W] o, float[6] b, float[N, 4, H, W] m",
            "<group = 2, offset_group = 2, dilations = [2, 1], pads = [2, 0, 0, 0]>(x, w, o, b, m)",
        ),
    ],
)
def test_deformable_convolution(inputs, node, backend):
    assert_agrees(parse(f"(float[N, 4, H, W] x, {inputs}) => (y)", f"y = DeformConv{node}", opset=22), backend, SIZES)


@pytest.mark.parametrize(
    "options", ["", "<strides = [2, 1], pads = [1, 0, 0, 2]>", "<dilations = [2, 1], strides = [1, 3]>"]
)
def test_columns_are_summed_into_an_image(options, backend):
    body = f"""blocks = Conv{options}(x, w) columns = Reshape(blocks, flat)
        image = Shape<start = 2>(x) y = Col2Im{options}(columns, image, block)"""
    constants = "int64[3] flat = {0, 0, -1}, int64[2] block = {2, 3}"
    model = parse("(float[N, 1, H, W] x, float[12, 1, 2, 3] w) => (y)", body, constants)
    assert_agrees(model, backend, [{"N": 1, "H": 3, "W": 3}, {"N": 2, "H": 6, "W": 8}])


@pytest.mark.parametrize("options", ["", "<axis = -1>"])
def test_compress_by_a_constant(options, backend):
    model = parse("(float[N, 4] x) => (y)", f"y = Compress{options}(x, keep)", "bool[3] keep = {1, 0, 1}")
    assert_agrees(model, backend, [{"N": 2}])


def test_a_constant_grid_puts_no_formula_for_each_position_into_the_graph(backend):
    body = 'y = GridSample<mode = "cubic", padding_mode = "reflection", align_corners = 1>(x, grid)'
    model = parse("(float[1, 2, H, W] x) => (float[] y)", body, "float[1, 1, 2, 2] grid = {0.25, -0.5, 1.5, 0.75}", 21)
    assert len(wl.convert(model).constraints.assumptions) <= 4
    assert_agrees(model, backend, [{"H": 3, "W": 5}, {"H": 8, "W": 2}])


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize(("image", "matrix"), [("H, W", "2, 3"), ("Q, H, W", "3, 4")])
def test_an_affine_grid_takes_a_batch_of_one(image, matrix, corners, backend):
    body = f"size = Shape(x) y = AffineGrid<align_corners = {corners}>(theta, size)"
    assert_agrees(parse(f"(float[N, 1, {image}] x, float[N, {matrix}] theta) => (y)", body, opset=20), backend, SIZES)


def test_an_unpooled_shape_needs_room_for_its_windows():
    window = "<kernel_shape = [2], strides = [2]>"
    body = f"p, at = MaxPool{window}(x) size = Shape(x) y = MaxUnpool{window}(p, at, size)"
    shapes = wl.infer(parse("(float[2, 4, n] x) => (y)", body))
    assert shapes.evaluate({"n": 3})["y"] == (2, 4, 3)
    with pytest.raises(wl.ShapeError, match="room for all the windows"):
        shapes.evaluate({"n": 1})


CROP = 'coordinate_transformation_mode = "tf_crop_and_resize"'


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("options", "given"),
    [(CROP, "roi, , sizes"), (CROP, "roi, wider"), (CROP, "roi, both"), ("antialias = 0", ", both")],
)
def test_resize_keeps_what_onnxruntime_keeps(options, given, mode, backend):
    """That is an axis whose scale is 1, and a tensor whose shape does not change."""
    constants = "float[4] roi = {0.21, 0.1, 0.83, 0.9}, int64[2] sizes = {4, 3}, "
    constants += "float[2] wider = {1, 2}, float[2] both = {1.2, 1.3}"
    model = parse("(float[H, W] x) => (y)", f'y = Resize<mode = "{mode}", {options}>(x, {given})', constants)
    assert_agrees(model, backend, [{"H": 4, "W": 3}, {"H": 4, "W": 5}, {"H": 6, "W": 3}])


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("mapping", ["asymmetric", "half_pixel"])
def test_a_position_within_rounding_of_halfway_is_a_tie_as_on_onnxruntime(mapping, rounding, backend):
    """These sizes put positions just inside and just outside its margin, on either side."""
    options = f'coordinate_transformation_mode = "{mapping}", nearest_mode = "{rounding}"'
    model = parse("(float[n] x, float[m] like) => (y)", f"s = Shape(like) y = Resize<{options}>(x, , , s)")
    pairs = [(7, 4), (20, 6), (35, 18), (87, 54), (49, 54), (38, 41), (72, 84), (28, 62)]
    assert_agrees(model, backend, [{"n": n, "m": m} for n, m in pairs])


def test_a_crop_beyond_an_image_with_channels_last_follows_the_standard(backend):
    """onnxruntime extrapolates as if the channels came first."""
    body = f'y = Resize<mode = "cubic", extrapolation_value = 9.0, {CROP}>(x, roi, , sizes)'
    constants = "float[8] roi = {0, 0, 0.21, 0, 1, 1.2, 0.83, 1}, int64[4] sizes = {1, 4, 6, 3}"
    model = parse("(float[1, 3, 3, 3] x) => (float[] y)", body, constants)
    feeds = random_feeds(model, {})
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert_close(wl.run(wl.convert(model), feeds, backend), {"y": expected})


def test_symmetric_positions_say_that_a_tie_may_go_the_other_way(backend):
    body = 'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, , scales)'
    model = parse("(float[H, W] x) => (y)", body, "float[2] scales = {2, 1.5}")
    rows = wl.convert(model).mismatches.query("result == 'conditional' and kind == 'resize-coordinates'")
    assert "tie" in rows.webnn.item()
    assert_agrees(model, backend, [{"H": 3, "W": 4}])


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ('mode = "cubic"', "1, 1.3, 4, 1"),
        ('mode = "linear", antialias = 1', "1, 1, 1.3, 0.6"),
        (f'mode = "cubic", antialias = 1, {CROP}', "1, 1, 1.3, 2"),
    ],
)
@pytest.mark.parametrize("end", [0.83, 1.2])
def test_a_filtering_resize_keeps_an_axis_whose_size_stays(options, scales, end, backend):
    constants = f"float[8] roi = {{0, 0, 0.21, 0.1, 1, 1, {end}, 0.9}}, float[4] scales = {{{scales}}}"
    model = parse("(float[2, n, n, 5] x) => (y)", f"y = Resize<{options}>(x, roi, scales)", constants)
    assert_agrees(model, backend, [{"n": 5}, {"n": 2}])
