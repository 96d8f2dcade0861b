"""Moving packs above, and unpacks below, pads and reshapes. Packs also move above concats."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.dialects.arith import constant_int, same_scalar
from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.dialects.tensor import CollapseShape, Concat, ExpandShape, Groups, Pad
from transform_dsl.errors import Refused
from transform_dsl.ir import Expr, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_pad_like
from transform_dsl.transforms.common.reshapes import Reshape, consecutive_groups, emit_collapse, emit_expand
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty_like
from transform_dsl.transforms.layout.layouts import (
    Layout,
    divides,
    emit_pack,
    emit_unpack,
    is_only_reader,
    padded_dims,
    permuted,
)


def _check_pad(pad: Pad, layout: Layout) -> Value:
    """Refuse unless the pad is uniform and pads no tiled dim. Returns its value."""
    if (value := pad.uniform_value) is None:
        raise Refused("its padding varies with the position")
    for dim in layout.dims:
        if constant_int(pad.low[dim]) != 0 or constant_int(pad.high[dim]) != 0:
            raise Refused(f"it pads dim {dim}, which is tiled")
    return value


def _emit_packed_pad(rw: Rewriter, pad: Pad, source: Value, layout: Layout) -> Value:
    low, high = ([*permuted(side, layout.order), *[0] * len(layout.dims)] for side in (pad.low, pad.high))
    return emit_pad_like(rw, pad, source, low, high).result


def raise_above_pad(pack: Pack, pad: Pad, padding_is_seen: bool, rw: Rewriter) -> Pack:
    """Pack the pad's source instead. Any other reader of the pad gets an unpack."""
    layout = Layout.of(pack)
    value = _check_pad(pad, layout)
    if pack.padding and padding_is_seen and not same_scalar(pack.padding, value):
        raise Refused("its padding value differs from the pack's")
    rw = rw.before(place := _place_of_raised(pack, pad))
    raised = emit_pack(rw, pad.source, layout, pack.padding)
    _replace_raised(pack, raised, _emit_packed_pad(rw, pad, raised.result, layout), place, rw)
    return raised


def raise_above_concat(pack: Pack, concat: Concat, rw: Rewriter) -> list[Pack]:
    """Pack each part instead. Any other reader of the concat gets an unpack."""
    layout = Layout.of(pack)
    if not all(value.type.is_static for value in (*concat.inputs, concat.result, pack.result)):
        raise Refused("it has dynamic sizes")
    tile = layout.tile_of.get(concat.dim, 1)
    if not all(divides(tile, extents(part)[concat.dim]) for part in concat.inputs[:-1]):
        raise Refused("a tile would span two of its parts")
    rw = rw.before(place := _place_of_raised(pack, concat))
    raised = [emit_pack(rw, part, layout, pack.padding) for part in concat.inputs]
    joined = rw.add(Concat([part.result for part in raised], layout.order.index(concat.dim), pack.result.type))
    rw.follow(concat, joined)
    _replace_raised(pack, raised[0], joined.result, place, rw)
    return raised


def _place_of_raised(pack: Pack, producer: Op) -> Op:
    """The pack, or its producer if that has other readers."""
    if is_only_reader(pack, producer.result):
        return pack
    if not all(v.dominates(producer) for v in (pack.padding, *pack.tiles) if isinstance(v, Value)):
        raise Refused("it has other users, and the pack's tiles or padding are computed after it")
    return producer


def _replace_raised(pack: Pack, raised: Pack, packed: Value, place: Op, rw: Rewriter) -> None:
    layout = Layout.of(pack)
    rw.replace(pack, [emit_cast(rw, packed, pack.dest.type)], successor=raised)
    if place is not pack:
        rw.replace(place, emit_unpack(rw, packed, emit_empty_like(rw, place.result), layout).results)


def sink_below_pad(unpack: Unpack, pad: Pad, rw: Rewriter) -> Unpack:
    layout, rw = Layout.of(unpack), rw.before(pad)
    _check_pad(pad, layout)
    sunk = emit_unpack(rw, _emit_packed_pad(rw, pad, unpack.source, layout), emit_empty_like(rw, pad.result), layout)
    rw.replace(pad, sunk.results)
    return sunk


def _tile_carrier(group: Sequence[int], expanded: Value) -> int:
    """The dim of a group along which consecutive elements of the collapsed dim lie."""
    return next((dim for dim in reversed(group) if expanded.type.shape[dim] != 1), group[-1])


def _check_tiles_align(layout: Layout, groups: Groups, expanded: Value) -> None:
    """Refuse a partial tile inside a collapsed dim, since its padding would lie between real elements."""
    for group in groups:
        carrier = _tile_carrier(group, expanded)
        is_alone = all(expanded.type.shape[dim] == 1 for dim in group if dim != carrier)
        if carrier in layout.dims and not is_alone and not divides(layout.tile_of[carrier], extents(expanded)[carrier]):
            raise Refused(f"the tile does not divide dim {carrier} of {expanded.type}")


def _expanded_layout(collapsed: Layout, groups: Groups, expanded: Value) -> Layout:
    order = tuple(dim for group in permuted(groups, collapsed.order) for dim in group)
    layout = Layout(order, tuple(_tile_carrier(groups[dim], expanded) for dim in collapsed.dims), collapsed.tiles)
    _check_tiles_align(layout, groups, expanded)
    return layout


def _collapsed_layout(layout: Layout, groups: Groups, expanded: Value) -> Layout:
    group_of = {dim: index for index, group in enumerate(groups) for dim in group}
    order = tuple(dict.fromkeys(group_of[dim] for dim in layout.order))
    collapsed = Layout(order, tuple(group_of[dim] for dim in layout.dims), layout.tiles)
    again = _expanded_layout(collapsed, groups, expanded)
    if again.order != layout.order:
        raise Refused(f"the outer order {list(layout.order)} separates dims that it merges or splits")
    if again.dims != layout.dims:
        raise Refused(f"of the tiled dims {list(layout.dims)}, one is not the innermost of its reassociation group")
    return collapsed


def _layouts(op: Reshape, known: Layout, on_source: bool) -> tuple[Layout, Layout]:
    """The layouts of a reshape's source and result, given one of them."""
    if not op.groups:
        raise Refused("the reshape's source or result has rank 0")
    expands = isinstance(op, ExpandShape)
    translate = _expanded_layout if expands == on_source else _collapsed_layout
    other = translate(known, op.groups, op.result if expands else op.source)
    return (known, other) if on_source else (other, known)


def _emit_packed_reshape(rw: Rewriter, op: Reshape, source: Value, before: Layout, after: Layout) -> Value:
    collapsed = before if isinstance(op, ExpandShape) else after
    groups = consecutive_groups([*(len(op.groups[dim]) for dim in collapsed.order), *[1] * len(collapsed.dims)])
    if isinstance(op, CollapseShape):
        reshaped = emit_collapse(rw, source, groups)
    else:
        sizes: list[Expr] = [
            *permuted(after.tile_counts(extents(op.result)), after.order),
            *map(expression, after.tiles),
        ]
        reshaped = emit_expand(rw, source, groups, sizes)
    if isinstance(reshaped.owner, type(op)):
        rw.follow(op, reshaped.owner)
    return reshaped


def raise_above_reshape(pack: Pack, op: Reshape, rw: Rewriter) -> Pack:
    before, after = _layouts(op, Layout.of(pack), on_source=False)
    rw = rw.before(pack)
    raised = emit_pack(rw, op.source, before, pack.padding if padded_dims(pack) else None)
    reshaped = _emit_packed_reshape(rw, op, raised.result, before, after)
    rw.replace(pack, [emit_cast(rw, reshaped, pack.dest.type)], successor=raised)
    return raised


def sink_below_reshape(unpack: Unpack, op: Reshape, rw: Rewriter) -> Unpack:
    before, after = _layouts(op, Layout.of(unpack), on_source=True)
    rw = rw.before(op)
    reshaped = _emit_packed_reshape(rw, op, unpack.source, before, after)
    sunk = emit_unpack(rw, reshaped, emit_empty_like(rw, op.result), after)
    rw.replace(op, sunk.results)
    return sunk
