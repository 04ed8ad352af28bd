"""How far Kokoro's sound from a pipeline is from onnxruntime's, beside how far onnxruntime's own moves for rounding.

Pass the path of a voice file, or let it fetch voices/af_heart.bin from the model's repository.
"""

import sys

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import webnn_lab as wl
from webnn_lab.models.editing import Edit, declaration

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
HELLO_WORLD = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])


def spectrum(sound):
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


def report(name, sound, right):
    errors = [np.linalg.norm(view(sound) - view(right)) / np.linalg.norm(view(right)) for view in (np.ravel, spectrum)]
    print(
        f"{name}: {sound.size} samples; relative error {errors[0]:.3f} in the waveform, {errors[1]:.3f} in its spectrum"
    )


voice = sys.argv[1] if len(sys.argv) > 1 else hf_hub_download(REPOSITORY, "voices/af_heart.bin")
style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[HELLO_WORLD.size - 2]
feeds = {"input_ids": HELLO_WORLD, "style": style, "speed": np.float32([1])}
model = wl.load(REPOSITORY, "onnx/model.onnx")
right, pipeline = wl.run(model, feeds)["waveform"], wl.split(model)
print(pipeline)
for backend in ("cpu", "browser"):
    report(f"The pipeline on {backend}", wl.run(pipeline, feeds, backend)["waveform"], right)

(name,) = next(node for node in model.body.nodes if node.op == "STFT").outputs
edit = Edit(model)
for node in model.body.nodes:
    edit.keep(node, {name: "given"})
opened = edit.finish([declaration("given", "float32", [1, "frames", 11, 2])], [onnx.ValueInfoProto(name=name)])
stft = wl.run(opened, feeds | {"given": np.zeros((1, right.size // 5 + 1, 11, 2), np.float32)})[name]
nudged = stft + np.random.default_rng(0).normal(0, 1e-7, stft.shape).astype(np.float32)
report("onnxruntime with noise of 1e-7 on its STFT", wl.run(opened, feeds | {"given": nudged})["waveform"], right)
report(
    "The pipeline in the browser, given onnxruntime's STFT",
    wl.run(wl.split(opened), feeds | {"given": stft}, "browser")["waveform"],
    right,
)
