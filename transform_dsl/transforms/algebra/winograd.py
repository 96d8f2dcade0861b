"""Winograd's method: a convolution as products of transformed tiles of the image and the transformed filter.

Every new op has some of the convolution's loops. An output loop then counts tiles, and a window loop the places in one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.contraction import match_product
from transform_dsl.analysis.roles import Slide, image_position, slides
from transform_dsl.analysis.symbolic import SizeLike, expression, extents, loop_extents
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.linalg import Index, IteratorKind, Structured
from transform_dsl.dialects.linalg.interpolation import Matrices, Matrix, matrices
from transform_dsl.dialects.tensor import Pad
from transform_dsl.errors import Refused
from transform_dsl.ir import ZERO, AffineMap, Const, Dim, Expr, Op, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.algebra.floats import emit_float_cast, emit_zeros, is_zero, multiply_add, working_type
from transform_dsl.transforms.algebra.im2col import emit_gather, require_convolution
from transform_dsl.transforms.algebra.sums import emit_matrix_product
from transform_dsl.transforms.common.bodies import emit_structured
from transform_dsl.transforms.common.reshapes import consecutive_groups, emit_collapse
from transform_dsl.transforms.common.slices import emit_slice
from transform_dsl.transforms.common.tensors import emit_empty, emit_pad

# Opposite points share partial sums, and powers of two multiply exactly. More points than these lose too many digits.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_MOST_PRODUCTS = len(_POINTS) + 1  # the last point is infinity
_ROUNDINGS = 128  # in the worst element of a result, each of the size of the terms that cancel


class Winograd(NamedTuple):
    filter: Sequence[Op]  # the ops of each transform, in order
    image: Sequence[Op]
    product: Structured
    output: Sequence[Op]
    last: Op  # gives the convolution's result
    error_growth: float  # in roundings


class _Tensor(NamedTuple):
    value: Value
    loops: Sequence[int]  # of the convolution, one for each dim


def winograd(op: Structured, tile: int, rw: Rewriter) -> Winograd:
    """Each tile has `tile` results along each dim whose window is longer than 1."""
    return _Emitter(op, tile, transformed_slides(op, tile), rw.before(op)).emit()


def transformed_slides(op: Structured, tile: int) -> dict[int, Slide]:
    """The spatial dims whose window is longer than 1, by their window loops. Refuses what the method cannot do."""
    require_convolution(op)
    element, shape, fix = op.result.type.element, op.loop_shape, "use `im2col`, or tile it as it is"
    if match_product(op) is None or not element.is_float:
        raise Refused(f"{op.name} must be a plain sum of float products, since the method divides", op, fix)
    found = {each.window: each for each in slides(op) if each.window is not None and shape[each.window] != 1}
    if not found:
        raise Refused(f"the window of {op.name} has one element, so there are no products to save", op, fix)
    indices = op.maps[image_position(op)].results
    for window, slide in found.items():
        if (size := shape[window]) is None or size == 0:
            raise Refused(f"the window of {op.name} is {'dynamic' if size is None else 'empty'}", op, fix)
        own = {slide.loop, window}
        if indices[slide.axis].simplified() != Dim(slide.loop) + Dim(window):
            cause = f"{op.name} reads dim {slide.axis} of its image at {indices[slide.axis]}"
            raise Refused(f"{cause}, but the method needs a stride and a dilation of 1, and no offset", op, fix)
        weights = op.maps[1 - image_position(op)].dims
        if sum(bool(index.dims & own) for index in indices) > 1 or weights & own != {window}:
            cause = f"in {op.name}, loops {sorted(own)} must index one dim of the image, and only {window} the filter"
            raise Refused(cause, op, fix)
        if tile + size - 1 > _MOST_PRODUCTS:
            cause = f"a tile of {tile} with the window of {size} of {op.name} would lose too many digits"
            largest = _MOST_PRODUCTS + 1 - size
            raise Refused(cause, op, f"use a tile of at most {largest}" if largest > 1 else fix)
    return found


def error_growth(along_each_dim: Iterable[Matrices]) -> float:
    return _ROUNDINGS * math.prod(each.error_growth for each in along_each_dim)


def emit_resized(rw: Rewriter, source: Value, kept: Sequence[SizeLike], sizes: Sequence[SizeLike]) -> Value:
    """The first `kept` elements of the source, with zeros after them up to `sizes`."""
    starts: list[SizeLike] = [0] * len(kept)
    missing = [expression(size) - expression(own) for size, own in zip(sizes, kept)]
    source = emit_slice(rw, source, starts, kept)
    if all(size == ZERO for size in missing):
        return source
    if isinstance(pad := source.owner, Pad) and not pad.nofold and pad.uniform_value and is_zero(pad.uniform_value):
        source, starts = pad.source, list(pad.low)  # one copy, where two pads would make two
        missing = [expression(size) + more for size, more in zip(pad.high, missing)]
    return emit_pad(rw, source, starts, missing, rw.constant(0, source.type.element)).result


class _Emitter:
    def __init__(self, op: Structured, tile: int, by_window: Mapping[int, Slide], rw: Rewriter) -> None:
        self.op, self.tile, self.slides, self.rw = op, tile, by_window, rw
        self.position, self.element = image_position(op), working_type(op.result.type.element)
        self.trips = loop_extents(op)
        lengths = {window: op.loop_shape[window] or 0 for window in by_window}
        self.matrices = {window: matrices(size, _POINTS[: tile + size - 2]) for window, size in lengths.items()}
        self.sizes = dict(enumerate(self.trips))  # of the loops of the product
        for window, slide in by_window.items():
            self.sizes[slide.loop] = bounds.folded(self.trips[slide.loop].ceildiv(tile))
            self.sizes[window] = self.trips[window] + (tile - 1)

    def emit(self) -> Winograd:
        op = self.op
        image_map, filter_map = op.maps[self.position], op.maps[1 - self.position]
        filter_loops, output_loops = filter_map.projected_dims or (), op.maps[2].projected_dims or ()
        # The channels and the filters come last in any layout, since the transforms are vectorized along them.
        shared = [loop for loop in output_loops if loop in image_map.dims & filter_map.dims]
        tiles = [loop for loop in output_loops if loop not in filter_map.dims]
        filters = [loop for loop in output_loops if loop in filter_map.dims - image_map.dims]
        channels = [loop for loop in op.reduction_dims if loop not in self.slides]
        first, last = ([*self.slides, *shared], []) if filters else (list(self.slides), shared)
        # Blocks of channels and of filters stay contiguous.
        order = [*channels[:-1], *first, *tiles, *channels[-1:], *last, *filters]
        panels = [*filters[:-1], *first, *channels, *last, *filters[-1:]]
        panels, patches = [i for i in panels if i in filter_map.dims], [i for i in order if i in image_map.dims]

        weights = _Tensor(op.inputs[1 - self.position], filter_loops)
        filter = self._transforms(weights, "filter", panels, self._caster(1 - self.position))
        gather = self._gather(patches)
        image = self._transforms(_Tensor(gather.result, patches), "image", patches, self._caster(self.position))
        kept = [loop for loop in order if loop not in channels]
        factors = _Tensor(image[-1].result, patches), _Tensor(filter[-1].result, panels)
        product = self._product(factors, kept, channels)
        windows = {slide.loop: [window] for window, slide in self.slides.items()}
        groups = [[loop, *windows.get(loop, ())] for loop in output_loops]
        split = [loop for group in groups for loop in group]
        output = self._transforms(_Tensor(product.result, kept), "output", split, lambda _, value: value)
        merged = emit_collapse(self.rw, output[-1].result, consecutive_groups(map(len, groups)))
        sums = emit_slice(self.rw, merged, [0] * len(groups), [self.trips[loop] for loop in output_loops])
        result = self._added_to_init(sums)
        operands = list(op.operands)
        self.rw.replace(op, [result], successor=product)
        self.rw.erase_dead(operands)
        growth = error_growth(self.matrices.values())
        return Winograd(filter, [gather, *image], product, output, result.producer or product, growth)

    def _caster(self, position: int) -> Callable[[Rewriter, Value], Value]:
        """Casts an element of an input as the convolution does, and then to the working type."""
        product = match_product(self.op)
        assert product is not None
        casts: list[Op] = []
        value = product.multiply.inputs[0 if product.lhs == position else 1]
        while cast := value.producer:
            casts.insert(0, cast)
            value = cast.operands[0]

        def emit(rw: Rewriter, element: Value) -> Value:
            for cast in casts:
                element = rw.clone(cast, {cast.operands[0]: element}).result
            return emit_float_cast(rw, element, self.element)

        return emit

    def _gather(self, loops: Sequence[int]) -> Structured:
        """The overlapping tiles of the image. Past what the convolution reads they hold 0, which stays finite."""
        rw, image = self.rw, self.op.inputs[self.position]
        points: list[Expr] = [Dim(loops.index(loop)) if loop in loops else ZERO for loop in range(self.op.loop_count)]
        read, covered = extents(image), extents(image)
        for window, slide in self.slides.items():
            points[slide.loop] *= self.tile
            trips, overlap = self.trips[slide.loop], self.trips[window] - 1
            if not bounds.is_multiple(trips, self.tile):
                read[slide.axis] = bounds.minimum(read[slide.axis], trips + overlap)
                covered[slide.axis] = self.sizes[slide.loop] * self.tile + overlap
        image = emit_resized(rw, image, read, covered)
        gather = emit_gather(rw, image, self.op.maps[self.position].apply(points), [self.sizes[i] for i in loops])
        rw.map_loops(self.op, gather, loops)
        return gather

    def _transforms(
        self, source: _Tensor, role: str, loops: Sequence[int], cast: Callable[[Rewriter, Value], Value]
    ) -> list[Structured]:
        """An op for each window loop, that multiplies by a matrix along it. The last one's dims are `loops`."""
        made: list[Structured] = []
        for count, window in enumerate(self.slides, 1):
            # The filter is put in order first, and the output last.
            own = source.loops if role == "output" and count < len(self.slides) else loops
            matrix = getattr(self.matrices[window], role)
            made.append(self._transform(source, window, matrix, own, cast if count == 1 else lambda _, value: value))
            source = _Tensor(made[-1].result, own)
        return made

    def _transform(
        self,
        source: _Tensor,
        window: int,
        matrix: Matrix,
        loops: Sequence[int],
        cast: Callable[[Rewriter, Value], Value],
    ) -> Structured:
        """The body computes every row and picks one. Vectorized over `window`, it computes each row just once."""
        rw, rank = self.rw, len(loops)
        sizes = dict(zip(source.loops, extents(source.value))) | {window: Const(len(matrix))}
        maps = [
            AffineMap(rank, tuple(Const(column) if loop == window else Dim(loops.index(loop)) for loop in source.loops))
            for column in range(len(matrix[0]))
        ]

        def compute(inside: Rewriter, elements: Sequence[Value]) -> list[Value]:
            picked, *others = emit_matrix_product(inside, matrix, [cast(inside, each) for each in elements[:-1]])
            row = inside.emit(Index(loops.index(window)))
            for number, value in enumerate(others, 1):
                is_row = inside.emit(lanewise("arith.cmpi", row, inside.constant(number), predicate="eq"))
                picked = inside.emit(lanewise("arith.select", is_row, value, picked))
            return [picked]

        dest = emit_empty(rw, [sizes[loop] for loop in loops], self.element)
        inputs = [source.value] * len(maps)
        op = emit_structured(rw, inputs, [dest], [*maps, AffineMap.identity(rank)], ["parallel"] * rank, compute)
        rw.map_loops(self.op, op, loops)
        return op

    def _product(self, factors: Sequence[_Tensor], kept: Sequence[int], reduced: Sequence[int]) -> Structured:
        rw, loops = self.rw, [*kept, *reduced]
        zeros = emit_zeros(rw, [self.sizes[loop] for loop in kept], self.element)
        maps = [AffineMap.projection(len(loops), map(loops.index, own)) for _, own in (*factors, (zeros, kept))]
        iterators: list[IteratorKind] = ["parallel" if loop in kept else "reduction" for loop in loops]
        op = emit_structured(rw, [each.value for each in factors], [zeros], maps, iterators, multiply_add)
        rw.map_loops(self.op, op, loops)
        return op

    def _added_to_init(self, sums: Value) -> Value:
        """Even to zeros, so that every result ends in an elementwise op with the convolution's dim names."""
        rw, (init,) = self.rw, self.op.outputs

        def add(inside: Rewriter, elements: Sequence[Value]) -> list[Value]:
            total = inside.emit(lanewise("arith.addf", emit_float_cast(inside, elements[1], self.element), elements[0]))
            return [emit_float_cast(inside, total, init.type.element)]

        rank = init.type.rank
        op = emit_structured(rw, [sums], [init], [AffineMap.identity(rank)] * 2, ["parallel"] * rank, add)
        rw.map_loops(self.op, op, self.op.maps[2].positions)
        return op.result
