"""Sizes as affine expressions over SSA values, traced back to where they come from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.interfaces import Carrying, carry_of
from transform_dsl.ir import INDEX, Binary, Const, Expr, Op, Size, SizeOf, Value

# In nodes. An input that is used twice doubles the expression at each link of a chain.
_LARGEST_EXPRESSION = 96

SizeLike: TypeAlias = Size | Expr


class Term(Expr):
    """An index value that is not an affine function of others."""

    __slots__ = __match_args__ = ("value",)
    value: Value

    def __new__(cls, value: Value) -> Self:
        return cls.while_used(id(value), value)

    def sort_key(self) -> tuple[Any, ...]:
        return (2, -self.value.serial)


class Extent(Expr):
    """The size of a dynamic dim of a tensor."""

    __slots__ = ("dim", "value")
    __match_args__ = ("value", "dim")
    value: Value
    dim: int

    def __new__(cls, value: Value, dim: int) -> Self:
        return cls.while_used((id(value), dim), value, dim)

    def _derive(self) -> None:
        self.computed_by = None

    def sort_key(self) -> tuple[Any, ...]:
        return (3, self.value.serial, self.dim)


def expression(size: SizeLike) -> Expr:
    """The size as an expression whose leaves are `Term` and `Extent`. They all dominate the size."""
    return size if isinstance(size, Expr) else size_of(size)


def size_of(size: Size, dim: int | None = None) -> Expr:
    """An int or an index value as an expression; with `dim`, the size of that dim of a shaped value."""
    try:
        return _traced(size, dim)
    except _Untraced as needed:
        return _trace(*needed.args)


extent = size_of


def extents(value: Value) -> list[Expr]:
    """The shape of a tensor or vector as expressions."""
    return [size_of(value, dim) if size is None else Const(size) for dim, size in enumerate(value.type.shape)]


def loop_extents(op: Op) -> list[Expr]:
    """The trip count of each of the op's loops."""
    return op.loop_extents(size_of)


def values_in(*sizes: Expr) -> list[Value]:
    """The SSA values that it takes to compute the sizes."""
    return [leaf.value for size in sizes for leaf in size.leaves() if isinstance(leaf, Term | Extent)]


def results_of(op: Affine) -> Sequence[Expr]:
    """The results of the op's map, as expressions."""
    return op.map_results(size_of)


def expanded(leaf: Expr) -> Expr:
    """What a leaf stands for. That is the leaf itself, unless tracing stopped there to keep an expression small."""
    if isinstance(leaf, Term):
        return size_of(leaf.value)
    return size_of(leaf.value, leaf.dim) if isinstance(leaf, Extent) else leaf


def value_of(expr: Expr) -> Value | None:
    """An existing value that holds the expression, if one is known. It may not dominate the place that needs it."""
    value: Value | None = expr.computed_by
    return value if value is not None and value.traced and value.traced.get(None) is expr else None


def keeps_shape(loop: Carrying, position: int) -> bool:
    """Whether the loop yields an update of the tensor that it carries. A forall, or a loop still being built, does."""
    carry = loop.carry(position)
    value = carry.yielded or carry.argument
    while isinstance(value.owner, Op):
        value.traced = value.traced or {}  # so that an edit on the way makes the loop's sizes stale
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
        return Const(size)
    if dim is not None and (static := size.type.shape[dim]) is not None:
        return Const(static)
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
        elif at is None and _is_plain_form(current, found):
            found.computed_by = current
        current.traced = current.traced or {}
        current.traced[at] = found
        pending.pop()
    return _traced(value, dim)


def _derived(value: Value, dim: int | None, size_of: SizeOf) -> Expr | None:
    op = value.owner
    if dim is None:
        if (number := constant_int(value)) is not None:
            return Const(number)
        return op.index_value(size_of) if isinstance(op, Op) and value.type == INDEX else None
    if (earlier := _same_shape_as(value)) is not None:
        return size_of(earlier, dim)
    return op.result_size(value, dim, size_of) if isinstance(op, Op) else None


def _leaf(value: Value, dim: int | None) -> Expr:
    return Term(value) if dim is None else Extent(value, dim)


def _shallow(size: Size, dim: int | None = None) -> Expr:
    expr = _traced(size, dim)
    return _leaf(size, dim) if isinstance(expr, Binary) and isinstance(size, Value) else expr


def _is_plain_form(value: Value, expr: Expr) -> bool:
    """Whether the value comes from the kind of op that emitting the expression would make."""
    op = value.owner
    if isinstance(expr, Extent):
        return isinstance(op, tensor.DimOf) and op.source is expr.value
    return isinstance(op, Affine) and isinstance(expr, Binary)


def node_count(expr: Expr) -> int:
    return expr.node_count
