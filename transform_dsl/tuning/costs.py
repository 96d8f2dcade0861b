"""How much an op computes and moves, whether it is tiled, vectorized or neither."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.symbolic import expression, extents, loop_extents, size_of
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, Constant
from transform_dsl.dialects.func import Call
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import While
from transform_dsl.dialects.twins import Slice
from transform_dsl.ir import INDEX, Const, Expr, MemRefType, Op, Role, TensorType, Value


class Traffic(NamedTuple):
    """The bytes that a nest must read and write, if it touches each element once."""

    weights: float  # constants
    others: float


class Costs:
    """Counts for one run of an op, at the given dynamic sizes. A count is NaN if it depends on the data."""

    def __init__(self, sizes: Mapping[Any, int]) -> None:
        self._sizes: dict[Expr, Expr] = {leaf: Const(size) for leaf, size in sizes.items()}
        self._operations: dict[Op, float] = {}

    def operations(self, op: Op) -> float:
        """Arithmetic on elements. A multiply-add counts as two; `exp` and the like as one; a cast as none."""
        if op not in self._operations:
            inner = sum(self.operations(each) for block in op.regions for each in block)
            self._operations[op] = _own_operations(op) + (inner and inner * self._repeats(op))
        return self._operations[op]

    def points(self, op: Op) -> float:
        """How many elements it computes or moves, counting each iteration of a reduction."""
        if isinstance(op, Structured):
            return self._repeats(op)
        if isinstance(op, vector.TransferRead):
            return math.prod(op.type.static_shape)
        if isinstance(op, vector.Contract):
            return _own_operations(op) / 2
        inner = sum(self.points(each) for block in op.regions for each in block)
        return inner and inner * self._repeats(op)

    def runs(self, op: Op) -> float:
        """How often a call of its function runs it."""
        return math.prod(map(self._repeats, op.ancestors()))

    def traffic(self, op: Op) -> Traffic:
        results = [value for value in op.results if _is_in_memory(value)]
        overwritten = {use.value for role in (Role.DEST, Role.INIT) for use in op.operand_uses(role) if results}
        read = [value for value in dict.fromkeys(op.needs()) if _is_in_memory(value) and value not in overwritten]
        weights, others = 0.0, sum(map(self._bytes, results))
        for value in read:
            if isinstance(value.owner, Constant):
                weights += self._bytes_read(value, op)
            elif not isinstance(value.owner, tensor.Empty):
                others += self._bytes_read(value, op)
        return Traffic(weights, others)

    def _bytes_read(self, value: Value, op: Op) -> float:
        """All of it, unless the op only looks up fewer elements than that."""
        users = [user for user in value.users if user is op or op in user.ancestors()]
        if all(isinstance(user, tensor.Extract | vector.Gather | vector.TransferRead | Slice) for user in users):
            return min(self._bytes(value), sum(self._bytes(user.result) * self.runs(user) for user in users))
        return self._bytes(value)

    def _bytes(self, value: Value) -> float:
        return math.prod(map(self._largest, extents(value))) * value.type.element.byte_size

    def _largest(self, size: Expr) -> float:
        bound = upper_bound(size.substitute(lambda leaf: self._sizes.get(leaf, leaf)))
        return math.nan if bound is None else max(bound, 0)

    def _repeats(self, op: Op) -> float:
        """How often the op's body runs."""
        if isinstance(op, Structured):
            return math.prod(map(self._largest, loop_extents(op)))
        if isinstance(op, Counted):
            return math.prod(
                self._trips(value, *limits) for value, limits in zip(op.inductions, op.loop_ranges(size_of))
            )
        return math.nan if isinstance(op, While) else 1

    def _trips(self, induction: Value, lower: Expr, upper: Expr, step: Expr) -> float:
        """A last tile that is smaller counts as a part of a trip."""
        count, tile = self._largest(trip_count(lower, upper, step)), next(_tile_sizes(induction), None)
        if tile is None or not count > 1:
            return count
        counter, last = expression(induction), lower + step * (int(count) - 1)
        part = self._largest(tile.substitute(lambda leaf: last if leaf == counter else leaf)) / (
            self._largest(tile) or 1
        )
        return count - 1 + part if part < 1 else count


def _tile_sizes(value: Value, depth: int = 3) -> Iterator[Expr]:
    for user in value.users if depth else ():
        if isinstance(user, Affine):
            yield from [expression(user.result)] if user.name == "affine.min" else _tile_sizes(user.result, depth - 1)


def _own_operations(op: Op) -> float:
    match op:
        case Arith() if op.type != INDEX and not op.scalar.is_cast and not _is_in_memory(op.result):
            return math.prod(op.type.static_shape) * (2 if op.scalar.word == "fma" else 1)
        case vector.Contract() | vector.OuterProduct():
            return 2 * math.prod(size or 1 for size in op.mask_shape)
        case vector.Reduction() | vector.MultiReduction():
            return math.prod(op.source.type.static_shape)
    return math.nan if isinstance(op, Call) else 0


def _is_in_memory(value: Value) -> bool:
    return isinstance(value.type, TensorType | MemRefType)
