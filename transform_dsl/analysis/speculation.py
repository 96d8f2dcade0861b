"""Which ops are safe to run where the program would not have run them."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import size_of
from transform_dsl.ir import MemRefType, Op
from transform_dsl.ir.effects import Traps


def allocates(op: Op) -> bool:
    """Whether each run of the op may give new memory, so that no run can stand in for another."""
    if op.effects.allocates:
        return True
    return bool(op.regions) and any(isinstance(result.type, MemRefType) for result in op.results)


def can_speculate(op: Op) -> bool:
    """Whether the op provably has no effect and cannot trap, whatever its operands hold."""
    if op.has_effects or (traps := op.traps) is Traps.MAYBE:
        return False
    if traps is Traps.NEVER:
        return True
    return all(
        (bounds.equal if needed.exact else bounds.at_most)(needed.left, needed.right)
        for needed in op.requirements(size_of)
    ) and all(can_speculate(inner) for block in op.regions for inner in block)
