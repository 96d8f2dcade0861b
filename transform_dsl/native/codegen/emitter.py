"""Walks the ops of a function, holds what each value has become, and hands each op to its rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.tensor import DimOf, ExtractSlice, SliceWrite
from transform_dsl.errors import BadInput
from transform_dsl.ir import INDEX, Block, Const, Expr, Op, ScalarType, Size, Value
from transform_dsl.native.abi import Check, CheckKind
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.indices import ONE, ZERO
from transform_dsl.native.codegen.lanes import Lanes, Registers, register_width
from transform_dsl.native.codegen.memory.liveness import Use
from transform_dsl.native.codegen.memory.placement import Placement, Tensor
from transform_dsl.native.codegen.memory.scratch import Scratch
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import FALSE, TRUE, Reg, literal, literal_vector

OpT = TypeVar("OpT", bound=Op)


class Box(NamedTuple):
    """A mask that is set below a limit in each dim. Kept so, it lets static limits drop whole instructions."""

    limits: tuple[Expr, ...]


Held: TypeAlias = Expr | Reg | Lanes | Box | Tensor  # an index, another scalar, a vector, a mask or a tensor
Rule: TypeAlias = Callable[[OpT, "Emitter"], Held | None]  # None if it has bound the op's results itself
Home: TypeAlias = Callable[[int, Sequence[Expr]], Tensor | None]  # where a block's nth yielded value goes

RULES: dict[type[Op], Rule[Any]] = {}


def rule(*kinds: type[Op]) -> Callable[[Rule[OpT]], Rule[OpT]]:
    def register(function: Rule[OpT]) -> Rule[OpT]:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


class Program:
    """What the functions of one kernel share."""

    def __init__(self, threads: int, depth: Reg) -> None:
        self.threads = threads
        self.depth = depth  # how many calls deep the running function is
        self.constants: list[bytes] = []
        self.callees: list[Func] = []
        self.number_of_call: dict[Call, int] = {}  # the position of its callee

    def add_calls(self, callee_of: Mapping[Call, Func]) -> None:
        for call, callee in callee_of.items():
            if callee not in self.callees:
                self.callees.append(callee)
            self.number_of_call[call] = self.callees.index(callee)


class Emitter:
    def __init__(self, b: Builder, program: Program, scratch: Scratch) -> None:
        self.b, self.program = b, program
        self.registers = Registers(b)
        self.placement = Placement(b, scratch, self._home)
        self.points: list[Sequence[Expr]] = []  # where each enclosing structured op is in its iteration space
        self._values: dict[Value, Expr | Reg | Lanes | Box] = {}
        self._homes: dict[Op, Home] = {}

    # Blocks

    def run(
        self,
        block: Block,
        arguments: Iterable[Held],
        finish: Callable[[], list[Reg]],
        home: Home | None = None,
        borrowed: Mapping[Value, Tensor] | None = None,
    ) -> list[Reg]:
        """Emit the block's ops, and then `finish` in place of its terminator."""
        for argument, held in zip(block.arguments, arguments, strict=True):
            self.bind(argument, held)
        if home:
            self._homes[block.terminator] = home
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

    def compute(self, block: Block, arguments: Iterable[Held]) -> list[Reg]:
        """The scalars that a block yields."""
        return self.run(block, arguments, lambda: [self.scalar(value) for value in block.yielded])

    def emit(self, op: Op) -> None:
        if type(op) not in RULES:
            raise BadInput(f"{op.name} has no native code", op.location, "run it with the numpy backend")
        held = RULES[type(op)](op, self)
        if held is not None:
            self.bind(op.result, held)

    # Values

    def bind(self, value: Value, held: Held) -> None:
        if isinstance(held, Tensor):
            self.placement.bind(value, held)
            return
        if isinstance(held, np.ndarray) and isinstance(value.type, ScalarType):
            (held,) = self.registers.split(held)
        if isinstance(held, Reg) and value.type == INDEX:
            held = indices.as_index(self.b, held)
        self._values[value] = indices.shortened(self.b, held) if isinstance(held, Expr) else held

    def index(self, size: Size) -> Expr:
        held = Const(size) if isinstance(size, int) else self._values[size]
        assert isinstance(held, Expr)
        return held

    def indices(self, sizes: Iterable[Size]) -> list[Expr]:
        return [self.index(size) for size in sizes]

    def scalar(self, value: Value) -> Reg:
        held = self._values[value]
        held = indices.emit(self.b, held) if isinstance(held, Expr) else held
        assert isinstance(held, Reg)
        return held

    def vector(self, value: Value) -> Lanes:
        """A scalar comes as a vector of rank 0."""
        held = self._values[value]
        if isinstance(held, Box):
            return self._spelled_out(held, value.type.static_shape)
        return held if isinstance(held, np.ndarray) else self.registers.scalar(self.scalar(value))

    def box(self, mask: Value) -> Box | None:
        held = self._values[mask]
        return held if isinstance(held, Box) else None

    def tensor(self, value: Value) -> Tensor:
        return self.placement.tensors[value]

    def view(self, value: Value) -> View:
        return self.placement.tensors[value].view

    def first_lanes(self, count: Expr, of: int, active: Reg = TRUE) -> Reg:
        """The mask of a piece that has `of` elements: its first `count`, or none if not `active`."""
        b, width = self.b, register_width(of)
        known = of if indices.at_most(b, Const(of), count) == TRUE else indices.static(count.simplified())
        if known is not None or active == FALSE:
            mask = literal_vector([lane < (known or 0) for lane in range(width)], "i1")
        else:
            clamped = indices.clamped(b, count.simplified(), 0, of)
            steps = literal_vector(range(width), "i32")
            mask = b.compare("slt", steps, b.splat(b.cast("trunc", clamped, "i32"), width))
        return b.select(active, mask, literal(0, "i1", width))

    def below(self, point: Iterable[int], limits: Iterable[Expr]) -> Reg:
        return reduce(self.b.both, (indices.at_most(self.b, Const(i + 1), n) for i, n in zip(point, limits)), TRUE)

    def _spelled_out(self, box: Box, shape: tuple[int, ...]) -> Lanes:
        full = shape or (1,)
        inner = max((dim for dim, size in enumerate(full) if size != 1), default=0)
        limits = list(box.limits)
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
            message = f"dim {dim} of {what} has size {{}}, but must have size {{}}"
            self.require(indices.equal(self.b, size, wanted), "shape", op, message, size, wanted)

    def checked_sizes(self, op: Op, sizes: Sequence[Expr]) -> Sequence[Expr]:
        for size in sizes:
            self.require(indices.at_most(self.b, ZERO, size), "shape", op, "has the negative size {}", size)
            indices.require_at_most(self.b, size, Const(indices.GREATEST))
        return sizes

    def require_within(self, op: Op, dim: int, start: Expr, count: Expr, size: Expr, shape: Sequence[Expr]) -> None:
        """`count` elements from `start` must lie in a dim of that `size`, unless the access's `shape` is empty."""
        b = self.b
        if indices.provably_fits(start, count, size):
            return
        start, count = indices.over_whole_loop(b, start, count, [size, *shape])
        holds = b.select(indices.any_empty(b, shape), TRUE, indices.fits(b, start, count, size))
        message = f"reaches out of bounds in dim {dim}, which has size {{}}: offset {{}}, length {{}}"
        self.require(holds, "bounds", op, message, size, start, count)

    def checked_point(self, op: Op, view: View, point: Sequence[Expr]) -> Sequence[Expr]:
        for dim, (index, size) in enumerate(zip(point, view.sizes)):
            self.require_within(op, dim, index, ONE, size, [])
        return point

    def window(self, op: ExtractSlice | SliceWrite, whole: View) -> View:
        """The op's window, without the dims that it drops, after checking that it lies within the whole."""
        offsets, steps = self.indices(op.offsets), self.indices(op.strides)
        sizes = self.checked_sizes(op, self.indices(op.sizes))
        for dim, (offset, size, step, extent) in enumerate(zip(offsets, sizes, steps, whole.sizes)):
            if step == ONE:
                self.require_within(op, dim, offset, size, extent, sizes)
                continue
            for end in (offset, (offset + (size - 1) * step).simplified()):
                self.require_within(op, dim, end, ONE, extent, sizes)
        return whole.window(offsets, sizes, steps).with_dims(op.kept_dims)

    # Where results are headed

    def _home(self, stop: Use, sizes: Sequence[Expr]) -> Tensor | None:
        user = stop.user
        if not isinstance(user, SliceWrite):
            home = self._homes[user](stop.operand, sizes) if user in self._homes else None
        elif all(map(self._make_available, user.operands[1:])) and not self.tensor(user.dest).is_undefined:
            home = self.tensor(user.dest).sliced(user, self.window(user, self.view(user.dest)))
        else:
            home = None
        is_as_large = home and indices.product(home.view.sizes) == indices.product(sizes)
        return home if is_as_large else None

    def _make_available(self, value: Value, depth: int = 4) -> bool:
        """Whether a value is known by now. Index arithmetic is done early for the purpose."""
        op, now = value.owner, self.b.op
        if now is None or value.dominates(now):
            return True
        if depth and value.type == INDEX and isinstance(op, Affine | Constant | DimOf):
            if is_ready := all(self._make_available(operand, depth - 1) for operand in op.operands):
                self.emit(op)
            return is_ready
        return False
