"""The tensor dialect. Slices, casts and most reshapes are views, and emit checks at most."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from transform_dsl.dialects import memref, tensor, twins
from transform_dsl.dialects.bufferization import AllocTensor
from transform_dsl.dialects.linalg import Pack, Relayout, Unpack
from transform_dsl.ir import ONE, ZERO, Const, Expr, Op, Role, ScalarType, Value
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg, literal


def undefined(e: Emitter, element: ScalarType, sizes: Sequence[Expr]) -> Tensor:
    """A tensor with undefined elements. It takes no memory until it is written."""
    return Tensor(View.uniform(views.zeros(e.b), element, sizes), Buffer(), is_undefined=True)


def _sizes(value: Value, e: Emitter) -> tuple[Expr, ...]:
    """Without those of a memref's vector items."""
    return e.view(value).sizes[: value.type.rank]


def _stated_sizes(op: tensor.NewTensor, e: Emitter) -> list[Expr]:
    return e.indices(twins.merged_sizes(op.result.type, op.dynamic_sizes))


def typed_sizes(op: Op, e: Emitter, sizes: Sequence[Expr]) -> tuple[Expr, ...]:
    """The sizes of the op's result, with the static ones taken from its type, after checking that they agree."""
    typed = tuple(size if stated is None else Const(stated) for size, stated in zip(sizes, op.results[0].type.shape))
    e.require_equal(op, sizes, typed, "the result")
    return typed


def _as_typed(op: Op, e: Emitter, view: View) -> View:
    return view._replace(sizes=typed_sizes(op, e, view.sizes))


def _new_result(op: Op, e: Emitter, sizes: Sequence[Expr]) -> View:
    return e.placement.fresh(op.result, typed_sizes(op, e, e.checked_sizes(op, sizes))).view


@rule(tensor.Empty, AllocTensor)
def empty(op: tensor.NewTensor, e: Emitter) -> Lowered:
    if copied := op.same_shape_as(op.result):
        return e.tensor(copied)
    return undefined(e, op.result.type.element, e.checked_sizes(op, _stated_sizes(op, e)))


@rule(tensor.Splat)
def splat(op: tensor.Splat, e: Emitter) -> None:
    views.fill(e.b, _new_result(op, e, _stated_sizes(op, e)), lambda _: e.scalar(op.value))


@rule(tensor.Generate)
def generate(op: tensor.Generate, e: Emitter) -> None:
    view = _new_result(op, e, _stated_sizes(op, e))
    views.fill(e.b, view, lambda point: e.compute(op.body, point)[0], is_move=not op.body.inner_ops)


@rule(tensor.FromElements)
def from_elements(op: tensor.FromElements, e: Emitter) -> None:
    view = _new_result(op, e, e.indices(op.type.static_shape))
    for point, value in zip(np.ndindex(op.type.static_shape), op.elements):
        view.store(e.b, e.scalar(value), e.indices(point))


@rule(tensor.DimOf, memref.DimOf)
def dim(op: twins.DimOf, e: Emitter) -> Lowered:
    b, sizes, index = e.b, _sizes(op.source, e), e.index(op.index)
    e.require(indices.fits(b, index, ONE, Const(len(sizes))), "bounds", op, "asks for the missing dim {}", index)
    if isinstance(index, Const) and 0 <= index.value < len(sizes):
        return sizes[index.value]
    chosen = literal(0, "i64")
    for position, size in enumerate(sizes):
        chosen = b.select(indices.equal(b, index, Const(position)), indices.emit(b, size), chosen)
    return chosen


@rule(tensor.Rank, memref.Rank)
def rank(op: twins.Rank, e: Emitter) -> Lowered:
    return Const(op.source.type.rank)


@rule(tensor.Cast, tensor.Bitcast)
def cast(op: tensor.Cast | tensor.Bitcast, e: Emitter) -> Lowered:
    source = e.tensor(op.source)
    return source._replace(view=_as_typed(op, e, source.view)._replace(element=op.type.element))


@rule(tensor.Extract)
def extract(op: tensor.Extract, e: Emitter) -> Lowered:
    view = e.view(op.source)
    return view.load(e.b, e.checked_point(op, view, e.indices(op.indices)))


@rule(tensor.Insert)
def insert(op: tensor.Insert, e: Emitter) -> None:
    view = e.placement.destination(op.result, op.operand_uses(Role.DEST)).view
    view.store(e.b, e.scalar(op.value), e.checked_point(op, view, e.indices(op.indices)))


@rule(tensor.ExtractSlice)
def extract_slice(op: tensor.ExtractSlice, e: Emitter) -> Lowered:
    source = e.tensor(op.source)
    return source.sliced(op, _as_typed(op, e, e.window(op, source.view)))


def insertion_window(op: tensor.SliceWrite, e: Emitter, dest: View) -> View:
    window = e.window(op, dest)
    e.require_equal(op, e.view(op.source).sizes, window.sizes, "the source")
    return window


@rule(tensor.InsertSlice)
def insert_slice(op: tensor.InsertSlice, e: Emitter) -> Lowered | None:
    source, dest = e.tensor(op.source), e.tensor(op.dest)
    window = insertion_window(op, e, dest.view)
    if source.is_undefined or (source.buffer is dest.buffer and source.view.coincides_with(window)):
        return dest
    is_whole = e.indices(op.sizes) == list(dest.view.sizes) and all(stride == 1 for stride in op.strides)
    if is_whole and dest.is_undefined and (view := source.view.reshaped(dest.view.sizes)):
        return source._replace(view=view)
    updated = e.placement.destination(op.result, op.operand_uses(Role.DEST), keep=not is_whole)
    views.copy(e.b, e.view(op.source), e.window(op, updated.view))
    return None


def _rearranged(op: Op, e: Emitter, source: Tensor, view: View | None, sizes: Sequence[Expr]) -> Tensor:
    """The source with the reshaped view. If the reshape has no view, a row-major copy with those sizes."""
    if view is None:
        source = e.placement.copy_of(source.view)
        view = View.contiguous(source.view.base, source.view.element, sizes)
    return source._replace(view=_as_typed(op, e, view))


def collapsed_sizes(op: twins.CollapseShape, e: Emitter) -> Sequence[Expr]:
    source = _sizes(op.source, e)
    if not op.groups:
        e.require_equal(op, source, [ONE] * len(source), "the source")
    return e.checked_sizes(op, [indices.product(source[dim] for dim in group) for group in op.groups])


def expanded_sizes(op: twins.ExpandShape, e: Emitter) -> Sequence[Expr]:
    sizes = e.checked_sizes(op, e.indices(op.sizes))
    totals = [indices.product(sizes[dim] for dim in group) for group in op.groups]
    e.require_equal(op, _sizes(op.source, e), totals, "the source")
    if not op.groups:
        e.require_equal(op, sizes, [ONE] * len(sizes), "the result")
    return sizes


def reshaped_sizes(op: twins.Reshape, e: Emitter) -> Sequence[Expr]:
    b, shape = e.b, e.view(op.shape)
    given = e.checked_sizes(op, [indices.as_index(b, shape.load(b, [Const(dim)])) for dim in range(op.type.rank)])
    have, need = indices.product(_sizes(op.source, e)), indices.product(given)
    e.require(indices.equal(b, have, need), "shape", op, "cannot reshape {} elements to {}", have, need)
    return typed_sizes(op, e, given)


@rule(tensor.CollapseShape)
def collapse_shape(op: tensor.CollapseShape, e: Emitter) -> Lowered:
    sizes = collapsed_sizes(op, e)
    return _rearranged(op, e, e.tensor(op.source), e.view(op.source).collapsed(op.groups), sizes)


@rule(tensor.ExpandShape)
def expand_shape(op: tensor.ExpandShape, e: Emitter) -> Lowered:
    source = e.tensor(op.source)
    return source._replace(view=_as_typed(op, e, source.view.expanded(op.groups, expanded_sizes(op, e))))


@rule(tensor.Reshape)
def reshape(op: tensor.Reshape, e: Emitter) -> Lowered:
    sizes = reshaped_sizes(op, e)
    return _rearranged(op, e, e.tensor(op.source), e.view(op.source).reshaped(sizes), sizes)


@rule(Pack, Unpack)
def check_layout(op: Relayout, e: Emitter) -> Lowered:
    """Emit only the size checks. `prepare` has lowered a copy of the op, so nothing uses this one's result."""
    for left, right, is_exact, text, *_ in (needed for needed in op.requirements(e.size_of) if needed.is_necessary):
        holds = (indices.equal if is_exact else indices.at_most)(e.b, left, right)
        e.require(holds, "shape", op, f"has a size mismatch, {{}} and {{}}: {text}", left, right)
    return undefined(e, op.dest.type.element, e.view(op.dest).sizes)


@rule(tensor.Concat)
def concat(op: tensor.Concat, e: Emitter) -> None:
    parts = [e.view(value) for value in op.inputs]
    lengths = (part.sizes[op.dim] for part in parts)
    starts = list(accumulate(lengths, lambda start, length: indices.shortened(e.b, start + length), initial=ZERO))
    before, after = parts[0].sizes[: op.dim], parts[0].sizes[op.dim + 1 :]
    whole = _new_result(op, e, [*before, starts[-1], *after])
    for position, (part, start) in enumerate(zip(parts, starts)):
        e.require_equal(op, part.sizes, [*before, part.sizes[op.dim], *after], f"input {position}")
        views.copy(e.b, part, whole.window([*[ZERO] * op.dim, start], part.sizes))


@rule(tensor.Pad)
def pad(op: tensor.Pad, e: Emitter) -> None:
    """Only the border is filled: in each dim, the slabs before and after the source."""
    source, (low, high) = e.view(op.source), (e.checked_sizes(op, e.indices(pads)) for pads in (op.low, op.high))
    whole = _new_result(op, e, [op.result_size(op.result, dim, e.size_of) for dim in range(op.type.rank)])
    views.copy(e.b, source, whole.window(low, source.sizes))
    for dim, size in enumerate(source.sizes):
        for start, length in ((ZERO, low[dim]), (low[dim] + size, high[dim])):
            corner = [*low[:dim], start, *[ZERO] * (op.type.rank - dim - 1)]
            _fill_slab(op, e, whole.window(corner, [*source.sizes[:dim], length, *whole.sizes[dim + 1 :]]), corner)


def _fill_slab(op: tensor.Pad, e: Emitter, slab: View, corner: Sequence[Expr]) -> None:
    if ZERO not in slab.sizes:

        def padding(point: list[Expr]) -> Reg:
            return e.compute(op.body, [a + b for a, b in zip(corner, point)])[0]

        views.fill(e.b, slab, padding, is_move=not op.body.inner_ops)


def _move_slices(op: tensor.Gather | tensor.Scatter, e: Emitter, whole: View, slices: View) -> None:
    b, coordinates = e.b, e.view(op.indices)
    rank = len(coordinates.sizes) - 1
    others = [dim for dim in range(len(whole.sizes)) if dim not in op.dims]
    keeps_units = len(slices.sizes) == rank + len(whole.sizes)
    inner = [rank + dim for dim in others] if keeps_units else range(rank, len(slices.sizes))
    expected = [*coordinates.sizes[:-1], *whole.with_dims(others).sizes]
    e.require_equal(op, slices.with_dims([*range(rank), *inner]).sizes, expected, "the slices")

    def move(point: list[Expr]) -> None:
        loaded = (coordinates.load(b, [*point, Const(k)]) for k in range(len(op.dims)))
        at = e.checked_point(op, whole.with_dims(op.dims), [indices.as_index(b, reg) for reg in loaded])
        there = whole.with_dims(others)._replace(offset=whole.with_dims(op.dims).position(at))
        here = slices.with_dims(inner)._replace(offset=slices.position(point))
        views.copy(b, *((there, here) if isinstance(op, tensor.Gather) else (here, there)))

    b.outline(lambda: indices.nest(b, coordinates.sizes[:-1], move))


@rule(tensor.Gather)
def gather(op: tensor.Gather, e: Emitter) -> None:
    whole, outer = e.view(op.source), e.view(op.indices).sizes[:-1]
    keeps_units = op.type.rank == len(outer) + len(whole.sizes)
    inner = [ONE if dim in op.dims else n for dim, n in enumerate(whole.sizes) if keeps_units or dim not in op.dims]
    _move_slices(op, e, whole, _new_result(op, e, [*outer, *inner]))


@rule(tensor.Scatter)
def scatter(op: tensor.Scatter, e: Emitter) -> None:
    whole = e.placement.destination(op.result, op.operand_uses(Role.DEST)).view
    _move_slices(op, e, whole, e.view(op.source))
