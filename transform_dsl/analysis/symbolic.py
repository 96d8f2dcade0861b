"""Sizes as affine expressions over SSA values, traced back to where they come from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.interfaces import Carrying, carry_of
from transform_dsl.ir import INDEX, ONE, ZERO, Binary, Expr, Op, Size, SizeOf, Value
from transform_dsl.ir.affine import number

# In nodes. An input that is used twice doubles the expression at each link of a chain.
_LARGEST_EXPRESSION = 96

T = TypeVar("T")

SizeLike: TypeAlias = Size | Expr


class _Leaf(Expr):
    value: Value

    @classmethod
    def _interned(cls, value: Value, dim: int | None) -> Self:
        if value.leaves is None:
            value.leaves = {}
        if dim not in value.leaves:
            value.leaves.setdefault(dim, cls.make(value, dim))
        found: Self = value.leaves[dim]
        return found


class Term(_Leaf):
    """An index value that is not an affine function of others."""

    __match_args__ = ("value",)

    def __new__(cls, value: Value) -> Self:
        return cls._interned(value, None)

    def sort_key(self) -> tuple[Any, ...]:
        return (2, -self.value.serial)


class Extent(_Leaf):
    """The size of a dynamic dim of a tensor."""

    __match_args__ = ("value", "dim")
    dim: int

    def __new__(cls, value: Value, dim: int) -> Self:
        return cls._interned(value, dim)

    def sort_key(self) -> tuple[Any, ...]:
        return (3, self.value.serial, self.dim)


def expression(size: SizeLike) -> Expr:
    """The size as an expression whose leaves are `Term` and `Extent`. They all dominate the size."""
    if isinstance(size, Value):
        known = size.traced
        return known[None] if known and None in known else _trace(size, None)
    return number(size) if isinstance(size, int) else size


def size_of(size: Size, dim: int | None = None) -> Expr:
    """An int or an index value as an expression; with `dim`, the size of that dim of a shaped value."""
    if dim is None or isinstance(size, int):
        return expression(size)
    if (static := size.type.shape[dim]) is not None:
        return number(static)
    return size.traced[dim] if size.traced and dim in size.traced else _trace(size, dim)


extent = size_of


def extents(value: Value) -> list[Expr]:
    """The shape of a tensor or vector as expressions."""
    if value.type.is_static:
        return list(map(number, value.type.static_shape))
    return [size_of(value, dim) for dim in range(value.type.rank)]


def remembered(value: Value, compute: Callable[[Value], T]) -> T:
    """`compute(value)`, kept until the op that defines the value changes, or a size that the op takes does."""
    if value.traced is None or compute not in value.traced:
        found = compute(value)
        watch(value)[compute] = found
        return found
    result: T = value.traced[compute]
    return result


def watch(value: Value) -> dict[Any, Any]:
    """The value's cache, created if need be. Invalidation passes on to a value's users only if the value has one."""
    if value.traced is None:
        value.traced = {}
    return value.traced


def loop_extents(op: Op) -> list[Expr]:
    """The trip count of each of the op's loops."""
    return op.loop_extents(size_of)


def linearized(point: Sequence[Expr], sizes: Sequence[Expr | int]) -> Expr:
    """The row-major position of a point in a box. The box's first size does not matter, and may be left out."""
    inner = sizes[len(sizes) + 1 - len(point) :]
    return sum((index * math.prod(inner[dim:], start=ONE) for dim, index in enumerate(point)), ZERO)


def values_in(*sizes: Expr) -> list[Value]:
    """The SSA values that it takes to compute the sizes."""
    return [leaf.value for size in sizes for leaf in size.leaves() if isinstance(leaf, _Leaf)]


def expanded(leaf: Expr) -> Expr:
    """What a leaf stands for. That is the leaf itself, unless tracing stopped there to keep an expression small."""
    if isinstance(leaf, Term):
        return size_of(leaf.value)
    return size_of(leaf.value, leaf.dim) if isinstance(leaf, Extent) else leaf


def record(value: Value, expr: Expr) -> None:
    """Note that a new op computes the expression in its simplest form, which spares tracing it."""
    if expr.node_count <= _LARGEST_EXPRESSION and isinstance(op := value.owner, Op):
        for operand in op.operands:  # so that an edit upstream reaches the value
            size_of(operand, expr.dim if isinstance(expr, Extent) and operand is expr.value else None)
        value.traced = {None: expr, record: True}


def is_recorded(value: Value) -> bool:
    return value.traced is not None and record in value.traced


def keeps_shape(loop: Carrying, position: int) -> bool:
    """Whether the loop yields an update of the tensor that it carries. A forall, or a loop still being built, does."""
    carry = loop.carry(position)
    value = carry.yielded or carry.argument
    while isinstance(value.owner, Op):
        watch(value)
        if (earlier := _same_shape_as(value)) is None:
            return False
        value = earlier
    return value is carry.argument


def _same_shape_as(value: Value) -> Value | None:
    if carry := carry_of(value):
        return carry.init if keeps_shape(carry.loop, carry.position) else None
    return value.owner.same_shape_as(value) if isinstance(value.owner, Op) else None


class _Untraced(Exception):
    """Names a size to trace first. A chain of 20,000 layers is too deep for recursion."""


def _traced(size: Size, dim: int | None = None) -> Expr:
    if isinstance(size, int):
        return number(size)
    if dim is not None and (static := size.type.shape[dim]) is not None:
        return number(static)
    if size.traced is None or dim not in size.traced:
        raise _Untraced(size, dim)
    found: Expr = size.traced[dim]
    return found


def _trace(value: Value, dim: int | None) -> Expr:
    """Each size is worked out once, until an edit makes it stale."""
    pending = [(value, dim)]
    while pending:
        current, at = pending[-1]
        try:
            found = _derived(current, at, _traced)
        except _Untraced as needed:
            pending.append(needed.args)
            continue
        if found is not None and found.node_count > _LARGEST_EXPRESSION:
            found = _derived(current, at, _shallow)
        if found is None or found.node_count > _LARGEST_EXPRESSION:
            found = _leaf(current, at)
        watch(current)[at] = found
        pending.pop()
    return _traced(value, dim)


def _derived(value: Value, dim: int | None, size_of: SizeOf) -> Expr | None:
    op = value.owner
    if dim is None:
        if value.type is INDEX:
            return op.index_value(size_of) if isinstance(op, Op) else None
        return None if (known := constant_int(value)) is None else number(known)
    if (earlier := _same_shape_as(value)) is not None:
        return size_of(earlier, dim)
    return op.result_size(value, dim, size_of) if isinstance(op, Op) else None


def _leaf(value: Value, dim: int | None) -> Expr:
    return Term(value) if dim is None else Extent(value, dim)


def _shallow(size: Size, dim: int | None = None) -> Expr:
    expr = _traced(size, dim)
    return _leaf(size, dim) if isinstance(expr, Binary) and isinstance(size, Value) else expr
