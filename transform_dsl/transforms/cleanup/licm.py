"""Loop-invariant code motion."""

from __future__ import annotations

from collections.abc import Callable

from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.ir import Op
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.cleanup.control import always_runs


def licm(scope: Op, rw: Rewriter, where: Callable[[Op], bool] = lambda op: True) -> int:
    """Move the invariant ops that `where` picks out of the loops in `scope`, which may be one. Gives their count."""
    moved: set[Op] = set()
    for op in scope.walk(post_order=True):
        if isinstance(op, For | Forall):
            moved.update(_hoist_from(op, rw, where))
    return len(moved)


def _hoist_from(loop: Loop, rw: Rewriter, where: Callable[[Op], bool]) -> list[Op]:
    """An op that can fail moves only if it was sure to run: the loop has a first trip, and no assert comes first."""
    moved = []
    is_reached = always_runs(loop)
    for op in loop.body.inner_ops:
        if not op.is_pure:
            is_reached = False
        elif where(op) and _is_invariant(op) and (is_reached or can_speculate(op)):
            moved.append(rw.before(loop).add(op))
    return moved


def _is_invariant(op: Op) -> bool:
    if any(value.block is op.parent for value in op.operands):
        return False
    return all(value.block is not op.parent for value in op.captures())
