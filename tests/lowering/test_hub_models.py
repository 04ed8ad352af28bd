"""Real models from the Hub."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import MINILM, assert_close, assert_shapes, hub, session

import webnn_lab as wl

pytestmark = pytest.mark.long
WHISPER, KOKORO = "Xenova/whisper-tiny", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
QUANTISED = pytest.mark.parametrize("suffix", ["", "_quantized"])


def tokens(batch, length):
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, (length + 1) // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def agree(ours, expected, quantised):
    """Rounding activations to 8 bits turns a last-bit difference into a whole step, which later layers spread."""
    assert_close(ours, expected, 0.25 if quantised else 1e-4)
    for name, want in expected.items():
        assert np.vdot(ours[name], want) >= 0.99 * np.linalg.norm(ours[name]) * np.linalg.norm(want), name
        assert np.linalg.norm(ours[name]) == pytest.approx(np.linalg.norm(want), rel=0.05), name


@QUANTISED
def test_minilm_shapes(suffix):
    model = hub(MINILM[0], f"onnx/model{suffix}.onnx")
    shapes, real = wl.infer(model), session(model.path, everything=True)
    assert {info.kind for info in shapes.values()} == {"static", "symbolic"}
    for batch, length in [(1, 1), (3, 37), (1, 512)]:
        assert_shapes(shapes, {"batch_size": batch, "sequence_length": length}, real(tokens(batch, length)))
    assert [(str(c.condition), c.node) for c in shapes.constraints] == [("sequence_length <= 512", "/embeddings/Add_1")]
    with pytest.raises(wl.ShapeError, match=r"(?s)513.*/embeddings/Add_1.*sequence_length <= 512"):
        shapes.evaluate({"batch_size": 1, "sequence_length": 513})


@QUANTISED
def test_minilm_saved_and_read_back(suffix, backend, tmp_path):
    model = hub(MINILM[0], f"onnx/model{suffix}.onnx")
    graph, real = wl.read_graph(wl.convert(model).save(tmp_path / "m.webnn")), session(model.path)
    assert (graph.operators["layerNormalization"], graph.operators["gelu"]) == (13, 6)
    assert not {"shape", "constant", "concat"} & graph.operators.keys()
    assert (tmp_path / "m.weights").stat().st_size < 1.02 * model.path.stat().st_size
    for feeds in (tokens(1, 8), tokens(3, 37)):
        ours, expected = wl.run(graph, feeds, backend), real(feeds)
        agree(ours, expected, suffix)
        assert suffix or np.abs(ours["last_hidden_state"] - expected["last_hidden_state"]).max() < 1e-4


@QUANTISED
def test_whisper_encoder_shapes(suffix):
    shapes = wl.infer(hub(WHISPER, f"onnx/encoder_model{suffix}.onnx"))
    assert {info.kind for info in shapes.values()} == {"static", "symbolic"}
    assert "encoder_sequence_length is one of 1, 2, 2999, 3000" in shapes.constraints.summary
    sizes = [{"batch_size": 1, "feature_size": 80, "encoder_sequence_length": n} for n in (2, 3, 2998, 2999, 3001)]
    result = shapes.verify(sizes)
    assert result.agrees.all() and list(result.runs) == [True, False, False, True, False]


@QUANTISED
def test_whisper_decoder_shapes(suffix):
    model = hub(WHISPER, f"onnx/decoder_model_merged{suffix}.onnx")
    for flag in (False, True):
        assert {info.kind for info in wl.infer(model, values={"use_cache_branch": [flag]}).values()} == {
            "static",
            "symbolic",
        }
    rest = {"batch_size": 2, "encoder_sequence_length / 2": 9, "encoder_sequence_length_out": 9}
    points = [(0, 5, 0), (0, 449, 0), (1, 1, 0), (1, 3, 7), (1, 1, 447), (1, 2, 447), (1, 1, 448), (1, 3, 446)]
    names = ("use_cache_branch", "decoder_sequence_length", "past_decoder_sequence_length")
    result = wl.infer(model).verify([rest | dict(zip(names, point)) for point in points])
    assert result.agrees.all(), result.note.tolist()
    assert result[result.runs].tensors.min() > 500


@QUANTISED
@pytest.mark.parametrize("part", ["encoder", "first step", "later steps"])
def test_whisper_converts(part, suffix, backend, tmp_path):
    model = hub(WHISPER, f"onnx/{'encoder_model' if part == 'encoder' else 'decoder_model_merged'}{suffix}.onnx")
    values = {} if part == "encoder" else {"use_cache_branch": [part == "later steps"]}
    graph, real = wl.read_graph(wl.convert(model, values=values).save(tmp_path / "m.webnn")), session(model.path)
    steps = [{"decoder_sequence_length": n, "past_decoder_sequence_length": past} for n, past in ((4, 0), (1, 6))]
    for dims in [{"batch_size": 1, "encoder_sequence_length": 3000}] if part == "encoder" else steps:
        feeds = wl.make_feeds(graph, dims)
        agree(wl.run(graph, feeds, backend), real(feeds), suffix)
    (tmp_path / "m.weights").unlink()


@pytest.mark.parametrize("style", ["minimal", "literal"])
@pytest.mark.parametrize("part", ["MiniLM", "encoder", "first step", "later steps"])
def test_proposal(part, style, browser):
    file = "onnx/encoder_model.onnx" if part == "encoder" else "onnx/decoder_model_merged.onnx"
    model = hub(*MINILM) if part == "MiniLM" else hub(WHISPER, file)
    values = {"use_cache_branch": [part == "later steps"]} if "step" in part else {}
    graph, real = wl.convert(model, target="proposal", style=style, values=values), session(model.path)
    dynamic = session(graph.to_onnx())
    sizes = {"MiniLM": [{"sequence_length": 512}, {}], "encoder": [{"batch_size": 1, "encoder_sequence_length": 2999}]}
    for dims in sizes.get(part, [{"past_decoder_sequence_length": 0}, {"decoder_sequence_length": 1}]):
        feeds = wl.make_feeds(graph, dims)
        expected = real(feeds)
        assert_close(dynamic(feeds), expected)
        for method in ("formula", "interpreter"):
            assert graph.compute_shapes({n: x.shape for n, x in feeds.items()}, method=method) == {
                n: x.shape for n, x in expected.items()
            }
    assert_close(wl.run(graph, feeds, browser), expected)


@pytest.mark.parametrize("source", [PIPER, (KOKORO, "onnx/model.onnx"), (KOKORO, "onnx/model_quantized.onnx")], ids=str)
def test_speech_models_have_other_symbols_only_from_data(source):
    shapes = wl.infer(hub(*source))
    assert {info.kind for info in shapes.values()} == {"static", "symbolic", "data-dependent"}
    assert {(u.kind, u.node.split("/")[-1].split("_")[0]) for u in shapes.unknowns.values()} <= {
        ("data", "Range"),
        ("data", "NonZero"),
    }
    result = shapes.verify([{}])
    assert result.agrees.all() and result.tensors.min() > 2000, result.note.tolist()
    with pytest.raises(wl.ConversionError, match="data-dependent-shape") as error:
        wl.convert(shapes.model)
    assert {"exact", "blocked"} <= set(error.value.mismatches.result)


def greedy(run, count):
    prompt = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]
    past = {
        f"past_key_values.{i}.{kind}": np.zeros((1, 3, 0, 64), np.float32)
        for i in range(30)
        for kind in ("key", "value")
    }
    chosen = []
    for _ in range(count):
        outputs = run(
            {
                "input_ids": np.array([chosen[-1:] or prompt]),
                "attention_mask": np.ones((1, len(prompt + chosen)), np.int64),
                **past,
            }
        )
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        chosen.append(int(outputs["logits"][0, -1].argmax()))
    return chosen


@pytest.mark.slow
def test_smollm2_greedy_tokens_in_chromium(browser, tmp_path):
    """Needs torch, transformers and onnxruntime-genai, or WEBNN_LAB_SMOLLM2 set to a model that was built so."""
    path = os.environ.get("WEBNN_LAB_SMOLLM2")
    if not path:
        from huggingface_hub import snapshot_download

        source = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors", "*.txt"]
        )
        options = ["-i", source, "-o", tmp_path, "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options], check=True, cwd=tmp_path)
        path = tmp_path / "model.onnx"
    graph = wl.read_graph(wl.convert(path).save(tmp_path / "m.webnn"))
    assert greedy(lambda feeds: wl.run(graph, feeds, browser), 8) == greedy(session(path), 8)
