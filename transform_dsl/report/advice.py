"""Notes on what is likely to be slow in scheduled IR."""

from __future__ import annotations

import math
from collections.abc import Iterator

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.symbolic import size_of
from transform_dsl.analysis.work import enclosing_loops, executions, points, product, trip_counts
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.interfaces import Carrying, Counted, LoopLike
from transform_dsl.dialects.linalg import COPY, TRANSPOSE, Relayout, Softmax, Structured, is_fill
from transform_dsl.ir import Op, Value, VectorType
from transform_dsl.report.nest import describe

_WORTH_A_NOTE = 4096  # scalar iterations
_MANY_TRIPS = 3


def slowness_notes(module: Module, register_bytes: int) -> list[str]:
    """`register_bytes` is the size of the machine's vector register file."""
    varying = _loops_that_vary(module)
    notes: list[str] = []
    for op in module.walk():
        if isinstance(op, LoopLike):
            notes += _masked_tiles(op) if isinstance(op, Counted) else []
            notes += _spills(op, register_bytes) if isinstance(op, Carrying) else []
        elif isinstance(op, Structured | Softmax | Relayout | tensor.Pad):
            notes += _repeated_work(op, varying) or _hot_copy(op) or _left_scalar(op)
        elif isinstance(op, vector.Contract):
            notes += _repeated_work(op, varying)
    return list(dict.fromkeys(notes))


def _named(op: Op) -> str:
    return (describe(op) or op.name) + (f" (line {op.location.line})" if op.location and op.location.line else "")


def _is_copy(op: Op) -> bool:
    return isinstance(op, Relayout | tensor.Pad) or op.name in (COPY, TRANSPOSE)


def _loops_that_vary(module: Module) -> dict[Value, frozenset[Op]]:
    """For each value, the loops in which it is not invariant."""
    varying: dict[Value, frozenset[Op]] = {}

    def of(values: list[Value]) -> frozenset[Op]:
        return frozenset[Op]().union(*(varying.get(value, ()) for value in values))

    for op in module.walk():
        loops = of(op.operands if op.is_isolated else op.needs())
        varying.update(dict.fromkeys(op.results, loops))
        if isinstance(op, Counted):
            varying.update(dict.fromkeys(op.inductions, frozenset([op])))
        if isinstance(op, Carrying):
            varying.update({inner: of([init]) | {op} for inner, init in zip(op.carried, op.inits)})
    return varying


def _repeated_work(op: Op, varying: dict[Value, frozenset[Op]]) -> list[str]:
    read = op.operands[:1] if _is_copy(op) else op.operands
    needed = {loop for value in read + op.captures() for loop in varying.get(value, ())}
    repeats = product(count for loop in enclosing_loops(op) if loop not in needed for count in trip_counts(loop))
    if is_fill(op) or not op.is_pure or (repeats is not None and repeats < 2):
        return []
    times = "on every trip of a loop" if repeats is None else f"{repeats:,} times over"
    return [f"recomputed: {_named(op)} does the same work {times}; keep it out with 'stop_at', or fuse it further out"]


def _hot_copy(op: Op) -> list[str]:
    if not _is_copy(op) or not (loops := enclosing_loops(op)):
        return []
    neighbours = list(loops[0].body)
    is_innermost = not any(isinstance(other, LoopLike) for other in neighbours)
    reduces = any(
        isinstance(inner, vector.Contract) or (isinstance(inner, Structured) and inner.reduction_dims)
        for inner in loops[0].walk()
    )
    if not reduces or not (is_innermost or len(loops) > 1):
        return []
    return [f"copy in a hot loop: {_named(op)} runs in an inner loop with a reduction; move it out, or peel"]


def _left_scalar(op: Op) -> list[str]:
    iterations = product([points(op), executions(op)])
    if not isinstance(op, Structured | Softmax) or _is_copy(op) or is_fill(op):
        return []
    if iterations is not None and iterations < _WORTH_A_NOTE:
        return []
    amount = "" if iterations is None else f" ({iterations:,} iterations in all)"
    return [f"left scalar: {_named(op)}{amount}; tile it to the size of a few registers, then vectorize"]


def _masked_tiles(loop: Counted) -> Iterator[str]:
    """Find a mask that depends on this loop: it slows every trip, though only the last one needs it."""
    trips = product(trip_counts(loop))
    if trips is not None and trips < _MANY_TRIPS:
        return
    pending, seen = list(loop.inductions), set[Op]()
    while pending:
        for user in set(pending.pop().users) - seen:
            seen.add(user)
            pending += user.results if user.name.startswith(("affine.", "arith.")) else []
    sizes = [size for mask in seen if isinstance(mask, vector.CreateMask) for size in mask.sizes]
    if any(size.owner in seen for size in sizes):
        steps = "x".join(str(upper_bound(step) or "?") for _, _, step in loop.loop_ranges(size_of))
        yield (
            f"masks on full tiles: every trip of the loop with step {steps} is masked, though only the last is "
            "ragged; tile with 'remainder: peel', or by a size that divides"
        )


def _spills(loop: Carrying, register_bytes: int) -> Iterator[str]:
    held = [value.type for value in loop.inits if isinstance(value.type, VectorType)]
    total = sum(math.prod(type.shape) * type.element.byte_size for type in held)
    if total >= register_bytes:
        yield (
            f"register tile too large: a loop keeps {total:,} bytes of accumulators ({held[0]}), and this machine has "
            f"{register_bytes:,} bytes of vector registers, some of which the operands need; use a smaller tile"
        )
