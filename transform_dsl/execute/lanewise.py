"""Lanewise arithmetic on arrays: the values, which of them are undefined, and the faults."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transform_dsl.execute.batching.arrays import Array, either, reserve_joint, tidied
from transform_dsl.execute.domains import arithmetic
from transform_dsl.execute.machine import Deferred, Machine
from transform_dsl.ir import ScalarType


def apply(
    m: Machine,
    word: str,
    operands: Sequence[Array],
    source: ScalarType,
    result: ScalarType | None = None,
    mode: str = "",
) -> Array:
    """The op `word` (its name without the dialect) on operands of type `source` and of one shape."""
    shape, planes, result, widen = operands[0].shape, [x.data for x in operands], result or source, m.options.widen
    masks = [x.undefined for x in operands if x.undefined is not None]
    reserve_joint(m.batch, planes + masks, len(shape))
    if word in arithmetic.DIVISIONS and 0 not in shape:
        _check_division(m, word, operands[0], operands[1], source)
    data = np.asarray(arithmetic.compute(word, planes, source, result, widen, mode))
    poison = arithmetic.poisoned(word, planes, source, result, widen)
    if poison is None and not masks:
        return Array(data, shape)
    return Array(data, shape, either(tidied(poison, len(shape)), *masks))


def _check_division(m: Machine, word: str, dividend: Array, divisor: Array, element: ScalarType) -> None:
    rank = len(divisor.shape)
    if divisor.undefined is not None:
        m.forbid(divisor.undefined, rank, "undefined", "divides by an undefined value")
    traps = arithmetic.division_traps(word, dividend.data, divisor.data, element)
    m.forbid(traps, rank, "undefined", "divides by zero, or divides the lowest integer by -1")


@dataclass(eq=False)
class Product(Deferred):
    """Two factors of one shape. Summed, their product need never exist."""

    m: Machine
    left: Array
    right: Array
    element: ScalarType

    def __post_init__(self) -> None:
        self.shape = self.left.shape

    def compute(self) -> Array:
        return apply(self.m, "mulf" if self.element.is_float else "muli", [self.left, self.right], self.element)
