"""What is worked out once for a function: when values die, and how loops carry theirs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from transform_dsl.dialects import affine, memref, scf, tensor, vector
from transform_dsl.dialects.interfaces import Counted, carry_fed_by
from transform_dsl.dialects.linalg import Relayout, Softmax, Structured
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.ir import Block, Expr, MemRefType, Op, Role, ScalarType, Size, Symbol, Use, Value


class Step(NamedTuple):
    op: Op
    dying: Sequence[Value]  # needed by nothing after this op
    movable: Collection[Value]  # dying, and used once: the op may update them in place


class Schedule(NamedTuple):
    """A block's live ops, and the values that it gives."""

    steps: list[Step]
    outputs: list[Value]
    movable: Collection[Value]


def schedule(block: Block, inherited: Collection[Value] = (), wanted: Sequence[Value] | None = None) -> Schedule:
    """`inherited` are outer values that die with a block that runs at most once. `wanted` replaces what it yields."""

    def last_uses(used: Sequence[Value]) -> tuple[list[Value], Collection[Value]]:
        dying = [v for v in dict.fromkeys(used) if v not in live and (v.block is block or v in inherited)]
        live.update(used)
        if len(set(used)) == len(used):
            return dying, dying
        counts = Counter(used)
        return dying, [value for value in dying if counts[value] == 1]

    live: set[Value] = set()
    ops = list(block)
    if isinstance(block.parent, scf.Forall):
        outputs, ops = block.parent.carried, ops[:-1] + list(block.parent.writes)
    else:
        outputs = ops.pop().needs()
    outputs = outputs if wanted is None else list(wanted)
    _, movable = last_uses(outputs)
    steps = []
    for op in reversed(ops):
        if isinstance(op, memref.Prefetch | affine.Prefetch):
            continue
        if op.is_pinned or not live.isdisjoint(op.results) or not op.is_pure:
            dying, used_once = last_uses(op.needs())
            steps.append(Step(op, dying + [result for result in op.results if result not in live], used_once))
    return Schedule(steps[::-1], outputs, movable)


def _written_at(op: Op, value: Value) -> Sequence[object] | None:
    """The offsets at which the op writes into the value, if it does."""
    if isinstance(op, tensor.SliceWrite) and op.dest is value:
        return op.offsets
    if isinstance(op, tensor.Insert | vector.TransferWrite) and op.dest is value:
        return op.indices
    if isinstance(op, vector.Insert) and op.dest is value:
        return op.position
    return None


def may_be_updated(value: Value) -> bool:
    """Whether some op may update it in place, so that reading a piece should copy the piece."""
    return any(
        use.user.is_terminator
        or use.role is Role.INIT
        or isinstance(use.user, tensor.Cast)
        or _written_at(use.user, value) is not None
        for use in value.each_use()
    )


def gives_only_shape(value: Value) -> bool:
    return not any(map(_reads, value.each_use()))


def _reads(use: Use) -> bool:
    if isinstance(use.user, Structured):
        return reads_operand(use.user, use.operand)
    return use.role is not (Role.DEST if isinstance(use.user, Relayout | Softmax) else Role.SHAPE)


def reads_operand(op: Structured, position: int) -> bool:
    """Whether the operand's elements matter. Those of an output that is only partly written do."""
    is_output = position >= op.input_count
    return bool(op.body.arguments[position].uses) or (is_output and not op.maps[position].is_permutation)


def carries(loop: scf.For | affine.For) -> list[Carry]:
    moving = dependents(loop.induction)

    def guess(value: Value, yielded: Value) -> Carry:
        if yielded is value:
            return Carry.UNCHANGED
        if isinstance(value.type, MemRefType):
            return Carry.SAME
        return Carry.TILED if _is_tiled(value, moving) else Carry.ACCUMULATED

    return list(map(guess, loop.carried, loop.body.yielded))


def dependents(induction: Value) -> set[Value]:
    """The integers that are computed from an induction variable."""
    found, pending = {induction}, [induction]
    while pending:
        for user in (source := pending.pop()).users:
            for value in _starting_at(user, source) if isinstance(user, Counted) else user.results:
                if value not in found and isinstance(value.type, ScalarType) and not value.type.is_float:
                    found.add(value)
                    pending.append(value)
    return found


def _starting_at(loop: Counted, value: Value) -> list[Value]:
    """The induction variables whose lower bounds use the value."""

    def lowers(number: int) -> list[Expr]:
        def size_of(size: Size, dim: int | None = None) -> Expr:
            return Symbol(number if size is value else 0)

        return [bounds.lower for bounds in loop.loop_ranges(size_of)]

    return [induction for induction, a, b in zip(loop.inductions, lowers(1), lowers(2)) if a != b]


def _is_tiled(carried: Value, moving: set[Value]) -> bool:
    """Whether the value, or a later version of it, is written at offsets that move with the loop."""
    seen, pending = set(), [carried]
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        for use in value.each_use():
            user, parent = use.user, use.user.parent_op
            if (offsets := _written_at(user, value)) is not None:
                if any(isinstance(offset, Value) and offset in moving for offset in offsets):
                    return True
                pending += user.results
            elif use.role is Role.INIT and (carry := carry_fed_by(use)):
                pending += [carry.argument, carry.result]
            elif isinstance(user, tensor.Cast):
                pending += user.results
            elif user.is_terminator and isinstance(parent, scf.If | affine.If | vector.Mask):
                pending.append(parent.results[use.operand])
    return False
