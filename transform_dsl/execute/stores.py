"""Which memrefs a loop stores to, and a guess at how each goes through its iterations.

A wrong guess, or a store that is missed, makes the loop run in turn. Only races rest on missing none.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from transform_dsl.dialects import affine, memref, scf
from transform_dsl.dialects.func import Call
from transform_dsl.dialects.interfaces import Access, Alias, Counted, carry_of
from transform_dsl.dialects.linalg import Structured
from transform_dsl.execute import plan
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.ir import INDEX, MemRefType, Op, ScalarType, Value

GLOBALS = None  # stands for all the globals, in place of a memref


class Touch(NamedTuple):
    """One op's use of a memref from outside the loop."""

    op: Op
    memref: Value | None
    indices: list[Value]  # those that decide where
    reads: bool
    writes: bool


def touches(loop: Op) -> list[Touch]:
    """In the order of the ops."""
    found: list[Touch] = []
    for op in loop.walk()[1:]:
        if op.has_effects:
            found += _touches(op, loop)
    return found


def _touches(op: Op, loop: Op) -> Iterator[Touch]:
    read, written = op.memrefs_read, op.memrefs_written
    if isinstance(op, Call):
        read = written = [value for value in op.operands if isinstance(value.type, MemRefType)]
        yield Touch(op, GLOBALS, [], True, True)
    elif isinstance(op, Structured):
        read = [value for at, value in enumerate(op.operands) if value in read and plan.reads_operand(op, at)]
    places = op.indices if isinstance(op, Access) else () if isinstance(op, Structured) else op.operands
    indices = [value for value in places if value.type == INDEX]
    for value in dict.fromkeys([*read, *written]):
        roots, offsets = origins(value, loop)
        yield from (Touch(op, root, indices + offsets, value in read, value in written) for root in roots)


def origins(value: Value, loop: Op) -> tuple[list[Value | None], list[Value]]:
    """The memrefs from outside the loop that it may be a view of, and the offsets on the way."""
    offsets: list[Value] = []
    while (owner := value.block and value.block.parent) and (owner is loop or loop in owner.ancestors()):
        maker = value.owner
        if (carry := carry_of(value)) and carry.yielded and _passes_on(carry.yielded, carry.argument):
            value = carry.init
        elif isinstance(maker, Alias):
            moves = maker.offsets if isinstance(maker, memref.SubView | memref.ReinterpretCast) else ()
            offsets += [each for each in moves if isinstance(each, Value)]
            offsets += [maker.byte_shift] if isinstance(maker, memref.View) else []
            value = maker.source
        elif isinstance(maker, memref.GetGlobal):
            return [GLOBALS], offsets
        elif isinstance(maker, Op) and maker.effects.allocates:
            return [], offsets
        else:
            return [GLOBALS, *(each for each in loop.needs() if isinstance(each.type, MemRefType))], offsets
    return [value], offsets


def _passes_on(yielded: Value, argument: Value) -> bool:
    """Whether a loop yields the memref that it got."""
    while yielded is not argument:
        if isinstance(yielded.owner, memref.Cast):
            yielded = yielded.owner.source
        elif (inner := carry_of(yielded)) and yielded is inner.result and inner.yielded:
            if not _passes_on(inner.yielded, inner.argument):
                return False
            yielded = inner.init
        else:
            return False
    return True


def guess(loop: Counted, induction: Value, of_buffer: tuple[Value | None, ...], found: list[Touch]) -> Carry:
    """For the buffer that these memrefs are views of."""
    own, moving = [touch for touch in found if touch.memref in of_buffer], plan.dependents(induction)
    for carried, yielded in zip(loop.carried, loop.body.yielded) if isinstance(loop, scf.For | affine.For) else ():
        if yielded is not carried and isinstance(carried.type, ScalarType) and not carried.type.is_float:  # a counter
            moving |= plan.dependents(carried)
    if any(touch.writes and not moving.isdisjoint(touch.indices) for touch in own):
        return Carry.TILED
    if loop.is_parallel:  # only an atomic op may update one place from several iterations
        return Carry.ACCUMULATED if all(isinstance(touch.op, memref.AtomicRMW) for touch in own) else Carry.TILED
    first = next((touch for touch in own if not _is_conditional(touch.op, loop)), own[0])
    return Carry.ACCUMULATED if first.reads else Carry.PRIVATE


def _is_conditional(op: Op, loop: Op) -> bool:
    return any(isinstance(outer, scf.If | affine.If) and loop in outer.ancestors() for outer in op.ancestors())
