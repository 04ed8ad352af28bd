"""What cannot be converted, and the one error that lists it all."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.base.errors import ConversionError, ShapeError
from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.webnn.mismatches import Blocker, Mismatch, mismatch_frame

MAX_NAMED = 5
"""The message names this many nodes for one reason. The error's table has them all."""


class NeverValid(ConversionError, ShapeError):
    """The model does not run at the sizes that it was to be converted for."""


def causes(blockers: Sequence[Blocker]) -> list[Blocker]:
    """Each blocker once, and in place of those that only follow from another, that other."""
    return list(dict.fromkeys(blocker.cause or blocker for blocker in blockers))


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:MAX_NAMED])
    return shown if len(names) <= MAX_NAMED else f"{shown} and {len(names) - MAX_NAMED} more"


def conversion_error(name: str, blockers: Sequence[Blocker], mismatches: Sequence[Mismatch]) -> ConversionError:
    import pandas as pd

    blockers = causes(blockers)
    groups: dict[tuple[str, str], dict[str, list[str]]] = {}
    for blocker in blockers:
        group = groups.setdefault((blocker.kind, blocker.advice or KINDS[blocker.kind].advice), {})
        group.setdefault(f"{blocker.op}: {blocker.reason}", []).append(blocker.node)
    lines = [f"{name} cannot be converted: {len(blockers)} node{'s block' if len(blockers) > 1 else ' blocks'} it."]
    for (kind, advice), nodes in groups.items():
        lines += [
            f"{kind}:",
            *[f"  {reason} ({_listed(names)})" for reason, names in nodes.items()],
            f"  Try: {advice}",
        ]
    error = ConversionError("\n".join(lines))
    error.blockers = pd.DataFrame(blockers, columns=list(Blocker._fields))[["kind", "node", "op", "reason"]]
    blocked = [Mismatch(b.kind, b.node, b.op, KINDS[b.kind].onnx, b.reason, 0, "blocked") for b in blockers]
    error.mismatches = mismatch_frame([*mismatches, *blocked])
    return error
