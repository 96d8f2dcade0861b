"""Splitting the first or the last, partial, iteration off a loop."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.ir import INDEX, Const, Op
from transform_dsl.rewrite import Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.shapes import STATIC_SHAPES
from transform_dsl.transforms.common.loops import split_loop
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.layout.canonical import static_sizes, unneeded_padding

_MAKE_STATIC = Patterns(STATIC_SHAPES, static_sizes, unneeded_padding)


def peel_last(loop: For, rw: Rewriter) -> For | None:
    """Give a partial last step a loop of its own. None, and no edit, if no step is partial or none is full."""
    _check_index(loop)
    if not _has_remainder(loop):
        return None
    edge, _ = _split_off_remainder(loop, rw)
    if constant_int(edge.lower) is not None:
        rw.replace_uses(edge.induction, edge.lower)
    _make_static([loop, edge], rw)
    return edge


def peel_first(loop: For, rw: Rewriter) -> For | None:
    """Give the first iteration a loop of its own. None, and no edit, if there is no second one."""
    _check_index(loop)
    second = expression(loop.lower) + expression(loop.step)
    if bounds.at_most(loop.upper, second):
        return None
    before = rw.before(loop)
    first = before.clone(loop)
    _share_handles(loop, first, rw)
    rw.update(first, upper=emit_value(rw.before(first), bounds.minimum(second, loop.upper)))
    rw.replace_uses(first.induction, first.lower)
    rw.update(loop, lower=emit_value(before, second), inits=first.results)
    _make_static([first, loop], rw)
    return first


def peel_nest(nest: Sequence[For], watched: Sequence[Op], rw: Rewriter) -> dict[Op, list[Op]]:
    """Peel each loop of a nest, so that full tiles are static. An edge of static size is left without a loop.

    Gives the copies of each of the `watched` ops, which lie in the nest.
    """
    copies: dict[Op, list[Op]] = {op: [] for op in watched}
    changed: list[Op] = []
    for loop in reversed(nest):
        if not _has_remainder(loop):
            continue
        edge, twins = _split_off_remainder(loop, rw)
        for op, family in copies.items():
            family += [twins[member] for member in (op, *family) if member in twins]
        changed = [op for op in changed if not loop.contains(op)] + [loop]
        if bounds.known_value(trip_count(*edge.ranges[0])) == 1:
            changed += edge.body.inner_ops
            rw.replace(edge, rw.before(edge).inline(edge.body, [edge.lower, *edge.inits]))
        else:
            changed.append(edge)
    if changed:
        _make_static(changed, rw)
    return {op: [copy for copy in family if copy.parent is not None] for op, family in copies.items()}


def _check_index(loop: For) -> None:
    if loop.induction.type != INDEX or loop.unsigned:
        kind = "unsigned" if loop.unsigned else f"over {loop.induction.type}"
        cause = f"{loop.name} must be a signed loop over index to be peeled, but is {kind}"
        raise Refused(cause, loop, "peel a loop that `tile` made")


def _has_remainder(loop: For) -> bool:
    length, step = expression(loop.upper) - expression(loop.lower), expression(loop.step)
    is_even = isinstance(step, Const) and step.value > 0 and bounds.is_multiple(length, step.value)
    return not is_even and not bounds.at_most(length + 1, step)


def _split_off_remainder(loop: For, rw: Rewriter) -> tuple[For, dict[Op, Op]]:
    lower, upper, step = map(expression, loop.ranges[0])
    before = rw.before(loop)
    end = emit_value(before, lower + (upper - lower) // step * step)
    # In a loop that never runs, the full steps end below its start.
    start = emit_value(before, end if bounds.at_most(lower, upper) else bounds.maximum(end, lower))
    edge = split_loop(rw, loop, end, start)
    return edge, _share_handles(loop, edge, rw)


def _share_handles(loop: For, copy: For, rw: Rewriter) -> dict[Op, Op]:
    """Add the copy of each op in the loop to the handles that hold that op. Gives the copy of each."""
    twins = dict(zip(loop.walk()[1:], copy.walk()[1:]))
    for op, twin in twins.items():
        rw.share(op, twin)
    return twins


def _make_static(ops: Sequence[Op], rw: Rewriter) -> None:
    """Make static the sizes that the new loop bounds decide."""
    scope = ops[0].parent_op
    assert scope is not None
    apply_patterns(scope, _MAKE_STATIC, rw, [inner for op in ops for inner in op.walk()])
