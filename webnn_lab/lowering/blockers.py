"""What cannot be converted, and the one error that lists it all."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.base.errors import ConversionError, ShapeError
from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.webnn.mismatches import Blocker, Mismatch, mismatch_frame


class NeverValid(ConversionError, ShapeError):
    """The model does not run at the sizes that it was to be converted for."""


def conversion_error(name: str, blockers: Sequence[Blocker], mismatches: Sequence[Mismatch]) -> ConversionError:
    import pandas as pd

    blockers = list(dict.fromkeys(blockers))
    lines = [f"{name} cannot be converted: {len(blockers)} node{'s block' if len(blockers) > 1 else ' blocks'} it."]
    for kind in dict.fromkeys(blocker.kind for blocker in blockers):
        lines.append(f"{kind}:")
        nodes: dict[str, list[str]] = {}
        for blocker in blockers:
            if blocker.kind == kind:
                nodes.setdefault(f"{blocker.op}: {blocker.reason}", []).append(blocker.node)
        lines += [f"  {reason} ({', '.join(names)})" for reason, names in nodes.items()]
        lines.append(f"  Try: {KINDS[kind].advice}")
    error = ConversionError("\n".join(lines))
    error.blockers = pd.DataFrame(blockers, columns=list(Blocker._fields))
    blocked = [Mismatch(b.kind, b.node, b.op, KINDS[b.kind].onnx, b.reason, 0, "blocked") for b in blockers]
    error.mismatches = mismatch_frame([*mismatches, *blocked])
    return error
