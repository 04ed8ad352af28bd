"""Tiny models with seeded random weights, built on demand so that the package works without a network.

They are written the way exporters write: with shape chains, and with layer normalisation and GELU spelled out.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx

_WIDTH, _VOCABULARY, _POSITIONS = 32, 128, 512
_CONSTANTS = """
    int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[2] a12 = {1, 2},
    int64[2] heads = {4, 8}, int64[1] rest = {-1}, float one = {1}, float two = {2}, float half = {0.5},
    float root2 = {1.4142135}, float root8 = {2.828427}, float epsilon = {0.00001}, float masked = {-10000}
"""


class _Draft:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.weights: list[onnx.TensorProto] = []
        self.scope = ""
        self.random = np.random.default_rng(0)

    def op(self, op: str, *inputs: str) -> str:
        name = f"/{self.scope}/{op.split('<')[0]}_{len(self.lines)}"
        self.lines.append(f'["{name}"] "{name}_output" = {op}({", ".join(inputs)})')
        return f'"{name}_output"'

    def weight(self, *shape: int) -> str:
        values = self.random.normal(size=shape) / np.sqrt(shape[0])
        name = f"{self.scope.replace('/', '.')}.weight{len(self.weights)}"
        self.weights.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
        return f'"{name}"'

    def size(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), f"i{axis}")

    def dense(self, x: str, inputs: int = _WIDTH, outputs: int = _WIDTH) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(inputs, outputs)), self.weight(outputs))

    def norm(self, x: str) -> str:
        centred = self.op("Sub", x, self.op("ReduceMean<axes=[-1]>", x))
        variance = self.op("ReduceMean<axes=[-1]>", self.op("Pow", centred, "two"))
        unit = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, "epsilon")))
        return self.op("Add", self.op("Mul", unit, self.op("Add", self.weight(_WIDTH), "one")), self.weight(_WIDTH))

    def regroup(self, x: str, tail: str) -> str:
        sizes = [self.op("Unsqueeze", self.size(x, axis), "a0") for axis in (0, 1)]
        return self.op("Reshape", x, self.op("Concat<axis=0>", *sizes, tail))

    def layer(self, x: str, index: int, bias: str, cached: bool) -> str:
        self.scope = f"layer.{index}/attention"
        q, k, v = (self.op("Transpose<perm=[0,2,1,3]>", self.regroup(self.dense(x), "heads")) for _ in range(3))
        if cached:
            for kind, new in (("key", k), ("value", v)):
                self.lines.append(f'"present.{index}.{kind}" = Concat<axis=2>("past_key_values.{index}.{kind}", {new})')
            k, v = f'"present.{index}.key"', f'"present.{index}.value"'
        scores = self.op("Div", self.op("MatMul", q, self.op("Transpose<perm=[0,1,3,2]>", k)), "root8")
        mixed = self.op("MatMul", self.op("Softmax<axis=-1>", self.op("Add", scores, bias)), v)
        x = self.norm(self.op("Add", x, self.dense(self.regroup(self.op("Transpose<perm=[0,2,1,3]>", mixed), "rest"))))
        self.scope = f"layer.{index}/mlp"
        h = self.dense(x, _WIDTH, 2 * _WIDTH)
        gate = self.op("Add", self.op("Erf", self.op("Div", h, "root2")), "one")
        h = self.op("Mul", self.op("Mul", h, gate), "half")
        return self.norm(self.op("Add", x, self.dense(h, 2 * _WIDTH, _WIDTH)))

    def padding_bias(self) -> str:
        keep = self.op("Cast<to=1>", self.op("Unsqueeze", "attention_mask", "a12"))
        return self.op("Mul", self.op("Sub", "one", keep), "masked")

    def finish(self, signature: str, constants: str = _CONSTANTS) -> onnx.ModelProto:
        body = "\n".join(self.lines)
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {signature} <{constants}> {{{body}}}')
        model.graph.initializer.extend(self.weights)
        used = {name for node in model.graph.node for name in node.input}
        for tensor in [t for t in model.graph.initializer if t.name not in used]:
            model.graph.initializer.remove(tensor)
        del model.graph.value_info[:]
        return model


def tiny_transformer() -> onnx.ModelProto:
    """A two-layer encoder with MiniLM's size names and its table of 512 positions."""
    d = _Draft()
    d.scope = "embeddings"
    length = d.op("Unsqueeze", d.size("input_ids", 1), "a0")
    positions = d.op("Slice", d.weight(1, _POSITIONS, _WIDTH), "a0", length, "a1")
    x = d.norm(d.op("Add", d.op("Gather", d.weight(_VOCABULARY, _WIDTH), "input_ids"), positions))
    bias = d.padding_bias()
    for index in range(2):
        x = d.layer(x, index, bias, cached=False)
    d.lines.append(f"last_hidden_state = Identity({x})")
    tokens = "int64[batch_size, sequence_length]"
    result = f"float[batch_size, sequence_length, {_WIDTH}] last_hidden_state"
    return d.finish(f"tiny_transformer ({tokens} input_ids, {tokens} attention_mask) => ({result})")


def tiny_decoder() -> onnx.ModelProto:
    """A two-layer decoder with a key and value cache."""
    d = _Draft()
    d.scope = "embeddings"
    words = d.op("Gather", d.weight(_VOCABULARY, _WIDTH), "input_ids")
    x = d.norm(d.op("Add", words, d.op("Gather", d.weight(_POSITIONS, _WIDTH), "position_ids")))
    d.scope = "mask"
    past = d.size('"past_key_values.0.key"', 2)
    end = d.op("Add", past, d.size("input_ids", 1))
    rows, columns = d.op("Unsqueeze", d.op("Range", past, end, "i1"), "a1"), d.op("Range", "i0", end, "i1")
    future = d.op("Mul", d.op("Cast<to=1>", d.op("Greater", columns, rows)), "masked")
    bias = d.op("Add", d.padding_bias(), future)
    for index in range(2):
        x = d.layer(x, index, bias, cached=True)
    d.scope = "head"
    d.lines.append(f"logits = Identity({d.dense(x, _WIDTH, _VOCABULARY)})")
    total, tokens = '"past_sequence_length + sequence_length"', "int64[batch_size, sequence_length]"
    caches = [f"{index}.{kind}" for index in range(2) for kind in ("key", "value")]
    inputs = [f"{tokens} input_ids", f"int64[batch_size, {total}] attention_mask", f"{tokens} position_ids"]
    inputs += [f'float[batch_size, 4, past_sequence_length, 8] "past_key_values.{name}"' for name in caches]
    outputs = [f"float[batch_size, sequence_length, {_VOCABULARY}] logits"]
    outputs += [f'float[batch_size, 4, {total}, 8] "present.{name}"' for name in caches]
    return d.finish(f"tiny_decoder ({', '.join(inputs)}) => ({', '.join(outputs)})")


def tiny_unet() -> onnx.ModelProto:
    """Three halvings and three doublings with skip connections, so the image's sides must be multiples of 8."""
    d = _Draft()
    x, channels, skips = "image", 3, []
    for level in range(3):
        d.scope = f"down.{level}"
        skips.append(d.op("Relu", d.op("Conv<pads=[1,1,1,1]>", x, d.weight(8, channels, 3, 3))))
        x, channels = d.op("MaxPool<kernel_shape=[2,2], strides=[2,2]>", skips[-1]), 8
    for level in range(3):
        d.scope = f"up.{level}"
        joined = d.op("Concat<axis=1>", d.op("Resize", x, "", "double"), skips.pop())
        x = d.op("Tanh", d.op("Conv<pads=[1,1,1,1]>", joined, d.weight(8, 16, 3, 3)))
    d.lines.append(f"features = Identity({x})")
    signature = "tiny_unet (float[batch, 3, height, width] image) => (float[batch, 8, height, width] features)"
    return d.finish(signature, "float[4] double = {1, 1, 2, 2}")


EXAMPLES: dict[str, Callable[[], onnx.ModelProto]] = {
    example.__name__: example for example in (tiny_transformer, tiny_decoder, tiny_unet)
}
