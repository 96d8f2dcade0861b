"""How many times the tiles of a fused op do its work, counted by going through the loops around them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from transform_dsl.analysis.symbolic import Extent, Term, expanded, size_of
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.ir import Const, Dim, Expr

_MOST_POINTS = 2048  # visited for one group of loops; longer loops are sampled
_FEWEST_SAMPLES = 8
# Two guesses at each dynamic size and at each other index. Work that differs between them grows with the sizes.
_GUESSES = ((14_400, 1_200), (57_600, 2_400))


def repeated_work(
    tile: Window, loops: Sequence[Counted], shape: Sequence[Expr], spelled_out: Callable[[Expr], Expr]
) -> float | None:
    """About how many times the tiles of all iterations cover the shape. None if that grows with a dynamic size.

    `spelled_out` gives a size in terms of others that it is known to be computed from.
    """
    first = _Nest(loops, spelled_out, *_GUESSES[0])
    work = first.work(tile, shape)
    if first.has_guessed and _Nest(loops, spelled_out, *_GUESSES[1]).work(tile, shape) > max(1.2 * work, 1.05):
        return None
    return work


class _Nest:
    """Loops whose ranges are numbers, or expressions of the induction variables around them, which are `Dim`s."""

    def __init__(self, loops: Sequence[Counted], spelled_out: Callable[[Expr], Expr], size: int, index: int) -> None:
        self._spelled_out, self._size, self._index = spelled_out, Const(size), Const(index)
        self.has_guessed = False
        inductions = [induction for loop in loops for induction in loop.inductions]
        self._dims: dict[Expr, Expr] = {Term(induction): Dim(dim) for dim, induction in enumerate(inductions)}
        self._ranges = [list(map(self._known, limits)) for loop in loops for limits in loop.loop_ranges(size_of)]

    def _known(self, expr: Expr) -> Expr:
        return expr.substitute(lambda leaf: self._spelled_out(leaf).substitute(self._guess))

    def _guess(self, leaf: Expr) -> Expr:
        if leaf in self._dims:
            return self._dims[leaf]
        if (longer := expanded(leaf)) is not leaf:
            return longer.substitute(self._guess)
        self.has_guessed = True
        return self._size if isinstance(leaf, Extent) else self._index

    def work(self, tile: Window, shape: Sequence[Expr]) -> float:
        """The sum, over all iterations, of the tile's share of the shape. It is a product over independent loops."""
        sizes = [self._known(span.size) for span in tile]
        total: float = math.prod(size.value for size in sizes if isinstance(size, Const))
        for group in self._groups([size.dims for size in sizes]):
            moving = [size for size in sizes if size.dims & group]
            if len(group) == 1 and not moving:
                total *= len(self._values(min(group), []))
            else:
                points = self._points(sorted(group), [0] * len(self._ranges), _MOST_POINTS)
                total *= sum(weight * math.prod(size.evaluate(point) for size in moving) for point, weight in points)
        if not total:
            return 0
        return total / max(math.prod(map(self._length, tile, shape)), 1)

    def _groups(self, ties: Sequence[frozenset[int]]) -> list[frozenset[int]]:
        """The loops, in sets such that no range and none of the `ties` spans two."""
        groups: list[frozenset[int]] = []
        ranged = (frozenset([dim]).union(*(limit.dims for limit in limits)) for dim, limits in enumerate(self._ranges))
        for tie in filter(None, (*ranged, *ties)):
            groups = [group for group in groups if not group & tie] + [tie.union(*(it for it in groups if it & tie))]
        return groups

    def _values(self, dim: int, point: Sequence[int]) -> range:
        lower, upper, step = (limit.evaluate(point) for limit in self._ranges[dim])
        return range(lower, upper, max(step, 1))

    def _points(self, dims: Sequence[int], point: list[int], budget: int) -> Iterator[tuple[list[int], float]]:
        """Iterations of these loops, the first and the last among them, each with the number that it stands for."""
        if not dims:
            yield point, 1
            return
        values = self._values(dims[0], point)
        count = min(len(values), max(budget // _FEWEST_SAMPLES ** (len(dims) - 1), _FEWEST_SAMPLES))
        for sample in range(count):
            point[dims[0]] = values[sample * (len(values) - 1) // max(count - 1, 1)]
            for inner, weight in self._points(dims[1:], point, budget // count):
                yield inner, weight * len(values) / count

    def _length(self, span: Span, extent: Expr) -> int:
        """The length of a dim. Guesses need not fit each other, so one far from where the spans reach is replaced."""
        if isinstance(extent, Const):
            return extent.value
        offset, size = self._known(span.offset), self._known(span.size)
        moving = offset.dims | size.dims
        dims = [dim for group in self._groups([moving]) if group & moving for dim in sorted(group)]
        points = self._points(dims, [0] * len(self._ranges), 0)
        spans = [(offset.evaluate(at), size.evaluate(at)) for at, _ in points] or [(0, 0)]
        reach, guess = max(map(sum, spans)) - min(spans)[0], self._known(extent)
        return guess.value if isinstance(guess, Const) and guess.value / 2 < reach <= guess.value else int(reach)
