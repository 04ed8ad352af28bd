"""The whole rule for one size, and why some sizes are rejected: as data, and in words."""

from __future__ import annotations

from dataclasses import dataclass

from webnn_lab.base.errors import ShapeError
from webnn_lab.base.text import shorten
from webnn_lab.symbolic.expr import Size, symbol, symbols_of, weight_of
from webnn_lab.symbolic.facts import Constraint
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.mathml import Sentence, Sign


@dataclass(frozen=True)
class SizeRule:
    """All that the constraints together say about one size alone. Relations to others are among `constraints`.

    Its valid values are `low`, `low + step` and so on up to `high`, where `condition` holds.
    """

    name: str
    low: int
    high: int | None
    step: int
    condition: Truth = True
    values: tuple[int, ...] | None = None
    """Every valid value, if `condition` leaves only a few."""
    equals: Size | None = None
    """A number, or a formula in other sizes, that it must equal."""
    constraints: tuple[Constraint, ...] = ()
    """The constraints that name this size, each with its node."""

    def sentence(self) -> Sentence:
        name = self.name if not self.name.isidentifier() else symbol(self.name)
        if self.equals is not None:
            return Sentence((name, Sign("="), self.equals))
        if self.values is not None:
            return Sentence((name, " is one of " + ", ".join(map(str, self.values))))
        parts: list[str | Size | Truth | Sign] = [name, Sign(">="), self.low]
        if self.high is not None:
            parts = [self.low, Sign("<="), name, Sign("<="), self.high]
        if self.step > 1:
            parts.append(f", a multiple of {self.step}")
        if self.low % self.step:
            parts.append(f" plus {self.low % self.step}")
        if self.condition is not True:
            parts += [", with ", self.condition]
        return Sentence(tuple(parts))

    def __str__(self) -> str:
        return str(self.sentence())


@dataclass(frozen=True)
class Rejection:
    """Why some sizes are not valid."""

    sizes: dict[str, int]
    """The given sizes that are at fault."""
    constraint: Constraint | None
    """The first that they break, with its node. None if they break none yet, but leave no value for the others."""
    rules: tuple[SizeRule, ...]
    """The whole rule for each of `sizes`; or for every size, if there is no `constraint`."""
    nearest: dict[str, int] | None
    """Valid sizes that change as little as we could manage, or None if none were found."""
    changed: dict[str, int]
    """Those of `nearest` that differ from the given ones."""

    def __str__(self) -> str:
        lines = [f"{_listed(self.sizes)} is not valid for this model."]
        if self.constraint is None:
            lines.append("No values of the other sizes go with that.")
        else:
            lines.append(self.constraint.explain(with_condition=_reads_well(self.constraint.condition)))
        if self.rules:
            lines.append(f"Valid sizes: {'; '.join(shorten([str(rule) for rule in self.rules]))}.")
        if self.changed:
            lines.append(
                f"The nearest valid {'size is' if len(self.changed) == 1 else 'sizes are'} {_listed(self.changed)}."
            )
        return "\n  ".join(lines)


class InvalidSizes(ShapeError):
    """Sizes that a model does not accept. `rejection` says why, and what would do."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection)
        self.rejection = rejection


def _listed(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sizes.items())


def _reads_well(condition: Truth) -> bool:
    """A bound or a relation does. One node's share of a rule for one size, such as `height % 8 <= 3`, misleads."""
    return len(symbols_of(condition)) != 1 or weight_of(condition) <= 2
