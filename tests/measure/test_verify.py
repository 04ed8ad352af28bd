import subprocess
import sys

import pytest
from support import fixture, parse, shared

import webnn_lab as wl

CAPPED = """
import resource, sys
import webnn_lab as wl
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
frame = wl.infer(sys.argv[1]).verify()
assert frame.agrees.all() and frame.runs.any()
print(frame.to_csv())
"""


def verify_in_4_gib(path):
    if sys.platform != "linux":
        pytest.skip("Linux, which enforces a memory limit")
    return subprocess.run([sys.executable, "-c", CAPPED, path], check=True, capture_output=True, text=True).stdout


def test_sizes_past_a_huge_limit_are_skipped_and_it_says_so():
    lines = verify_in_4_gib(fixture("faults/verify_past_huge_limit.onnxtxt")).splitlines()
    assert ["Skipped: the feeds would have 8,000,000,008" in line for line in lines if "1000000001" in line] == [True]


def test_given_sizes_keep_to_the_cap_too():
    frame = wl.infer(parse("(float[n] x) => (float[] y)", "y = Relu(x)")).verify([{"n": 3}, {"n": 2**27}])
    assert frame.runs.isna().tolist() == frame.agrees.isna().tolist() == [False, True] and frame.accepted.all()


def test_small_feeds_that_make_a_huge_tensor_are_skipped():
    model = parse("(float[n,1] x) => (float[] y)", "t = Transpose(x) y = Add(x, t)")
    frame = wl.infer(model, {"n": wl.Bounds(max=20_000)}).verify()
    assert [row.sizes for row in frame.itertuples() if "Skipped" in row.note] == [{"n": 20_000}, {"n": 20_001}]


def test_sizes_are_found_for_a_limit_that_data_hides():
    """The shape of the reshape is data to the pass, so no constraint says that n must be 64."""
    body = "z = Mul(k, zero) w = Add(z, side) y = Reshape(x, w)"
    model = parse("(float[n] x, int64[2] k) => (float[] y)", body, "int64 zero = {0}, int64[2] side = {8, 8}")
    frame = wl.infer(model).verify()
    assert {"n": 64} in list(frame.sizes[frame.runs])


@pytest.mark.long
@pytest.mark.parametrize("name", ["magika_standard_v3_3", "silero_vad", "yunet_s_dynamic"])
def test_real_models_run_and_agree(name):
    assert verify_in_4_gib(shared(f"real/{name}.onnx"))


@pytest.mark.parametrize("node", ["InstanceNormalization(t, one, one)", "GRU<hidden_size=1>(u, w, w)"])
def test_sizes_at_which_onnxruntime_may_crash_are_skipped(node):
    constants = "int64[1] two = {2}, int64[1] far = {99}, float[1] one = {1}, float[1, 3, 1] w = {1, 2, 3}"
    model = parse(
        "(float[1, 1, n] x) => (float[] y)", f"t = Slice(x, two, far, two) u = Transpose(t) y = {node}", constants
    )
    table = wl.infer(model).verify()
    (skipped,) = table[table.runs.isna()].itertuples()
    assert (skipped.sizes, skipped.accepted, "may crash" in skipped.note) == ({"n": 2}, False, True)
    assert table.agrees.all()


def test_a_model_whose_least_size_is_huge_has_only_skipped_rows():
    table = wl.infer(
        parse("(float[N] x) => (float[] y)", "y = Reshape(x, s)", "int64[2] s = {1000000000, -1}")
    ).verify()
    assert len(table) and table.note.str.contains("memory cap").all()
