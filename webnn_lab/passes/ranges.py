"""Sound bounds on the elements of integer operands, which prove that most checks on values are not needed."""

from __future__ import annotations

import math
from typing import TypeAlias

from webnn_lab.symbolic import index_ranges
from webnn_lab.symbolic.expr import Expr, Size, product
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.intervals import Effort, Intervals
from webnn_lab.symbolic.logic import ge, le
from webnn_lab.symbolic.tensor import Tensor, bits_of, integer_range, is_integer
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.nodes import Check, Node, Operand

Range: TypeAlias = tuple[float, float]
"""The least and the greatest value. Each is an int, or infinite."""
ANY: Range = (-math.inf, math.inf)
REARRANGE = frozenset({"identity", "reshape", "reshapeTo2d", "squeeze", "unsqueeze", "transpose", "reverse"})
"""The result has exactly the elements of the input."""
SELECT = REARRANGE | {
    "concat", "expand", "gather", "gatherElements", "gatherND", "maxPool2d", "reduceMax", "reduceMin",
    "scatterElements", "scatterND", "slice", "split", "tile", "where", "pad", "triangular", "max", "min", "relu",
}  # fmt: skip
"""Each element of the result is an element of an operand, or a fill value."""


def operator_of(node: Node) -> str:
    return node.operator.twin or node.op


def value_operands(node: Node) -> list[Operand]:
    """The operands that the result's elements come from, which leaves out indices, conditions and shapes."""
    if node.op == "where":
        return [node["trueValue"], node["falseValue"]]
    if node.operator.twin:
        return [node["input"]]
    return [x for name, value in node.args.items() if name != "indices" for x in _operands(value)]


def _operands(value: object) -> list[Operand]:
    return [item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, Operand)]


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def formulas_of_extremes(facts: Facts, x: Tensor) -> list[Size] | None:
    """For integers that follow from sizes alone, formulas among which are their least and their greatest element."""
    if not is_integer(x.dtype):
        return None
    if not x.known and x.columns is not None and None not in x.columns:
        return [end for ramp in filter(None, x.columns) for end in index_ranges.span(facts, ramp, x.shape[:-1])]
    if not x.known:
        extremes = index_ranges.extremes_of(facts, x)
        return None if extremes is None else list(extremes)
    numbers = [value for value in x.value or () if isinstance(value, int)]
    formulas = dict.fromkeys(value for value in x.value or () if isinstance(value, Expr))
    return [*formulas, *([min(numbers), max(numbers)] if numbers else [])]


def _times(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _reach(a: Range) -> float:
    return max(-a[0], a[1])


class Ranges:
    """The bounds hold in every run that passes the checks which `learn` was told of."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._known: dict[Operand, Range] = {}
        domains = {name: domain.within(0, MAX_SIZE) for name, domain in facts.domains.items()}
        self._intervals = Intervals(domains, Effort(), {})

    def of_size(self, size: Size) -> Range:
        return self._intervals.tight(self._facts.simplify(size))

    def learn(self, check: Check) -> None:
        self.narrow(check.operand, (self.of_size(check.low)[0], self.of_size(check.high)[1]))

    def narrow(self, x: Operand, bounds: Range) -> None:
        if is_integer(x.dtype):
            low, high = self.of(x)
            self._known[x] = max(low, bounds[0]), min(high, bounds[1])

    def inherit(self, new: Operand, old: Operand) -> None:
        if old in self._known:
            self.narrow(new, self._known[old])

    def of(self, x: Operand) -> Range:
        if not is_integer(x.dtype):
            return ANY
        pending = [x]
        while x not in self._known:  # a chain may be too long for recursion
            top = pending.pop()
            operands = top.node.operands if top.node else ()
            if missing := [item for item in operands if is_integer(item.dtype) and item not in self._known]:
                pending += [top, *missing]
            elif top not in self._known:
                exact, whole = self.exact(top), integer_range(top.dtype)
                self._known[top] = exact if within(exact, whole) else whole
        return self._known[x]

    def exact(self, x: Operand) -> Range:
        """The bounds that an operand would have if its own operator could not wrap around."""
        if x.weight is not None:
            if not x.weight.available or bits_of(x.dtype) <= 8 < x.weight.nbytes or 0 in x.dims:
                return ANY  # quantised weights are large, and their type says enough
            values = x.weight.read()
            return int(values.min()), int(values.max())
        if x.node is None:
            return ANY
        low, high = self._of_node(x.node)
        if formulas := formulas_of_extremes(self._facts, x.tensor):
            lows, highs = zip(*map(self.of_size, formulas))
            if not all(isinstance(formula, int) for formula in formulas) or x.node.op == "constant":
                return max(low, min(lows)), min(high, max(highs))  # numbers may have wrapped around already
        return low, high

    def _of_node(self, node: Node) -> Range:
        op = operator_of(node)
        if node.operator.gives_flags or op.startswith("logical"):
            return 0, 1
        if op in ("argMax", "argMin", "shape"):
            return 0, MAX_SIZE
        given = [self.of(x) for x in value_operands(node)]
        if not given or ANY in given:
            return ANY
        lows, highs = zip(*given)
        a, b = given[0], given[-1]
        match op:
            case "max":
                return max(lows), max(highs)
            case "min":
                return min(lows), min(highs)
            case "relu":
                return max(a[0], 0), max(a[1], 0)
            case "pad" | "triangular":
                fill = node.args.get("value", 0)
                return min(a[0], fill), max(a[1], fill)
            case "cast":
                return a
            case "add":
                return a[0] + b[0], a[1] + b[1]
            case "sub":
                return a[0] - b[1], a[1] - b[0]
            case "mul":
                return _times(a, b)
            case "neg":
                return -a[1], -a[0]
            case "abs":
                return 0, _reach(a)
            case "sign":
                return -1, 1
            case "div" if b[0] >= 0:  # a division by zero has no result
                return -(-min(a[0], 0) // max(b[0], 1)), max(a[1], 0) // max(b[0], 1)
            case "div" | "modulusTruncate":
                return -_reach(a), _reach(a)
            case "modulusFloor":
                return -_reach(b), _reach(b)
            case "range":
                return min(lows), max(highs)
            case "reduceSum" | "reduceL1" | "reduceSumSquare" | "cumulativeSum":
                term = {"reduceL1": (0, _reach(a)), "reduceSumSquare": (0, _reach(a) ** 2)}.get(op, a)
                return _times(term, (0, self._terms(node)))
            case "reduceProduct" if _reach(a) <= 1:
                return -1, 1
        return (min(lows), max(highs)) if op in SELECT else ANY

    def _terms(self, node: Node) -> float:
        """The most elements that one sum adds up."""
        x = node["input"]
        if x.shape is None:
            return MAX_SIZE
        axes = [node["axis"]] if node.op == "cumulativeSum" else node["axes"]
        count = product(x.dims if axes is None else [x.dims[axis] for axis in axes])
        return min(self.of_size(count)[1], MAX_SIZE)


def _single_value(x: Operand) -> Size | None:
    return x.tensor.value[0] if x.tensor.value and product(x.dims) == 1 else None


def one_step_back(facts: Facts, check: Check) -> Check | None:
    """The same check on the operand of the checked tensor's node, where that asks no more and no less."""
    result, low, high = check.operand, check.low, check.high
    if (node := result.node) is None or not node.operands:
        return None
    op, x = operator_of(node), node.operands[0]
    if op in REARRANGE or (op in ("expand", "tile") and all(facts.at_least(size, 1) for size in result.dims)):
        return check._replace(operand=node["input"])
    if not is_integer(result.dtype) or not is_integer(x.dtype):
        return None
    if op == "cast":  # only an input may have a type that an output cannot have
        keeps_values = result.dtype in ("int32", "int64") and (x.is_input or x.dtype in ("int32", "int64"))
        return check._replace(operand=x) if keeps_values else None
    if op == "neg":
        return check._replace(operand=x, low=-high, high=-low)
    if op not in ("add", "sub", "mul", "div"):
        return None
    x, number = node["a"], _single_value(node["b"])
    if swapped := number is None:
        x, number = node["b"], _single_value(node["a"])
    if number is None:
        return None
    if op == "add":
        return check._replace(operand=x, low=low - number, high=high - number)
    if op == "sub":
        low, high = (number - high, number - low) if swapped else (low + number, high + number)
        return check._replace(operand=x, low=low, high=high)
    if not isinstance(number, int) or number == 0:
        return None
    if op == "div":  # it rounds toward zero
        if swapped or number < 0:
            return None
        low, high = low * number - facts.select(le(low, 0), number - 1, 0), high * number
        return check._replace(operand=x, low=low, high=high + facts.select(ge(high, 0), number - 1, 0))
    if number < 0:
        low, high, number = -high, -low, -number
    return check._replace(operand=x, low=-(-low // number), high=high // number)
