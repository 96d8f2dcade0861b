"""Merging two independent loops over the same range."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.errors import Refused
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import add_carried, add_yielded
from transform_dsl.transforms.fusion.motion import can_hoist_above, hoist_above, move_all, users_before


def fuse_sibling(loop: Loop, into: Loop, rw: Rewriter) -> None:
    """Run the body of `loop` in `into`, before the body of `into`, as MLIR does."""
    _check_alike(loop, into)
    needs = loop.needs()
    users = [user for result in loop.results for user in result.users]
    sinking = users_before(users, into)
    if sinking is None or not can_hoist_above(into, needs):
        raise Refused(
            f"one {loop.name} uses a result of the other",
            loop,
            "use `fuse_producer` or `fuse_consumer`",
        )
    hoist_above(into, needs, rw)
    move_all(sinking, rw.after(into))
    first = len(into.results)
    arguments = add_carried(rw, into, loop.inits)
    yielded = rw.at_start(into.body).inline(loop.body, [*into.inductions, *arguments])
    if isinstance(into, For):
        add_yielded(rw, into, yielded)
    elif isinstance(loop, Forall):
        move_all(list(loop.writes), rw.at_end(into.writes))
    rw.replace(loop, into.results[first:], successor=into)


def _check_alike(loop: Loop, into: Loop) -> None:
    if loop is into or loop.parent is not into.parent:
        cause = f"this {loop.name} and the one to fuse it into must be different loops in one block"
        raise Refused(cause, loop, "name the outermost loop of each nest")
    if effect := next((op for op in (*loop.walk(), *into.walk()) if op.has_effects), None):
        cause = f"the {effect.name} in one {loop.name} has effects, whose order would change"
        raise Refused(cause, loop, "leave the two loops apart")
    kinds = [(type(op), op.props.get("mapping"), op.is_signed, [i.type for i in op.inductions]) for op in (loop, into)]
    if kinds[0] != kinds[1] or not bounds.all_equal(sum(loop.ranges, ()), sum(into.ranges, ())):
        cause = f"{_header(loop)} and {_header(into)} are not known to have the same kind, bounds and steps"
        raise Refused(cause, loop, "tile both ops alike")


def _header(loop: Loop) -> str:
    known = [["?" if (n := bounds.known_value(size)) is None else n for size in limits] for limits in loop.ranges]
    return f"{loop.name} ({', '.join('{} to {} step {}'.format(*limits) for limits in known)})"
