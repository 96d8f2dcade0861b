"""Tensors at run time: strided views of memory, and moves between them and registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from transform_dsl.ir import ONE, ZERO, Const, Expr, ScalarType
from transform_dsl.native.codegen import indices
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import Reg, memory_type, register_type

_LEAST_SHARED_MOVE = 8192  # elements


def from_memory(b: Builder, stored: Reg, element: ScalarType) -> Reg:
    return b.compare("ne", stored, 0) if element.width == 1 else b.cast("trunc", stored, register_type(element))


def to_memory(b: Builder, value: Reg, element: ScalarType) -> Reg:
    return b.cast("zext" if element.width == 1 else "sext", value, memory_type(element))


def zeros(b: Builder) -> Reg:
    """The address of enough zeros for any one load. Undefined tensors and masked-off rows are read from there."""
    b.globals["@zeros = internal constant [128 x i8] zeroinitializer, align 64"] = None
    return Reg("@zeros", "ptr")


class View(NamedTuple):
    """A strided view of memory. Its offset and strides count elements."""

    base: Reg
    element: ScalarType
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr = ZERO

    @staticmethod
    def contiguous(base: Reg, element: ScalarType, sizes: Sequence[Expr], offset: Expr = ZERO) -> View:
        return View(base, element, tuple(sizes), _row_major(sizes, ONE), offset)

    @staticmethod
    def uniform(base: Reg, element: ScalarType, sizes: Sequence[Expr]) -> View:
        """One element in memory, seen at every index."""
        return View(base, element, tuple(sizes), (ZERO,) * len(sizes))

    def position(self, point: Sequence[Expr]) -> Expr:
        return sum((index * stride for index, stride in zip(point, self.strides)), self.offset)

    def window(self, offsets: Sequence[Expr], sizes: Sequence[Expr], steps: Sequence[Expr] | None = None) -> View:
        strides = tuple(map(indices.product, zip(self.strides, steps))) if steps else self.strides
        return View(self.base, self.element, tuple(sizes), strides, self.position(offsets))

    def with_dims(self, dims: Sequence[int]) -> View:
        return self._replace(sizes=tuple(self.sizes[d] for d in dims), strides=tuple(self.strides[d] for d in dims))

    def squeezed(self) -> View:
        return self.with_dims([dim for dim, size in enumerate(self.sizes) if size != ONE])

    def coincides_with(self, other: View) -> bool:
        return self.squeezed() == other.squeezed()

    def expanded(self, groups: Sequence[Sequence[int]], sizes: Sequence[Expr]) -> View:
        strides = [s for group, last in zip(groups, self.strides) for s in _row_major([sizes[d] for d in group], last)]
        return self._replace(sizes=tuple(sizes), strides=tuple(strides) or (ONE,) * len(sizes))

    def collapsed(self, groups: Sequence[Sequence[int]]) -> View | None:
        """The view with each group of dims as one, unless the elements of a group are not evenly spaced."""
        parts = [self.with_dims(group).squeezed() for group in groups]
        strides = tuple(part.strides[-1] if part.strides else ONE for part in parts)
        if any(part.strides != _row_major(part.sizes, last) for part, last in zip(parts, strides)):
            return None
        return self._replace(sizes=tuple(indices.product(part.sizes) for part in parts), strides=strides)

    def reshaped(self, sizes: Sequence[Expr]) -> View | None:
        """The same elements in the same order under other sizes, if that needs no copy."""
        mine = self.squeezed()
        if mine.sizes == tuple(size for size in sizes if size != ONE):
            strides = iter(mine.strides)
            return self._replace(sizes=tuple(sizes), strides=tuple(ONE if n == ONE else next(strides) for n in sizes))
        flat = self.collapsed([range(len(self.sizes))])
        return flat.expanded([range(len(sizes))], sizes) if flat else None

    def address(self, b: Builder, point: Sequence[Expr] = ()) -> Reg:
        return advance(b, self.base, self.element, self.position(point))

    def load(self, b: Builder, point: Sequence[Expr] = ()) -> Reg:
        return from_memory(b, b.load(self.address(b, point), memory_type(self.element)), self.element)

    def store(self, b: Builder, value: Reg, point: Sequence[Expr] = ()) -> None:
        b.store(to_memory(b, value, self.element), self.address(b, point))


def _row_major(sizes: Sequence[Expr], last: Expr) -> tuple[Expr, ...]:
    return tuple(indices.product([*sizes[dim + 1 :], last]) for dim in range(len(sizes)))


def advance(b: Builder, pointer: Reg, element: ScalarType, distance: Expr) -> Reg:
    steps = distance.value if isinstance(distance, Const) else indices.emit(b, distance)
    return b.offset(pointer, memory_type(element), steps)


def fill(b: Builder, view: View, element_at: Callable[[list[Expr]], Reg], is_move: bool = True) -> None:
    """`is_move` says that `element_at` only reads. The threads share a large move that is between loop nests."""
    dim = next((dim for dim, size in enumerate(view.sizes) if size != ONE), 0)
    size = indices.product(view.sizes)
    is_large = isinstance(size, Const) and _LEAST_SHARED_MOVE <= size.value <= indices.GREATEST

    def box(start: list[Expr]) -> list[Reg]:
        def store(rest: list[Expr]) -> None:
            view.store(b, element_at([*start, *rest]), [*start, *rest])

        indices.nest(b, view.sizes[len(start) :], store)
        return []

    def run_range(_: Reg, begin: Reg, end: Reg) -> None:
        b.loop(begin, end, [], lambda index, _: box([*[ZERO] * dim, indices.between(index, ZERO, view.sizes[dim])]))

    if is_move and is_large and b.threads > 1 and b.function.is_outermost:
        b.outline(lambda: b.on_threads(indices.emit(b, view.sizes[dim]), run_range))
    else:
        b.outline(lambda: box([]))


def copy(b: Builder, source: View, dest: View) -> None:
    """The views have equal sizes and do not overlap."""
    fill(b, dest, lambda point: source.load(b, point))
