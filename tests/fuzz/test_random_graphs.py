"""A quick, seeded batch of random graphs. `make fuzz SEED=n GRAPHS=1` repeats one of them."""

import pytest

from fuzz.campaign import campaign
from fuzz.case import Outcome
from fuzz.checks import WITH_CUTS, WITHOUT_CUTS


def check(seeds, backend, agreeing):
    with campaign([backend], shrink_seconds=10) as running:
        for seed in seeds:
            running.run(seed)
    print(running.summary())
    assert not running.faults, "\n".join(fault.text() for fault in running.faults.values())
    # Refusing or excusing must not be a way to pass.
    assert running.graphs[Outcome.AGREES] >= agreeing * len(seeds)
    assert running.graphs[Outcome.DECLARED] + running.graphs[Outcome.UNCHECKED] <= 0.04 * len(seeds)
    assert running.reasons[Outcome.AGREES, WITH_CUTS] and running.reasons[Outcome.AGREES, WITHOUT_CUTS]


@pytest.mark.long
def test_on_onnxruntime():
    check(range(200), "cpu", agreeing=0.9)


def test_in_the_browser(browser):
    check(range(1000, 1080), browser, agreeing=0.88)
