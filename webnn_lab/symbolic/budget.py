"""The prover's budget. Running out never makes an answer wrong, only "undecided"."""

from __future__ import annotations

_RESERVE = 6000
_PER_QUESTION = 2000
_INCOME = 20


class Effort:
    """Counts the steps of a whole pass. `with effort:` opens a question, and those that it leads to are part of it.

    The pass starts with a reserve, each question adds a little to it, and no question may take more than a share.
    So the steps of a pass are at most `_RESERVE + _INCOME * questions`, give or take the last step of each, however
    hard the questions are. Most questions take none, so the reserve fills up again after a hard stretch of the graph.
    """

    def __init__(self) -> None:
        self._reserve = _RESERVE
        self._left = 0
        """What the open question may still take."""
        self._depth = 0

    def __enter__(self) -> None:
        if not self._depth:
            reserve = min(self._reserve + _INCOME, _RESERVE)
            self._left = min(reserve, _PER_QUESTION)
            self._reserve = reserve - self._left
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._reserve += self._left

    def spend(self, steps: int) -> bool:
        """Whether there is room for this many steps, which are then taken. Outside a question there always is."""
        if not self._depth:
            return True
        if steps > self._left:
            return False
        self._left -= steps
        return True
