"""Sizes as affine expressions over SSA values, traced back to where they come from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, Self, TypeAlias

from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, constant_int
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.misc import AllocTensor
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.ir import INDEX, Binary, Block, Const, Expr, Op, Size, Value
from transform_dsl.ir.affine import calculate

# In nodes. An input that is used twice doubles the expression at each link of a chain.
_LARGEST_EXPRESSION = 96

SizeLike: TypeAlias = Size | Expr


class Term(Expr):
    """An index value that is not an affine function of others."""

    __slots__ = __match_args__ = ("value",)
    value: Value

    def __new__(cls, value: Value) -> Self:
        return cls.interned(id(value), value=value)

    def sort_key(self) -> tuple[Any, ...]:
        return (2, -self.value.serial)


class Extent(Expr):
    """The size of a dynamic dim of a tensor."""

    __slots__ = ("dim", "value")
    __match_args__ = ("value", "dim")
    value: Value
    dim: int

    def __new__(cls, value: Value, dim: int) -> Self:
        return cls.interned((id(value), dim), value=value, dim=dim)

    def sort_key(self) -> tuple[Any, ...]:
        return (3, self.value.serial, self.dim)


def expression(size: SizeLike) -> Expr:
    """The size as an expression whose leaves are `Term` and `Extent`. They all dominate the size."""
    if isinstance(size, Expr):
        return size
    return Const(size) if isinstance(size, int) else _trace(size, None)


def extent(value: Value, dim: int) -> Expr:
    """The size of one dim of a tensor, as an expression."""
    static = value.type.shape[dim]
    return _trace(value, dim) if static is None else Const(static)


def extents(value: Value) -> list[Expr]:
    """The shape of a tensor or vector as expressions."""
    return [extent(value, dim) for dim in range(value.type.rank)]


def loop_extents(op: Structured) -> list[Expr]:
    """The trip count of each of the op's loops."""
    found = ([extent(value, dim) for value, dim in sources] for sources in op.loop_sources())
    return [next((expr for expr in exprs if isinstance(expr, Const)), exprs[0]) for exprs in found]


def values_in(*sizes: Expr) -> list[Value]:
    """The SSA values that it takes to compute the sizes."""
    return [leaf.value for size in sizes for leaf in size.leaves() if isinstance(leaf, Term | Extent)]


def results_of(op: Affine) -> Sequence[Expr]:
    """The results of the op's map, as expressions."""
    return _mapped(op, [expression(value) for value in op.inputs])


def definition(op: Affine) -> Expr:
    """What the op computes. Unlike `expression`, this gives no `Term` in place of a very long expression."""
    return _extreme_of(op, results_of(op))


def _mapped(op: Affine, inputs: list[Expr]) -> Sequence[Expr]:
    return op.map.apply(inputs[: op.map.dim_count], inputs[op.map.dim_count :])


def _extreme_of(op: Affine, results: Sequence[Expr]) -> Expr:
    return reduce(partial(calculate, "min" if op.name == "affine.min" else "max"), results)


def value_of(expr: Expr) -> Value | None:
    """An existing value that holds the expression, if one is known. It may not dominate the place that needs it."""
    value: Value | None = expr.computed_by
    return value if value is not None and value.traced and value.traced.get(None) is expr else None


class _Untraced(Exception):
    """Names a size to trace first. A chain of 20,000 layers is too deep for recursion."""


def _trace(value: Value, dim: int | None) -> Expr:
    """The value itself if `dim` is None, else its extent. Each is worked out once, until an edit makes it stale."""
    pending = [(value, dim)]
    while value.traced is None or dim not in value.traced:
        current, at = pending[-1]
        try:
            found = _computed(current) if at is None else _made_extent(current, at)
        except _Untraced as needed:
            pending.append(needed.args)
            continue
        if found is None or found.node_count > _LARGEST_EXPRESSION:
            found = Term(current) if at is None else Extent(current, at)
        elif at is None and _is_plain_form(current, found):
            found.computed_by = current
        current.traced = (current.traced or {}) | {at: found}
        pending.pop()
    return value.traced[dim]


def _known(size: Size, dim: int | None = None) -> Expr:
    if isinstance(size, int):
        return Const(size)
    if size.traced is None or dim not in size.traced:
        raise _Untraced(size, dim)
    return size.traced[dim]


def node_count(expr: Expr) -> int:
    return expr.node_count


def _is_plain_form(value: Value, expr: Expr) -> bool:
    """Whether the value comes from the kind of op that emitting the expression would make."""
    op = value.owner
    if isinstance(expr, Extent):
        return isinstance(op, tensor.DimOf) and op.source is expr.value
    return isinstance(op, Affine) and isinstance(expr, Binary)


def _computed(value: Value) -> Expr | None:
    if (number := constant_int(value)) is not None:
        return Const(number)
    op = value.owner
    if value.type != INDEX:
        return None
    if isinstance(op, Affine):
        return _extreme_of(op, _mapped(op, [_known(operand) for operand in op.inputs]))
    if isinstance(op, tensor.DimOf) and isinstance(dim := _known(op.index), Const):
        return _known(op.source, dim.value) if 0 <= dim.value < op.source.type.rank else None
    if isinstance(op, Arith) and op.name in ("arith.addi", "arith.subi", "arith.muli"):
        left, right = map(_known, op.inputs)
        if op.name != "arith.muli":
            return left + right if op.name == "arith.addi" else left - right
        return left * right if isinstance(left, Const) or isinstance(right, Const) else None
    return None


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
        value.traced = value.traced or {}  # so that an edit on the way makes the loop's sizes stale
        value = _same_shape_as(value)
    return value is loop.carried[position]


def _made_extent(value: Value, dim: int) -> Expr | None:
    if (static := value.type.shape[dim]) is not None:
        return Const(static)
    if (earlier := _same_shape_as(value)) is not None:
        return _known(earlier, dim)
    op = value.owner
    if isinstance(op, tensor.Empty | tensor.Splat | tensor.Generate | AllocTensor):
        return _known(tensor.merged_sizes(op.type, op.dynamic_sizes)[dim])
    if isinstance(op, tensor.ExtractSlice):
        return _known(op.sizes[op.kept_dims[dim]])
    if isinstance(op, tensor.ExpandShape):
        return _known(op.sizes[dim])
    if isinstance(op, tensor.CollapseShape):
        return math.prod((_known(op.source, member) for member in op.groups[dim]), start=Const(1))
    if isinstance(op, tensor.Pad):
        return _known(op.source, dim) + _known(op.low[dim]) + _known(op.high[dim])
    if isinstance(op, tensor.Concat) and (dim != op.dim or len(op.inputs) <= _LARGEST_EXPRESSION):
        return sum((_known(part, dim) for part in (op.inputs if dim == op.dim else op.inputs[:1])), start=Const(0))
    return None
