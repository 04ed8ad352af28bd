"""The explorer's parts as Python sees them: the control of each size, the search box and the table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Self

import traitlets

from webnn_lab.base.errors import ShapeError
from webnn_lab.display.page.content import Content, Json
from webnn_lab.display.page.queries import evaluated_text
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.constraints import Constraints, is_batch
from webnn_lab.symbolic.describe import SizeRule
from webnn_lab.symbolic.intervals import Domain
from webnn_lab.symbolic.logic import Cond
from webnn_lab.symbolic.periodic import solve
from webnn_lab.symbolic.text import shape_text
from webnn_lab.symbolic.walk import Evaluator

_OPEN_END, _BATCH_END, _LONGEST_SLIDER = 1024, 64, 8192


def _near_multiples(rule: SizeRule) -> str | None:
    """Words for a rule that allows the multiples of a number and some values next to them, as halving twice does."""
    solved = solve(rule.condition, Domain(rule.low)) if isinstance(rule.condition, Cond) and rule.step == 1 else None
    if solved is None or not solved.period or solved.holds.all():
        return None
    remainders = solved.points % solved.period
    refused = remainders[~solved.holds]
    first, last = int(refused.min()), int(refused.max())
    if first == 0 or (solved.holds != ((remainders < first) | (remainders > last))).any():
        return None
    reaches = {"above": first - 1, "below": solved.period - 1 - last}
    near = " or ".join(f"up to {reach} {side}" for side, reach in reaches.items() if reach)
    return f"and a multiple of {solved.period}" + (f" or {near} one" if near else "")


def _in_words(rule: SizeRule) -> str:
    if rule.values is not None:
        return f"one of {', '.join(map(str, rule.values))}"
    words = f"at least {rule.low}" if rule.high is None else f"{rule.low} to {rule.high}"
    if rule.step > 1:
        remainder = f" plus {rule.low % rule.step}" if rule.low % rule.step else ""
        words = f"a multiple of {rule.step}{remainder}, {words}"
    if rule.condition is True:
        return words
    return f"{words}, {_near_multiples(rule) or f'with {rule.condition}'}"


class SizeControl(traitlets.HasTraits):
    """One size. Its `value` may be set and observed. Its slider goes from `min` to `max` by `step`."""

    value = traitlets.Int()

    def __init__(self, constraints: Constraints, name: str, value: int) -> None:
        super().__init__(value=value)
        self.description, self._follows = name, constraints.followers.get(name)
        self._is_traced = name in constraints.traced
        if name in constraints.flags:
            rule = SizeRule(name, 0, 1, 1, values=(0, 1))
        else:
            rule = SizeRule(name, 0, None, 1) if self._is_traced else constraints.rule(name)
        self._rule = rule
        self.min, self.step = rule.low, rule.step
        self.max = max(_BATCH_END if is_batch(name) else _OPEN_END, 8 * rule.low, 4 * value)
        if rule.high is not None and rule.high <= max(self.max, _LONGEST_SLIDER):
            self.max = rule.high

    @property
    def slider(self) -> Self:
        return self

    box = slider

    def data(self) -> Json:
        rule, words = self._rule, _in_words(self._rule)
        if self._follows is not None:
            words = f"follows {self._follows}" if rule.equals is None else f"must be {rule.equals}"
        if self._is_traced:
            words = "depends on data, so this value is only supposed"
        return {
            "name": self.description,
            "rule": words,
            "low": rule.low,
            "high": rule.high if rule.high is not None and rule.high < 2**53 else None,
            "step": rule.step,
            "end": self.max,
            "choices": rule.values,
            "follows": self._follows is not None,
        }


class Text(traitlets.HasTraits):
    value = traitlets.Unicode()


class Row(NamedTuple):
    key: str
    label: str
    formula: str
    shape: str


class TensorTable(traitlets.HasTraits):
    """The tensors that match the search, at the present sizes. `selected` is the name of the chosen one."""

    selected = traitlets.Unicode(None, allow_none=True)

    def __init__(self, content: Content, controls: Mapping[str, SizeControl], search: Text) -> None:
        super().__init__()
        self._content, self._controls, self._search = content, controls, search

    def evaluate(self) -> Mapping[str, object]:
        subject, view = self._content.subject, self._content.view
        sizes = {name: control.value for name, control in self._controls.items()}
        if isinstance(subject, Shapes):
            return subject.evaluate(sizes)
        at = Evaluator(view.constraints.check(sizes))
        return {name: tuple(map(at, x.shape)) if x.ranked else None for name, (x, *_) in view.edges.items()}

    @property
    def problem(self) -> Text:
        """Why the present sizes are not valid, if they are not."""
        try:
            self.evaluate()
        except ShapeError as error:
            return Text(value=str(error))
        return Text()

    @property
    def explanation(self) -> Text:
        subject = self._content.subject
        return Text(value=subject.explain(self.selected) if self.selected and isinstance(subject, Shapes) else "")

    @property
    def rows(self) -> list[Row]:
        view, words = self._content.view, self._search.value.lower().split()
        concrete = None if self.problem.value else self.evaluate()
        rows = []
        for name in view.edges:
            formula = shape_text(view.shape(name))
            op = view.producers[name].op if name in view.producers else ""
            if all(word in f"{name}\n{op}\n{formula}".lower() for word in words):
                shape = ""
                if concrete is not None:
                    shape = evaluated_text(concrete[name]) if name in concrete else "not computed"
                rows.append(Row(name, name, formula, shape))
        return rows

    @property
    def value(self) -> str:
        """The problem with the sizes, if any, and the rows, as text."""
        lines = [f"{row.label}  {row.shape}  {row.formula}" for row in self.rows]
        return "\n".join([self.problem.value, *(lines or ["No tensor matches."])])
