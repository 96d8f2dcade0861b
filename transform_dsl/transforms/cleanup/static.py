"""Patterns that make provably constant sizes static.

An op is retyped in place, so its handles stay. Its users get a cast back to the old type, which their own patterns then
fold. No pattern makes a static size dynamic, so together they terminate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from transform_dsl.analysis.contraction import has_plain_maps
from transform_dsl.analysis.symbolic import expression, extent, extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Constant, constant_int
from transform_dsl.dialects.interfaces import Carrying
from transform_dsl.dialects.linalg import Softmax, Structured
from transform_dsl.dialects.shapes import are_compatible, collapsed_shape
from transform_dsl.ir import AffineMap, Const, Op, Shape, Size, TensorType, Type, Value
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.slices import fits
from transform_dsl.transforms.common.tensors import emit_cast

_STATIC_SOURCES = Constant | tensor.Cast


def folded(sizes: Sequence[Size], minimum: int = 0) -> tuple[Size, ...]:
    """The sizes with ints for constants. A constant below `minimum` can only be in dead code, and stays a value."""
    numbers = map(constant_int, sizes)
    return tuple(size if number is None or number < minimum else number for size, number in zip(sizes, numbers))


def _refined(type: Type, sizes: Iterable[object]) -> Type:
    """The type with each dynamic size that is an int or a constant expression in `sizes` made static."""
    if not isinstance(type, TensorType) or type.is_static:
        return type
    numbers = (size.value if isinstance(size, Const) else size for size in sizes)
    shape = (n if old is None and isinstance(n, int) and n >= 0 else old for old, n in zip(type.shape, numbers))
    return TensorType(tuple(shape), type.element, type.encoding)


def _has_constant_or_cast(op: Op) -> bool:
    """Whether an operand is a constant or a cast."""
    for value in op.operands:  # noqa: SIM110
        if isinstance(value.owner, _STATIC_SOURCES):
            return True
    return False


def strip_shape_cast(value: Value) -> Value:
    """The source of a tensor.cast that only makes static sizes dynamic; otherwise the value itself."""
    cast = value.owner
    if isinstance(cast, tensor.Cast) and _refined(cast.type, cast.source.type.shape) == cast.source.type:
        return cast.source
    return value


def _retype(value: Value, type: Type, rw: Rewriter, keeps: Callable[[Op, int], bool] | None = None) -> None:
    """Change the type of a value. Its uses, but for those that `keeps` picks, see the old type."""
    old, uses = value.type, [use for use in value.each_use() if keeps is None or not keeps(*use)]
    if type == old:
        return
    rw.set_type(value, type)
    if uses:
        hidden = emit_cast(rw.after_definition(value), value, old)
        for user, index in uses:
            rw.set_operand(user, index, hidden)


def sharpen(op: Op, type: Type, rw: Rewriter, **fields: object) -> Outcome:
    """Give an op of one result that type and those fields, unless it has them."""
    if type == op.result.type and all(getattr(op, name) == value for name, value in fields.items()):
        return None
    _retype(op.result, type, rw)
    before = list(op.operands)
    rw.update(op, **fields)
    rw.erase_dead(before)
    return EDITED


def _with_static(sizes: Sequence[Size], dims: Sequence[int], shape: Shape) -> tuple[Size, ...]:
    """The folded sizes, with those at `dims` taken from the static sizes of `shape`."""
    merged = list(folded(sizes))
    for dim, static in zip(dims, shape):
        if static is not None and isinstance(merged[dim], Value):
            merged[dim] = static
    return tuple(merged)


def cast_of_cast(cast: tensor.Cast, rw: Rewriter) -> Outcome:
    if cast.type == cast.source.type:
        return cast.source
    inner = cast.source.owner
    if not isinstance(inner, tensor.Cast) or not are_compatible(inner.source.type.shape, cast.type.shape):
        return None
    known = _refined(inner.source.type, cast.type.shape)
    if _refined(known, inner.type.shape) != known:  # only the inner cast states some size
        return None
    rw.update(cast, source=inner.source)
    return EDITED


def cast_into_producer(cast: tensor.Cast, rw: Rewriter) -> Outcome:
    """Move a cast's static sizes into the op that makes its source, if both are in one block."""
    source, op = cast.source, cast.source.owner
    type = _refined(source.type, cast.type.shape)
    if type == source.type or source.block is not cast.parent:
        return None
    if isinstance(op, tensor.Empty):
        return _sharpen_creation(op, type.shape, rw)
    if isinstance(op, tensor.ExtractSlice):
        return _sharpen_slice(op, type.shape, rw)
    if isinstance(op, tensor.Pad):
        return sharpen(op, type, rw)
    if isinstance(op, Structured):
        init = op.outputs[source.index]
        rw.set_operand(op, len(op.inputs) + source.index, emit_cast(rw.before(op), init, type))
        _retype(source, type, rw)
        return EDITED
    return None


def _sharpen_creation(op: tensor.Empty | tensor.Splat | tensor.Generate, shape: Shape, rw: Rewriter) -> Outcome:
    if op.type.is_static:
        return None
    sizes = _with_static(tensor.merged_sizes(op.type, op.dynamic_sizes), range(len(shape)), shape)
    dynamic = tuple(size for size in sizes if isinstance(size, Value))
    return sharpen(op, _refined(op.type, sizes), rw, dynamic_sizes=dynamic)


def static_creation(op: tensor.Empty | tensor.Splat | tensor.Generate, rw: Rewriter) -> Outcome:
    return _sharpen_creation(op, op.type.shape, rw)


def _sharpen_slice(op: tensor.ExtractSlice, shape: Shape, rw: Rewriter) -> Outcome:
    source, kept = strip_shape_cast(op.source), op.kept_dims
    offsets, sizes, strides = folded(op.offsets), _with_static(op.sizes, kept, shape), folded(op.strides, minimum=1)
    if not fits(source.type.shape, Window.at(offsets, sizes, strides)):
        return None
    type = _refined(op.type, [sizes[dim] for dim in kept])
    return sharpen(op, type, rw, source=source, offsets=offsets, sizes=sizes, strides=strides)


def static_slice(op: tensor.ExtractSlice, rw: Rewriter) -> Outcome:
    return _sharpen_slice(op, op.type.shape, rw) if _has_constant_or_cast(op) else None


def static_insertion(op: tensor.SliceWrite, rw: Rewriter) -> Outcome:
    if not _has_constant_or_cast(op):
        return None
    source, dest, kept = strip_shape_cast(op.source), strip_shape_cast(op.dest), op.kept_dims
    offsets, strides = folded(op.offsets), folded(op.strides, minimum=1)
    sizes = _with_static(op.sizes, kept, source.type.shape)
    if (source, dest, offsets, sizes, strides) == (op.source, op.dest, op.offsets, op.sizes, op.strides):
        return None
    source_type = _refined(op.source.type, [sizes[dim] for dim in kept])
    if not fits(dest.type.shape, Window.at(offsets, sizes, strides)) or not are_compatible(
        source.type.shape, source_type.shape
    ):
        return None
    if op.results:
        _retype(op.result, dest.type, rw)
    elif op.parent_op is not None:  # a forall's terminator holds nothing but writes
        rw = rw.before(op.parent_op)
    rw.update(op, source=emit_cast(rw, source, source_type), dest=dest, offsets=offsets, sizes=sizes, strides=strides)
    return EDITED


def extract_through_cast(op: tensor.Extract, rw: Rewriter) -> Outcome:
    return sharpen(op, op.result.type, rw, source=strip_shape_cast(op.source))


def insert_through_cast(op: tensor.Insert, rw: Rewriter) -> Outcome:
    dest = strip_shape_cast(op.dest)
    return sharpen(op, dest.type, rw, dest=dest)


def static_pad(op: tensor.Pad, rw: Rewriter) -> Outcome:
    source, low, high = strip_shape_cast(op.source), folded(op.low), folded(op.high)
    totals = [size + expression(a) + expression(b) for size, a, b in zip(extents(source), low, high)]
    if not are_compatible(op.type.shape, tuple(total.value if isinstance(total, Const) else None for total in totals)):
        return None
    return sharpen(op, _refined(op.type, totals), rw, source=source, low=low, high=high)


def static_collapse(op: tensor.CollapseShape, rw: Rewriter) -> Outcome:
    source = strip_shape_cast(op.source)
    return sharpen(op, _refined(op.type, collapsed_shape(source.type.shape, op.groups)), rw, source=source)


def static_expand(op: tensor.ExpandShape, rw: Rewriter) -> Outcome:
    """Derive the one unknown size of a group from the source's static size."""
    source, sizes = strip_shape_cast(op.source), list(_with_static(op.sizes, range(op.type.rank), op.type.shape))
    for group, total in zip(op.groups, source.type.shape):
        unknown = [dim for dim in group if isinstance(sizes[dim], Value)]
        rest = math.prod(size for dim in group if isinstance(size := sizes[dim], int))
        if total is not None and len(unknown) == 1 and rest and total % rest == 0:
            sizes[unknown[0]] = total // rest
    type = _refined(op.type, sizes)
    source_type = _refined(op.source.type, collapsed_shape(type.shape, op.groups))
    if type == op.type or not are_compatible(source.type.shape, source_type.shape):
        return None
    return sharpen(op, type, rw, source=emit_cast(rw, source, source_type), sizes=tuple(sizes))


@lru_cache(maxsize=1024)
def _agreed_types(maps: Sequence[AffineMap], *types: Type) -> list[Type] | None:
    """The types with each loop's static size in every dim that the loop indexes; None if two sizes conflict."""
    known: dict[int | None, int] = {}
    for type, indexing in zip(types, maps):
        for loop, size in zip(indexing.positions, type.shape):
            if loop is not None and size is not None and known.setdefault(loop, size) != size:
                return None
    return [_refined(type, map(known.get, indexing.positions)) for type, indexing in zip(types, maps)]


def static_operands(op: Structured, rw: Rewriter) -> Outcome:
    """Copy a static size to every operand that the same loop indexes."""
    if op.is_static:
        return None
    operands = list(map(strip_shape_cast, op.operands))
    types = _agreed_types(tuple(op.maps), *[value.type for value in operands])
    if types is None or types == [value.type for value in op.operands]:
        return None
    if any(0 in type.shape for type in types) and not has_plain_maps(op):  # MLIR's verifier would try the index -1
        return None
    operands = [emit_cast(rw, value, type) for value, type in zip(operands, types)]
    inputs, outputs = operands[: len(op.inputs)], operands[len(op.inputs) :]
    for result, output in zip(op.results, outputs):
        _retype(result, output.type, rw)
    rw.update(op, inputs=inputs, outputs=outputs)
    return EDITED


def static_softmax(op: Softmax, rw: Rewriter) -> Outcome:
    source, dest = strip_shape_cast(op.source), strip_shape_cast(op.dest)
    type = _refined(dest.type, source.type.shape)
    if type == op.dest.type or not are_compatible(source.type.shape, dest.type.shape):
        return None
    return sharpen(op, type, rw, source=emit_cast(rw, source, type), dest=emit_cast(rw, dest, type))


def static_carried_value(loop: Carrying, rw: Rewriter) -> Outcome:
    """Give a loop-carried value the static sizes of its init, if the loop keeps its shape."""
    for result, init in zip(loop.results, loop.inits):
        if (type := strip_shape_cast(init).type) is init.type:
            continue
        _, _, init_use, carried, *_ = loop.carry(result.index)
        if any(n is not None and extent(result, d) != Const(n) for d, n in enumerate(type.shape)):
            continue
        writes = [user for user in carried.users if isinstance(user, tensor.ParallelInsertSlice)]
        if not all(fits(type.shape, Window.of(write)) for write in writes):
            continue
        _retype(
            carried, type, rw, keeps=lambda user, index: isinstance(user, tensor.ParallelInsertSlice) and index == 1
        )
        _retype(result, type, rw)
        if (yielded := loop.carry(result.index).yielded) is not None:
            rw.set_operand(loop.body.terminator, result.index, emit_cast(rw.at_end(loop.body), yielded, type))
        rw.set_operand(*init_use, strip_shape_cast(init))
        return EDITED
    return None


STATIC = Patterns(
    cast_of_cast,
    cast_into_producer,
    static_creation,
    static_slice,
    static_insertion,
    extract_through_cast,
    insert_through_cast,
    static_pad,
    static_collapse,
    static_expand,
    static_operands,
    static_softmax,
    static_carried_value,
)
