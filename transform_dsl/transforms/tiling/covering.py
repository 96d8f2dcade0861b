"""Tile sizes that cover a loop exactly, for extents that are static or not."""

from __future__ import annotations

from transform_dsl.analysis import bounds
from transform_dsl.errors import Refused
from transform_dsl.ir import Expr, Op, Size
from transform_dsl.ir.affine import as_expr
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_size
from transform_dsl.transforms.tiling.split import halving_sizes, two_sizes
from transform_dsl.transforms.tiling.tileable import tiling_of


def covering_sizes(
    op: Op, dim: int, target: int, divisor: int, halves: bool, rw: Rewriter
) -> tuple[list[Size], list[Size]]:
    """The sizes of `two_sizes` or `halving_sizes`, and how much of the loop the tiles of each size cover.

    Of two sizes, only the first has such a length. What is not static is computed before the op.
    """
    extents = tiling_of(op).extents
    if dim >= len(extents):
        raise Refused(f"{op.name} has {len(extents)} loops, so no dim {dim}", op, "dims count from 0")
    sizes: list[Expr | int]
    if (extent := bounds.known_value(extents[dim])) is not None:
        stretches = halving_sizes(extent, target) if halves else two_sizes(max(extent, divisor), target, divisor)
        sizes, lengths = [size for size, _ in stretches], [as_expr(size * number) for size, number in stretches]
    elif halves:
        sizes, lengths, rest = (
            [target, *(1 << bit for bit in reversed(range((target - 1).bit_length())))],
            [],
            extents[dim],
        )
        for size in sizes:
            lengths.append(rest // size * size)
            rest %= size
    else:
        units = bounds.maximum(extents[dim] // divisor, 1)  # so that no size is 0
        number = units.ceildiv(-(-target // divisor))
        sizes = [low := units // number * divisor, low + divisor]
        lengths = [low * (number - units % number)]
    before = rw.before(op)
    return [emit_size(before, size) for size in sizes], [emit_size(before, n) for n in lengths[: None if halves else 1]]
