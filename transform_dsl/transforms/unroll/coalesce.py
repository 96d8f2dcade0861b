"""Merging a nest of scf.for loops into one loop."""

from __future__ import annotations

import math

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term, expression
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, ONE, ZERO, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value


def _why_not_nested(outer: For, root: For) -> str | None:
    """Why the last op in `outer` is not a loop that can merge with it. Index arithmetic may come before that loop."""
    *before, inner = outer.body.inner_ops or [outer.body.terminator]
    if not isinstance(inner, For):
        return f"its body ends in {inner.name}, not in an scf.for"
    if other := next((op for op in before if not isinstance(op, Affine | Constant)), None):
        return f"its body holds {other.name} beside the inner loop"
    if any(limit.is_defined_in(root) and bounds.known_value(limit) is None for limit in inner.ranges[0]):
        return "the bounds of the inner loop are computed inside it"
    passes_on = list(inner.inits) == outer.carried and all(len(value.uses) == 1 for value in outer.carried)
    if not passes_on or outer.body.yielded != inner.results:
        return "the two loops do not carry the same values in the same order"
    if any(loop.unsigned or loop.induction.type != INDEX for loop in (outer, inner)):
        return "only signed loops over index can merge"
    return None


def coalesce(loop: For, depth: int | None, rw: Rewriter) -> int:
    """Merge the loop with those nested in it: `depth` loops in all, or as many as can be. Gives their number."""
    nest = [loop]
    while len(nest) != depth:
        if reason := _why_not_nested(nest[-1], loop):
            if depth is None and len(nest) > 1:
                break
            fix = "merge the loops that one `tile` made, before fusing or hoisting; or give a smaller 'depth'"
            raise Refused(f"loop {len(nest)} of the {loop.name} nest cannot merge with the next: {reason}", loop, fix)
        nest += [op for op in nest[-1].body if isinstance(op, For)]
    ranges = [[bounds.folded(expression(limit)) for limit in each.ranges[0]] for each in nest]
    counts = [bounds.maximum(trip_count(*limits), ZERO) for limits in ranges]
    outside, old = rw.before(loop), [each.induction for each in nest]
    lower, upper, step = (emit_value(outside, limit) for limit in (0, math.prod(counts, start=ONE), 1))
    unused = [limit for each in nest for limit in each.ranges[0]]
    rw.set_values(loop.body, [Value(INDEX, loop.body, 0), *loop.carried])
    rw.update(loop, lower=lower, upper=upper, step=step)
    inside, inductions = rw.at_start(loop.body), list[Value]()
    rest: Expr = Term(loop.induction)
    for position in reversed(range(len(nest))):
        (start, _, stride), count = ranges[position], bounds.maximum(counts[position], ONE)
        inductions.insert(0, emit_value(inside, start + (rest % count if position else rest) * stride))
        rest //= count
    rw.replace_uses(old[0], inductions[0])
    for inner, induction in zip(nest[1:], inductions[1:]):
        rw.replace(inner, rw.before(inner).inline(inner.body, [induction, *inner.inits]))
    rw.erase_dead([*unused, *inductions])
    return len(nest)
