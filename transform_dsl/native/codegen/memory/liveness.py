"""When each tensor is read for the last time, and where its memory is headed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from transform_dsl.analysis.symbolic import keeps_shape
from transform_dsl.dialects import tensor
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.scf import For, Forall, If, first_init
from transform_dsl.ir import Block, Op, TensorType, Value


class Use(NamedTuple):
    """`user` reads its operand `index` while `anchor`, which is in the value's own block, runs."""

    anchor: Op
    user: Op
    operand: int


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


class Liveness:
    """Of the tensors that one block defines, or borrows from outside."""

    def __init__(self, block: Block, borrowed: Iterable[Value]) -> None:
        self.dying: dict[Op | Block, list[Value]] = {}  # after the op; under the block, the unused arguments
        self.last_stop: dict[Value, Use] = {}  # the yield or insertion that the value, once updated, ends in
        self._uses: dict[Value, list[Use]] = {}
        values = [*borrowed, *block.arguments, *(result for op in block for result in op.results)]
        for value in filter(is_tensor, reversed(values)):
            uses = self._uses[value] = sorted(_data_uses(value, block), key=_order)
            last = uses[-1].anchor if uses else value.owner if value.block is block else block
            self.dying.setdefault(last, []).append(value)
            for use in reversed(uses):
                if use.anchor is not uses[-1].anchor:
                    break
                if stop := self._stop_after(use):
                    self.last_stop[value] = stop

    def _stop_after(self, use: Use) -> Use | None:
        if _is_stop(use):
            return use
        successor = _successor(use)
        stop = self.last_stop.get(successor) if successor else None
        if stop and isinstance(use.user, tensor.CollapseShape | tensor.ExpandShape):
            return stop if stop.user.operands[stop.operand].type.is_static else None  # else its sizes come too late
        return stop

    def pending(self, value: Value, now: Op) -> Iterator[Use]:
        """The uses by `now` and by later ops."""
        uses = self._uses[value]
        return (uses[i] for i in range(bisect_left(uses, now.order, key=_order), len(uses)))


def _order(use: Use) -> int:
    return use.anchor.order


def _data_uses(value: Value, block: Block) -> Iterator[Use]:
    for user, operand in value.uses:
        anchor = user.ancestor_in(block)
        if anchor is not None and not isinstance(user, tensor.DimOf | tensor.Rank):
            yield Use(anchor, user, operand)


def _is_stop(use: Use) -> bool:
    if isinstance(use.user, tensor.SliceWrite):
        return use.operand == 0 and (use.user is use.anchor or use.user.parent_op is use.anchor)
    return isinstance(use.user, Yield) and use.user is use.anchor


def _successor(use: Use) -> Value | None:
    """The result that takes over the operand's memory."""
    op = use.user
    if op is not use.anchor:
        return None
    if isinstance(op, For | Forall):
        position = use.operand - first_init(op)
        return op.results[position] if isinstance(op, Forall) or has_one_shape(op, position) else None
    if isinstance(op, tensor.Cast | tensor.CollapseShape | tensor.ExpandShape):
        return op.result
    return next((result for result in op.results if op.tied_operand(result) is op.operands[use.operand]), None)


def updated_by(op: If, position: int) -> Value | None:
    """The outer tensor that both branches yield at the position, as it is or updated."""
    origins = {_origin(block, position) for block in op.regions}
    return origins.pop() if len(origins) == 1 else None


def has_one_shape(loop: For, position: int) -> bool:
    """Whether a tensor that the loop carries has the same shape in every iteration."""
    carried = loop.carried[position]
    return carried.type.is_static or keeps_shape(loop, position) or _origin(loop.body, position) is carried


def _origin(block: Block, position: int) -> Value | None:
    """The argument or outer tensor of which the block yields an update."""
    value: Value | None = block.yielded[position]
    while value is not None and value.block is block and isinstance(owner := value.owner, Op):
        if isinstance(owner, For):
            value = owner.inits[value.index] if has_one_shape(owner, value.index) else None
        else:
            value = updated_by(owner, value.index) if isinstance(owner, If) else owner.tied_operand(value)
    return value
