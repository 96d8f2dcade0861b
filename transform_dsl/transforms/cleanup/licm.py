"""Loop-invariant code motion."""

from __future__ import annotations

from collections.abc import Callable

from transform_dsl.analysis.bounds import always_runs
from transform_dsl.analysis.speculation import allocates, can_speculate
from transform_dsl.dialects.interfaces import LoopLike
from transform_dsl.dialects.scf import While
from transform_dsl.ir import Op
from transform_dsl.rewrite import Rewriter


def licm(scope: Op, rw: Rewriter, where: Callable[[Op], bool] = lambda op: True) -> int:
    """Move the invariant ops that `where` picks out of the loops in `scope`, which may be one. Gives their count."""
    moved: set[Op] = set()
    for op in scope.walk(post_order=True):
        if isinstance(op, LoopLike):
            moved.update(hoist_invariants(op, rw, where))
    return len(moved)


def hoist_invariants(loop: LoopLike, rw: Rewriter, where: Callable[[Op], bool]) -> list[Op]:
    """Move invariant ops before the loop. One that may trap moves only if the first iteration provably reaches it."""
    moved: list[Op] = []
    staying: list[Op] = []  # looked into only when a later op may move: one with an effect or a While may not end
    is_reached = True
    for op in loop.body.inner_ops:
        if where(op) and _is_invariant(op) and op.is_pure and not allocates(op):
            is_reached = is_reached and all(other.is_pure and not other.find(While) for other in staying)
            staying.clear()
            if (is_reached and always_runs(loop)) or can_speculate(op):
                moved.append(rw.before(loop).add(op))
        else:
            staying.append(op)
    return moved


def _is_invariant(op: Op) -> bool:
    return all(value.block is not op.parent for value in op.operands) and all(
        value.block is not op.parent for value in op.captures()
    )
