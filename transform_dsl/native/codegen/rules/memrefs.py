"""The memref dialect. A memref is a view with the bounds of its allocation; vector items add dims to the view.

Memory lasts as long as some memref can reach it, whether or not the program frees it. So nothing dangles or leaks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.dialects import bufferization, memref, twins, vector
from transform_dsl.dialects.interfaces import LoopLike
from transform_dsl.dialects.shapes import memref_type
from transform_dsl.ir import ONE, ZERO, AffineMap, Const, Expr, Op, Scalar, Value, VectorType
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.emitter import Emitter, Lowered, rule
from transform_dsl.native.codegen.memory import views
from transform_dsl.native.codegen.memory.layouts import chosen_strides, reach, stated_layout
from transform_dsl.native.codegen.memory.placement import Allocation, Buffer, Tensor
from transform_dsl.native.codegen.memory.views import View
from transform_dsl.native.codegen.registers import TRUE, Reg, literal
from transform_dsl.native.codegen.rules.tensors import collapsed_sizes, expanded_sizes, reshaped_sizes, typed_sizes
from transform_dsl.native.codegen.rules.transfers import read_whole, write_whole

_NAMING = (
    memref.ReinterpretCast,
    memref.Dealloc,
    memref.AlignedPointer,
    bufferization.Dealloc,
)  # they touch no element


def _lanes(value: Value) -> tuple[Expr, ...]:
    return tuple(map(Const, memref_type(value).lanes or ()))


def _item_size(value: Value) -> int:
    """In elements."""
    return math.prod(memref_type(value).lanes or ())


def _items(e: Emitter, value: Value) -> View:
    """The memref's view without the dims of its vector items."""
    return e.view(value).with_dims(range(value.type.rank))


def _with_lanes(value: Value, items: View) -> View:
    item = View.contiguous(items.base, items.element, _lanes(value))
    return items._replace(sizes=items.sizes + item.sizes, strides=items.strides + item.strides)


def laid_out(value: Value, base: Reg, sizes: Sequence[Expr], given: Sequence[Expr] = ()) -> View:
    """A view with the layout of the value's type. `given` is the offset and the strides in items, if known."""
    type = memref_type(value)
    if (layout := stated_layout(type)) is None:
        return View.contiguous(base, type.element, (*sizes, *_lanes(value)))
    given = given or [Const(layout.offset or 0), *chosen_strides(layout, sizes)]
    offset, *strides = (entry * _item_size(value) for entry in given)
    return _with_lanes(value, View(base, type.element, tuple(sizes), tuple(strides), offset))


def span(view: View) -> Allocation:
    """The least allocation that holds the view."""
    if view == View.contiguous(view.base, view.element, view.sizes):
        return Allocation(view.base, ZERO, indices.product(view.sizes))
    low, high = reach(view.sizes, view.strides)
    return Allocation(view.base, view.offset + low, view.offset + high + 1)


# Allocation


def allocate(op: Op, e: Emitter, sizes: Sequence[Expr], layout: Sequence[Expr] = ()) -> View:
    """Bind the op's result to new memory."""
    result, element = op.result, op.result.type.element
    view = laid_out(result, Reg("null", "ptr"), typed_sizes(op, e, e.checked_sizes(op, sizes)), layout)
    _, low, high = span(view)
    low, shape = bounds.minimum(low, ZERO), view.sizes
    if stated_layout(memref_type(result)):
        shape = tuple(e.checked_sizes(op, [bounds.maximum(high, ZERO) - low]))
    aliases = e.aliases[result]
    if aliases.chosen or any(
        isinstance(user, memref.AlignedPointer) for each in aliases.members for user in each.users
    ):
        held = [value for value in aliases.chosen if op.enclosing(LoopLike) and value.dominates(op)]
        start = e.placement.scratch.take_apart_from([e.allocation(value).start for value in held], element, shape)
        buffer = Buffer()
    else:
        memory = (
            e.placement.temporary(element, shape)
            if shape != view.sizes
            else e.placement.final_or_temporary(result, shape)
        )
        start, buffer = memory.view.base, memory.buffer
    view = view._replace(base=start, offset=view.offset - low)
    e.bind(result, Tensor(view, buffer, allocation=Allocation(start, ZERO, indices.product(shape))))
    return view


@rule(memref.Alloc)
def alloc(op: memref.Alloc, e: Emitter) -> None:
    sizes, symbols = e.indices(twins.merged_sizes(op.type, op.dynamic_sizes)), e.indices(op.symbols)
    layout: list[Expr] = []
    if isinstance(written := op.type.layout, AffineMap) and op.type.strided:
        points = [[Const(int(dim == unit)) for dim in range(op.type.rank)] for unit in range(-1, op.type.rank)]
        offset, *ends = (written.apply(point, symbols)[0] for point in points)
        layout = [offset, *(end - offset for end in ends)]
    elif stated := stated_layout(op.type):
        layout = [symbols.pop(0) if entry is None else Const(entry) for entry in (stated.offset, *stated.strides)]
    allocate(op, e, sizes, [indices.wrapped(e.b, entry) for entry in layout])


@rule(memref.Realloc)
def realloc(op: memref.Realloc, e: Emitter) -> None:
    old, new = e.view(op.source), allocate(op, e, e.indices(twins.merged_sizes(op.type, op.dynamic_sizes)))
    kept = (bounds.minimum(old.sizes[0], new.sizes[0]), *old.sizes[1:])
    views.copy(e.b, old._replace(sizes=kept), new._replace(sizes=kept))


@rule(memref.Dealloc)
def dealloc(op: memref.Dealloc, e: Emitter) -> None:
    pass


@rule(memref.AlignedPointer)
def aligned_pointer(op: memref.AlignedPointer, e: Emitter) -> Lowered:
    return e.b.cast("ptrtoint", e.view(op.source).base, "i64")


# Views


def _as_view_of(op: Op, e: Emitter, items: View) -> Tensor:
    """The op's result, as a view of its first operand. What its type says of the view is checked, and then used."""
    b, result = e.b, op.results[0]
    items = items._replace(sizes=typed_sizes(op, e, items.sizes))
    layout, typed = stated_layout(memref_type(result)), laid_out(result, items.base, items.sizes)
    is_stated = [entry is not None for entry in (layout.offset, *layout.strides)] if layout else [True]
    is_stated += [True] * (1 + len(items.sizes) - len(is_stated))
    is_empty, entries = b.compare("eq", indices.all_positive(b, items.sizes), 0), []
    names = ["the offset", *(f"in dim {dim} the stride" for dim in range(len(items.sizes)))]
    found, wanted = (items.offset, *items.strides), (typed.offset, *typed.strides)
    for name, size, actual, stated, applies in zip(names, (Const(2), *items.sizes), found, wanted, is_stated):
        if applies and (agrees := indices.equal(b, actual, stated)) != TRUE:
            holds = b.select(is_empty, TRUE, b.select(indices.at_most(b, size, ONE), TRUE, agrees))
            e.require(holds, "shape", op, f"gives a view that has {name} {{}}, but its type says {{}}", actual, stated)
        entries.append(stated if applies else actual)
    view = _with_lanes(result, items._replace(offset=entries[0], strides=tuple(entries[1:])))
    return e.tensor(op.operands[0])._replace(view=view)


@rule(memref.Cast)
def cast(op: memref.Cast, e: Emitter) -> Lowered:
    return _as_view_of(op, e, _items(e, op.source))


@rule(memref.AssumeAlignment)
def assume_alignment(op: memref.AssumeAlignment, e: Emitter) -> Lowered:
    return e.tensor(op.source)


@rule(memref.SubView)
def subview(op: memref.SubView, e: Emitter) -> Lowered:
    return _as_view_of(op, e, e.window(op, _items(e, op.source)))


@rule(memref.Transpose)
def transpose(op: memref.Transpose, e: Emitter) -> Lowered:
    return _as_view_of(op, e, _items(e, op.source).with_dims(op.permutation))


@rule(memref.ExpandShape)
def expand_shape(op: memref.ExpandShape, e: Emitter) -> Lowered:
    return _as_view_of(op, e, _items(e, op.source).expanded(op.groups, expanded_sizes(op, e)))


@rule(memref.CollapseShape)
def collapse_shape(op: memref.CollapseShape, e: Emitter) -> Lowered:
    source, sizes = _items(e, op.source), tuple(collapsed_sizes(op, e))
    if view := source.collapsed(op.groups):
        return _as_view_of(op, e, view)
    strides = tuple(_merged_stride(op, e, source.with_dims(group)) for group in op.groups)
    return _as_view_of(op, e, source._replace(sizes=sizes, strides=strides))


def _merged_stride(op: memref.CollapseShape, e: Emitter, group: View) -> Expr:
    """That of the last dim with several elements, after checking that the dims before it follow on."""
    b, count, merged = e.b, ONE, ONE
    is_empty = b.compare("eq", indices.all_positive(b, e.view(op.source).sizes), 0)
    for size, stride in zip(reversed(group.sizes), reversed(group.strides)):
        is_first = indices.at_most(b, count, ONE)
        follows = b.select(is_first, TRUE, indices.equal(b, stride, merged * count))
        holds = b.select(is_empty, TRUE, b.select(indices.at_most(b, size, ONE), TRUE, follows))
        e.require(
            holds, "shape", op, "collapses dims that are not contiguous: a stride is {}, not {}", stride, merged * count
        )
        either = b.select(is_first, indices.emit(b, stride), indices.emit(b, merged))
        merged = stride if is_first == TRUE else merged if is_first.is_literal else indices.as_index(b, either)
        count = indices.shortened(b, indices.product([count, size]))
    return merged


@rule(memref.Reshape)
def reshape(op: memref.Reshape, e: Emitter) -> Lowered:
    source = e.tensor(op.source)
    view = laid_out(op.result, source.view.base, reshaped_sizes(op, e))
    return source._replace(view=view._replace(offset=source.view.offset))


@rule(vector.TypeCast)
def type_cast(op: vector.TypeCast, e: Emitter) -> Lowered:
    return e.tensor(op.source)


@rule(memref.ReinterpretCast)
def reinterpret_cast(op: memref.ReinterpretCast, e: Emitter) -> Lowered:
    source, sizes = e.view(op.source), tuple(e.checked_sizes(op, e.indices(op.sizes)))
    offset, *strides = (entry * _item_size(op.result) for entry in e.indices([*op.offsets, *op.strides]))
    items = View(source.base, source.element, sizes, tuple(strides), offset)
    _require_allocated(op, e, _with_lanes(op.result, items))
    return _as_view_of(op, e, items)


def _require_allocated(op: memref.ReinterpretCast, e: Emitter, view: View) -> None:
    b, (_, first, end), (_, low, high) = e.b, span(view), e.allocation(op.source)
    is_inside = b.both(indices.at_most(b, low, first), indices.at_most(b, end, high))
    message = "reaches out of bounds: from element {} up to {} of an allocation that ends at {}"
    e.require(b.select(indices.all_positive(b, view.sizes), is_inside, TRUE), "bounds", op, message, first, end, high)


@rule(memref.ExtractStridedMetadata)
def strided_metadata(op: memref.ExtractStridedMetadata, e: Emitter) -> None:
    """The base is only a name for the allocation, which may not hold an element there. So a load of it is checked."""
    items, base = _items(e, op.source), op.results[0]
    e.bind(base, e.tensor(op.source)._replace(view=laid_out(base, items.base, [])))
    if not all(isinstance(user, _NAMING) for user in base.users):
        _, low, high = e.allocation(op.source)
        holds = e.b.both(indices.at_most(e.b, low, ZERO), indices.at_most(e.b, Const(_item_size(base)), high))
        e.require(holds, "bounds", op, "gives a base that lies outside the memory that the memref views")
    offset, *strides = (entry // _item_size(base) for entry in (items.offset, *items.strides))
    for result, entry in zip(op.results[1:], [offset, *items.sizes, *strides]):
        e.bind(result, indices.wrapped(e.b, entry))


@rule(memref.View)
def view_of_bytes(op: memref.View, e: Emitter) -> Lowered:
    source, shift = e.tensor(op.source), e.index(op.byte_shift)
    sizes = e.checked_sizes(op, e.indices(twins.merged_sizes(op.type, op.dynamic_sizes)))
    view = laid_out(op.result, source.view.address(e.b, [shift]), sizes)
    count = indices.product(view.sizes)
    e.require_within(op, 0, shift, count * view.element.byte_size, source.view.sizes[0], sizes)
    return source._replace(view=view, allocation=Allocation(e.allocation(op.source).start, ZERO, count))


# Accesses


def _item(op: memref.Load | memref.Store, e: Emitter) -> View:
    view, rank = e.view(op.memref), op.memref.type.rank
    point = e.checked_point(op, view, e.indices(op.indices))
    return view.with_dims(range(rank, len(view.sizes)))._replace(offset=view.position(point))


@rule(memref.Prefetch)
def prefetch(op: memref.Prefetch, e: Emitter) -> None:
    locality = op.attrs.get("localityHint")
    hints = [op.attrs.get("isWrite") is True, locality.bits if isinstance(locality, Scalar) else 3, 1]
    address = e.view(op.memref).address(e.b, e.indices(op.indices))
    e.b.line(e.b.call_text("llvm.prefetch.p0", "void", address, *(literal(int(hint) & 3, "i32") for hint in hints)))


@rule(memref.Load)
def load(op: memref.Load, e: Emitter) -> Lowered:
    return read_whole(e, _item(op, e)) if isinstance(op.result.type, VectorType) else _item(op, e).load(e.b)


@rule(memref.Store)
def store(op: memref.Store, e: Emitter) -> None:
    if isinstance(op.value.type, VectorType):
        write_whole(e, _item(op, e), e.vector(op.value))
    else:
        _item(op, e).store(e.b, e.scalar(op.value))


@rule(memref.Copy)
def copy(op: memref.Copy, e: Emitter) -> None:
    """If the two may overlap, all of the source is read first."""
    source, target = e.view(op.source), e.view(op.target)
    e.require_equal(op, source.sizes, target.sizes, "the source")
    if source.coincides_with(target):
        return
    saved = e.placement.copy_of(source) if source.base == target.base or not e.b.pointers_are_distinct else None
    views.copy(e.b, saved.view if saved else source, target)
    if saved:
        saved.buffer.release()
