"""The padding inside a packed tensor: whether its value matters, and rewriting it without unpacking."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.contraction import is_elementwise
from transform_dsl.analysis.padding import tolerates_any_padding
from transform_dsl.analysis.symbolic import expression, extents
from transform_dsl.dialects import linalg
from transform_dsl.dialects.linalg import GENERIC, Pack, Structured, Unpack
from transform_dsl.dialects.misc import Poison
from transform_dsl.ir import Expr, Op, Use, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.layout.layouts import Layout, is_only_reader, padded_dims, readers
from transform_dsl.transforms.layout.masks import emit_is_real, select_operand

_MOST_USES = 64  # followed from one pack; past that its padding is taken to matter


def seen_padding(pack: Pack) -> list[int]:
    """The dims along which the value of the pack's padding may matter."""
    if pack.padding is None or isinstance(pack.padding.owner, Poison):
        return []
    layout, sizes = Layout.of(pack), extents(pack.source)
    return [dim for dim in padded_dims(pack) if not _is_cropped(pack.result, layout.axes(dim), sizes[dim])]


def _is_cropped(packed: Value, axes: tuple[int, int], size: Expr) -> bool:
    """Whether the padding of one dim reaches only elements that an unpack drops. `axes` are its two packed dims."""
    pending, budget = [(packed, axes)], _MOST_USES
    while pending:
        value, axes = pending.pop()
        for user, index in readers(value):
            budget -= 1
            if budget < 0:
                return False
            if isinstance(user, Unpack) and _crops(user, axes, size):
                continue
            if not isinstance(user, Structured):
                return False
            outer, inner = (user.maps[index].positions[axis] for axis in axes)
            if outer is None or inner is None or not tolerates_any_padding(user, [outer, inner]):
                return False
            for result, indexing in zip(user.results, user.output_maps):
                pending.append((result, (indexing.positions.index(outer), indexing.positions.index(inner))))
    return True


def _crops(unpack: Unpack, axes: tuple[int, int], size: Expr) -> bool:
    layout = Layout.of(unpack)
    return any(layout.axes(dim) == axes and bounds.at_most(extents(unpack.dest)[dim], size) for dim in layout.dims)


def emit_repadded(rw: Rewriter, pack: Pack, unpack: Unpack, dims: Sequence[int]) -> Value:
    """The unpack's source, with the pack's padding along `dims`. Its producer writes that, or else a copy does."""
    source, producer = unpack.source, unpack.source.owner
    is_private = is_only_reader(pack, unpack.result) and is_only_reader(unpack, source) and source.block is pack.parent
    can_move = isinstance(producer, Op) and len(producer.results) == 1 and producer.is_pure
    if isinstance(producer, Structured) and is_private and can_move and is_elementwise(producer):
        masked = rw.add(producer.as_generic())
        rw.follow(producer, masked)
    else:
        masked = rw.add(linalg.copy(source, pack.dest))
        rw.update(masked, name=GENERIC)
    layout, sizes, indices = Layout.of(pack), extents(pack.source), masked.output_maps[0].results
    ends = {}
    for dim in dims:
        outer, inner = layout.axes(dim)
        ends[indices[outer] * expression(layout.tile_of[dim]) + indices[inner]] = sizes[dim]
    assert pack.padding is not None
    select_operand(Use(masked.body.terminator, 0), emit_is_real(masked, ends, rw), pack.padding, rw)
    return masked.result
