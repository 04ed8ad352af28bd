"""What operator schemas say about a node: whether its form is known, its output types, and its function body."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx

from webnn_lab.base.errors import MAX_DEPTH
from webnn_lab.models.model import DTYPE_CODES, DTYPES, Body, Model, Node, attribute_value, opsets_of
from webnn_lab.symbolic.tensor import Tensor

FORMS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_FLAGS = frozenset(FORMS["flags"].split())
_INSTALLED = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}


@functools.cache
def _history() -> dict[tuple[str, str], list[Any]]:
    """Every `OpSchema` of the installed onnx, by domain and operator, with the newest first."""
    history: dict[tuple[str, str], list[Any]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: -s.since_version):
        history.setdefault((schema.domain, schema.name), []).append(schema)
    return history


def _defaults(schema: Any) -> dict[str, Any]:
    protos = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: attribute_value(proto) if proto.type else None for name, proto in protos.items()}


@functools.lru_cache(4096)
def attributes_of(domain: str, op: str, opset: int) -> dict[str, Any]:
    """The attributes that an operator has at an opset, each with its default or None."""
    schemas = _history().get((domain, op), [])
    current = next((schema for schema in schemas if schema.since_version <= opset), None)
    if current is not None:
        return _defaults(current)
    listed = FORMS["attributes"].get(domain, {}).get(op, "").split()
    # onnxruntime had some operators, such as LayerNormalization, before ONNX took them over.
    return {name: FORMS["defaults"].get(name) for name in listed} | (_defaults(schemas[-1]) if schemas else {})


def is_default(node: Node, name: str, opset: int) -> bool:
    """An attribute that only another version of the operator has is judged by that version's default."""
    versions = [opset, *[schema.since_version for schema in _history().get((node.domain, node.op), [])]]
    for version in versions:
        if name in (defaults := attributes_of(node.domain, node.op, version)):
            return bool(node.attributes[name] == defaults[name])
    return False


def unknown_version(node: Node, opsets: Mapping[str, int]) -> str | None:
    """Why the meaning of the node's operator at the model's opset is not known, if it is not."""
    if node.domain not in FORMS["newest"]:
        return None
    opset, newest = opsets.get(node.domain, 1), FORMS["newest"][node.domain]
    defined = _INSTALLED.get(node.domain, newest)
    if opset > defined:  # only the schemas can tell that an operator has not changed
        return f"opset {opset} of {node.domain or 'ONNX'} is not known; the newest known one is {defined}"
    for schema in _history().get((node.domain, node.op), []):
        if newest < schema.since_version <= opset:
            return f"{node.op} changed at opset {schema.since_version}, and webnn-lab knows it up to opset {newest}"
    return None


def choices_of(op: str, name: str) -> list[Any] | None:
    """The values that an attribute may have, if it is a flag or one of a closed set."""
    choices: list[Any] | None = FORMS["choices"].get(f"{op}.{name}") or FORMS["choices"].get(name)
    return choices or ([0, 1] if name in _FLAGS else None)


def unknown_form(node: Node, opsets: Mapping[str, int], read: Collection[str] | None = None) -> str | None:
    """What is not known about the node, if anything. `read` names the attributes whose values matter, if not all do."""
    if reason := unknown_version(node, opsets):
        return reason
    opset = opsets.get(node.domain, 1)
    for name, value in node.attributes.items():
        if name not in attributes_of(node.domain, node.op, opset):
            # ONNX reserves the names that begin with two underscores for the notes of tools.
            if not name.startswith("__") and not is_default(node, name, opset):
                return f"its attribute {name} is not known for {node.op} at opset {opset}"
        elif (read is None or name in read) and (choices := choices_of(node.op, name)):
            given = value if isinstance(value, list) else [value]
            if any(item not in choices for item in given) and not is_default(node, name, opset):
                return f"its attribute {name} is {value!r}, and the known values are {choices}"
    return None


_SCHEMA_TYPES = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": name for code, name in DTYPES.items()}
_FunctionKey: TypeAlias = tuple[str, str, str]


class Expansion(NamedTuple):
    body: Body
    opsets: dict[str, int]


def schema_of(node: Node, opsets: Mapping[str, int]) -> Any:
    """The operator's `OpSchema`, whose type stubs are incomplete, or None."""
    if unknown_version(node, opsets):
        return None
    try:
        return onnx.defs.get_schema(node.op, opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return None


def output_types(node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]) -> list[str | None]:
    """The output types that the operator's schema fixes."""
    schema = schema_of(node, opsets)
    if schema is None:
        return [None] * len(node.outputs)
    bound = {formal.type_str: x.dtype for formal, x in zip(schema.inputs, inputs) if x and formal.is_homogeneous}
    for formal in schema.outputs:
        if len(formal.types) == 1 and (only := next(iter(formal.types))) in _SCHEMA_TYPES:
            bound[formal.type_str] = _SCHEMA_TYPES[only]
    return [bound.get(schema.outputs[min(i, len(schema.outputs) - 1)].type_str) for i in range(len(node.outputs))]


def _standard_function(
    node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]
) -> onnx.FunctionProto | None:
    schema = schema_of(node, opsets)
    if schema is None or unknown_form(node, opsets):
        return None

    def closest(versions: list[int]) -> int:
        return max((v for v in versions if v <= opsets.get(node.domain, 1)), default=min(versions))

    try:
        if schema.has_function:
            data = schema.get_function_with_opset_version(closest(schema.function_opset_versions))
        elif schema.has_context_dependent_function:
            version = closest(schema.context_dependent_function_opset_versions)
            types = [type_proto(x).SerializeToString() for x in inputs]
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.proto.SerializeToString(), types
            )
        else:
            return None
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError):
        return None
    function = onnx.FunctionProto.FromString(data)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function if function.node else None


def type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None or x.dtype is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else str(size) for size in x.shape]
    tensor = onnx.helper.make_tensor_type_proto(DTYPE_CODES[x.dtype], sizes if x.ranked else None)
    return onnx.helper.make_sequence_type_proto(tensor) if x.container == "sequence" else tensor


def _bind(nodes: Iterable[onnx.NodeProto], attributes: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _bind(attribute.g.node, attributes, absent)


def expand(model: Model, node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]) -> Expansion | None:
    own = model.functions.get((node.domain, node.op, node.proto.overload))
    function = own or _standard_function(node, inputs, opsets)
    if function is None:
        return None
    formal_inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
    results = [onnx.ValueInfoProto(name=name if used else "") for name, used in zip(function.output, node.outputs)]
    graph = onnx.GraphProto(node=function.node, input=formal_inputs, output=results)
    given = {name for name, x in zip(function.input, inputs) if x is not None}
    attributes = {a.name: a for a in [*function.attribute_proto, *node.proto.attribute]}
    _bind(graph.node, attributes, set(function.input) - given)
    return Expansion(Body(graph), {**opsets, **opsets_of(function)})


def count_calls(model: Model) -> int:
    """How many calls of the model's own functions one pass makes, not counting those inside subgraphs."""
    counts: dict[_FunctionKey, int] = {}

    def calls(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        keys = [key for node in nodes if (key := (node.domain, node.op_type, node.overload)) in model.functions]
        for key in keys:
            if key not in counts:
                counts[key] = 0  # the pass reports recursion, and too deep a nesting
                counts[key] = 1 + calls(model.functions[key].node, depth + 1) if depth < MAX_DEPTH else 0
        return sum(counts[key] for key in keys)

    return calls(model.skeleton.graph.node, 0) if model.functions else 0
