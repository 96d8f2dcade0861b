"""linalg.pack and linalg.unpack, as a reshape and a transposition."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.dialects.linalg import Pack, Unpack
from transform_dsl.execute.batching.arrays import Array, Sizes
from transform_dsl.execute.batching.windows import Window, padded, read
from transform_dsl.execute.faults import Fault
from transform_dsl.execute.machine import Machine, check_shape, rule
from transform_dsl.ir import inverse_permutation


class _Layout(NamedTuple):
    covered: Sizes  # the plain shape, rounded up to whole tiles
    split: list[int]  # the same, with each tiled dim as its tile count and its tile
    order: list[int]  # for each packed dim, the dim of `split` that it is


def _layout(op: Pack | Unpack, plain: Sizes, packed: Sizes, m: Machine) -> _Layout:
    tiles = dict(zip(op.tiled_dims, m.sizes(op.tiles)))
    if min(tiles.values(), default=1) <= 0:
        raise Fault("shape", f"has the tile sizes {list(tiles.values())}, which must be positive")
    untiled = [None if dim in tiles else plain[dim] for dim in op.outer_order]
    check_shape(packed, untiled + list(tiles.values()), "a packed tensor")
    counts = dict(zip(op.outer_order, packed))
    split: list[int] = []
    covered, position = [], {}
    for dim, size in enumerate(plain):
        covered.append(counts[dim] * tiles.get(dim, 1))
        if covered[dim] < size:
            raise Fault("shape", f"has {counts[dim]} tiles of {tiles[dim]} for dim {dim}, whose size is {size}")
        position[dim] = len(split)
        split += [counts[dim], tiles[dim]] if dim in tiles else [size]
    return _Layout(tuple(covered), split, [position[dim] for dim in op.outer_order] + [position[d] + 1 for d in tiles])


@rule(Pack)
def pack(op: Pack, m: Machine) -> Array:
    source = m.whole(op.source)
    covered, split, order = _layout(op, source.shape, m.shape(op.dest), m)
    if op.padding:
        source = padded(m.batch, source, covered, m.whole(op.padding))
    elif covered != source.shape:
        cause = f"has no padding value, but its tiles cover {list(covered)} of a source of shape {list(source.shape)}"
        raise Fault("undefined", cause, "add a padding_value, or use sizes that the tiles divide")
    return source.reshaped(split).transposed(order)


@rule(Unpack)
def unpack(op: Unpack, m: Machine) -> Array:
    source, shape = m.whole(op.source), m.shape(op.dest)
    covered, _, order = _layout(op, shape, source.shape, m)
    plain = source.transposed(inverse_permutation(order)).reshaped(covered)
    return plain if covered == shape else read(m.batch, plain, Window.whole(shape))
