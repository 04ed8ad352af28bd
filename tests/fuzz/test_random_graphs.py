"""A quick, seeded batch of random graphs. `make fuzz SEED=n GRAPHS=1` repeats one of them."""

import pytest

from fuzz.campaign import campaign
from fuzz.case import Outcome
from fuzz.checks import WITH_CUTS, WITHOUT_CUTS


def check(seeds, backend):
    with campaign([backend], shrink_seconds=10) as running:
        for seed in seeds:
            running.run(seed)
    print(running.summary())
    assert not running.faults, "\n".join(fault.text() for fault in running.faults.values())
    # Refusing or excusing must not be a way to pass.
    assert running.graphs[Outcome.AGREES] >= 0.88 * len(seeds)
    assert running.graphs[Outcome.DECLARED] + running.graphs[Outcome.UNCHECKED] <= 0.04 * len(seeds)
    assert running.reasons[Outcome.AGREES, WITH_CUTS] and running.reasons[Outcome.AGREES, WITHOUT_CUTS]


@pytest.mark.long
@pytest.mark.parametrize("first", [0, 100])
def test_on_onnxruntime(first):
    check(range(first, first + 100), "cpu")


def test_in_the_browser(browser):
    check(range(1000, 1080), browser)
