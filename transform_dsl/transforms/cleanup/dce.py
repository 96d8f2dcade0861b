"""Dead code elimination: ops, and results of loops and branches, that nothing uses."""

from __future__ import annotations

from transform_dsl.dialects.interfaces import carry_fed_by
from transform_dsl.dialects.scf import For, Forall, If
from transform_dsl.dialects.tensor import ParallelInsertSlice
from transform_dsl.ir import Op, Use, Value
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.common.loops import drop_carried


def dce(scope: Op, rw: Rewriter) -> None:
    apply_patterns(scope, UNUSED_RESULTS, rw)


def unchanged_carried_value(loop: For, rw: Rewriter) -> Outcome:
    """Replace a carried value that no iteration changes with its init."""
    body = loop.body
    carries = enumerate(zip(loop.inits, body.arguments[1:], body.terminator.operands))
    unchanged = {position for position, (init, argument, yielded) in carries if yielded in (init, argument)}
    if not unchanged:
        return None
    drop_carried(rw, loop, unchanged)
    return EDITED


def unused_for_result(loop: For, rw: Rewriter) -> Outcome:
    """Stop updating a carried value that is used only to compute its own next version."""
    for result in loop.results:
        if not result.uses and not _escapes(loop, result.index):
            carry = loop.carry(result.index)
            rw.set_operand(loop.body.terminator, result.index, carry.argument)
            rw.erase_dead([carry.yielded])
            return EDITED
    return None


def _escapes(loop: For, position: int) -> bool:
    """Whether the carried value can reach a side effect or another carried value."""
    pending = [loop.carried[position]]
    seen = set(pending)
    while pending:
        for use in pending.pop().each_use():
            if use.user is loop.body.last:
                if use.operand != position:
                    return True
            elif (reached := _reached_through(use)) is None:
                return True
            else:
                pending += [value for value in reached if value not in seen]
                seen.update(reached)
    return False


def _reached_through(use: Use) -> list[Value] | None:
    """The values that depend on one operand of an op, or None if an effect may."""
    if (carry := carry_fed_by(use)) and carry.yielded:
        return [carry.argument, carry.result]
    user = use.user
    parent = user.enclosing(Forall) if isinstance(user, ParallelInsertSlice) else user.parent_op
    affected = parent if parent is not None and (user.is_terminator or user.is_pinned) else user
    return affected.results if affected.is_pure else None


def unused_forall_result(loop: Forall, rw: Rewriter) -> Outcome:
    """Replace an output that is unused or never written with its init: no iteration sees another's writes."""
    for result, shared in zip(loop.results, loop.carried):
        writes = [write for write in loop.writes if isinstance(write, ParallelInsertSlice) and write.dest is shared]
        if not (result.uses and writes):
            for write in writes:
                rw.erase(write)
            drop_carried(rw, loop, {result.index})
            return EDITED
    return None


def unused_if_result(branch: If, rw: Rewriter) -> Outcome:
    used = [result for result in branch.results if result.uses]
    if len(used) == len(branch.results):
        return None
    before = [value for block in branch.regions for value in block.yielded]
    for block in branch.regions:
        rw.update(block.terminator, values=[block.yielded[result.index] for result in used])
    rw.set_values(branch, used)
    rw.erase_dead(before)
    return EDITED


UNUSED_RESULTS = Patterns(unchanged_carried_value, unused_for_result, unused_forall_result, unused_if_result)
