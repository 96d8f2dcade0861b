"""Sizes as affine expressions over SSA values, traced back to where they come from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, constant_int
from transform_dsl.dialects.misc import AllocTensor
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.ir import INDEX, Block, Const, Expr, Op, Size, Value

# Tracing stops here, so that a query costs the same however long the program is.
_EXPANSION_DEPTH = 12
_LEAVES = 16
_TIED_HOPS = 100

SizeLike: TypeAlias = Size | Expr


@dataclass(frozen=True, slots=True)
class Term(Expr):
    """An index value that is not an affine function of others."""

    value: Value

    def sort_key(self) -> tuple[Any, ...]:
        return (2, -self.value.serial)


@dataclass(frozen=True, slots=True)
class Extent(Expr):
    """The size of a dynamic dim of a tensor."""

    value: Value
    dim: int

    def sort_key(self) -> tuple[Any, ...]:
        return (3, self.value.serial, self.dim)


def expression(size: SizeLike, depth: int = _EXPANSION_DEPTH) -> Expr:
    """The size as an expression whose leaves are `Term` and `Extent`. They all dominate the size."""
    if isinstance(size, Expr):
        return size
    if isinstance(size, int):
        return Const(size)
    if (known := constant_int(size)) is not None:
        return Const(known)
    op = size.owner
    if depth <= 0 or size.type != INDEX:
        return Term(size)
    if isinstance(op, Affine) and len(op.map.results) == 1:
        return _if_small(results_of(op, depth - 1)[0], size)
    if isinstance(op, tensor.DimOf) and (dim := constant_int(op.index)) is not None and 0 <= dim < op.source.type.rank:
        return extent(op.source, dim, depth - 1)
    if isinstance(op, Arith) and op.name in ("arith.addi", "arith.subi", "arith.muli"):
        left, right = (expression(value, depth - 2) for value in op.inputs)
        if op.name != "arith.muli":
            return _if_small((left + right if op.name == "arith.addi" else left - right).simplified(), size)
        if isinstance(left, Const) or isinstance(right, Const):
            return (left * right).simplified()
    return Term(size)


def _if_small(expr: Expr, value: Value) -> Expr:
    """An input that is used twice doubles the expression at each link of a chain."""
    return expr if sum(1 for _ in expr.leaves()) <= _LEAVES else Term(value)


def results_of(op: Affine, depth: int = _EXPANSION_DEPTH) -> list[Expr]:
    """The results of the op's map, as expressions."""
    inputs = [expression(value, depth) for value in op.inputs]
    return [result.simplified() for result in op.map.apply(inputs[: op.map.dim_count], inputs[op.map.dim_count :])]


def extent(value: Value, dim: int, depth: int = _EXPANSION_DEPTH) -> Expr:
    """The size of one dim of a tensor, as an expression."""
    for _ in range(_TIED_HOPS):
        if (static := value.type.shape[dim]) is not None:
            return Const(static)
        if (earlier := _same_shape_as(value)) is None:
            break
        value = earlier
    made = _made_extent(value.owner, dim, depth - 1) if depth > 0 and isinstance(value.owner, Op) else None
    return Extent(value, dim) if made is None else made.simplified()


def _same_shape_as(value: Value) -> Value | None:
    owner = value.owner
    if isinstance(owner, tensor.Cast | tensor.Bitcast):
        return owner.source
    if isinstance(owner, AllocTensor):
        return owner.copy
    if isinstance(owner, Arith):
        return owner.inputs[-1]
    loop = owner.parent if isinstance(owner, Block) else owner
    if isinstance(loop, For | Forall):
        position = value.index - (len(loop.inductions) if isinstance(owner, Block) else 0)
        return loop.inits[position] if isinstance(loop, Forall) or keeps_shape(loop, position) else None
    return owner.tied_operand(value) if isinstance(owner, Op) else None


def keeps_shape(loop: For, position: int) -> bool:
    """Whether the loop yields an update of the tensor that it carries. One still being built does."""
    if loop.body.last is None or not loop.body.last.is_terminator:
        return True
    value: Value | None = loop.body.last.operands[position]
    while value is not None and isinstance(value.owner, Op):
        value = _same_shape_as(value)
    return value is loop.carried[position]


def _made_extent(op: Op, dim: int, depth: int) -> Expr | None:
    if isinstance(op, tensor.Empty | tensor.Splat | tensor.Generate | AllocTensor):
        return expression(tensor.merged_sizes(op.type, op.dynamic_sizes)[dim], depth)
    if isinstance(op, tensor.ExtractSlice):
        return expression(op.sizes[op.kept_dims[dim]], depth)
    if isinstance(op, tensor.ExpandShape):
        return expression(op.sizes[dim], depth)
    if isinstance(op, tensor.CollapseShape):
        return math.prod((extent(op.source, member, depth) for member in op.groups[dim]), start=Const(1))
    if isinstance(op, tensor.Pad):
        return extent(op.source, dim, depth) + expression(op.low[dim], depth) + expression(op.high[dim], depth)
    if isinstance(op, tensor.Concat):
        parts = op.inputs if dim == op.dim else op.inputs[:1]
        return sum((extent(part, dim, depth // len(parts)) for part in parts), start=Const(0))
    return None
