"""How much work IR does: trip counts and element counts. Ragged and dynamic sizes count at their upper bound."""

from __future__ import annotations

import math
from collections.abc import Iterable

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.symbolic import SizeLike, expression, extents, loop_extents, size_of
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Expr, Op, Value


def trip_count(lower: SizeLike, upper: SizeLike, step: SizeLike) -> Expr:
    """The number of iterations, if `upper` is not below `lower`; otherwise it is at most 0."""
    return (expression(upper) - expression(lower)).ceildiv(expression(step))


def trip_counts(loop: Counted) -> list[int | None]:
    counts = (upper_bound(trip_count(*limits)) for limits in loop.loop_ranges(size_of))
    return [None if count is None else max(count, 0) for count in counts]


def enclosing_loops(op: Op) -> list[Counted]:
    """Innermost first."""
    return [outer for outer in op.ancestors() if isinstance(outer, Counted)]


def product(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else math.prod(count for count in known if count is not None)


def largest_shape(value: Value) -> list[int | None]:
    return list(map(upper_bound, extents(value)))


def points(op: Op) -> int | None:
    """The iterations of a structured op, or the elements of another op's first result or destination."""
    if isinstance(op, Structured):
        return product(map(upper_bound, loop_extents(op)))
    return product(largest_shape(op.results[0] if op.results else op.operands[-1]))


def executions(op: Op) -> int | None:
    return product(count for loop in enclosing_loops(op) for count in trip_counts(loop))
