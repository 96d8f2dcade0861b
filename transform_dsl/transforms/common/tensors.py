"""Emitting the tensor ops that many transforms need, with their types worked out."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.symbolic import SizeLike, expression, extents
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.tensor import Cast, Empty, InsertSlice, Pad
from transform_dsl.ir import INDEX, Block, Const, Op, ScalarType, Size, Type, Value, tensor_type
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_size, emit_value


def emit_sizes(rw: Rewriter, sizes: Sequence[SizeLike]) -> list[Size]:
    return [emit_size(rw, size) for size in sizes]


def emit_empty(rw: Rewriter, sizes: Sequence[SizeLike], element: ScalarType) -> Value:
    emitted = emit_sizes(rw, sizes)
    return rw.emit(Empty(tensor_type(emitted, element), [size for size in emitted if isinstance(size, Value)]))


def emit_empty_like(rw: Rewriter, value: Value) -> Value:
    """An undefined tensor of exactly the value's type and shape."""
    dynamic = [emit_value(rw, size) for size, static in zip(extents(value), value.type.shape) if static is None]
    return rw.emit(Empty(value.type, dynamic))


def emit_cast(rw: Rewriter, value: Value, type: Type) -> Value:
    """The value as a type that differs at most in which sizes are static."""
    return value if value.type == type else rw.emit(Cast(value, type))


def window_sizes(rw: Rewriter, source: Value) -> list[Size]:
    """The sizes that an insertion of `source` must state: static exactly where its type is."""
    return [emit_value(rw, size) if n is None else n for size, n in zip(extents(source), source.type.shape)]


def emit_insert(rw: Rewriter, source: Value, dest: Value, offsets: Sequence[SizeLike]) -> Value:
    """`dest` with all of `source`, which has the same rank, written at `offsets`."""
    strides = [1] * len(offsets)
    return rw.emit(InsertSlice(source, dest, emit_sizes(rw, offsets), window_sizes(rw, source), strides))


def emit_pad(rw: Rewriter, source: Value, low: Sequence[SizeLike], high: Sequence[SizeLike], padding: Value) -> Pad:
    """A uniform pad. Its type is static wherever the padded size is, even if the source's is not."""
    totals = [size + expression(a) + expression(b) for size, a, b in zip(extents(source), low, high)]
    type = tensor_type([total.value if isinstance(total, Const) else None for total in totals], source.type.element)
    body = Block([INDEX] * source.type.rank)
    body.insert(Yield("tensor.yield", [padding]))
    return rw.add(Pad(source, emit_sizes(rw, low), emit_sizes(rw, high), type, body))


def emit_padding_value(rw: Rewriter, op: Pad) -> Value | None:
    """The padding of a uniform pad, as a value outside its body."""
    value = op.uniform_value
    return rw.clone(value.owner).result if value and isinstance(value.owner, Op) and value.block is op.body else value
