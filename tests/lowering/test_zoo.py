"""Tiny exports of the architectures that the web runs convert with open sizes, and match onnxruntime."""

import functools

import numpy as np
import onnx
import pytest
from support import fixture, fixture_index, random_feeds, session

import webnn_lab as wl

pytestmark = pytest.mark.long
ZOO = fixture_index("zoo")
NEED_A_SPLIT = {"qwen_moe_ts", "yolo_nms_ts"}
TOLERANCES = {
    "gpt2_cache_fp16": 4e-3,  # four units in float16's last place
    "lstm_vad_ts_q8": 1 / 127,  # a step of the state that onnxruntime rounds
}
SUBJECTS = [(name, None) for name in sorted(ZOO.keys() - NEED_A_SPLIT - {"t5_decoder_merged"})]
SUBJECTS += [("t5_decoder_merged", False), ("t5_decoder_merged", True)]


def pinned(branch):
    return {} if branch is None else {"use_cache_branch": np.array([branch])}


@functools.cache
def converted(name, branch):
    return wl.convert(fixture(f"zoo/{name}.onnx"), values=pinned(branch))


@pytest.mark.parametrize(("name", "branch"), SUBJECTS)
def test_one_graph_serves_all_sizes(name, branch, backend):
    """Each error is relative to the output's largest value, since random weights can make that tiny."""
    model, graph, sizes = onnx.load(fixture(f"zoo/{name}.onnx")), converted(name, branch), ZOO[name]["valid"]
    reference = session(model, full_bytes=name.endswith("_qop"))
    for dims in sizes if backend == "cpu" else sizes[-1:]:  # a browser builds each shape anew
        feeds = random_feeds(model, dims, ZOO[name]["int_range"]) | pinned(branch)
        ours, expected = wl.run(graph, feeds, backend), reference(feeds)
        assert list(ours) == list(expected)
        for output, want in expected.items():
            allowed = TOLERANCES.get(name, 1e-4) * float(np.abs(want).max(initial=0)) if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(ours[output], want, rtol=0, atol=allowed, err_msg=output, strict=True)


@pytest.mark.parametrize("name", sorted(NEED_A_SPLIT))
def test_the_others_point_to_split(name):
    with pytest.raises(wl.ConversionError, match=r"wl\.split\(model\)") as caught:
        wl.convert(fixture(f"zoo/{name}.onnx"))
    assert set(caught.value.blockers.op) <= {"NonZero", "NonMaxSuppression"}
