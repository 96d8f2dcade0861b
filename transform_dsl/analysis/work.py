"""How much work IR does: trip counts, arithmetic and bytes. Ragged and dynamic sizes count at their upper bound."""

from __future__ import annotations

import math
from collections.abc import Iterable

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.symbolic import SizeLike, expression, extent
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import For, Forall, Loop
from transform_dsl.ir import Op, Value


def trip_counts(loop: Loop) -> list[int | None]:
    spans = (expression(upper) - expression(lower) for lower, upper, _ in loop.ranges)
    counts = (upper_bound(span.ceildiv(expression(step))) for span, (_, _, step) in zip(spans, loop.ranges))
    return [None if count is None else max(count, 0) for count in counts]


def enclosing_loops(op: Op) -> list[Loop]:
    """Innermost first."""
    return [outer for outer in op.ancestors() if isinstance(outer, For | Forall)]


def product(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else math.prod(count for count in known if count is not None)


def largest_shape(value: Value) -> list[int | None]:
    return [upper_bound(extent(value, dim)) for dim in range(value.type.rank)]


def loop_sizes(op: Structured) -> list[SizeLike]:
    return [
        extent(*sources[0]) if static is None else static for static, sources in zip(op.loop_shape, op.loop_sources())
    ]


def points(op: Op) -> int | None:
    """The iterations of a structured op, or the elements of another op's first result."""
    return product(map(upper_bound, loop_sizes(op)) if isinstance(op, Structured) else largest_shape(op.results[0]))


def executions(op: Op) -> int | None:
    return product(count for loop in enclosing_loops(op) for count in trip_counts(loop))
