"""A model's tensors as the rows of a table that folds by name scope."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from webnn_lab.base.text import clip
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.text import shape_text

Scope: TypeAlias = tuple[str, ...]
_DEEPEST = 16


class Row(NamedTuple):
    key: Scope | str
    """A scope, or the name of a tensor."""
    label: str
    formula: str
    shape: str


@dataclasses.dataclass
class _Folder:
    entries: dict[Scope | str, _Folder | None] = dataclasses.field(default_factory=dict)
    count: int = 0
    last: str = ""


class TensorTree:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.root = shapes, _Folder()
        self.formulas: dict[str, str] = {}
        self._searched: dict[str, str] = {}
        texts: dict[int, str] = {}
        ends = {"inputs": [*shapes.model.inputs], "outputs": shapes.model.outputs}
        placed: list[tuple[Scope, str]] = [((group,), name) for group, names in ends.items() for name in names]
        listed, constants = {name for _, name in placed}, []
        for name, info in shapes.items():
            node = shapes.producers.get(name)
            if id(info) not in texts:
                value = "" if info.value is None else f" = {clip(info.value, 120)}"
                texts[id(info)] = shape_text(info.shape) + value if info.items is None else repr(info)
            self.formulas[name] = texts[id(info)]
            self._searched[name] = f"{name}\n{node.op if node else ''}\n{texts[id(info)]}".lower()
            if node is None or node.op == "Constant":
                constants += [name] * (name not in listed)
                continue
            scope = tuple(filter(None, (node.proto.name if "/" in node.proto.name else name).split("/")[:-1]))
            if scope or name not in listed:  # without scopes in the names, the operators make the folders
                placed.append((scope[:_DEEPEST] or (f"({node.op})",), name))
        for scope, name in placed + [(("constants",), name) for name in constants]:
            self._add(scope, name)

    def _add(self, scope: Scope, name: str) -> None:
        folder = self.root
        for depth in range(1, len(scope) + 1):
            inner = folder.entries[scope[:depth]] = folder.entries.get(scope[:depth]) or _Folder()
            inner.count, inner.last, folder = inner.count + 1, name, inner
        folder.entries[name] = None

    def _row(self, key: Scope | str, label: str, name: str, concrete: Mapping[str, Any] | None) -> Row:
        if concrete is None or name not in concrete:
            return Row(key, label, self.formulas[name], "" if concrete is None else "not computed")
        shape = concrete[name]
        return Row(key, label, self.formulas[name], str(shape) if isinstance(shape, list) else shape_text(shape))

    def folded(self, opened: Collection[Scope], concrete: Mapping[str, Any] | None) -> Iterator[Row]:
        """The rows that show with these scopes open. A closed scope shows the last tensor that it computes."""

        def rows(folder: _Folder, depth: int, indent: str) -> Iterator[Row]:
            for key, inner in folder.entries.items():
                if inner is None:
                    name = str(key)
                    yield self._row(name, f"{indent}  {name.rpartition('/')[2] if depth else name}", name, concrete)
                    continue
                while len(inner.entries) == 1 and (only := next(iter(inner.entries.values()))) is not None:
                    key, inner = next(iter(inner.entries)), only
                label = f"{'/'.join(key[depth:])} ({inner.count})"
                if key in opened:
                    yield Row(key, f"{indent}▾ {label}", "", "")
                    yield from rows(inner, len(key), indent + "  ")
                elif key[0] in ("inputs", "outputs", "constants") or key[0].startswith("("):
                    yield Row(key, f"{indent}▸ {label}", "", "")
                else:
                    yield self._row(key, f"{indent}▸ {label}", inner.last, concrete)

        return rows(self.root, 0, "")

    def found(self, search: str, concrete: Mapping[str, Any] | None) -> Iterator[Row]:
        """The tensors whose name, operator or formula holds every word of the search."""
        words = search.lower().split()
        for name, text in self._searched.items():
            if all(word in text for word in words):
                yield self._row(name, name, name, concrete)
