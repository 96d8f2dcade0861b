"""Which elements a window covers in all the iterations of the loops around it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, Term, extents, size_of
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.analysis.work import trip_count
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.ir import ONE, ZERO, Binary, Const, Expr, Symbol, Value
from transform_dsl.ir.affine import calculate
from transform_dsl.transforms.fusion.repeats import repeated_work

_TRIP = Symbol(0)  # counts the iterations of the loop in question


class Coverage:
    """Answers which elements a window covers, for the length of one fusion.

    It remembers its answers, and the dynamic sizes that must be equal for the fused ops to be valid.
    """

    def __init__(self) -> None:
        self._parent: dict[Expr, Expr] = {}  # a union-find of equal sizes
        self._formulas: dict[Expr, Expr] = {}  # for a size, an equal one that is computed from others
        self._work: dict[Hashable, float | None] = {}
        self._counters: dict[Counted, list[_Counter]] = {}

    def _root(self, size: Expr) -> Expr:
        while size in self._parent:
            parent = self._parent[size]
            self._parent[size] = self._parent.get(parent, parent)
            size = parent
        return size

    def learn_equal(self, groups: Iterable[Sequence[Expr]]) -> None:
        for group in groups:
            first, *others = dict.fromkeys(map(self._root, group))
            self._parent.update(dict.fromkeys(others, first))
            if formula := next((size for size in group if isinstance(size, Binary | Const)), None):
                self._formulas.update((size, formula) for size in group if isinstance(size, Term | Extent))

    def _are_equal(self, left: Expr, right: Expr) -> bool:
        return self._root(left) == self._root(right) or bounds.equal(left, right)

    def sweep(self, window: Window, loops: Sequence[Counted]) -> tuple[Window, list[Expr]]:
        """The window over all iterations of nested loops, given outermost first.

        A loop that moves the window by exactly its size widens it. The trip counts of the other loops are returned too.
        """
        spans, repeats = list(window), []
        for loop in reversed(loops):
            if loop not in self._counters:
                ranges = zip(loop.inductions, loop.loop_ranges(size_of))
                self._counters[loop] = [_Counter(loop, induction, *limits) for induction, limits in ranges]
            for counter in reversed(self._counters[loop]):
                moved = [dim for dim, span in enumerate(spans) if counter.moves(span.offset, span.size)]
                widened = {dim: counter.widened(spans[dim]) for dim in moved if counter.is_single or len(moved) == 1}
                if not counter.is_single and (not widened or None in widened.values()):
                    repeats.append(counter.trips)
                spans = [widened.get(dim) or span for dim, span in enumerate(spans)]
        return Window(spans), repeats

    def partitions(self, window: Window, loops: Sequence[Counted], tensor: Value) -> bool:
        """Whether every element of the tensor lies in the window in exactly one iteration."""
        window, shape = _with_merged_dims(window, extents(tensor))
        swept, repeats = self.sweep(window, loops)
        return not repeats and all(map(self._is_whole, swept, shape))

    def _is_whole(self, span: Span, extent: Expr) -> bool:
        return bounds.equal(span.offset, 0) and self._are_equal(span.size, extent)

    def covered(self, window: Window, loops: Sequence[Counted], tensor: Value) -> Window | None:
        """The window of the tensor whose elements lie in `window` in exactly one iteration, if no others ever do."""
        if self.partitions(window, loops, tensor):
            return Window.whole(tensor)
        swept, repeats = self.sweep(window, loops)
        shape = extents(tensor)
        swept = Window(Span(ZERO, size) if self._is_whole(span, size) else span for span, size in zip(swept, shape))
        is_known = not repeats and is_invariant(swept, loops[0]) and all(bounds.at_most(0, n) for n in swept.sizes)
        return swept if is_known and swept.is_inside(shape) else None

    def work(self, window: Window, loops: Sequence[Counted], shape: Sequence[Expr]) -> float | None:
        """About how many times the windows cover that shape; None if that grows with a dynamic size."""
        if (key := (window, tuple(loops), tuple(shape))) not in self._work:
            swept, repeats = self.sweep(window, loops)
            is_once = not repeats and all(map(self._is_whole, swept, shape))
            self._work[key] = 1 if is_once else repeated_work(*key, lambda size: self._formulas.get(size, size))
        return self._work[key]


def _with_merged_dims(window: Window, shape: Sequence[Expr]) -> tuple[Window, list[Expr]]:
    """Merge dims that one index was divided into, as in `[i floordiv 4, i mod 4]`, so that it moves just one."""
    spans, sizes = list(window), list(shape)
    for dim in reversed(range(len(spans) - 1)):
        outer, inner = spans[dim : dim + 2]
        if outer.size == ONE and _is_divided(outer.offset) and _is_divided(inner.offset):
            offset = _without_mod(outer.offset) * sizes[dim + 1] + _without_mod(inner.offset)
            spans[dim : dim + 2], sizes[dim : dim + 2] = [Span(offset, inner.size)], [sizes[dim] * sizes[dim + 1]]
    return Window(spans), sizes


def _is_divided(expr: Expr) -> bool:
    return any(isinstance(atom, Binary) and atom.operator in ("floordiv", "mod") for atom in expr.linear().terms)


def _without_mod(expr: Expr) -> Expr:
    for atom, coefficient in expr.linear().terms.items():
        if isinstance(atom, Binary) and atom.operator == "mod":
            expr += (atom.left - atom.left // atom.right * atom.right - atom) * coefficient
    return expr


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
        self.is_single = bounds.known_value(self.trips) == 1
        self._widened: dict[Span, Span | None] = {}

    def moves(self, *exprs: Expr) -> bool:
        """Whether one of the expressions may change with this variable."""
        return any(
            not isinstance(leaf, Term | Extent)
            or leaf.value is self.induction
            or (leaf.value.is_defined_in(self.loop) and not bounds.induction_range(leaf))
            for expr in exprs
            for leaf in expr.leaves()
        )

    def _at(self, expr: Expr, trip: Expr) -> Expr:
        value = self.lower + self.step * trip
        return expr.substitute(lambda leaf: value if leaf == Term(self.induction) else leaf)

    def widened(self, span: Span) -> Span | None:
        """The union of the span over all iterations, if each starts where the one before ends."""
        if span not in self._widened:
            self._widened[span] = self._union(span) if self.loop.is_signed else None
        return self._widened[span]

    def _union(self, span: Span) -> Span | None:
        start = self._at(span.offset, ZERO)
        sizes = self._least_of(span.size)
        if self.is_single:
            limits: list[Expr] | None = [self._at(size, ZERO) for size in sizes]
        else:
            stride = self._at(span.offset, ONE) - start
            is_even = self._at(span.offset, _TRIP) == start + _TRIP * stride
            limits = self._limits(span.size, sizes, stride) if is_even and not self.moves(stride) else None
        if not limits or self.moves(start, *limits):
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
            case Binary("ceildiv" | "floordiv" as division, numerator, Const() as divisor):
                parts = [calculate(division, part, divisor) for part in self._least_of(numerator)]
            case _:
                parts = [atom]
        return [part * factor + constant for part in parts] if factor > 0 else [size]
