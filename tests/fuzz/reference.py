"""onnxruntime with its optimiser off: on a whole model, and a node at a time so that each step can be looked at."""

import contextlib
import functools

import numpy as np
import onnx
import onnxruntime as ort

from fuzz.case import attribute, declare, make_model, reads, subgraphs
from fuzz.undefined import undefined_inputs, undefined_outputs

OLDEST_OPSET = 7
"""onnxruntime's. The nodes of opset 6 are run as those of 7, with their operands aligned as opset 6 says."""
MOST_ELEMENTS = 100_000
KERNEL_GAPS = ("Tensor type mismatch", "not defined for empty set with bool type")
"""Errors for what ONNX defines: an empty product of unsigned integers, and the maximum of no flags."""


class Rejected(Exception):
    """onnxruntime does not load this, or does not run it on these arrays."""

    node = None
    other_branch_runs = False


class Undefined(Exception):
    """No result can be expected, so that none is wrong."""


def open_session(data):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return ort.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise Rejected(str(error)) from None


shared_session = functools.lru_cache(2000)(open_session)


def run_session(session, feeds):
    try:
        return session.run(None, feeds)
    except Exception as error:
        if any(words in str(error) for words in KERNEL_GAPS):
            raise Undefined("a gap in a kernel of onnxruntime") from None
        raise Rejected(str(error).rpartition("Status Message: ")[2]) from None


def align_legacy(node, first, second):
    """Before opset 7, an attribute says where the second operand's axes begin, and PRelu's slope is per channel."""
    axis = 1 if node.op_type == "PRelu" else attribute(node, "axis")
    if axis is None or second.shape == first.shape or second.size == 1:
        return second
    if second.shape != first.shape[axis : axis + second.ndim]:
        raise Undefined("operands of opset 6 that do not line up")
    return second.reshape(second.shape + (1,) * (first.ndim - axis - second.ndim))


def with_infinities(pooled, x):
    """For a window of only -inf, some of onnxruntime's kernels give the least float, which they start from."""
    if x.dtype.kind != "f" or not np.isneginf(x).any() or (x == np.finfo(x.dtype).min).any():
        return pooled
    return np.where(pooled == np.finfo(x.dtype).min, -np.inf, pooled).astype(x.dtype)


class Step:
    """One node as a model of its own. Nodes that differ only in names and shapes share a session."""

    def __init__(self, node, opset, example):
        self.node, self.opset = node, opset
        alone = onnx.NodeProto()
        alone.CopyFrom(node)
        alone.name = ""
        self.legacy = opset < OLDEST_OPSET and (node.op_type == "PRelu" or attribute(node, "broadcast"))
        if self.legacy:
            del alone.attribute[:]
        self.reads = reads(node)
        self.names = {name: name if subgraphs(node) else f"i{index}" for index, name in enumerate(self.reads)}
        alone.input[:] = [self.names.get(name, "") for name in node.input]
        alone.output[:] = [f"o{index}" for index in range(len(node.output))]
        inputs, packed = [], []
        for name, own in list(self.names.items()):
            value = example[name]
            if isinstance(value, list):
                element = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
                inputs.append(onnx.helper.make_tensor_sequence_value_info(own, element, None))
            elif value.dtype.kind == "V":  # four-bit constants cannot be fed
                packed.append(onnx.numpy_helper.from_array(value, self.names.pop(name)))
            else:
                inputs.append(declare(own, value.dtype))
        outputs = [onnx.ValueInfoProto(name=name) for name in alone.output]
        model = make_model([alone], inputs, outputs, packed, max(opset, OLDEST_OPSET))
        self.session = shared_session(model.SerializeToString())

    def run(self, tensors):
        feeds = {own: tensors[name] for name, own in self.names.items()}
        if self.legacy:
            first, second = self.node.input
            feeds[self.names[second]] = align_legacy(self.node, tensors[first], tensors[second])
        return run_session(self.session, feeds)

    def run_defined(self, tensors):
        """The outputs, unless ONNX or WebNN leaves them open."""
        inputs = [tensors.get(name) for name in [*self.node.input, *self.reads[len(set(self.node.input)) :]]]
        with np.errstate(all="ignore"):
            if reason := undefined_inputs(self.node, self.opset, inputs):
                raise Undefined(f"{self.node.op_type}: {reason}")
            outputs = self.run(tensors)
            if self.node.op_type in ("MaxPool", "GlobalMaxPool"):
                outputs[0] = with_infinities(outputs[0], inputs[0])
            if any(np.size(x) > MOST_ELEMENTS for x in outputs if not isinstance(x, list)):
                raise Undefined("too large to check")
            if reason := undefined_outputs(self.node, inputs, outputs):
                raise Undefined(f"{self.node.op_type}: {reason}")
        return outputs


class Reference:
    """A model's right results. Raises Rejected if onnxruntime does not load it."""

    def __init__(self, model):
        self.model, self.opset, self.steps = model, model.opset_import[0].version, {}
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.whole = open_session(model.SerializeToString()) if self.opset >= OLDEST_OPSET else None

    def fill(self, tensors, feeds):
        """Put every tensor of the model in a dict, and return it. Raises Rejected, with the node, or Undefined."""
        tensors.update(self.constants | feeds)
        for node in self.model.graph.node:
            try:
                if node.name not in self.steps:
                    self.steps[node.name] = Step(node, self.opset, tensors)
                tensors.update(zip(node.output, self.steps[node.name].run_defined(tensors)))
            except Rejected as error:
                error.node = node
                if node.op_type == "If" and node.name in self.steps:
                    with contextlib.suppress(Rejected):
                        self.steps[node.name].run(tensors | {node.input[0]: np.asarray(~tensors[node.input[0]])})
                        error.other_branch_runs = True
                raise
        return tensors

    def outputs(self, feeds, tensors):
        names = [output.name for output in self.model.graph.output]
        if self.whole is None:
            return {name: tensors[name] for name in names}
        try:
            outputs = dict(zip(names, run_session(self.whole, feeds)))
        except Rejected:
            raise Undefined("onnxruntime runs each node, but not the model") from None
        if any(outputs[name].shape != tensors[name].shape for name in names):  # it keeps float16 as float32
            raise Undefined("onnxruntime gives the model other shapes than its nodes, run one by one")
        return outputs
