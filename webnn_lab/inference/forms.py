"""Whether a node has a version, attributes and attribute values that our rules and lowerings were written for."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx

from webnn_lab.models.nodes import Node, attribute_value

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
