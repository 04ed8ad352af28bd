"""ONNX graphs read once into compact nodes."""

from __future__ import annotations

import contextlib
import gc
import heapq
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto

from webnn_lab.base.caps import MAX_SUBGRAPH_DEPTH
from webnn_lab.base.errors import FormatError

DTYPES: dict[int, str] = {
    code: "string" if code == TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(code).name
    for code in onnx.helper.get_all_tensor_dtypes()
}
DTYPE_CODES = {name: code for code, name in DTYPES.items()}
_WITH_GRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap"})


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """A pass makes many objects and no garbage. Scanning them again and again would make its time superlinear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Node:
    __slots__ = ("_attributes", "domain", "graphs", "inputs", "key", "op", "outputs", "proto")

    def __init__(self, proto: onnx.NodeProto, depth: int = 0) -> None:
        self.proto = proto
        self.op = op = proto.op_type
        self.domain = domain = proto.domain
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:] or [""]
        self._attributes: dict[str, Any] | None = None
        self.graphs: dict[str, Body] | None = None
        self.key: tuple[Hashable, ...]
        """Equal for nodes that do the same to equal inputs."""
        if domain == "ai.onnx":
            self.domain = ""
        attributes = proto.attribute
        if not attributes:
            self.key = (op, domain, len(self.outputs))
        elif op == "Constant":
            self.key = (op, domain, 1, attributes[0].SerializeToString())
        elif (domain or op in _WITH_GRAPHS) and any(a.HasField("g") for a in attributes):
            self.graphs = {a.name: Body(a.g, depth + 1) for a in attributes if a.HasField("g")}
            self.key = (self,)
        else:
            self.key = (op, domain, len(self.outputs), *[a.SerializeToString() for a in attributes[:]])

    @property
    def name(self) -> str:
        """The node's name, or for a nameless one its operator and first output."""
        return self.proto.name or f"{self.op}({next(filter(None, self.outputs), '')})"

    @property
    def attributes(self) -> dict[str, Any]:
        if self._attributes is None:
            self._attributes = {a.name: attribute_value(a) for a in self.proto.attribute[:]} | (self.graphs or {})
        return self._attributes

    def reads(self) -> list[str]:
        """The inputs, and the outer tensors that its subgraphs use."""
        return self.inputs + [name for body in (self.graphs or {}).values() for name in body.captures()]


def attribute_value(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return attribute.ints[:]
        case AttributeProto.TENSOR:
            return attribute.t
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [s.decode(errors="replace") for s in attribute.strings]
    return onnx.helper.get_attribute_value(attribute)


class Body:
    """A graph: the model's own, a branch, or a function with its attributes bound."""

    def __init__(self, proto: onnx.GraphProto, depth: int = 0) -> None:
        if depth > MAX_SUBGRAPH_DEPTH:
            raise FormatError(f"The model nests subgraphs more than {MAX_SUBGRAPH_DEPTH} deep. Flatten some of them.")
        self.proto = proto
        with paused_collector():
            self.nodes = [Node(node, depth) for node in proto.node[:]]
        made = [name for node in self.nodes for name in node.outputs if name]
        if len(set(made)) < len(made):
            twice = Counter(made).most_common(1)[0][0]
            raise FormatError(f"Several nodes define the tensor {twice!r}, so the model is not valid. Export it again.")
        self.initializers: dict[str, Any] = {t.name: t for t in proto.initializer[:]}
        self.initializers.update({t.values.name: t for t in proto.sparse_initializer})
        self.inputs = [value.name for value in proto.input]
        self.outputs = [value.name for value in proto.output]
        sizes = [size.dim_param for value in proto.input for size in value.type.tensor_type.shape.dim]
        labels = [text for node in self.nodes for text in (node.proto.name, node.op, node.domain)]
        if bytes in map(type, [proto.name, *made, *labels, *self.initializers, *self.inputs, *self.outputs, *sizes]):
            raise FormatError("A name in the model is not UTF-8, so the file is damaged. Download or export it again.")

    def captures(self) -> list[str]:
        own = {"", *self.inputs, *self.initializers, *[name for node in self.nodes for name in node.outputs]}
        used = [name for node in self.nodes for name in node.reads()] + self.outputs
        return [name for name in dict.fromkeys(used) if name not in own]

    def sort(self, outer: Iterable[str]) -> None:
        """Put the nodes in an order that can run. ONNX asks for that order, but runtimes do not insist."""
        ready = {"", *outer, *self.inputs, *self.initializers}
        made = {name for node in self.nodes for name in node.outputs}
        waiting: dict[str, list[int]] = {}
        missing = []
        for index, node in enumerate(self.nodes):
            needs = set(node.reads()) - ready
            for name in needs:
                if name not in made:
                    raise FormatError(
                        f"The node {node.name} reads the tensor {name!r}, "
                        "which nothing defines. Export the model again."
                    )
                waiting.setdefault(name, []).append(index)
            missing.append(len(needs))
        queue = [index for index, count in enumerate(missing) if not count]
        order = []
        while queue:
            order.append(self.nodes[heapq.heappop(queue)])
            for name in order[-1].outputs:
                for index in waiting.pop(name, ()):
                    missing[index] -= 1
                    if not missing[index]:
                        heapq.heappush(queue, index)
        if len(order) < len(self.nodes):
            stuck = next(node for node, count in zip(self.nodes, missing) if count)
            raise FormatError(
                f"The graph has a cycle: {stuck.name} waits for a tensor that "
                "depends on itself. Export the model again."
            )
        self.nodes = order

    def walk(self) -> Iterable[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for body in (node.graphs or {}).values():
                yield from body.walk()
