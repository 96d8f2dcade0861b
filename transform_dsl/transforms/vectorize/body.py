"""Running a scalar body on all lanes at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.analysis.symbolic import Extent, Term, expression, extent, size_of
from transform_dsl.dialects import linalg, tensor, vector
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, Constant, Extended, constant_int
from transform_dsl.dialects.misc import Assert, Poison
from transform_dsl.dialects.scalar_ops import op_for
from transform_dsl.dialects.scf import If
from transform_dsl.errors import Refused
from transform_dsl.ir import I1, INDEX, Binary, Block, Const, Dim, Expr, Op, Scalar, ScalarType, Value, VectorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.reshapes import emit_collapse
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.vectorize.lanes import Grid, Lanes, runs_of
from transform_dsl.transforms.vectorize.values import emit_reshape

_FUNCTIONS = {"+": "add", "*": "mul", "min": "min_signed", "max": "max_signed"}  # the divisions keep their names
_SCALAR_OPS = Arith | Extended | Poison | Affine | linalg.Index | tensor.Extract | Assert | If


def check_body(op: Op) -> None:
    """Refuse an op whose body holds something that has no vector form."""
    for inner in op.walk()[1:]:
        is_scalar = all(isinstance(result.type, ScalarType) for result in inner.results)
        is_size = isinstance(inner, tensor.DimOf) and constant_int(inner.index) is not None
        if not (
            inner.is_terminator
            or is_size
            or isinstance(inner, Constant)
            or (isinstance(inner, _SCALAR_OPS) and is_scalar)
        ):
            cause = f"the body of {op.name} holds {inner.name}, which has no vector form"
            raise Refused(cause, op, "leave this op out of the target, or use `to_loops`")


class Body:
    """Emits one run of a body over a grid. `position` gives the value of each loop that is not in the grid."""

    def __init__(self, rw: Rewriter, grid: Grid, position: Mapping[int, Expr]) -> None:
        self.rw, self.grid, self.position = rw, grid, position
        self.lanes: dict[Value, Lanes] = {}
        self.loop_values: dict[Value, int] = {}
        self.on_demand: set[Value] = set()  # products that a contraction may absorb, so that they are never emitted
        self.conditions: list[Lanes] = []  # of the branches being run
        # An op that traps must not run for a tile that turns out to be empty.
        self.maybe_empty = [loop for loop in grid.lanes if not bounds.at_most(1, grid.extents[loop])]

    def __getitem__(self, value: Value) -> Lanes:
        if value in self.loop_values:
            return self.index(self.placed(Dim(self.loop_values[value])))
        if value in self.on_demand and value not in self.lanes and isinstance(value.owner, Op):
            self.run([value.owner])
        return self.lanes.get(value) or Lanes(value)

    def run(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if isinstance(op, linalg.Index):
                self.loop_values[op.result] = op.dim
            else:
                self.lanes.update(zip(op.results, self._emit(op)))

    def _emit(self, op: Op) -> Sequence[Lanes]:
        if isinstance(op, tensor.Extract):
            indices = [self._traced(expression(index)) for index in op.indices]
            return [self.load(self[op.source].value, indices, guarded=bool(self.conditions or self.maybe_empty))]
        if isinstance(op, Affine):
            return [self.index(self._traced(op.index_value(size_of)))]
        if isinstance(op, If):
            return self._branch(op)
        if isinstance(op, Assert):
            self._assert(op)
            return []
        operands = [self[operand] for operand in op.operands]
        if isinstance(op, Arith) and not can_speculate(op):
            # Only a division can trap.
            operands[1] = self._where_running(operands[1], Scalar.of(1, op.result.type.element), operands[0].loops)
        values, loops = self.grid.align(self.rw, operands) if isinstance(op, Arith | Extended) else (None, ())
        values = values or [operand.value for operand in operands]
        shape = self.grid.shape(loops)
        types = [VectorType(shape, result.type.element) if shape else result.type for result in op.results]
        copy = op.from_parts(op.name, values, op.segments, op.props, types, [], op.attrs)
        return [Lanes(result, loops) for result in self.rw.add(copy).results]

    def _apply(self, name: str, *operands: Lanes) -> Lanes:
        return self.grid.apply(self.rw, name, *operands)

    def _constant(self, value: float | Scalar, type: ScalarType) -> Lanes:
        return Lanes(self.rw.constant(value, type))

    # Lanes that do not run

    def _running(self, loops: Sequence[int]) -> Lanes | None:
        """Which lanes really run the current op, whose operands vary along `loops`. None if all do."""
        varying = self.grid.common_loops(loops, self.maybe_empty, *(test.loops for test in self.conditions))
        running = self.grid.active(self.rw, varying)
        for test in self.conditions:
            # Not `andi`: a test may be poison in the lanes that do not reach it.
            running = self._apply("arith.select", running, test, self._constant(0, I1)) if running else test
        return running

    def _where_running(self, lanes: Lanes, harmless: Scalar, loops: Sequence[int] = ()) -> Lanes:
        running = self._running(self.grid.common_loops(lanes.loops, loops))
        if running is None:
            return lanes
        return self._apply("arith.select", running, lanes, self._constant(harmless, harmless.type))

    def _branch(self, op: If) -> list[Lanes]:
        def run_if(block: Block | None, condition: Lanes) -> list[Lanes]:
            if block is None:
                return []
            self.conditions.append(condition)
            self.run(block.inner_ops)
            self.conditions.pop()
            return [self[value] for value in block.yielded]

        taken = self[op.condition]
        then = run_if(op.then, taken)
        otherwise = run_if(op.otherwise, self._apply("arith.xori", taken, self._constant(1, I1)))
        return [self._apply("arith.select", taken, first, second) for first, second in zip(then, otherwise)]

    def _assert(self, op: Assert) -> None:
        holds = self._where_running(self[op.condition], Scalar.of(1, I1))
        value = holds.value
        if holds.loops:
            flat = emit_reshape(self.rw, value, [math.prod(value.type.static_shape)])
            value = self.rw.emit(vector.Reduction("and", flat))
        self.rw.add(Assert(value, op.message))

    # Indices are expressions over the grid's loops, over values from outside, and over the body's varying values.

    def placed(self, index: Expr) -> Expr:
        """An index over all loops, with those outside the grid at their current position."""
        return index.substitute(lambda leaf: self.position.get(leaf.position, leaf) if isinstance(leaf, Dim) else leaf)

    def _traced(self, index: Expr) -> Expr:
        def replacement(leaf: Expr) -> Expr:
            if isinstance(leaf, Term) and leaf.value in self.loop_values:
                return self.placed(Dim(self.loop_values[leaf.value]))
            if isinstance(leaf, Term) and not self[leaf.value].loops:
                return expression(self[leaf.value].value)
            return extent(self[leaf.value].value, leaf.dim) if isinstance(leaf, Extent) else leaf

        return index.substitute(replacement)

    def _is_computed(self, index: Expr) -> bool:
        return any(isinstance(leaf, Term) and leaf.value in self.lanes for leaf in index.leaves())

    def index(self, index: Expr) -> Lanes:
        if not index.dims and not self._is_computed(index):
            return Lanes(emit_value(self.rw, index))
        if isinstance(index, Dim):
            step = vector.Step(VectorType(self.grid.shape([index.position]), INDEX))
            return Lanes(self.rw.emit(step), (index.position,))
        if isinstance(index, Term):
            return self[index.value]
        assert isinstance(index, Binary)
        if index.operator == "mod":
            return self.index(index.left - index.left // index.right * index.right)
        left, right = self.index(index.left), self.index(index.right)
        if index.operator.endswith("div") and constant_int(right.value) is None:
            right = self._where_running(right, Scalar.of(1, INDEX))
        scalar = op_for(_FUNCTIONS.get(index.operator, index.operator), INDEX)
        assert scalar is not None
        return self._apply(scalar.name, left, right)

    def load(self, source: Value, indices: Sequence[Expr], guarded: bool = False) -> Lanes:
        """A transfer where the indices advance evenly, and otherwise a gather."""
        runs = None if any(map(self._is_computed, indices)) else runs_of(indices)
        if runs is not None and not (guarded and indices):
            return self.grid.read(self.rw, source, runs)
        if any(index.dims or self._is_computed(index) for index in indices[:-1]):
            # A gather moves along the last dim only.
            flat = indices[0]
            for dim, index in enumerate(indices[1:], 1):
                flat = flat * extent(source, dim) + index
            source, indices = emit_collapse(self.rw, source, (tuple(range(len(indices))),)), [flat]
        return self._gather(source, indices[:-1], self.index(indices[-1]))

    def _gather(self, source: Value, row: Sequence[Expr], offsets: Lanes) -> Lanes:
        rw, grid = self.rw, self.grid
        running = self._running(offsets.loops) or self._constant(1, I1)
        loops = grid.common_loops(offsets.loops, running.loops)
        spread = [grid.spread(rw, lanes, loops) for lanes in (offsets, running, self._constant(0, source.type.element))]
        vectors = [emit_reshape(rw, value, grid.shape(loops) or [1]) for value in spread]
        gathered = rw.emit(vector.Gather(source, [emit_value(rw, index) for index in (*row, Const(0))], *vectors))
        return Lanes(emit_reshape(rw, gathered, grid.shape(loops)), loops)
