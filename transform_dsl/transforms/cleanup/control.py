"""Clean-ups of loops, branches and assertions whose outcome is known."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import size_of
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.interfaces import Range
from transform_dsl.dialects.misc import Assert
from transform_dsl.dialects.scf import For, Forall, If
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.cleanup.static import folded
from transform_dsl.transforms.common.loops import inline_forall
from transform_dsl.transforms.common.sizes import emit_value


def _has_no_trip(trips: Range) -> bool:
    return bounds.at_most(trips.upper, trips.lower)


def _has_one_trip(trips: Range) -> bool:
    return bounds.at_most(trips.upper, trips.lower + trips.step) and bounds.at_most(trips.lower + 1, trips.upper)


def for_of_under_two_trips(loop: For, rw: Rewriter) -> Outcome:
    if (trips := bounds.range_of(loop.induction)) is None:
        return None
    if _has_no_trip(trips):
        return loop.inits
    return rw.inline(loop.body, [loop.lower, *loop.inits]) if _has_one_trip(trips) else None


def forall_with_constant_bounds(loop: Forall, rw: Rewriter) -> Outcome:
    lowers, uppers, steps = folded(loop.lowers), folded(loop.uppers), folded(loop.steps, minimum=1)
    if (lowers, uppers, steps) == (loop.lowers, loop.uppers, loop.steps):
        return None
    rw.update(loop, lowers=lowers, uppers=uppers, steps=steps)
    return EDITED


def forall_dims_of_under_two_trips(loop: Forall, rw: Rewriter) -> Outcome:
    """A loop that is mapped to hardware keeps all its dims."""
    ranges = loop.loop_ranges(size_of)
    if any(map(_has_no_trip, ranges)):
        return loop.inits
    kept = [dim for dim, trips in enumerate(ranges) if not _has_one_trip(trips)]
    if loop.mapping or (kept and len(kept) == len(loop.lowers)):
        return None
    if not kept:
        return inline_forall(rw, loop, [emit_value(rw, lower) for lower in loop.lowers], loop.inits)
    for dim, induction in enumerate(loop.inductions):
        if dim not in kept:
            rw.replace_uses(induction, emit_value(rw, loop.lowers[dim]))
    arguments = [*(loop.inductions[dim] for dim in kept), *loop.carried]
    lowers, uppers, steps = zip(*(loop.ranges[dim] for dim in kept))
    rw.update(loop, lowers=lowers, uppers=uppers, steps=steps)
    rw.set_values(loop.body, arguments)
    return EDITED


def decided_branch(branch: If, rw: Rewriter) -> Outcome:
    condition = constant_int(branch.condition)
    if condition is None:
        return None
    taken = branch.then if condition else branch.otherwise
    return [] if taken is None else rw.inline(taken, [])


def branches_that_agree(branch: If, rw: Rewriter) -> Outcome:
    if branch.otherwise is not None:
        for result, first, second in zip(branch.results, branch.then.yielded, branch.otherwise.yielded):
            if first is second and result.uses:
                rw.replace_uses(result, first)
                rw.update(branch)  # so that its unused result is seen
                return EDITED
    return None


def assertion_that_holds(assertion: Assert, rw: Rewriter) -> Outcome:
    return [] if constant_int(assertion.condition) else None


CONTROL = Patterns(
    for_of_under_two_trips,
    forall_with_constant_bounds,
    forall_dims_of_under_two_trips,
    decided_branch,
    branches_that_agree,
    assertion_that_holds,
)
