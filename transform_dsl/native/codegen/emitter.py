"""Walks the ops of a function, hands each to its rule, and holds the lowered form of each value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from transform_dsl.analysis import bounds
from transform_dsl.analysis.aliases import AliasSet
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.bufferization import Materialize, ToTensor
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.tensor import SliceWrite
from transform_dsl.dialects.twins import DimOf, Slice
from transform_dsl.errors import BadInput
from transform_dsl.ir import INDEX, ONE, ZERO, Block, Const, Expr, Op, ScalarType, Size, Use, Value
from transform_dsl.native.abi import Check, CheckKind
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.lanes import Lanes, Registers, register_width
from transform_dsl.native.codegen.memory.liveness import first_access_if_rewritten
from transform_dsl.native.codegen.memory.placement import Allocation, Buffer, Placement, Tensor
from transform_dsl.native.codegen.memory.scratch import Scratch
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import TRUE, Reg, literal, literal_vector

OpT = TypeVar("OpT", bound=Op)


class PrefixMask(NamedTuple):
    """A mask that is set below a limit in each dim. With the limits known, whole loads and stores can be left out."""

    limits: tuple[Expr, ...]


Lowered: TypeAlias = Expr | Reg | Lanes | PrefixMask | Tensor  # an index, another scalar, a vector, a mask or a tensor
Rule: TypeAlias = Callable[[OpT, "Emitter"], Lowered | None]  # None if it has bound the op's results itself
YieldBuffers: TypeAlias = Callable[[int, Sequence[Expr]], Tensor | None]  # where a block's nth yielded value goes

RULES: dict[type[Op], Rule[Any]] = {}


def rule(*kinds: type[Op]) -> Callable[[Rule[OpT]], Rule[OpT]]:
    def register(function: Rule[OpT]) -> Rule[OpT]:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


class Program(NamedTuple):
    """What the functions of one kernel share."""

    depth: Reg  # how many calls deep the running function is
    constants: list[bytes]
    callee_of: dict[Call, Func]
    callees: list[Func]  # those that an emitted call needs


class Emitter:
    def __init__(self, b: Builder, program: Program, scratch: Scratch, aliases: Mapping[Value, AliasSet]) -> None:
        self.b, self.program, self.aliases = b, program, aliases
        self.registers = Registers(b)
        self.placement = Placement(b, scratch, self._final_buffer)
        self.points: list[Sequence[Expr]] = []  # where each enclosing structured op is in its iteration space
        self._values: dict[Value, Expr | Reg | Lanes | PrefixMask] = {}
        self._yield_buffers: dict[Op, YieldBuffers] = {}
        self._lent: dict[Value, Tensor] = {}

    # Blocks

    def run(
        self,
        block: Block,
        arguments: Iterable[Lowered],
        finish: Callable[[], list[Reg]],
        yield_buffers: YieldBuffers | None = None,
        borrowed: Mapping[Value, Tensor] | None = None,
    ) -> list[Reg]:
        """Emit the block's ops, and then `finish` in place of its terminator."""
        for argument, lowered in zip(block.arguments, arguments, strict=True):
            self.bind(argument, lowered)
        if yield_buffers:
            self._yield_buffers[block.terminator] = yield_buffers
        outer = self.b.op
        with self.placement.inside(block, borrowed or {}):
            for op in block:
                self.b.op = op
                self.placement.advance_to(op)
                if not op.is_terminator:
                    self.emit(op)
            finished = finish()
        self.b.op = outer
        return finished

    def compute(self, block: Block, arguments: Iterable[Lowered]) -> list[Reg]:
        """The scalars that a block yields."""
        return self.run(block, arguments, lambda: [self.scalar(value) for value in block.yielded])

    def emit(self, op: Op) -> None:
        if type(op) not in RULES:
            raise BadInput(f"{op.name} has no native code", op.location, "run it with the numpy backend")
        lowered = RULES[type(op)](op, self)
        if lowered is not None:
            self.bind(op.result, lowered)

    # Values

    def bind(self, value: Value, lowered: Lowered) -> None:
        if isinstance(lowered, Tensor):
            self.placement.bind(value, lowered)
            return
        if isinstance(lowered, np.ndarray) and isinstance(value.type, ScalarType):
            (lowered,) = self.registers.split(lowered)
        if isinstance(lowered, Reg) and value.type == INDEX:
            lowered = indices.as_index(self.b, lowered)
        self._values[value] = indices.shortened(self.b, lowered) if isinstance(lowered, Expr) else lowered

    def index(self, size: Size) -> Expr:
        lowered = Const(size) if isinstance(size, int) else self._values[size]
        assert isinstance(lowered, Expr)
        return lowered

    def size_of(self, size: Size, dim: int | None = None) -> Expr:
        """An index, or one size of a tensor: what an op's shape rules ask for."""
        return self.index(size) if dim is None or isinstance(size, int) else self.view(size).sizes[dim]

    def indices(self, sizes: Iterable[Size]) -> list[Expr]:
        return [self.index(size) for size in sizes]

    def scalar(self, value: Value) -> Reg:
        lowered = self._values[value]
        lowered = indices.emit(self.b, lowered) if isinstance(lowered, Expr) else lowered
        assert isinstance(lowered, Reg)
        return lowered

    def vector(self, value: Value) -> Lanes:
        """A scalar comes as a vector of rank 0."""
        lowered = self._values[value]
        if isinstance(lowered, PrefixMask):
            return self._mask_lanes(lowered, value.type.static_shape)
        return lowered if isinstance(lowered, np.ndarray) else self.registers.scalar(self.scalar(value))

    def prefix_mask(self, mask: Value) -> PrefixMask | None:
        lowered = self._values[mask]
        return lowered if isinstance(lowered, PrefixMask) else None

    def tensor(self, value: Value) -> Tensor:
        return self.placement.tensors[value]

    def view(self, value: Value) -> View:
        return self.placement.tensors[value].view

    def allocation(self, memref: Value) -> Allocation:
        allocation = self.tensor(memref).allocation
        assert allocation is not None
        return allocation

    def first_lanes(self, count: Expr, of: int, active: Reg = TRUE) -> Reg:
        """The mask of a piece that has `of` elements: its first `count`, or none if not `active`."""
        b, width = self.b, register_width(of)
        known = Const(of) if indices.at_most(b, Const(of), count) == TRUE else count
        if isinstance(known, Const):
            mask = literal_vector([lane < known.value for lane in range(width)], "i1")
        else:
            clamped = indices.clamped(b, count, 0, of)
            steps = literal_vector(range(width), "i32")
            mask = b.compare("slt", steps, b.splat(b.cast("trunc", clamped, "i32"), width))
        return b.select(active, mask, literal(0, "i1", width))

    def below(self, point: Iterable[int], limits: Iterable[Expr]) -> Reg:
        return reduce(self.b.both, (indices.at_most(self.b, Const(i + 1), n) for i, n in zip(point, limits)), TRUE)

    def _mask_lanes(self, mask: PrefixMask, shape: tuple[int, ...]) -> Lanes:
        full = shape or (1,)
        inner = max((dim for dim, size in enumerate(full) if size != 1), default=0)
        limits = list(mask.limits)
        length, limits[inner] = limits[inner], ONE
        pieces = [
            self.first_lanes(length - start, count, self.below(row, limits))
            for row in np.ndindex(*full[:inner], 1, *full[inner + 1 :])
            for start, count in self.registers.cuts(full[inner])
        ]
        return self.registers.join(pieces, shape)

    # Checks

    def require(self, condition: Reg, kind: CheckKind, op: Op, message: str, *numbers: Expr) -> None:
        """`message` has a `{}` for each number."""
        if condition != TRUE:
            self.b.require(condition, Check(kind, op, message), [indices.clamped(self.b, n) for n in numbers])

    def require_equal(self, op: Op, sizes: Iterable[Expr], expected: Iterable[Expr], what: str) -> None:
        for dim, (size, wanted) in enumerate(zip(sizes, expected, strict=True)):
            message = f"has a size mismatch: dim {dim} of {what} has size {{}}, but must have size {{}}"
            self.require(indices.equal(self.b, size, wanted), "shape", op, message, size, wanted)

    def checked_sizes(self, op: Op, sizes: Sequence[Expr]) -> Sequence[Expr]:
        for size in sizes:
            self.require(indices.at_most(self.b, ZERO, size), "shape", op, "has the negative size {}", size)
            indices.require_at_most(self.b, size, Const(indices.GREATEST))
        return sizes

    def require_within(self, op: Op, dim: int, start: Expr, count: Expr, size: Expr, shape: Sequence[Expr]) -> None:
        """`count` elements from `start` must lie in a dim of that `size`, unless the access's `shape` is empty."""
        b = self.b
        if bounds.at_most(ZERO, start) and bounds.at_most(start + count, size):
            return
        start, count = indices.over_whole_loop(b, start, count, [size, *shape])
        holds = b.select(indices.all_positive(b, shape), indices.fits(b, start, count, size), TRUE)
        message = f"reaches out of bounds in dim {dim}, which has size {{}}: offset {{}}, length {{}}"
        self.require(holds, "bounds", op, message, size, start, count)

    def checked_point(self, op: Op, view: View, point: Sequence[Expr]) -> Sequence[Expr]:
        for dim, (index, size) in enumerate(zip(point, view.sizes)):
            self.require_within(op, dim, index, ONE, size, [])
        return point

    def window(self, op: Slice | SliceWrite, whole: View) -> View:
        """The op's window, without the dims that it drops, after checking that it lies within the whole."""
        offsets, steps = self.indices(op.offsets), self.indices(op.strides)
        sizes = self.checked_sizes(op, self.indices(op.sizes))
        for dim, (offset, size, step, extent) in enumerate(zip(offsets, sizes, steps, whole.sizes)):
            if step == ONE:
                self.require_within(op, dim, offset, size, extent, sizes)
                continue
            for end in (offset, offset + (size - 1) * step):
                self.require_within(op, dim, end, ONE, extent, sizes)
        return whole.window(offsets, sizes, steps).with_dims(op.kept_dims)

    # Computing a result in the memory that it would be copied to

    def lent(self, memref: Value) -> Tensor | None:
        """The memref's memory as a tensor to update in place, if that is overwritten before anything else reads it."""
        first, now = first_access_if_rewritten(memref), self.b.op
        if not (first and now and self.b.pointers_are_distinct and memref.dominates(now)):
            return None
        if self.aliases[memref].members != [memref] or (isinstance(first, ToTensor) and first.order > now.order):
            return None
        return self._lent.setdefault(memref, Tensor(self.view(memref), Buffer(memref.block)))

    def _final_buffer(self, use: Use, sizes: Sequence[Expr]) -> Tensor | None:
        user, found = use.user, None
        if user in self._yield_buffers:
            found = self._yield_buffers[user](use.operand, sizes)
        elif isinstance(user, Materialize):
            found = self.lent(user.dest)
        elif isinstance(user, SliceWrite):
            others = (other.value for other in user.operand_uses() if other != use)
            if all(map(self._make_available, others)) and not self.tensor(user.dest).is_undefined:
                found = self.tensor(user.dest).sliced(user, self.window(user, self.view(user.dest)))
        return found if found and indices.product(found.view.sizes) == indices.product(sizes) else None

    def _make_available(self, value: Value, depth: int = 4) -> bool:
        """Whether a value is known before the current op. Index arithmetic that comes later is emitted early."""
        op, now = value.owner, self.b.op
        if now is None or value.dominates(now):
            return True
        if depth and value.type == INDEX and isinstance(op, Affine | Constant | DimOf):
            if is_ready := all(self._make_available(operand, depth - 1) for operand in op.operands):
                self.emit(op)
            return is_ready
        return False
