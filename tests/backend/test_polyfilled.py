"""Our emitted modules under the polyfill in real Chromium, against onnxruntime."""

import numpy as np
import onnx
import pytest
from support import assert_close, fixture, fixture_index, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.backend.browser_process import shared_browser

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("browser")]
MODELS = {f"{folder}/{name}": facts for folder in ("models", "zoo") for name, facts in fixture_index(folder).items()}
NO_GRAPH = {
    "zoo/lstm_vad_ts": "still-static",
    "zoo/lstm_vad_ts_q8": "still-static",
    "zoo/qwen_moe_ts": "data-dependent-shape",
    "zoo/yolo_nms_ts": "data-dependent-shape",
}
"""The models with no graph for the proposal, each with what blocks it."""
VALUES = {"zoo/t5_decoder_merged": {"use_cache_branch": np.array([True])}}
ROUNDED = {"zoo/gpt2_cache_fp16": 1e-2, "zoo/mobilenetv2_ts_qdq": 5e-2}
"""Tolerances for the zoo's models that round their activations to float16 or to 8 bits."""


def builds():
    """How often the page has called a module's buildGraph()."""
    return shared_browser().call("buildCount", "polyfilled.js")


@pytest.mark.parametrize("style", ["minimal", "literal"])
@pytest.mark.parametrize("name", MODELS)
def test_every_proposal_graph_is_built_once_and_matches_at_every_size(name, style):
    path, facts = fixture(f"{name}.onnx"), MODELS[name]
    values, proto = VALUES.get(name, {}), onnx.load(path)
    try:
        graph = wl.convert(path, target="proposal", style=style, values=values)
    except wl.ConversionError as error:
        assert name in NO_GRAPH and NO_GRAPH[name] in str(error)
        return
    reference, counts = session(proto, full_bytes=name.endswith("_qop")), set()
    for sizes in facts["valid"]:
        feeds = random_feeds(proto, sizes, facts["int_range"]) | values
        assert_close(
            wl.run(graph, feeds, "polyfill"), reference(feeds), ROUNDED.get(name, facts.get("tolerance", 1e-4))
        )
        counts.add(builds())
    assert len(counts) == 1 < len(facts["valid"])


def test_compare_builds_one_graph_and_takes_an_empty_cache():
    wl.run("tiny_unet", wl.make_feeds("tiny_unet"), "polyfill")
    before = builds()
    sizes = [{"sequence_length": 5, "past_sequence_length": 0}, {"sequence_length": 1, "past_sequence_length": 5}]
    result = wl.compare("tiny_decoder", sizes=sizes, backends="polyfill")
    assert result.ok and result.sizes.nunique() == 2 and builds() == before + 1
    assert all(provider.endswith("under the polyfill") for provider in result.provider)


def test_a_graph_for_todays_webnn_takes_the_route_too():
    graph = wl.convert("tiny_transformer")
    assert wl.compare("tiny_transformer", graph, sizes={"sequence_length": [1, 9]}, backends=["polyfill", "browser"]).ok


def test_a_static_graph_whose_only_output_is_empty():
    model = parse("(float[0, 2] x) => (float y)", "y = Relu(x)")
    feeds = {"x": np.zeros((0, 2), np.float32)}
    assert_close(wl.run(wl.convert(model), feeds, "polyfill"), session(model)(feeds))


def test_the_page_gets_its_own_webnn_back():
    b = wl.Builder()
    wl.run(b.build({"y": b.shape(b.input("x", "float32", ["n"]))}), {"x": np.ones(3, np.float32)}, "polyfill")
    assert "shape" not in shared_browser().call("limits", device="cpu")


def test_it_is_never_timed():
    times = wl.sweep("tiny_transformer", backends="polyfill", progress=False)
    assert len(times) > 0 and times.median_ms.isna().all() and "say nothing about the proposal" in times.to_csv()
    with pytest.raises(wl.BackendError, match="say nothing about the proposal"):
        wl.decode("tiny_decoder", backends="polyfill")
