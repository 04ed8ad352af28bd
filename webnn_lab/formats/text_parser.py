"""The `.webnn` text form, to and from the JSON form's structure (a "document")."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import lark

from webnn_lab.base.errors import FormatError

Document: TypeAlias = dict[str, Any]
EXTRA = "webnnLab"
"""The document's key for what the upstream format lacks. In text it goes into comments."""
_MARK = "# webnn-lab "
_TYPES = {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (4, 8, 32, 64)}
_TYPES |= {"f32": "float32", "f16": "float16"}
_SHORT = {name: short for short, name in _TYPES.items()}
_LITERALS = {"true": True, "false": False, "null": None}


def _quote(text: str) -> str:
    """Upstream knows two escapes and keeps any other as it stands, so control characters can use a third."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub("[\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", escaped) + '"'


def _value(value: Any) -> str:
    if isinstance(value, str):
        return _quote(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_quote(key)}: {_value(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def _type(entry: Document) -> str:
    sizes = [f"dyn({_quote(s['name'])}, {s['maxSize']})" if isinstance(s, dict) else str(s) for s in entry["shape"]]
    return f"{_SHORT[entry['dataType']]}[{', '.join(sizes)}]"


def _lines(document: Document) -> Iterator[str]:
    yield f"webnn_graph {_quote(document['name'])} v{document['version']} {{"
    yield "  inputs {"
    yield from (f"    {name}: {_type(entry)};" for name, entry in document["inputs"].items())
    yield "  }\n\n  consts {"
    for name, entry in document["consts"].items():
        init = entry["init"]
        source = f"@weights({_quote(init['ref'])})" if init["kind"] == "weights" else f"@bytes({init['bytes']})"
        yield f"    {name}: {_type(entry)} {source};"
    yield "  }\n\n  nodes {"
    for node in document["nodes"]:
        arguments = node["inputs"] + [f"{name}={_value(value)}" for name, value in node["options"].items()]
        results = f"[{', '.join(node['outputs'])}]" if node.get("outputs") else node["id"]
        yield f"    {results} = {node['op']}({', '.join(arguments)});"
    yield f"  }}\n\n  outputs {{ {' '.join(f'{name};' for name in document['outputs'])} }}\n}}"
    # After the graph, because upstream's command line tells the forms apart by the first word.
    for key, value in document[EXTRA].items():
        for part in [[item] for item in value] if value and isinstance(value, list) else [value]:
            yield f"{_MARK}{key}: {json.dumps(part)}"


def write_text(document: Document) -> str:
    return "\n".join(_lines(document)) + "\n"


def _read_comments(text: str) -> Document:
    extra: Document = {}
    space = r"[^\S\n]"  # of any kind: a line that passed for a plain comment would lose its constraints in silence
    for match in re.finditer(rf"^{space}*{_MARK.replace(' ', space)}(\w+):(.*)$", text, re.MULTILINE):
        try:
            value = json.loads(match[2])
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, match.start()) + 1
            raise FormatError(f"line {line}: the webnn-lab comment is not valid JSON ({error})") from None
        if isinstance(value, list) and isinstance(extra.get(match[1]), list):
            extra[match[1]] += value
        else:
            extra[match[1]] = value
    return extra


def _failure(token: Any, why: str) -> FormatError:
    return FormatError(f"line {token.line}, column {token.column}: {why}")


@lark.v_args(inline=True)
class _SyntaxReader(lark.Transformer[Any, Any]):
    """Turns each rule of the grammar into its part of the document."""

    def __init__(self, ours: bool) -> None:
        self.escape = re.compile(r'\\(["\\]|u[0-9a-f]{4})' if ours else r'\\(["\\])')

    def start(self, name: str, version: str, *blocks: tuple[str, Any]) -> Document:
        def merged(kind: str) -> list[Any]:
            return [item for key, items in blocks if key == kind for item in items]

        return {
            "format": "webnn-graph-json",
            "version": int(version[1:]),
            "name": self.string(name),
            **{kind: dict(merged(kind)) for kind in ("inputs", "consts", "outputs")},
            "nodes": merged("nodes"),
        }

    def __default__(self, data: str, children: list[Any], meta: Any) -> Any:
        if data == "outputs":
            return data, [(str(name), str(name)) for name in children]
        return (data, children) if data in ("inputs", "consts", "nodes") else lark.Tree(data, children)

    def input(self, name: str, entry: Document) -> tuple[str, Document]:
        return str(name), entry

    def const(self, name: str, entry: Document, *annotations: Document) -> tuple[str, Document]:
        return str(name), entry | {"init": annotations[-1] if annotations else {"kind": "weights", "ref": str(name)}}

    def type(self, name: Any, *sizes: Any) -> Document:
        if name not in _TYPES:
            raise _failure(name, f"{name} is not a data type; they are {', '.join(_TYPES)}")
        return {"dataType": _TYPES[name], "shape": list(sizes)}

    def dynamic(self, name: str, most: str) -> Document:
        return {"name": self.string(name), "maxSize": self.number(most)}

    def weights(self, key: str) -> Document:
        return {"kind": "weights", "ref": self.string(key)}

    def scalar(self, value: str) -> Document:
        return {"kind": "scalar", "value": self.number(value)}

    def bytes(self, token: Any) -> Document:
        try:
            return {"kind": "inlineBytes", "bytes": json.loads(re.sub(r"#.*", "", token))}
        except ValueError:
            raise _failure(token, "@bytes takes numbers separated by commas") from None

    def node(self, results: list[str], op: Any, *arguments: Any) -> Document:
        named: Document = dict(argument for argument in arguments if isinstance(argument, tuple))
        inputs = [argument for argument in arguments if not isinstance(argument, tuple)]
        return {
            "id": results[0],
            "op": str(op),
            "inputs": inputs,
            "options": named,
            "outputs": results,
            "line": op.line,
        }

    def results(self, *names: str) -> list[str]:
        return list(map(str, names))

    def pair(self, name: str, value: Any) -> tuple[str, Any]:
        return self.string(name), value

    def number(self, token: str) -> int | float:
        return int(token) if token.lstrip("-").isdecimal() else float(token)

    def string(self, token: str) -> str:
        if token[0] != '"':
            return str(token)
        return self.escape.sub(lambda m: chr(int(m[1][1:], 16)) if m[1][0] == "u" else m[1], token[1:-1])

    def word(self, token: str) -> Any:
        return _LITERALS.get(token, str(token))

    def array(self, *values: Any) -> list[Any]:
        return list(values)

    def object(self, *members: tuple[str, Any]) -> Document:
        return dict(members)


@functools.cache
def _parser(ours: bool) -> Any:
    grammar = Path(__file__).with_name("webnn.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", transformer=_SyntaxReader(ours), maybe_placeholders=False)


def read_text(text: str) -> Document:
    extra = _read_comments(text)
    try:
        document: Document = _parser(bool(extra)).parse(text)
    except lark.UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            raise FormatError(f"line {error.line}, column {error.column}: the file ends too early") from None
        found = str(token)[:40] if token is not None else text[error.pos_in_stream or 0]
        line = text.split("\n")[error.line - 1].strip()[:200]
        raise FormatError(f"line {error.line}, column {error.column}: {found!r} is not expected in: {line}") from None
    return document | ({EXTRA: extra} if extra else {})
