"""Whether two pieces of IR are the same, up to value names and locations."""

from __future__ import annotations

from transform_dsl.ir import Op, Value


def is_same_ir(first: Op, second: Op) -> bool:
    return _same(first, second, {})


def _same(first: Op, second: Op, twins: dict[Value, Value]) -> bool:
    if (
        (first.name, first.props, first.attrs) != (second.name, second.props, second.attrs)
        or [twins.get(value, value) for value in first.operands] != second.operands
        or list(first.segments) != list(second.segments)
        or len(first.regions) != len(second.regions)
        or not _pair(first.results, second.results, twins)
    ):
        return False
    for left, right in zip(first.regions, second.regions):
        left_ops, right_ops = list(left), list(right)
        if len(left_ops) != len(right_ops) or not _pair(left.arguments, right.arguments, twins):
            return False
        if not all(_same(a, b, twins) for a, b in zip(left_ops, right_ops)):
            return False
    return True


def _pair(first: list[Value], second: list[Value], twins: dict[Value, Value]) -> bool:
    twins.update(zip(first, second))
    return [value.type for value in first] == [value.type for value in second]
