"""Tables of functions keyed by ONNX operator and first opset, for inference rules and for lowerings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from webnn_lab.inference.context import Context, Unresolved
from webnn_lab.inference.forms import unknown_form

F = TypeVar("F", bound=Callable[..., Any])
MICROSOFT = "com.microsoft"


class Handler(NamedTuple):
    """A rule or a lowering, and how to call it."""

    function: Callable[..., Any]
    since: int
    partial: bool
    named: frozenset[str]
    """The names of the function's parameters."""
    takes_all: bool
    """Whether it takes the other attributes too, as a dictionary."""

    def call(self, context: object, inputs: Sequence[object], attributes: Mapping[str, object]) -> Any:
        # Our rules are for the forms that we know. A user's rule answers for itself.
        if isinstance(context, Context) and str(self.function.__module__).startswith("webnn_lab."):
            assert context.node is not None
            if reason := unknown_form(context.node, context.opsets, None if self.takes_all else self.named):
                raise Unresolved(reason)
        inputs, attributes = self._arguments(inputs, attributes)
        return self.function(context, *inputs, **attributes)

    def objection(self, inputs: Sequence[object], attributes: Mapping[str, object]) -> str | None:
        """Why the function's signature does not take these inputs and attributes, if it does not."""
        inputs, attributes = self._arguments(inputs, attributes)
        try:
            inspect.signature(self.function).bind(None, *inputs, **attributes)
        except TypeError as error:
            return str(error)
        return None

    def _arguments(
        self, inputs: Sequence[object], attributes: Mapping[str, object]
    ) -> tuple[Sequence[object], Mapping[str, object]]:
        count = len(inputs)
        while count and inputs[count - 1] is None:
            count -= 1
        if attributes and not self.takes_all:
            attributes = {name: value for name, value in attributes.items() if name in self.named}
        return inputs[:count], attributes


class Registry:
    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], list[Handler]] = {}

    def __call__(self, *ops: str, domain: str = "", since: int = 1, partial: bool = False) -> Callable[[F], F]:
        """Register a function for these operators, from opset `since` on.

        It takes a context, then the node's inputs (None for one left out), then the attributes that it names.
        Unless it is `partial`, it is not called with an input of unknown rank.
        """

        def register(function: F) -> F:
            parameters = list(inspect.signature(function).parameters.values())[1:]
            takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
            handler = Handler(function, since, partial, frozenset(p.name for p in parameters), takes_all)
            for op in ops:
                others = [e for e in self.entries.get((domain, op), []) if e.since != since]
                self.entries[domain, op] = sorted([handler, *others], key=lambda e: -e.since)
            return function

        return register

    def find(self, domain: str, op: str, opset: int) -> Handler | None:
        for handler in self.entries.get((domain, op), ()):
            if handler.since <= opset:
                return handler
        return None


rule = Registry()
"""The inference rules. Users add their own with `@rule("MyOp", domain="my.domain")`."""
