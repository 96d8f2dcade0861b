"""Contractions whose innermost reduced dim is a group of narrow numbers that fills 32 bits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np

from transform_dsl.analysis import bounds
from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith
from transform_dsl.ir import Value
from transform_dsl.native.codegen.dots import Dot, Narrow, dot_for
from transform_dsl.native.codegen.emitter import Emitter
from transform_dsl.native.codegen.lanes import Lanes, row_length
from transform_dsl.native.codegen.registers import Reg, literal
from transform_dsl.transforms.lowering import products

_EXTENSIONS = ("arith.extsi", "arith.extui", "arith.extf")


class _Operand(NamedTuple):
    value: Value  # before it was extended
    narrow: Narrow
    loops: Sequence[int]


def _extension(op: object) -> Arith | None:
    return op if isinstance(op, Arith) and op.name in _EXTENSIONS else None


def _is_select(op: object) -> TypeGuard[Arith]:
    return isinstance(op, Arith) and op.name == "arith.select"


def _is_set(e: Emitter, mask: Value, dims: Iterable[int]) -> bool:
    """Whether the mask is known to leave out nothing along those dims."""
    prefix, shape = e.prefix_mask(mask) if mask.type.rank else None, mask.type.static_shape
    return bool(prefix and all(bounds.at_most(shape[dim], prefix.limits[dim]) for dim in dims))


def _operand(e: Emitter, op: vector.Contract, value: Value, loops: Sequence[int]) -> _Operand:
    # A ragged reduction zeroes its operands with a select, which does nothing in a whole tile.
    if _is_select(select := value.owner) and _is_set(e, select.inputs[0], range(value.type.rank)):
        value = select.inputs[1]
    extension = _extension(value.owner) if value.type.element == op.acc.type.element else None
    source = extension.inputs[0] if extension else value
    return _Operand(source, Narrow(source.type.element, not (extension and extension.name == "arith.extui")), loops)


def _row_loop(op: vector.Contract) -> int | None:
    """The loop along the lanes of the accumulator's registers."""
    sizes, (_, _, kept, _), _ = products.loops_of(op)
    return next((loop for loop in reversed(kept) if sizes[loop] != 1), None)


def is_only_broadcast(value: Value) -> bool:
    """Whether all its uses are contractions that spread each of its elements, or groups, over a register."""
    return all(
        is_only_broadcast(user.result)
        if _extension(user) or _is_select(user)
        else isinstance(user, vector.Contract) and operand < 2 and _row_loop(user) not in user.maps[operand].dims
        for user, operand in value.each_use()
    )


def grouped_contraction(
    on: products.Vectors[Lanes], op: vector.Contract, e: Emitter, mask: Value | None
) -> Lanes | None:
    """The result, or None if the op is not of that kind or the processor has no instructions for it."""
    sizes, (lhs_loops, rhs_loops, kept, every), reduced = products.loops_of(op)
    operands = [_operand(e, op, op.lhs, lhs_loops), _operand(e, op, op.rhs, rhs_loops)]
    left, right = sorted(operands, key=lambda operand: _row_loop(op) in operand.loops)
    group, shape = row_length([sizes[loop] for loop in reduced]), op.acc.type.static_shape
    dot = dot_for(e.b.target, left.narrow, right.narrow, op.acc.type.element)
    if not dot or op.kind != "add" or group * left.narrow.element.width != 32 or row_length(shape) < 4:
        return None
    if mask and not _is_set(e, mask, reduced):
        return None
    if dot.is_biased and _row_loop(op) in left.loops:
        return None
    lhs, rhs = (
        products.spread(on, e.vector(operand.value), operand.loops, [*kept, *reduced], sizes).reshape(
            math.prod(shape) // row_length(shape), row_length(shape), -1, group
        )
        for operand in (left, right)
    )
    acc = e.vector(op.acc)
    total = e.registers.join(_accumulated(e, dot, lhs, rhs, acc), shape)
    if dot.is_biased:
        excess = np.array([_biased_sum(on, e, dot, row[0]) for row in lhs]).repeat(row_length(shape)).reshape(shape)
        total = e.registers.map(partial(e.b.binary, "sub"), total, excess)
    if mask:
        active = products.spread(on, e.vector(mask), every, [*kept, *reduced], sizes).reshape(*shape, -1)[..., 0]
        total = on.selected(active, total, acc)
    return total


def _accumulated(e: Emitter, dot: Dot, lhs: Lanes, rhs: Lanes, acc: Lanes) -> list[Reg]:
    """The operands' axes are the accumulator's rows and columns, the steps of the reduction, and a group."""
    rows, length, steps, _ = lhs.shape
    places = [(row, slice(start, start + count)) for row in range(rows) for start, count in e.registers.cuts(length)]
    pieces = [e.registers.widened(piece, e.registers.width) for piece in e.registers.split(acc)]
    for step in range(steps):
        pieces = [
            dot.add(e.b, piece, _groups(e, lhs[row, cut, step]), _groups(e, rhs[row, cut, step]))
            for piece, (row, cut) in zip(pieces, places)
        ]
    return pieces


def _groups(e: Emitter, lanes: Lanes) -> Reg:
    """A whole register with a group in each lane."""
    is_uniform = (lanes == lanes[0]).all()
    (numbers,) = e.registers.gather([(lanes[0] if is_uniform else lanes).ravel().tolist()])
    words = e.b.reinterpret(numbers, "i32")
    return e.b.splat(words, e.registers.width) if is_uniform else e.registers.widened(words, e.registers.width)


def _biased_sum(on: products.Vectors[Lanes], e: Emitter, dot: Dot, groups: Lanes) -> Lanes:
    """What a biased instruction adds to a row of the accumulator: the product of the row's numbers with zeros."""
    zero, lanes = literal(0, "i32", e.registers.width), list[int]()
    for start, count in e.registers.cuts(len(groups)):
        lanes += e.registers.lanes(dot.add(e.b, zero, _groups(e, groups[start : start + count]), zero), count)
    return on.reduced("add", np.array(lanes), [0], e.registers.scalar(literal(0, "i32")), None)
