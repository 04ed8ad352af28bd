"""Recipes add a node, or a few that belong together, to a Draft. One that is listed twice is twice as likely."""

from typing import NamedTuple

from fuzz.recipes import (
    chains,
    control,
    elementwise,
    fusions,
    indexing,
    layers,
    layout,
    masks,
    options,
    quantised,
    rare,
    transformers,
)


class Family(NamedTuple):
    weight: float
    recipes: tuple


FAMILIES = [
    Family(3, elementwise.ARITHMETIC),
    Family(3, elementwise.FUNCTIONS),
    Family(1.5, elementwise.LOGIC),
    Family(0.7, elementwise.NOT_FINITE),
    Family(2, layout.RESHAPES),
    Family(2.5, layout.MOVES),
    Family(1, layout.SHARED_INTEGERS),
    Family(2, indexing.INDEXING),
    Family(2, indexing.REDUCTIONS),
    Family(2, layers.WINDOWS),
    Family(1.5, layers.DENSE),
    Family(1.2, chains.CHAINS),
    Family(0.8, fusions.NEAR_MISSES),
    Family(0.6, quantised.QUANTISED),
    Family(1, options.OPTIONS),
    Family(0.4, rare.RARE),
    Family(0.4, transformers.TRANSFORMERS),
    Family(0.5, control.CONTROL),
    Family(0.7, masks.MASKS),
    Family(0.03, control.BEYOND_WEBNN),
]
