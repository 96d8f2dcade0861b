"""Clean-ups of loops, branches and assertions whose outcome is known."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.misc import Assert
from transform_dsl.dialects.scf import For, Forall, If, Loop
from transform_dsl.ir import Size
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter, pattern
from transform_dsl.transforms.cleanup.static import folded
from transform_dsl.transforms.common.loops import inline_forall
from transform_dsl.transforms.common.sizes import emit_value


def _is_signed(loop: Loop) -> bool:
    """Whether the bounds analysis, which reads integers as signed, understands the loop."""
    return isinstance(loop, Forall) or not loop.unsigned


def _has_a_trip(lower: Size, upper: Size) -> bool:
    return bounds.at_most(expression(lower) + 1, upper)


def _has_one_trip(lower: Size, upper: Size, step: Size) -> bool:
    return bounds.at_most(upper, expression(lower) + expression(step)) and _has_a_trip(lower, upper)


def always_runs(loop: Loop) -> bool:
    return _is_signed(loop) and all(_has_a_trip(lower, upper) for lower, upper, _ in loop.ranges)


def _never_runs(loop: Loop) -> bool:
    return _is_signed(loop) and any(bounds.at_most(upper, lower) for lower, upper, _ in loop.ranges)


@pattern(For)
def for_of_under_two_trips(loop: For, rw: Rewriter) -> Outcome:
    if _never_runs(loop):
        return loop.inits
    if _is_signed(loop) and _has_one_trip(loop.lower, loop.upper, loop.step):
        return rw.inline(loop.body, [loop.lower, *loop.inits])
    return None


@pattern(Forall)
def forall_with_constant_bounds(loop: Forall, rw: Rewriter) -> Outcome:
    lowers, uppers, steps = folded(loop.lowers), folded(loop.uppers), folded(loop.steps, minimum=1)
    if (lowers, uppers, steps) == (loop.lowers, loop.uppers, loop.steps):
        return None
    rw.update(loop, lowers=lowers, uppers=uppers, steps=steps)
    return EDITED


@pattern(Forall)
def forall_dims_of_under_two_trips(loop: Forall, rw: Rewriter) -> Outcome:
    """A loop that is mapped to hardware keeps all its dims."""
    if _never_runs(loop):
        return loop.inits
    kept = [dim for dim, limits in enumerate(loop.ranges) if not _has_one_trip(*limits)]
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


@pattern(If)
def decided_branch(branch: If, rw: Rewriter) -> Outcome:
    condition = constant_int(branch.condition)
    if condition is None:
        return None
    taken = branch.then if condition else branch.otherwise
    return [] if taken is None else rw.inline(taken, [])


@pattern(If)
def branches_that_agree(branch: If, rw: Rewriter) -> Outcome:
    if branch.otherwise is not None:
        for result, first, second in zip(branch.results, branch.then.yielded, branch.otherwise.yielded):
            if first is second and result.uses:
                rw.replace_uses(result, first)
                rw.update(branch)  # so that its unused result is seen
                return EDITED
    return None


@pattern(Assert)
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
