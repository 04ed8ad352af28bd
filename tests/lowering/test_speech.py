"""Text to speech: real models whose length comes from data."""

import numpy as np
import onnx
import pytest
from support import assert_close, hub, session

import webnn_lab as wl
from webnn_lab.models.editing import Edit, declaration

pytestmark = pytest.mark.long
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
HELLO = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])


def test_piper_gives_the_length_and_the_waveform(browser):
    model = hub(*PIPER)
    pipeline = wl.split(model)
    assert len(pipeline.graphs) == 2
    feeds = {"input": HELLO, "input_lengths": np.array([HELLO.size]), "scales": np.float32([0, 1, 0])}
    right = session(model.path)(feeds)
    assert np.abs(right["output"]).max() > 0.05
    for backend in ("cpu", browser):
        assert_close(wl.run(pipeline, feeds, backend), right, 1e-4)
    noisy = {"input": np.tile(HELLO, (2, 1)), "input_lengths": np.array([15, 9]), "scales": np.float32([0.6, 1, 0.8])}
    assert wl.compare(model, pipeline, feeds=noisy, tolerance=1e-3).ok


def test_kokoro_agrees_on_both_sides_of_its_phase(browser):
    """It takes the phase of bins that hold only rounding error, so the last bit of its STFT changes the waveform.

    So the STFT is compared first, and then the waveform that follows from onnxruntime's own STFT.
    """
    model = hub(*KOKORO)
    (name,) = next(node for node in model.body.nodes if node.op == "STFT").outputs
    edit = Edit(model)
    for node in model.body.nodes:
        edit.keep(node, {name: "given"})
    opened = edit.finish(
        inputs=[declaration("given", "float32", [1, "frames", 11, 2])], outputs=[onnx.ValueInfoProto(name=name)]
    )
    style = np.random.default_rng(0).normal(0, 0.2, (1, 256)).astype(np.float32)
    feeds = {"input_ids": np.array([[0, 50, 83, 0]]), "style": style, "speed": np.float32([2])}
    whole = wl.split(model)
    length = wl.run(whole, feeds)["waveform"].size
    stft = wl.run(opened, feeds | {"given": np.zeros((1, length // 5 + 1, 11, 2), np.float32)})[name]
    right = wl.run(model, feeds)["waveform"]
    assert len(whole.graphs) == 2 and right.shape == (1, length)

    nudged = stft + np.random.default_rng(0).normal(0, 2e-7, stft.shape).astype(np.float32)
    moved = wl.run(opened, feeds | {"given": nudged})["waveform"]
    assert np.abs(moved - right).max() > 0.01 * np.abs(right).max()

    ours = wl.run(wl.split(opened), feeds | {"given": stft}, browser)
    assert_close({name: ours[name]}, {name: stft}, 1e-2)
    assert_close({"waveform": ours["waveform"]}, {"waveform": right}, 2e-3)
