"""Winograd's method as MLIR writes it: three linalg.winograd_* ops around a batch_matmul, and those ops as loops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from transform_dsl.analysis.roles import slides
from transform_dsl.analysis.symbolic import Term, extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.linalg import Structured, named_op
from transform_dsl.dialects.linalg.winograd import (
    VARIANTS,
    WinogradFilter,
    WinogradInput,
    WinogradOutput,
    WinogradTransform,
    as_dense,
    transposed,
)
from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.ir import F32, F64, ZERO, AffineMap, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.algebra.floats import emit_zeros, multiply_add
from transform_dsl.transforms.algebra.winograd import Winograd, emit_resized, error_growth, transformed_slides
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.loops import close_nest, open_nest
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand
from transform_dsl.transforms.common.slices import Slicer, emit_slice
from transform_dsl.transforms.common.tensors import emit_empty

_CONVOLUTION = "linalg.conv_2d_nhwc_fhwc"


def check_fits(op: Structured, fmr: str) -> None:
    """Refuse a convolution that MLIR's ops do not take."""
    variant, fix = VARIANTS[fmr], "leave out 'fmr', and give a 'tile'"
    if op.name != _CONVOLUTION or not op.is_static:
        raise Refused(f"MLIR's Winograd ops need a {_CONVOLUTION} of static shape, not this {op.name}", op, fix)
    transformed_slides(op, variant.tile)
    window = list(op.inputs[1].type.shape[1:3])
    if not set(window) <= {1, variant.window} or any(slide.stride != 1 for slide in slides(op)):
        cause = f"{fmr} needs strides of 1 and a window of {variant.window} or 1, but that of {op.name} is {window}"
        raise Refused(cause, op, fix)


def winograd_by_ops(op: Structured, fmr: str, rw: Rewriter) -> Winograd:
    check_fits(op, fmr)
    for element in (each.type.element for each in op.operands if each.type.element not in (F32, F64)):
        cause = f"MLIR's Winograd ops would transform the operands of {op.name} in {element}, and lose too many digits"
        raise Refused(cause, op, "leave out 'fmr', so that they are transformed in f32")
    (image, filter), (init,), variant = op.inputs, op.outputs, VARIANTS[fmr]
    filters, *window, channels = filter.type.static_shape
    batch, *sizes, _ = init.type.static_shape
    rw, tiles = rw.before(op), [1 if size == 1 else variant.tile for size in window]
    sides = [tile + size - 1 for tile, size in zip(tiles, window)]
    counts = [-(-size // tile) for size, tile in zip(sizes, tiles)]
    covered = [count * tile for count, tile in zip(counts, tiles)]

    def with_halo(spatial: Sequence[int]) -> list[int]:
        return [batch, *(size + length - 1 for size, length in zip(spatial, window)), channels]

    weights = rw.add(WinogradFilter(filter, emit_empty(rw, [*sides, channels, filters], filter.type.element), fmr))
    image = emit_resized(rw, image, with_halo(sizes), with_halo(covered))
    patches = rw.add(WinogradInput(image, emit_empty(rw, [*sides, *counts, batch, channels], image.type.element), fmr))
    groups = ((0, 1), (2, 3, 4), (5,))
    factors = [emit_collapse(rw, patches.result, groups), emit_collapse(rw, weights.result, ((0, 1), (2,), (3,)))]
    zeros = emit_zeros(rw, [math.prod(sides), math.prod(counts) * batch, filters], init.type.element)
    product = rw.add(named_op("linalg.batch_matmul", factors, [zeros]))
    products = emit_expand(rw, product.result, groups, [*sides, *counts, batch, filters])
    shape = init.type.static_shape
    output = rw.add(WinogradOutput(products, emit_resized(rw, init, shape, [batch, *covered, filters]), fmr))
    result = emit_slice(rw, output.result, [0] * 4, shape)
    rw.replace(op, [result], successor=product)
    growth = error_growth([variant.matrices] * sum(size != 1 for size in window))
    return Winograd([weights], [patches], product, [output], result.producer or output, growth)


def decompose_winograd(op: WinogradTransform, rw: Rewriter) -> For:
    """Replace the op by loops over its tiles, with a matmul for each side. Gives the outermost loop."""
    variant, is_filter = op.variant, isinstance(op, WinogradFilter)
    transformed, plain = (op.source, op.dest) if isinstance(op, WinogradOutput) else (op.dest, op.source)
    trips = extents(transformed)[:1:-1] if is_filter else extents(transformed)[2:]
    nest, inside, (dest,) = open_nest(rw.before(op), [(0, trip, 1) for trip in trips], [op.dest])
    *spatial, outer, inner = point = [Term(loop.induction) for loop in nest]
    sides, slicer = [side or 1 for side in op.sides], Slicer(inside)
    length = variant.window if is_filter else variant.products if plain is op.source else variant.tile
    starts: list[Expr] = [at * (1 if side == 1 else variant.tile) for at, side in zip(spatial, sides)] or [ZERO, ZERO]
    in_plain = Window.at([outer, *starts, inner], [1, *(min(side, length) for side in sides), 1]), (1, 2)
    in_transformed = Window.at([0, 0, *(point[::-1] if is_filter else point)], [*sides, *[1] * len(point)]), (0, 1)
    read, written = (in_plain, in_transformed) if plain is op.source else (in_transformed, in_plain)

    tile, element = slicer.slice(op.source, *read), op.source.type.element
    if sides[0] != 1:
        tile = _emit_matmul(inside, inside.emit(Constant(as_dense(op.matrix, element))), tile)
    if sides[1] != 1:
        tile = _emit_matmul(inside, tile, inside.emit(Constant(as_dense(transposed(op.matrix), element))))
    if isinstance(op, WinogradOutput):
        inputs = [inside.constant(op.scale, element), tile]
        maps = [AffineMap(2, ()), *[AffineMap.identity(2)] * 2]
        old = slicer.slice(dest, *written)
        tile = emit_structured(inside, inputs, [old], maps, ["parallel"] * 2, multiply_add).result
    rw.replace(op, close_nest(inside, nest, [slicer.insert(tile, dest, *written)]), successor=nest[0])
    return nest[0]


def _emit_matmul(rw: Rewriter, left: Value, right: Value) -> Value:
    zeros = emit_zeros(rw, [extents(left)[0], extents(right)[1]], left.type.element)
    return rw.emit(named_op("linalg.matmul", [left, right], [zeros]))
