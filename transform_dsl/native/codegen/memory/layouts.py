"""Where the elements of a memref lie: its strides, and how far they reach."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.ir import ONE, ZERO, Const, Expr, MemRefType, Strided


def stated_layout(type: MemRefType) -> Strided | None:
    """None if its elements are row-major from offset 0. A map that has no strides counts as that."""
    return type.strided if type.layout else None


def has_dynamic_strides(type: object) -> bool:
    layout = stated_layout(type) if isinstance(type, MemRefType) else None
    return layout is not None and None in layout.strides


def reach(sizes: Sequence[Expr], strides: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The least and the greatest distance of an element from the first one. A dim of size 0 counts as one of size 1."""
    steps = [bounds.maximum(size - 1, ZERO) * stride for size, stride in zip(sizes, strides)]
    low = sum((bounds.minimum(step, ZERO) for step in steps), ZERO)
    return low, sum(steps, ZERO) - low


def chosen_strides(layout: Strided, sizes: Sequence[Expr]) -> list[Expr]:
    """The static strides, and for the dynamic ones the least that keep the elements apart, from the last dim on."""
    strides: list[Expr] = [Const(stride or 0) for stride in layout.strides]
    low, high = reach(sizes, strides)
    step = high - low + ONE
    for dim in reversed(range(len(sizes))):
        if layout.strides[dim] is None:
            strides[dim], step = step, step * sizes[dim]
    return strides
