"""Unrolling scf.for loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import SizeLike, expression
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.arith import constant, lanewise, uniform_constant
from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, Const, Expr, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import split_loop
from transform_dsl.transforms.common.sizes import emit_value

MAX_OPS = 50_000  # that one loop or one vector op may grow into
_MAX_ADDED_OPS = 2_000_000  # by all loops together

# Emits the iterations at the given induction values, starting from the given carried values; gives what they yield.
EmitCopies = Callable[[Rewriter, Sequence[Value], Sequence[Value]], Sequence[Value]]


def _limits(loop: For) -> list[Expr]:
    """Lower bound, upper bound and step, with constants read as unsigned if the loop is."""
    (values,) = loop.ranges
    known = [uniform_constant(value) if loop.unsigned else None for value in values]
    return [expression(value) if scalar is None else Const(scalar.bits) for value, scalar in zip(values, known)]


def static_trips(loop: For) -> int | None:
    lower, upper, step = _limits(loop)
    if loop.unsigned and not all(isinstance(limit, Const) for limit in (lower, upper, step)):
        return None
    if bounds.at_most(upper, lower):
        return 0
    return bounds.known_value(trip_count(lower, upper, step)) if isinstance(step, Const) else None


def copies_made(loop: For, factor: int | None) -> int:
    """How many copies of its body the loop has once it is unrolled. Refuses a loop that cannot be."""
    trips = static_trips(loop)
    if loop.unsigned and loop.step.type.element.width == 64 and not all(bounds.at_most(0, v) for v in loop.ranges[0]):
        raise Refused(
            f"the unsigned {loop.step.type} bounds of {loop.name} may not fit in an index", loop, "use a signed loop"
        )
    if factor is None and trips is None:
        raise Refused(
            f"the trip count of {loop.name} is not static, so it cannot be unrolled in full", loop, "give a factor"
        )
    if trips is not None and (factor is None or trips <= factor):
        return trips
    assert factor is not None
    return factor + (trips is None or trips % factor > 0)


def innermost_first(factors: Mapping[For, int | None]) -> list[For]:
    """Sort the loops so that unrolling one erases none of the later ones. Refuses if they would grow too much."""
    copies: dict[Op, int] = {loop: copies_made(loop, factor) for loop, factor in factors.items()}

    def grown(op: Op) -> int:
        inner = sum(grown(nested) for block in op.regions for nested in block)
        return 1 + inner * copies.get(op, 1)

    for loop in copies:
        if (size := grown(loop)) > max(MAX_OPS, len(loop.walk())):
            cause = f"unrolling would grow {loop.name} to {size:,} ops, over the limit of {MAX_OPS:,}"
            raise Refused(cause, loop, "use a smaller factor, or unroll fewer of the nested loops")
    outermost = [loop for loop in copies if not any(op in copies for op in loop.ancestors())]
    if (added := sum(grown(loop) - len(loop.walk()) for loop in outermost)) > _MAX_ADDED_OPS:
        cause = f"unrolling would add {added:,} ops to {len(outermost):,} loops, over the limit of {_MAX_ADDED_OPS:,}"
        raise Refused(cause, outermost[0], "use a smaller factor, or unroll fewer loops")
    return sorted(factors, key=lambda loop: -len(list(loop.ancestors())))


def _count_in_index(loop: For, rw: Rewriter) -> None:
    """Make the loop a signed one over `index`, where larger steps cannot overflow."""
    narrow = loop.induction
    if narrow.type != INDEX:
        cast, outside = "arith.index_castui" if loop.unsigned else "arith.index_cast", rw.before(loop)
        lower, upper, step = (
            outside.emit(constant(limit.value) if isinstance(limit, Const) else lanewise(cast, value, to=INDEX))
            for limit, value in zip(_limits(loop), loop.operands)
        )
        rw.set_values(loop.body, [Value(INDEX, loop.body, 0), *loop.carried])
        cast_back = lanewise("arith.index_cast", loop.induction, to=narrow.type.element)
        rw.replace_uses(narrow, rw.at_start(loop.body).emit(cast_back))
        rw.update(loop, lower=lower, upper=upper, step=step)
    if loop.unsigned:
        rw.update(loop, unsigned=False)


def _inductions(rw: Rewriter, first: SizeLike, step: SizeLike, count: int) -> list[Value]:
    return [emit_value(rw, expression(first) + expression(step) * copy) for copy in range(count)]


def _one_after_another(loop: For) -> EmitCopies:
    ops, yielded = loop.body.inner_ops, loop.body.yielded

    def emit(rw: Rewriter, inductions: Sequence[Value], values: Sequence[Value]) -> Sequence[Value]:
        for induction in inductions:
            mapping = dict(zip(loop.body.arguments, [induction, *values]))
            for op in ops:
                rw.clone(op, mapping)
            values = [mapping.get(value, value) for value in yielded]
        return values

    return emit


def _split_remainder(loop: For, factor: int, rw: Rewriter) -> For | None:
    """Leave the loop a multiple of `factor` iterations, and give the copy that runs the others, if there are any."""
    lower, upper, step = _limits(loop)
    trips = trip_count(lower, upper, step)
    if bounds.is_multiple(trips, factor):
        return None
    outside = rw.before(loop)
    # For an empty range the trip count is negative, and the remainder must not start below the lower bound.
    split = emit_value(outside, bounds.maximum(lower, lower + trips // factor * (step * factor)))
    return split_loop(rw, loop, split, split)


def unroll(
    loop: For, factor: int | None, rw: Rewriter, copier: Callable[[For], EmitCopies] = _one_after_another
) -> tuple[For | None, For | None]:
    """Unroll by a factor, or in full. Gives the main loop and the remainder loop, where they exist."""
    innermost_first({loop: factor})
    _count_in_index(loop, rw)
    trips = static_trips(loop)
    if trips is not None and (factor is None or trips <= factor):
        outside = rw.before(loop)
        inductions = _inductions(outside, loop.lower, loop.step, trips)
        limits = loop.ranges[0]
        rw.replace(loop, copier(loop)(outside, inductions, loop.inits) if trips else loop.inits)
        rw.erase_dead([*inductions, *limits])
        return None, None
    assert factor is not None
    remainder = _split_remainder(loop, factor, rw)
    originals, emit_copies, inside = loop.body.inner_ops, copier(loop), rw.at_end(loop.body)
    inductions = _inductions(rw.at_start(loop.body), loop.induction, loop.step, factor)
    rw.update(loop.body.terminator, values=emit_copies(inside, inductions, loop.carried))
    for op in reversed(originals):
        rw.erase(op)
    rw.update(loop, step=emit_value(rw.before(loop), expression(loop.step) * factor))
    rw.erase_dead(inductions)
    if remainder is not None and static_trips(remainder) in (0, 1):
        remainder, _ = unroll(remainder, None, rw)
    return loop, remainder
