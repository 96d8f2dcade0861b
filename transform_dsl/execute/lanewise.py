"""Lanewise arithmetic on arrays: the values, which of them are undefined, and the faults."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from transform_dsl.execute.batching.arrays import Array, either, reserve_joint, tidied
from transform_dsl.execute.domains.arithmetic import DIVISIONS
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.machine import Deferred, Machine


def apply(m: Machine, op: Operation, *operands: Array) -> Array:
    """The op on operands of one shape."""
    shape, planes = operands[0].shape, [x.data for x in operands]
    masks = [x.undefined for x in operands if x.undefined is not None]
    reserve_joint(m.batch, planes + masks, len(shape))
    if op.word in DIVISIONS and 0 not in shape:
        if operands[1].undefined is not None:
            m.forbid(operands[1].undefined, len(shape), "undefined", "divides by an undefined value")
        cause = "divides by zero, or divides the lowest integer by -1"
        m.forbid(m.domain.traps(op, *planes), len(shape), "undefined", cause)
    data, poison = m.domain.compute(op, planes)
    if poison is None and not masks:
        return Array(data, shape)
    return Array(data, shape, either(tidied(poison, len(shape)), *masks))


@dataclass(eq=False)
class Product(Deferred):
    """Two factors of one shape. If their product is only summed, it need never be made."""

    m: Machine
    op: Operation
    left: Array
    right: Array

    def __post_init__(self) -> None:
        self.shape = self.left.shape

    def compute(self) -> Array:
        return apply(self.m, self.op, self.left, self.right)

    def moved(self, move: Callable[[Array], Array]) -> Product:
        return Product(self.m, self.op, move(self.left), move(self.right))
