"""Which elements a window covers in all the iterations of the loops around it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, Term, size_of
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.ir import ONE, ZERO, Binary, Const, Expr, Symbol, Value

_TRIP = Symbol(0)  # counts the iterations of the loop in question


class EqualSizes:
    """Dynamic sizes that are known to be equal because some op needs them to be."""

    def __init__(self) -> None:
        self._parent: dict[Expr, Expr] = {}

    def _root(self, size: Expr) -> Expr:
        while size in self._parent:
            parent = self._parent[size]
            self._parent[size] = self._parent.get(parent, parent)
            size = parent
        return size

    def learn(self, groups: Iterable[Sequence[Expr]]) -> None:
        for group in groups:
            first, *others = dict.fromkeys(map(self._root, group))
            self._parent.update(dict.fromkeys(others, first))

    def holds(self, left: Expr, right: Expr) -> bool:
        return self._root(left) == self._root(right) or bounds.equal(left, right)


class Sweep(NamedTuple):
    """A window over all the iterations of some loops.

    A loop that moves it by exactly its size widens it. `repeats` has the trip counts of the other loops.
    """

    window: Window
    repeats: list[Expr]

    def partitions(self, extents: Sequence[Expr], facts: EqualSizes) -> bool:
        """Whether every element of a tensor of that shape lies in the window in exactly one iteration."""
        return not self.repeats and all(
            bounds.equal(offset, 0) and facts.holds(size, extent)
            for (offset, size, _), extent in zip(self.window, extents)
        )

    def work(self, extents: Sequence[Expr], facts: EqualSizes) -> float | None:
        """About how many times the windows cover a tensor of that shape; None if a size is unbounded."""
        total = 1.0
        for size, extent in zip(self.window.sizes, extents):
            if not facts.holds(size, extent):
                part, entire = bounds.upper_bound(size), bounds.upper_bound(extent)
                if part is not None and entire:
                    total *= part / entire
                elif self.repeats:
                    return None
        for trips in map(bounds.upper_bound, self.repeats):
            if trips is None:
                return None
            total *= trips
        return total


def sweep(window: Window, loops: Sequence[Counted]) -> Sweep:
    """The window over all iterations of nested loops, given outermost first."""
    spans, repeats = list(window), []
    for loop in reversed(loops):
        for induction, limits in reversed(list(zip(loop.inductions, loop.loop_ranges(size_of)))):
            counter = _Counter(loop, induction, *limits)
            moved = [dim for dim, span in enumerate(spans) if any(map(counter.moves, span))]
            is_single = bounds.known_value(counter.trips) == 1
            widened = {dim: counter.widened(spans[dim], is_single) for dim in moved if is_single or len(moved) == 1}
            if not is_single and (not widened or None in widened.values()):
                repeats.append(counter.trips)
            spans = [widened.get(dim) or span for dim, span in enumerate(spans)]
    return Sweep(Window(spans), repeats)


def is_invariant(window: Window, loop: Counted) -> bool:
    leaves = (leaf for span in window for part in span for leaf in part.leaves())
    return all(isinstance(leaf, Term | Extent) and not leaf.value.is_defined_in(loop) for leaf in leaves)


def count_moving(window: Window, loops: Sequence[Counted]) -> int:
    """How many of the nested loops are left without the inner ones in which the window is invariant."""
    count = len(loops)
    for depth in reversed(range(len(loops))):
        if not is_invariant(window, loops[depth]):
            break
        if any(bounds.known_value(trip_count(*limits)) != 1 for limits in loops[depth].loop_ranges(size_of)):
            count = depth
    return count


class _Counter:
    """One induction variable of a loop."""

    def __init__(self, loop: Counted, induction: Value, lower: Expr, upper: Expr, step: Expr) -> None:
        self.loop, self.induction = loop, induction
        self.lower, self.length, self.step = lower, upper - lower, step
        self.trips = trip_count(lower, upper, step)

    def moves(self, expr: Expr) -> bool:
        """Whether the expression may change with this variable."""
        return any(
            not isinstance(leaf, Term | Extent)
            or leaf.value is self.induction
            or (leaf.value.is_defined_in(self.loop) and not bounds.induction_range(leaf))
            for leaf in expr.leaves()
        )

    def _at(self, expr: Expr, trip: Expr) -> Expr:
        value = self.lower + self.step * trip
        return expr.substitute(lambda leaf: value if leaf == Term(self.induction) else leaf)

    def widened(self, span: Span, is_single: bool) -> Span | None:
        """The union of the span over all iterations, if each starts where the one before ends."""
        if not self.loop.is_signed:
            return None
        start = self._at(span.offset, ZERO)
        sizes = self._least_of(span.size)
        if is_single:
            limits: list[Expr] | None = [self._at(size, ZERO) for size in sizes]
        else:
            stride = self._at(span.offset, ONE) - start
            is_even = self._at(span.offset, _TRIP) == start + _TRIP * stride
            limits = self._limits(span.size, sizes, stride) if is_even and not self.moves(stride) else None
        if not limits or any(map(self.moves, [start, *limits])):
            return None
        needed = bounds.deciding("min", limits)
        return Span(start, needed[0]) if len(needed) == 1 else None

    def _limits(self, size: Expr, sizes: Sequence[Expr], stride: Expr) -> list[Expr] | None:
        """Lengths whose minimum is the union's length. `size` must be the stride, clamped only to fixed ends."""
        by_trip = [self._at(candidate, _TRIP) for candidate in sizes]
        if stride not in by_trip and not bounds.at_most(size, stride):
            return None
        ends = [candidate + _TRIP * stride for candidate in by_trip if candidate != stride]
        if any(end.ceildiv(stride) == self.trips for end in ends):
            return ends
        is_exact = isinstance(stride, Const) and stride == self.step and bounds.is_multiple(self.length, stride.value)
        return [*ends, self.length if is_exact else self.trips * stride]

    def _least_of(self, size: Expr) -> list[Expr]:
        """Expressions whose minimum is the size, wherever that is not negative."""
        terms, constant = size.linear()
        if len(terms) != 1 or not self.moves(size):
            return [size]
        ((atom, factor),) = terms.items()
        match atom:
            case Binary("min", left, right):
                parts = self._least_of(left) + self._least_of(right)
            case Binary("max", Const(0), positive) if size == atom:
                parts = self._least_of(positive)
            case Binary("ceildiv", numerator, Const() as divisor):
                parts = [part.ceildiv(divisor) for part in self._least_of(numerator)]
            case _:
                parts = [atom]
        return [part * factor + constant for part in parts] if factor > 0 else [size]
