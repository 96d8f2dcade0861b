"""What a function asks of its dynamic sizes and index arguments.

This only steers the search for valid inputs. The executor has the last word, so a missed constraint costs a retry.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from transform_dsl.analysis.symbolic import expression, extent, extents, loop_extents
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import Softmax, Structured
from transform_dsl.dialects.misc import AllocTensor, Assert, Materialize
from transform_dsl.dialects.packing import Pack, Unpack
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.ir import INDEX, Const, Expr, Op, TensorType, Value


@dataclass(frozen=True)
class Constraint:
    """`slack` is zero, or if not `exact` at least zero."""

    slack: Expr
    exact: bool


@dataclass
class Demands:
    constraints: dict[Constraint, None] = field(default_factory=dict)
    volumes: dict[Expr, None] = field(default_factory=dict)  # element and iteration counts: the cost of a run
    lengths: dict[Expr, None] = field(default_factory=dict)  # loop ends and tensor sizes


def demands_of(function: Func) -> Demands:
    demands = Demands()
    for op in function.walk():
        for constraint in _constraints(op):
            if not isinstance(slack := constraint.slack.simplified(), Const):
                demands.constraints[Constraint(slack, constraint.exact)] = None
        tensors = [value for value in op.operands + op.results if not value.type.is_static]
        shapes = [extents(value) for value in tensors]
        if isinstance(op, Structured) and tensors:
            shapes.append(loop_extents(op))
        if isinstance(op, For | Forall):
            shapes.append([expression(upper) for _, upper, _ in op.ranges])
        demands.volumes.update({math.prod(shape, start=Const(1)): None for shape in shapes})
        demands.lengths.update({size: None for shape in shapes for size in shape})
    return demands


def _same(left: Expr, right: Expr) -> Constraint:
    return Constraint(left - right, exact=True)


def _at_most(left: Expr | int, right: Expr) -> Constraint:
    return Constraint(right - left, exact=False)


def _same_shapes(left: Value, right: Value) -> Iterator[Constraint]:
    return map(_same, extents(left), extents(right))


def _constraints(op: Op) -> Iterator[Constraint]:
    match op:
        case Structured() if not all(value.type.is_static for value in op.operands):
            yield from _structured(op)
        case tensor.ExtractSlice():
            yield from _window(op, op.source)
        case tensor.SliceWrite():
            yield from _window(op, op.dest)
            yield from map(_same, extents(op.source), (expression(op.sizes[dim]) for dim in op.kept_dims))
        case tensor.Extract() | vector.TransferRead():
            yield from _point(op, op.source)
        case tensor.Insert() | vector.TransferWrite():
            yield from _point(op, op.dest)
        case vector.Extract() | vector.Insert():
            whole = op.source if isinstance(op, vector.Extract) else op.dest
            yield from (_at_most(expression(at) + 1, size) for at, size in zip(op.position, extents(whole)))
        case tensor.Cast():
            yield from _same_shapes(op.source, op.result)
        case Softmax() | Materialize():
            yield from _same_shapes(op.source, op.dest)
        case Arith() if isinstance(op.type, TensorType):
            for value in op.inputs:
                yield from _same_shapes(value, op.inputs[-1])
        case Arith() if op.type == INDEX and ("div" in op.name or "rem" in op.name):
            yield _at_most(1, expression(op.inputs[1]))
        case tensor.ExpandShape() | tensor.CollapseShape():
            flat, split = (op.source, op.result) if isinstance(op, tensor.ExpandShape) else (op.result, op.source)
            for size, group in zip(extents(flat), op.groups):
                yield _same(size, math.prod((extent(split, dim) for dim in group), start=Const(1)))
        case tensor.Concat():
            for dim, size in enumerate(extents(op.result)):
                parts = [extent(value, dim) for value in op.inputs]
                yield from (_same(size, part) for part in ([sum(parts, Const(0))] if dim == op.dim else parts))
        case tensor.Pad():
            for size, low, high, padded in zip(extents(op.source), op.low, op.high, extents(op.result)):
                yield from (_at_most(0, expression(amount)) for amount in (low, high))
                yield _same(size + expression(low) + expression(high), padded)
        case Pack() | Unpack():
            yield from _packing(op)
        case tensor.Empty() | tensor.Splat() | tensor.Generate() | AllocTensor():
            yield from (_at_most(1, expression(size)) for size in op.dynamic_sizes)
        case tensor.DimOf():
            yield _at_most(expression(op.index), Const(op.source.type.rank - 1))
        case For() | Forall():
            yield from (_at_most(1, expression(step)) for _, _, step in op.ranges)
        case Assert() if isinstance(test := op.condition.owner, Arith) and test.name == "arith.cmpi":
            left, right = map(expression, test.inputs)
            relations = {
                "eq": _same(left, right),
                **{f"{sign}le": _at_most(left, right) for sign in "su"},
                **{f"{sign}lt": _at_most(left + 1, right) for sign in "su"},
                **{f"{sign}ge": _at_most(right, left) for sign in "su"},
                **{f"{sign}gt": _at_most(right + 1, left) for sign in "su"},
            }
            if test.predicate in relations:
                yield relations[test.predicate]


def _structured(op: Structured) -> Iterator[Constraint]:
    trips = loop_extents(op)
    for value, indexing in zip(op.operands, op.maps):
        first, last = indexing.apply([0] * len(trips)), indexing.apply([trip - 1 for trip in trips])
        for size, loop, start, end in zip(extents(value), indexing.positions, first, last):
            yield _at_most(end + 1, size) if loop is None else _same(trips[loop], size)
            yield _at_most(start + 1, size)


def _window(op: tensor.ExtractSlice | tensor.SliceWrite, whole: Value) -> Iterator[Constraint]:
    for room, *window in zip(extents(whole), op.offsets, op.sizes, op.strides):
        offset, size, stride = map(expression, window)
        yield from (_at_most(0, offset), _at_most(0, size), _at_most(1, stride))
        yield _at_most(offset + (size - 1) * stride + 1, room)


def _point(
    op: tensor.Extract | tensor.Insert | vector.TransferRead | vector.TransferWrite, whole: Value
) -> Iterator[Constraint]:
    reach = [1] * whole.type.rank
    if isinstance(op, vector.TransferRead | vector.TransferWrite):
        lanes = op.type if isinstance(op, vector.TransferRead) else op.value.type
        is_masked = op.mask is not None or isinstance(op.parent_op, vector.Mask)
        for dim, length, in_bounds in zip(op.map.positions, lanes.static_shape, op.in_bounds):
            if dim is not None and in_bounds and not is_masked:
                reach[dim] = length
    for index, length, room in zip(map(expression, op.indices), reach, extents(whole)):
        yield from (_at_most(0, index), _at_most(index + length, room))


def _packing(op: Pack | Unpack) -> Iterator[Constraint]:
    plain, packed = extents(op.plain), extents(op.packed)
    tiles = dict(zip(op.tiled_dims, map(expression, op.tiles)))
    for count, dim in zip(packed, op.outer_order):
        yield _same(count, plain[dim].ceildiv(tiles.get(dim, 1)))
    for size, (dim, tile) in zip(packed[len(plain) :], tiles.items()):
        yield from (_same(size, tile), _at_most(1, tile))
        if isinstance(op, Pack) and op.padding is None:
            yield _same(plain[dim] % tile, Const(0))
