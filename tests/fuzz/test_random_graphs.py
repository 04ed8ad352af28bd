"""A quick, seeded batch of random graphs. `make fuzz SEED=n GRAPHS=1` repeats one of them."""

import pytest

from fuzz.campaign import campaign
from fuzz.case import Outcome


def check(seeds, backend):
    with campaign([backend], shrink_seconds=10) as running:
        for seed in seeds:
            running.run(seed)
    print(running.summary())
    assert not running.faults, "\n".join(fault.text() for fault in running.faults.values())
    assert running.graphs[Outcome.AGREES] >= 0.75 * len(seeds)  # so that refusing or excusing cannot pass


@pytest.mark.long
@pytest.mark.parametrize("first", [0, 100])
def test_natively(first):
    check(range(first, first + 100), "cpu")


def test_in_the_browser(browser):
    check(range(1000, 1080), browser)
