"""Packing an op further, so that it can read a tensor that its producer packed along more dims."""

from __future__ import annotations

from transform_dsl.dialects.arith import same_scalar, uniform_constant
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.errors import Refused
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.layout.lanes import seen_padding
from transform_dsl.transforms.layout.layouts import Layout, emit_pack, permuted, readers
from transform_dsl.transforms.layout.pack import apply_packing, plan_packing
from transform_dsl.transforms.layout.transpose import pack_transpose


def refine_reader(pack: Pack, unpack: Unpack, rw: Rewriter) -> bool:
    """If the unpack also tiles dims that the pack's reader reduces, pack the reader along those too.

    The pack is then replaced by one of the unpack's layout. Returns whether that was possible.
    """
    own, wanted, count = Layout.of(pack), Layout.of(unpack), len(pack.tiles)
    if len(wanted.dims) == count or not own.same_as(Layout(wanted.order, wanted.dims[:count], wanted.tiles[:count])):
        return False
    op, index = next(readers(pack.result), (None, 0))
    if not isinstance(op, Structured) or len(pack.result.uses) > 1 or op.parent is not pack.parent:
        return False
    loops = [op.maps[index].positions[own.order.index(dim)] for dim in wanted.dims[count:]]
    tiles = {loop: tile for loop, tile in zip(loops, wanted.tiles[count:]) if loop is not None}
    if len(tiles) < len(loops) or any(indexing.dims & tiles.keys() for indexing in op.output_maps):
        return False
    try:
        plan = plan_packing(op, tiles)
    except Refused:
        return False
    unseen = [it for value in op.operands if isinstance(it := value.owner, Pack) and not seen_padding(it)]
    padding = uniform_constant(pack.padding) if pack.padding and pack not in unseen else plan.padding.values[index]
    if plan.padding.needs_mask or (plan.padded_loops and padding != plan.padding.values[index]):
        return False
    for position, outer in apply_packing(op, plan, rw).packs.items():
        if (merged := _merged(outer, outer.source.owner in unseen, rw)) and position != index:
            # The new tiles go first, so that the innermost dim of a weight stays the one that it was given.
            old = len(merged.tiles) - len(outer.tiles)
            pack_transpose(merged, (), [*range(old, len(merged.tiles)), *range(old)], rw)
    return True


def _merged(outer: Pack, is_inner_padding_unseen: bool, rw: Rewriter) -> Pack | None:
    """Replace a pack of a pack by one, if the outer one tiles only dims that the inner one left whole."""
    inner = outer.source.owner
    if not isinstance(inner, Pack) or max(outer.tiled_dims) >= len(inner.outer_order):
        return None
    first = Layout.of(inner)
    dims = permuted(first.order, outer.tiled_dims)
    paddings_differ = inner.padding and outer.padding and not same_scalar(inner.padding, outer.padding)
    if set(dims) & set(first.dims) or (paddings_differ and not is_inner_padding_unseen):
        return None
    rw, layout = rw.before(outer), Layout(first.order, first.dims + dims, (*first.tiles, *outer.tiles))
    merged = emit_pack(rw, inner.source, layout, outer.padding or inner.padding)
    if merged.dest.type != outer.dest.type:
        rw.erase_dead([merged])
        return None
    if len(inner.result.uses) == 1:
        rw.follow(inner, merged)
    rw.replace(outer, merged)
    rw.erase_dead([inner])
    return merged
