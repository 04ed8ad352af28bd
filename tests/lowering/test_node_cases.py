"""ONNX's node tests: no wrong shape, no wrong result, no crash."""

from collections import Counter

import pytest
from node_cases import cases, conversion_outcome, shape_outcome

pytestmark = pytest.mark.long
FLOOR = 0.94  # the share of these tests that the README says convert and match


@pytest.mark.parametrize("pin_integers", [False, True])
def test_no_wrong_shape_with_symbolic_inputs(pin_integers):
    outcomes = {case.name: shape_outcome(case, pin_integers) for case in cases()}
    assert {name: wrong for name, (_, wrong) in outcomes.items() if wrong} == {}
    assert sum(resolved for resolved, _ in outcomes.values()) > (0.9 if pin_integers else 0.7) * len(outcomes)


def test_most_convert_and_none_is_wrong(backend):
    outcomes = {case.name: outcome for case in cases() if (outcome := conversion_outcome(case, backend))}
    counts = Counter(outcome.partition(":")[0] for outcome in outcomes.values())
    print(backend, counts)
    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    assert counts["match"] >= FLOOR * len(outcomes) > 1000


def test_open_sizes_give_the_same_results():
    outcomes = {case.name: outcome for case in cases() if (outcome := conversion_outcome(case, "cpu", symbolic=True))}
    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    assert list(outcomes.values()).count("match") >= 0.8 * len(outcomes)
