"""The origins of a tensor's sizes in prose."""

from __future__ import annotations

from webnn_lab.inference.inferred import Inferred
from webnn_lab.inference.origins import Origins, Place, Step
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.text import definitions

_MAX_LINES = 16
"""For one axis."""


class Text(str):
    """A string that a notebook shows as it would print."""

    def __repr__(self) -> str:
        return str(self)


def explain(shapes: Inferred, origins: Origins, name: str) -> Text:
    info, node = shapes[name], shapes.producers.get(name)
    lines = [f"{name}: {info}" + (f", from {node.name} ({node.op})" if node else "")]
    if shapes.when.get(name, True) is not True:
        lines.append(f"  It exists when {shapes.when[name]}.")
    for axis in range(len(info.shape or ())):
        first, *rest = _account(shapes, origins, Place(name, axis))
        lines += [f"  axis {axis}: {first}", *[f"  {line}" for line in rest]]
    while info.kind == "unknown rank" and node is not None:
        lines += [f"  {d.message}" for d in shapes.diagnostics if d.node == node.name]
        node = next((shapes.producers.get(n) for n in node.inputs if n in shapes and shapes[n].shape is None), None)
    return Text("\n".join(lines + [f"  where {key} = {size}" for key, size in definitions(info.shape or ()).items()]))


def _account(shapes: Inferred, origins: Origins, start: Place) -> list[str]:
    """Where a size first appears, and below that, indented, the same for each size that it is computed from."""
    lines: list[str] = []
    told: set[Place] = set()
    pending = [(start, 0)]
    while pending and len(lines) < _MAX_LINES:
        place, depth = pending.pop()
        step = _first_appearance(origins, place)
        if step.place in told:
            continue
        told.add(step.place)
        lines.append("  " * depth + _sentence(shapes, step))
        if isinstance(step.size, Expr) and step.size.name in shapes.unknowns:
            lines.append("  " * (depth + 1) + f"{step.size}: {shapes.unknowns[step.size.name].reason}")
        pending += [(source, depth + 1) for source in reversed(step.sources)]
    return [*lines, "  ..."] if pending else lines


def _first_appearance(origins: Origins, place: Place) -> Step:
    step, passed = origins.step(place), {place}
    while step.how == "copied" and step.sources[0] not in passed:  # branches that share names could form a circle
        passed.add(step.sources[0])
        step = origins.step(step.sources[0])
    return step


def _sentence(shapes: Inferred, step: Step) -> str:
    tensor, axis, _ = step.place
    if step.how in ("input", "constant"):
        where = "a value in" if axis is None else f"axis {axis} of"
        return f"{step.size} is {where} the {step.how} {tensor}"
    node = shapes.producers.get(tensor)
    if node is None:
        return f"{step.size} is passed into its body by {step.node}"
    inputs = "; ".join(str(shapes[name]) for name in node.inputs if name in shapes)
    return f"{step.size} is computed by {node.name} ({node.op}) from {inputs or 'its attributes'}"
