"""The mutation score: how many wrong elements the fuzzer would notice. It shows what a wider allowance costs.

Every element of each right output is made a little wrong, and is then judged as a result from a browser would be.
"""

from collections import Counter

import numpy as np

from fuzz.checks import Examination
from fuzz.generate import generate
from fuzz.reference import Rejected
from fuzz.rounding import distance


def mutants(want):
    """Each kind of wrong output that this one can become, by name."""
    if want.dtype.kind == "f":
        error = 0.01 if want.dtype == np.float16 else 0.001
        yield f"{'float16' if want.dtype == np.float16 else 'float32'} off by {error:.1%}", want * (1 + error)
        yield "NaN for a number", np.full_like(want, np.nan)
        yield "a number for NaN or an infinity", np.where(np.isfinite(want), want, 1)
    else:
        yield "integer or flag off by 1", ~want if want.dtype == bool else want ^ 1
    yield "elements out of place", np.roll(want, 1)


def mutation_score(seeds):
    """For each kind of mutant, the share of changed elements that are noticed, and the number of outputs."""
    noticed, changed = Counter(), Counter()
    for seed in seeds:
        try:
            examination = Examination(generate(seed), folder=None)
        except Rejected:
            continue
        for truth in examination.valid[:1]:
            for name, want in truth.outputs.items():
                with np.errstate(over="ignore"):
                    wrong = {kind: np.asarray(ours, want.dtype) for kind, ours in mutants(want)}
                for kind, ours in wrong.items():
                    left = distance(ours, want) > 0
                    count = left.sum()
                    for _, _, passing in examination.passing(name, ours, truth, "spec", "browser"):
                        left = left & ~passing
                    if count:  # each output counts once, or a few large ones would decide the score
                        noticed[kind] += left.sum() / count
                        changed[kind] += 1
    return {kind: (float(noticed[kind] / count), count) for kind, count in sorted(changed.items())}
