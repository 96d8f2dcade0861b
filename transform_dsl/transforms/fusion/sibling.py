"""Merging two independent loops over the same range."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.errors import Refused
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import add_carried, add_yielded
from transform_dsl.transforms.fusion.motion import can_hoist_above, hoist_above, move_all, users_before


def fuse_sibling(loop: Loop, into: Loop, rw: Rewriter) -> None:
    """Run the body of `loop` in `into`, after that one's own."""
    _check_alike(loop, into)
    needs = loop.needs()
    users = [user for result in loop.results for user in result.users]
    sinking = users_before(users, into, lambda user, index: False)
    if sinking is None or not can_hoist_above(into, needs):
        raise Refused("one loop uses a result of the other", loop, "use `fuse_producer` or `fuse_consumer`")
    hoist_above(into, needs, rw)
    move_all(sinking, rw.after(into))
    first = len(into.results)
    arguments = add_carried(rw, into, loop.inits)
    yielded = rw.at_end(into.body).inline(loop.body, [*into.inductions, *arguments])
    if isinstance(into, For):
        add_yielded(rw, into, yielded)
    elif isinstance(loop, Forall):
        move_all(list(loop.writes), rw.at_end(into.writes))
    rw.replace(loop, into.results[first:], successor=into)


def _check_alike(loop: Loop, into: Loop) -> None:
    if loop is into or loop.parent is not into.parent:
        raise Refused("the loops must be two different ones in one block", loop)
    if not (loop.is_pure and into.is_pure):
        raise Refused("a loop has effects, whose order would change", loop)
    kinds = [
        ([value.type for value in op.inductions], op.unsigned if isinstance(op, For) else op.mapping, op.name)
        for op in (loop, into)
    ]
    limits = zip(sum(loop.ranges, ()), sum(into.ranges, ()))
    if kinds[0] != kinds[1] or not all(bounds.equal(left, right) for left, right in limits):
        raise Refused("the loops are not known to have the same kind, bounds and steps", loop, "tile both ops alike")
