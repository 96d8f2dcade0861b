"""What a moving window covers over the iterations of its loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, Term, expression, results_of
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.scf import For, Loop
from transform_dsl.ir import Binary, Const, Expr, Symbol, Value
from transform_dsl.transforms.common.sizes import needed_for_extreme
from transform_dsl.transforms.tiling.windows import ZERO, Span, Window, span

_TRIP = Symbol(0)  # counts the iterations of the loop in question
_TRACE_DEPTH = 6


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
    """Loops that move a window by exactly its size widen it; `repeats` has the trip counts of all the others."""

    window: Window
    repeats: list[Expr]

    def partitions(self, extents: Sequence[Expr], facts: EqualSizes) -> bool:
        """Whether every element of a tensor of that shape lies in the window in exactly one iteration."""
        return not self.repeats and all(
            bounds.equal(offset, 0) and facts.holds(size, extent)
            for (offset, size), extent in zip(self.window, extents)
        )

    def work(self, extents: Sequence[Expr], facts: EqualSizes) -> float | None:
        """About how many times over the windows cover that shape, if the sizes tell."""
        total = 1.0
        for (_, size), extent in zip(self.window, extents):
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


def sweep(window: Window, loops: Sequence[Loop]) -> Sweep:
    """The window over all iterations of nested loops, given outermost first."""
    spans, repeats = list(window), []
    for loop in reversed(loops):
        for induction, limits in reversed(list(zip(loop.inductions, loop.ranges))):
            counter = _Counter(loop, induction, *map(expression, limits))
            moved = [dim for dim, stretch in enumerate(spans) if any(map(counter.moves, stretch))]
            is_single = bounds.known_value(counter.trips) == 1
            widened = {dim: counter.widened(spans[dim], is_single) for dim in moved if is_single or len(moved) == 1}
            if not is_single and (not widened or None in widened.values()):
                repeats.append(counter.trips)
            spans = [widened.get(dim) or stretch for dim, stretch in enumerate(spans)]
    return Sweep(tuple(spans), repeats)


def is_available_before(window: Window, loop: Loop) -> bool:
    leaves = (leaf for stretch in window for part in stretch for leaf in part.leaves())
    return all(isinstance(leaf, Term | Extent) and not leaf.value.is_defined_in(loop) for leaf in leaves)


def count_moving(window: Window, loops: Sequence[Loop]) -> int:
    """How many of the nested loops remain without the inner ones that only repeat the window."""
    count = len(loops)
    for depth in reversed(range(len(loops))):
        if not is_available_before(window, loops[depth]):
            break
        if any(bounds.known_value(trip_count(*limits)) != 1 for limits in loops[depth].ranges):
            count = depth
    return count


class _Counter:
    """One induction variable of a loop."""

    def __init__(self, loop: Loop, induction: Value, lower: Expr, upper: Expr, step: Expr) -> None:
        self.loop, self.induction = loop, induction
        self.lower, self.length, self.step = lower, (upper - lower).simplified(), step
        self.trips = trip_count(lower, upper, step)

    def moves(self, expr: Expr, depth: int = _TRACE_DEPTH) -> bool:
        """Whether the expression may change with this variable."""
        for leaf in expr.leaves():
            if not isinstance(leaf, Term | Extent) or leaf.value is self.induction:
                return True
            if not leaf.value.is_defined_in(self.loop) or bounds.induction_range(leaf):
                continue
            op = leaf.value.owner
            if not (depth and isinstance(op, Affine)) or any(self.moves(r, depth - 1) for r in results_of(op)):
                return True
        return False

    def _at(self, expr: Expr, trip: Expr) -> Expr:
        value = self.lower + self.step * trip
        return expr.substitute(lambda leaf: value if leaf == Term(self.induction) else leaf).simplified()

    def widened(self, stretch: Span, is_single: bool) -> Span | None:
        """The union of the span over all iterations, if each starts where the one before ends."""
        if isinstance(self.loop, For) and self.loop.unsigned:
            return None
        start = self._at(stretch.offset, ZERO)
        sizes = self._least_of(stretch.size, _TRACE_DEPTH)
        if is_single:
            limits: list[Expr] | None = [self._at(size, ZERO) for size in sizes]
        else:
            stride = (self._at(stretch.offset, Const(1)) - start).simplified()
            is_even = self._at(stretch.offset, _TRIP) == (start + _TRIP * stride).simplified()
            limits = self._limits(stretch.size, sizes, stride) if is_even and not self.moves(stride) else None
        if not limits or any(map(self.moves, [start, *limits])):
            return None
        needed = needed_for_extreme("affine.min", limits)
        return span(start, needed[0]) if len(needed) == 1 else None

    def _limits(self, size: Expr, sizes: Sequence[Expr], stride: Expr) -> list[Expr] | None:
        """Lengths whose least is that of the union, if `size` is the stride, cut short only by fixed ends."""
        by_trip = [self._at(candidate, _TRIP) for candidate in sizes]
        if stride not in by_trip and not bounds.at_most(size, stride):
            return None
        ends = [(candidate + _TRIP * stride).simplified() for candidate in by_trip if candidate != stride]
        if any(end.ceildiv(stride).simplified() == self.trips for end in ends):
            return ends
        is_exact = isinstance(stride, Const) and stride == self.step and bounds.is_multiple(self.length, stride.value)
        return [*ends, self.length if is_exact else (self.trips * stride).simplified()]

    def _least_of(self, size: Expr, depth: int) -> list[Expr]:
        """Expressions whose least is the size, where that is not negative."""
        terms, constant = size.linear()
        if len(terms) != 1 or not depth or not self.moves(size):
            return [size]
        ((atom, factor),) = terms.items()
        parts = [atom]
        if isinstance(atom, Term) and isinstance(op := atom.value.owner, Affine):
            results = results_of(op)
            if op.name == "affine.max":
                results = [result for result in results if result != ZERO] if size == atom else []
            if op.name == "affine.min" or len(results) == 1:
                parts = [part for result in results for part in self._least_of(result, depth - 1)]
        elif isinstance(atom, Binary) and atom.operator == "ceildiv" and isinstance(atom.right, Const):
            parts = [part.ceildiv(atom.right) for part in self._least_of(atom.left, depth - 1)]
        return [part * factor + constant for part in parts] if factor > 0 else [size]
