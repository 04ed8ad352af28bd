"""If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.base.errors import MAX_UNROLLED, ShapeError
from webnn_lab.inference import engine
from webnn_lab.inference.context import Context, Subgraph, SubgraphRole, TensorScope
from webnn_lab.inference.registry import rule
from webnn_lab.inference.rules.containers import common, contents_of, repeated, sequence
from webnn_lab.models.model import Body
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.expr import Size, symbols_of
from webnn_lab.symbolic.facts import Constraint, Facts
from webnn_lab.symbolic.logic import Truth, all_of, any_of, eq, ge, ne, negate
from webnn_lab.symbolic.tensor import Repeated, Tensor, is_float, static, unranked


def _run(
    c: Context, body: Body, inputs: Sequence[Tensor], outer: TensorScope
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """A subgraph's outputs, and the tensors that it defines."""
    saved = c.node, c.inputs, c.scope
    scope = c.walk.enter(body, inputs, outer)
    try:
        outputs = engine.run(c, body, scope)
    finally:
        c.node, c.inputs, c.scope = saved
    own = [*body.inputs, *body.initializers, *[name for node in body.nodes for name in node.outputs if name]]
    return outputs, {name: x for name in own if (x := scope[name]) is not None}


def simplified(c: Context, x: Tensor) -> Tensor:
    return x._replace(shape=tuple(map(c.facts.simplify, x.shape)))


def _list(c: Context, role: SubgraphRole, body: Body, tensors: dict[str, Tensor]) -> None:
    assert c.node is not None
    shown = {name: simplified(c, x) for name, x in tensors.items()}
    c.walk.subgraphs.append(Subgraph(c.node.name, role, body, shown, c.facts.when))


def either(facts: Facts, cond: Truth, a: Tensor, b: Tensor) -> Tensor:
    """`a if cond else b`."""
    if a == b:
        return a
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        return a._replace(items=tuple(either(facts, cond, x, y) for x, y in zip(a.items, b.items)))
    if not (a.ranked and b.ranked and a.rank == b.rank):
        return Tensor(a.dtype or b.dtype, (), ranked=False, container=a.container)
    value = None
    if a.shape == b.shape and a.value is not None and b.value is not None and not is_float(a.dtype):
        value = tuple(None if None in pair else facts.select(cond, *pair) for pair in zip(a.value, b.value))
    shape = tuple(facts.select(cond, x, y) for x, y in zip(a.shape, b.shape))
    return Tensor(a.dtype, shape, value, None, a.data or b.data or any(map(facts.is_internal, symbols_of(cond))))


def _flag(c: Context, cond: Tensor) -> Size:
    """The value of a condition, or else a symbol for it, which the Ifs of one graph that read it share."""
    assert c.node is not None
    known: Size | None = cond.value[0] if cond.value else None
    if known is not None:
        return known
    name = c.node.inputs[0]
    if name not in c.conditions or c.conditions[name][0] is not c.scope:
        c.conditions[name] = c.scope, c.fresh(cond, high=1)
    return c.conditions[name][1]


@rule("If", partial=True)
def if_(c: Context, cond: Tensor, *, then_branch: Body, else_branch: Body) -> list[Tensor]:
    truth = c.facts.simplify(ne(_flag(c, cond), 0))
    branches: dict[SubgraphRole, Body] = {"then": then_branch, "else": else_branch}
    results: list[list[Tensor]] = []
    needs: list[list[Constraint]] = []
    errors: list[tuple[Truth, str]] = []
    for (role, body), test in zip(branches.items(), (truth, negate(truth))):
        inner = c if test is True else c.branch(test)
        if inner is None:
            continue
        recorded = len(c.facts.constraints)
        try:
            outputs, tensors = _run(inner, body, (), c.scope)
        except ShapeError as error:
            if inner is c or errors:
                raise
            del c.facts.constraints[recorded:]
            errors.append((test, f"its {role} branch cannot run ({str(error).rstrip('.')})"))
        else:
            _list(inner, role, body, tensors)
            results.append([simplified(inner, x) for x in outputs])
            needs.append(inner.facts.branch_needs() if inner is not c else [])
        c.facts.leave(inner.facts)
    for test, reason in errors:
        c.facts.require(negate(test), reason)
    if any(map(c.facts.is_internal, symbols_of(truth))):
        _require_some_branch(c, needs)
    if len(results) == 1:
        return results[0]
    if any(a.ranked and b.ranked and a.rank != b.rank for a, b in zip(*results)):
        c.note("unresolved", f"The branches of {c.origin().node} give different ranks.")
    return [either(c.facts, truth, a, b) for a, b in zip(*results)]


def _require_some_branch(c: Context, needs: list[list[Constraint]]) -> None:
    """The sizes do not tell which branch runs, but one does. So they must suit at least one.

    That is said for each size alone first, which gives it a range, and then for all together.
    """
    names = sorted(symbols_of(*[need.condition for branch in needs for need in branch]))
    for chosen in [*[{name} for name in names], set(names)]:
        own = [[need for need in branch if symbols_of(need.condition) <= chosen] for branch in needs]
        if own and all(own):
            nodes = " and ".join(dict.fromkeys(branch[-1].node for branch in own))
            either_branch = any_of(*[all_of(*[need.condition for need in branch]) for branch in own])
            c.facts.require(either_branch, f"one of its branches must run (see {nodes})")


def _is_true(x: Tensor | None) -> bool:
    return x is None or x.value == (1,)


def _unroll(c: Context, body: Body, count: int, cond: Tensor | None, carried: list[Tensor]) -> list[Tensor] | None:
    """Run the loop one iteration at a time. None if its end depends on something unknown."""
    iterations: list[dict[str, Tensor]] = []
    pieces: list[list[Tensor]] = []
    going = cond or Tensor("bool", (), (1,), None, False)
    listed, before = len(c.walk.subgraphs), c.walk.bodies
    while len(iterations) < count and (cond is None or going.value != (0,)):
        if (cond is not None and not _is_true(going)) or len(iterations) == MAX_UNROLLED:
            return None
        number = Tensor("int64", (), (len(iterations),), None, False)
        (going, *outputs), tensors = _run(c, body, [number, going, *carried], c.scope)
        carried = outputs[: len(carried)]
        pieces.append(outputs[len(carried) :])
        iterations.append(tensors)
        if len(iterations) == 1 and count <= MAX_UNROLLED:  # so that nested loops are refused before they are run
            c.walk.expect_bodies((c.walk.bodies - before) * (count - 1))
    del c.walk.subgraphs[listed:]  # what is nested differs from one iteration to the next
    if iterations:
        shared = {name: common(c, [iteration[name] for iteration in iterations], None) for name in iterations[0]}
        _list(c, "body", body, shared)
    return carried + [_stacked(c, column) for column in zip(*pieces)]


def _stacked(c: Context, pieces: Sequence[Tensor]) -> Tensor:
    if not all(x.ranked for x in pieces):
        return unranked(pieces[0].dtype)
    return kernels.concat(c.facts, [kernels.regroup(x, (1, *x.shape)) for x in pieces], 0)


def _in_some_iteration(c: Context, x: Tensor) -> Tensor:
    """A first guess at a carried value: its shape without its elements, or its tensors without their number."""
    if x.container == "sequence" and (contents := contents_of(c, x)) is not None:
        length = c.facts.unknown("length", "unknown", "the length of a sequence in some iteration")
        return repeated(x.dtype, contents._replace(length=length))
    return Tensor(x.dtype, (), ranked=False, container=x.container) if x.container else x.like()


def _widened_sequence(c: Context, old: Tensor, new: Tensor, steady: frozenset[str]) -> Tensor:
    """A carried sequence that also covers the result of one iteration. `steady` are the symbols before the loop."""
    before, after = old.repeated, contents_of(c, new)
    if before is None or after is None:
        return repeated(old.dtype, None)
    if after.shape is None:
        return old
    shape = after.shape if before.shape is None else before.shape
    if len(shape) != len(after.shape):
        return repeated(old.dtype, None)
    changing = {
        axis
        for axis, size in enumerate(after.shape)
        if not symbols_of(size) <= steady or not c.facts.same(size, shape[axis])
    }
    return repeated(new.dtype, Repeated(before.length, shape, before.varying | after.varying | changing))


def _probe(c: Context, body: Body, head: list[Tensor], carried: list[Tensor]) -> list[Tensor]:
    """The body's outputs in some iteration, leaving no trace."""
    scratch = c.detached()
    marks = len(c.walk.subgraphs), len(c.walk.diagnostics)
    try:
        return _run(scratch, body, head + carried, c.scope)[0]
    finally:
        del c.walk.subgraphs[marks[0] :], c.walk.diagnostics[marks[1] :]


def _carried_shapes(
    c: Context, body: Body, head: list[Tensor], initial: list[Tensor], steady: frozenset[str]
) -> tuple[list[Tensor], list[Tensor]]:
    """Carried shapes that hold in every iteration, with a symbol for each size that changes, and the outputs."""
    carried = [_in_some_iteration(c, x) for x in initial]
    loose: set[tuple[int, int]] = set()
    while True:
        outputs = _probe(c, body, head, carried)
        before = list(carried)
        for i, (old, new) in enumerate(zip(before, outputs[1:])):
            if old.repeated is not None:
                carried[i] = _widened_sequence(c, old, new, steady)
            elif old.ranked and (not new.ranked or old.rank != new.rank):
                carried[i] = unranked(old.dtype)
            elif old.ranked:
                moving = [
                    a for a in range(old.rank) if (i, a) not in loose and not c.facts.same(old.shape[a], new.shape[a])
                ]
                loose.update((i, axis) for axis in moving)
                reason = "this size changes from one iteration to the next"
                carried[i] = old.with_shape(
                    c.facts.unknown("carried", "unknown", reason) if a in moving else s for a, s in enumerate(old.shape)
                )
        if carried == before:
            return carried, outputs


def _after(c: Context, iterations: Size, first: Size, entering: Size, leaving: Size, steady: frozenset[str]) -> Size:
    """A carried size after some iterations, from how one iteration changes it."""
    if symbols_of(leaving - entering) <= steady:
        return first + iterations * (leaving - entering)
    if symbols_of(leaving) <= steady:
        return c.facts.select(eq(iterations, 0), first, leaving)
    return c.fresh(Tensor(None, (), (leaving,), data=False))


def _after_loop(
    c: Context, iterations: Size, first: Tensor, entering: Tensor, leaving: Tensor, steady: frozenset[str]
) -> Tensor:
    if entering.ranked:
        sizes = zip(first.shape, entering.shape, leaving.shape)
        return entering.with_shape(_after(c, iterations, *size, steady) for size in sizes)
    if entering.repeated is None:
        return entering
    at_first, at_last = contents_of(c, first), contents_of(c, leaving)
    if at_first is None or at_last is None:
        return repeated(entering.dtype, None)
    length = _after(c, iterations, at_first.length, entering.repeated.length, at_last.length, steady)
    shape = entering.repeated.shape
    if shape is not None and at_last.shape is not None:  # the symbols of the real iteration, not those of a probe
        shape = tuple(at_last.shape[axis] if axis in entering.repeated.varying else n for axis, n in enumerate(shape))
    return repeated(entering.dtype, Repeated(length, shape, entering.repeated.varying))


@rule("Loop", partial=True)
def loop(
    c: Context, limit: Tensor | None = None, cond: Tensor | None = None, *initial: Tensor, body: Body
) -> list[Tensor]:
    count = c.facts.simplify(limit.value[0]) if limit is not None and limit.value else None
    if isinstance(count, int) or limit is None:
        unrolled = _unroll(c, body, MAX_UNROLLED + 1 if count is None else count, cond, list(initial))
        if unrolled is not None and len(unrolled) == c.output_count:
            return unrolled
    steady = frozenset(c.facts.declared)
    iteration = c.facts.unknown("iteration", "unknown", "the number of the loop's iteration")
    head = [Tensor("int64", (), (iteration,), None, False), Tensor("bool", (), (1,), None, False)]
    carried, (going, *_) = _carried_shapes(c, body, head, list(initial), steady)
    most = None if count is None else c.facts.max(count, 0)
    endless = cond is None or (_is_true(cond) and _is_true(going))
    iterations = most if most is not None and endless else c.fresh(limit, cond, going, high=most)
    inner = c.branch(ge(iterations, 1))
    if inner is None:
        return [*initial, *[unranked(None)] * (c.output_count - len(initial))]
    (_, *outputs), tensors = _run(inner, body, head + carried, c.scope)
    _list(inner, "body", body, tensors)
    c.facts.leave(inner.facts)
    results = [_after_loop(c, iterations, *values, steady) for values in zip(initial, carried, outputs)]
    for piece in outputs[len(initial) :]:
        # Without an iteration, onnxruntime takes these sizes from the declared type instead.
        c.facts.assume(any_of(ge(iterations, 1), static(piece.shape) is not None), "the loop must run at least once")
        results.append(piece.with_shape((iterations, *piece.shape)) if piece.ranked else piece)
    return results


@rule("Scan", since=9)
def scan(
    c: Context, *inputs: Tensor, body: Body, num_scan_inputs: int, scan_input_axes: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> list[Tensor]:  # fmt: skip
    states, scanned = [x.like() for x in inputs[:-num_scan_inputs]], inputs[-num_scan_inputs:]
    axes = [c.axis(axis, x.rank) for axis, x in zip(scan_input_axes or [0] * len(scanned), scanned)]
    length = scanned[0].shape[axes[0]]
    for x, axis in zip(scanned, axes):
        length = c.facts.require_equal(length, x.shape[axis], "the scanned axes must be equally long")
    c.facts.require(ge(length, 1), "onnxruntime scans no empty axis")
    pieces = [x.with_shape(x.shape[:axis] + x.shape[axis + 1 :]) for x, axis in zip(scanned, axes)]
    outputs, tensors = _run(c, body, states + pieces, c.scope)
    _list(c, "body", body, tensors)
    for state, output in zip(states, outputs):
        if output.ranked:
            kernels.same_shape(c.facts, state.shape, output.shape, "a state must keep its shape")
    results = list(states)
    for piece, axis in zip(outputs[len(states) :], scan_output_axes or [0] * len(outputs)):
        at = c.axis(axis, piece.rank + 1) if piece.ranked else 0
        results.append(piece.with_shape((*piece.shape[:at], length, *piece.shape[at:])) if piece.ranked else piece)
    return results


@rule("Scan", since=8)
def batched_scan(c: Context, lengths: Tensor | None, *inputs: Tensor, body: Body, num_scan_inputs: int) -> list[Tensor]:
    results = scan(c, *[x.with_shape(x.shape[1:]) for x in inputs], body=body, num_scan_inputs=num_scan_inputs)
    return [x.with_shape((inputs[0].shape[0], *x.shape)) if x.ranked else x for x in results]


@rule("SequenceMap", partial=True)
def sequence_map(c: Context, *inputs: Tensor, body: Body) -> list[Tensor]:
    if not inputs[0].items or any(x.container and x.items is None for x in inputs):
        return [sequence(None, None if inputs[0].items is None else ())] * c.output_count
    iterations = [[x.items[i] if x.items else x for x in inputs] for i in range(len(inputs[0].items))]
    results = [_run(c, body, items, c.scope)[0] for items in iterations]
    return [sequence(column[0].dtype, column) for column in zip(*results)]
