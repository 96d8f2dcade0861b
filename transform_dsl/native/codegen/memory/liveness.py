"""When each tensor or memref is read for the last time, and which result or slice can share its buffer."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from transform_dsl.analysis.symbolic import keeps_shape
from transform_dsl.dialects import memref, tensor
from transform_dsl.dialects.bufferization import AllocTensor, Materialize, ToTensor
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.interfaces import Carry, carry_of
from transform_dsl.dialects.scf import If, While
from transform_dsl.ir import Block, MemRefType, Op, Role, TensorType, Use, Value


class Read(NamedTuple):
    """A use of a tensor's elements. `anchor` is the user, or the op around it, that is in the tensor's own block."""

    anchor: Op
    use: Use


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def is_in_memory(value: Value) -> bool:
    return isinstance(value.type, TensorType | MemRefType)


class Liveness:
    """The lifetimes of the tensors that one block defines, or borrows from outside."""

    def __init__(self, block: Block, borrowed: Iterable[Value]) -> None:
        self.dying: dict[Op | Block, list[Value]] = {}  # by last reader; unused arguments are under the block
        self.final_use: dict[Value, Use] = {}  # the yield or insertion that takes the value, after any updates of it
        self._reads: dict[Value, list[Read]] = {}
        values = [*borrowed, *block.arguments, *(result for op in block for result in op.results)]
        for value in filter(is_in_memory, reversed(values)):
            reads = self._reads[value] = sorted(_reads_of(value, block), key=_order)
            last = reads[-1].anchor if reads else value.owner if value.block is block else block
            self.dying.setdefault(last, []).append(value)
            for read in reversed(reads):
                if read.anchor is not last:
                    break
                if final := self._final_use_after(read):
                    self.final_use[value] = final

    def _final_use_after(self, read: Read) -> Use | None:
        if _is_final(read):
            return read.use
        successor = _successor(read.use) if read.use.user is read.anchor else None
        final = self.final_use.get(successor) if successor else None
        if final and isinstance(read.anchor, tensor.CollapseShape | tensor.ExpandShape):
            return final if final.value.type.is_static else None  # dynamic sizes would be known too late
        return final

    def pending(self, value: Value, now: Op) -> Iterator[Read]:
        """The reads by `now` and by later ops."""
        reads = self._reads[value]
        return (reads[i] for i in range(bisect_left(reads, now.order, key=_order), len(reads)))


def _order(read: Read) -> int:
    return read.anchor.order


def _reads_of(value: Value, block: Block) -> Iterator[Read]:
    for use in value.each_use():
        if use.role is not Role.SHAPE and (anchor := use.user.ancestor_in(block)) is not None:
            yield Read(anchor, use)


def _is_final(read: Read) -> bool:
    user = read.use.user
    if isinstance(user, tensor.SliceWrite):
        return read.use.role is Role.INPUT and read.anchor in (user, user.parent_op)
    is_stored = isinstance(user, Materialize) and user.has_effects and read.use.role is Role.INPUT
    return (is_stored or isinstance(user, Yield)) and user is read.anchor


def _successor(use: Use) -> Value | None:
    """The result that takes over the operand's buffer."""
    if isinstance(use.user, AllocTensor | memref.Cast | tensor.Cast | tensor.CollapseShape | tensor.ExpandShape):
        return use.user.result
    carry = carry_of(use.result) if use.result else None
    return use.result if carry is None or has_one_shape(carry) else None


def first_access_if_rewritten(memref: Value) -> Op | None:
    """Whether all that touches a function's memref is a to_tensor, perhaps, and then a materialize_in_destination.

    Between the two, nothing can tell what its memory holds. Gives the first of them.
    """
    users = [use.user for use in memref.each_use() if use.role is not Role.SHAPE and use.user.name != "func.return"]
    users.sort(key=lambda user: user.order)
    is_plain = list(map(type, users)) in ([Materialize], [ToTensor, Materialize])
    is_outermost = all(user.parent is memref.block and isinstance(user.parent_op, Func) for user in users)
    return users[0] if is_plain and is_outermost else None


def updated_by(op: If, position: int) -> Value | None:
    """The outer tensor that both branches yield at the position, as it is or updated."""
    origins = {_origin(block.yielded[position], block) for block in op.regions}
    return origins.pop() if len(origins) == 1 else None


def has_one_shape(carry: Carry) -> bool:
    """Whether a tensor that a loop carries has the same shape in every iteration."""
    is_fixed = carry.argument.type.is_static or keeps_shape(carry.loop, carry.position)
    return is_fixed or _origin(carry.yielded, carry.loop.body) is carry.argument


def stays_in_place(loop: While, position: int) -> bool:
    """Whether both blocks take a tensor of one type and shape at the position, and so can update it in place."""
    if [init.type for init in loop.inits] != list(loop.types) or not is_tensor(loop.results[position]):
        return False
    passed = (_origin(block.yielded[position - len(loop.results)], block) for block in loop.regions)
    return loop.types[position].is_static or list(passed) == [block.arguments[position] for block in loop.regions]


def _origin(value: Value | None, block: Block) -> Value | None:
    """The block argument or outer tensor of which a value of the block is an update."""
    while value is not None and value.block is block and isinstance(owner := value.owner, Op):
        if carry := carry_of(value):
            value = carry.init if has_one_shape(carry) else None
        else:
            value = updated_by(owner, value.index) if isinstance(owner, If) else owner.tied_operand(value)
    return value
