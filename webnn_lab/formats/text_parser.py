"""Parses the `.webnn` text form into a document. This is the only file that needs lark."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any

import lark

from webnn_lab.base.errors import FormatError
from webnn_lab.formats.document import COMMENT_MARK, EXTRA, TEXT_TYPES, Document

_LITERALS = {"true": True, "false": False, "null": None}


def _read_comments(text: str) -> Document:
    extra: Document = {}
    space = r"[^\S\n]"  # of any kind: a line that passed for a plain comment would lose its constraints in silence
    for match in re.finditer(rf"^{space}*{COMMENT_MARK.replace(' ', space)}(\w+):(.*)$", text, re.MULTILINE):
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
        if name not in TEXT_TYPES:
            raise _failure(name, f"{name} is not a data type; they are {', '.join(TEXT_TYPES)}")
        return {"dataType": TEXT_TYPES[name], "shape": list(sizes)}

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
