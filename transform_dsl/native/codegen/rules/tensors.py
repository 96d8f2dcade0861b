"""The tensor dialect. Slices, casts and most reshapes are views, and emit checks at most."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from transform_dsl.dialects import tensor
from transform_dsl.dialects.linalg import Pack, Relayout, Unpack
from transform_dsl.dialects.misc import AllocTensor, Materialize
from transform_dsl.ir import Const, Expr, Op, Role, ScalarType
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.indices import ONE, ZERO
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.placement import Buffer, Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import Reg, literal


def undefined(e: Emitter, element: ScalarType, sizes: Sequence[Expr]) -> Tensor:
    """It takes no memory until it is written."""
    return Tensor(View.uniform(views.zeros(e.b), element, sizes), Buffer(), is_undefined=True)


def _stated_sizes(op: tensor.Empty | tensor.Splat | tensor.Generate | AllocTensor, e: Emitter) -> Sequence[Expr]:
    return e.checked_sizes(op, e.indices(tensor.merged_sizes(op.type, op.dynamic_sizes)))


def _as_typed(op: Op, e: Emitter, view: View) -> View:
    """The view with the sizes that the op's result type states, which it must have."""
    sizes = tuple(size if stated is None else Const(stated) for size, stated in zip(view.sizes, op.result.type.shape))
    e.require_equal(op, view.sizes, sizes, "the result")
    return view._replace(sizes=sizes)


def _generate(e: Emitter, view: View, element_at: Callable[[list[Expr]], Reg]) -> None:
    b = e.b
    b.outline(lambda: indices.nest(b, view.sizes, lambda point: view.store(b, element_at(point), point)))


@rule(tensor.Empty)
def empty(op: tensor.Empty, e: Emitter) -> Lowered:
    return undefined(e, op.type.element, _stated_sizes(op, e))


@rule(AllocTensor)
def alloc_tensor(op: AllocTensor, e: Emitter) -> Lowered:
    return e.tensor(op.copy) if op.copy else undefined(e, op.type.element, _stated_sizes(op, e))


@rule(Materialize)
def materialize(op: Materialize, e: Emitter) -> Lowered:
    e.require_equal(op, e.view(op.source).sizes, e.view(op.dest).sizes, "the source")
    return e.tensor(op.source)


@rule(tensor.Splat)
def splat(op: tensor.Splat, e: Emitter) -> None:
    _generate(e, e.placement.fresh(op.result, _stated_sizes(op, e)).view, lambda _: e.scalar(op.value))


@rule(tensor.Generate)
def generate(op: tensor.Generate, e: Emitter) -> None:
    _generate(e, e.placement.fresh(op.result, _stated_sizes(op, e)).view, lambda point: e.compute(op.body, point)[0])


@rule(tensor.FromElements)
def from_elements(op: tensor.FromElements, e: Emitter) -> None:
    view = e.placement.fresh(op.result, e.indices(op.type.static_shape)).view
    for point, value in zip(np.ndindex(op.type.static_shape), op.elements):
        view.store(e.b, e.scalar(value), e.indices(point))


@rule(tensor.DimOf)
def dim(op: tensor.DimOf, e: Emitter) -> Lowered:
    b, sizes, index = e.b, e.view(op.source).sizes, e.index(op.index)
    e.require(indices.fits(b, index, ONE, Const(len(sizes))), "bounds", op, "asks for the missing dim {}", index)
    if isinstance(index, Const) and 0 <= index.value < len(sizes):
        return sizes[index.value]
    chosen = literal(0, "i64")
    for position, size in enumerate(sizes):
        chosen = b.select(indices.equal(b, index, Const(position)), indices.emit(b, size), chosen)
    return chosen


@rule(tensor.Rank)
def rank(op: tensor.Rank, e: Emitter) -> Lowered:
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


def _rearranged(
    op: tensor.CollapseShape | tensor.Reshape, e: Emitter, view: View | None, sizes: Sequence[Expr]
) -> Lowered:
    """The source under the view; if there is none, a row-major copy of it under the sizes."""
    source = e.tensor(op.source)
    if view is None:
        source = e.placement.copy_of(source.view)
        view = View.contiguous(source.view.base, source.view.element, sizes)
    return source._replace(view=_as_typed(op, e, view))


@rule(tensor.CollapseShape)
def collapse_shape(op: tensor.CollapseShape, e: Emitter) -> Lowered:
    if not op.groups:
        e.require_equal(op, e.view(op.source).sizes, [ONE] * op.source.type.rank, "the source")
    source = e.view(op.source)
    sizes = e.checked_sizes(op, [indices.product(source.with_dims(group).sizes) for group in op.groups])
    return _rearranged(op, e, source.collapsed(op.groups), sizes)


@rule(tensor.ExpandShape)
def expand_shape(op: tensor.ExpandShape, e: Emitter) -> Lowered:
    source, sizes = e.tensor(op.source), e.checked_sizes(op, e.indices(op.sizes))
    totals = [indices.product(sizes[dim] for dim in group) for group in op.groups]
    e.require_equal(op, source.view.sizes, totals, "the source")
    if not op.groups:
        e.require_equal(op, sizes, [ONE] * len(sizes), "the result")
    return source._replace(view=_as_typed(op, e, source.view.expanded(op.groups, sizes)))


@rule(tensor.Reshape)
def reshape(op: tensor.Reshape, e: Emitter) -> Lowered:
    b, shape = e.b, e.view(op.shape)
    given = e.checked_sizes(op, [indices.as_index(b, shape.load(b, [Const(dim)])) for dim in range(op.type.rank)])
    have, need = indices.product(e.view(op.source).sizes), indices.product(given)
    e.require(indices.equal(b, have, need), "shape", op, "cannot reshape {} elements to {}", have, need)
    sizes = _as_typed(op, e, View.uniform(shape.base, shape.element, given)).sizes
    return _rearranged(op, e, e.view(op.source).reshaped(sizes), sizes)


@rule(Pack, Unpack)
def check_layout(op: Relayout, e: Emitter) -> Lowered:
    """`prepare` has lowered a copy of the op, so nothing uses the result."""
    for needed in op.requirements(e.size_of):
        if needed.is_necessary:
            holds = (indices.equal if needed.exact else indices.at_most)(e.b, needed.left, needed.right)
            e.require(
                holds, "shape", op, f"has a size mismatch, {{}} and {{}}: {needed.rule}", needed.left, needed.right
            )
    return undefined(e, op.dest.type.element, e.view(op.dest).sizes)


@rule(tensor.Concat)
def concat(op: tensor.Concat, e: Emitter) -> None:
    parts = [e.view(value) for value in op.inputs]
    sizes, offsets = list(parts[0].sizes), [ZERO] * op.type.rank
    sizes[op.dim] = sum((part.sizes[op.dim] for part in parts), ZERO).simplified()
    e.checked_sizes(op, sizes)
    whole = e.placement.fresh(op.result, _as_typed(op, e, parts[0]._replace(sizes=tuple(sizes))).sizes).view
    for position, part in enumerate(parts):
        sizes[op.dim] = part.sizes[op.dim]
        e.require_equal(op, part.sizes, sizes, f"input {position}")
        views.copy(e.b, part, whole.window(offsets, sizes))
        offsets = [offset + sizes[dim] if dim == op.dim else offset for dim, offset in enumerate(offsets)]


@rule(tensor.Pad)
def pad(op: tensor.Pad, e: Emitter) -> None:
    """Only the border is filled: in each dim, the slabs before and after the source."""
    source, low, high = (
        e.view(op.source),
        e.checked_sizes(op, e.indices(op.low)),
        e.checked_sizes(op, e.indices(op.high)),
    )
    sizes = e.checked_sizes(op, [(size + a + b).simplified() for size, a, b in zip(source.sizes, low, high)])
    whole = e.placement.fresh(op.result, _as_typed(op, e, source._replace(sizes=tuple(sizes))).sizes).view
    views.copy(e.b, source, whole.window(low, source.sizes))
    for dim, size in enumerate(source.sizes):
        for start, length in ((ZERO, low[dim]), (low[dim] + size, high[dim])):
            corner = [*low[:dim], start, *[ZERO] * (len(sizes) - dim - 1)]
            _fill_slab(op, e, whole, corner, [*source.sizes[:dim], length, *sizes[dim + 1 :]])


def _fill_slab(op: tensor.Pad, e: Emitter, whole: View, corner: Sequence[Expr], sizes: Sequence[Expr]) -> None:
    if ZERO not in sizes:
        slab = whole.window(corner, sizes)
        _generate(e, slab, lambda point: e.compute(op.body, [a + b for a, b in zip(corner, point)])[0])


def _move_slices(op: tensor.Gather | tensor.Scatter, e: Emitter, whole: View, slices: View) -> None:
    b, coordinates = e.b, e.view(op.indices)
    rank = len(coordinates.sizes) - 1
    others = [dim for dim in range(len(whole.sizes)) if dim not in op.dims]
    inner = (
        [rank + dim for dim in others]
        if len(slices.sizes) == rank + len(whole.sizes)
        else range(rank, len(slices.sizes))
    )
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
    inner = [
        ONE if dim in op.dims else size for dim, size in enumerate(whole.sizes) if keeps_units or dim not in op.dims
    ]
    sizes = _as_typed(op, e, whole._replace(sizes=(*outer, *inner))).sizes
    _move_slices(op, e, whole, e.placement.fresh(op.result, sizes).view)


@rule(tensor.Scatter)
def scatter(op: tensor.Scatter, e: Emitter) -> None:
    whole = e.placement.destination(op.result, op.operand_uses(Role.DEST)).view
    _move_slices(op, e, whole, e.view(op.source))
