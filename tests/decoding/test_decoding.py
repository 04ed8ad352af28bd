import numpy as np
import onnx
import pytest
from support import fixture, session

import webnn_lab as wl
from webnn_lab.backend.browser import BrowserSession, serve
from webnn_lab.backend.browser_process import shared_browser


def test_every_strategy_gives_the_tokens_of_a_run_without_a_cache(backend):
    model, tokens = wl.load("tiny_decoder"), [5, 9, 77]
    real, feeds = session(model.to_proto()), wl.make_feeds(model, {"batch_size": 1, "past_sequence_length": 0})
    for _ in range(8):
        row = np.array([tokens])
        whole = {"input_ids": row, "attention_mask": np.ones_like(row), "position_ids": np.arange(len(tokens))[None]}
        tokens.append(int(real(feeds | whole)["logits"][0, -1].argmax()))
    frame = wl.decode(model, tokens[:3], 8, backends=backend, bucket=4, maximum=20, repeats=1).set_index("strategy")
    assert frame.tokens.tolist() == [tokens[3:]] * len(frame) and frame.same_tokens.all()
    # The cache has 3 to 9 rows, so the buckets are 4, 8 and 12; and the prompt has a build of its own.
    builds = {"original": 1, "rebuild": 8, "buckets": 4, "fixed": 2} | ({"dynamic": 1} if backend == "cpu" else {})
    assert frame.builds.to_dict() == builds
    assert (
        frame.padded_work["fixed"] == pytest.approx(1 - (9 + 49) / (9 + 7 * 21)) and frame.padded_work["rebuild"] == 0
    )


@pytest.mark.parametrize("name", ["llama_torchscript", "llama_gqa_int4"])
def test_strategies_agree_on_exported_decoders(name, backend):
    """At its accuracy level, MatMulNBits may round its activations, but need not. The original runs without."""
    model = onnx.load(fixture(f"models/{name}.onnx"))
    for attribute in [attribute for node in model.graph.node for attribute in node.attribute]:
        if attribute.name == "accuracy_level":
            attribute.i = 0
    options = {"backends": backend, "bucket": 4, "maximum": 16, "repeats": 1}
    frame = wl.decode(model, 5, 6, **options)
    assert frame.same_tokens.all() and len({tuple(tokens) for tokens in frame.tokens}) == 1
    as_exported = wl.decode(fixture(f"models/{name}.onnx"), 5, 6, **options)
    assert as_exported.tokens[1:].tolist() == frame.tokens[1:].tolist()


def test_an_encoder_is_refused():
    with pytest.raises(wl.LabError, match="not a decoder"):
        wl.decode("tiny_transformer")


def test_a_cut_model_computes_the_same():
    whole, cut = wl.partition_cost("tiny_transformer", repeats=2).itertuples()
    assert whole.partitions == 1 and cut.partitions > 4 and cut.relative_error < 1e-5


def test_a_second_shape_does_not_fetch_the_weights_again(browser):
    graph, page = wl.convert("tiny_transformer"), shared_browser()
    BrowserSession(graph, {"batch_size": 1, "sequence_length": 2}).close()
    (page.folder / f"{serve(page, graph)}.weights").unlink()
    assert wl.compare("tiny_transformer", graph, backends=browser).ok
