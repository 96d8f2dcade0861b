"""Windows: the elements of a tensor that a slice picks, or the iterations of a loop nest that a tile holds.

As in `bounds`, False means "not proved".
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transform_dsl.analysis.bounds import at_most, equal, is_multiple, maximum, minimum
from transform_dsl.analysis.symbolic import SizeLike, expression, extents
from transform_dsl.dialects.tensor import SliceWrite
from transform_dsl.dialects.twins import Slice
from transform_dsl.ir import ONE, ZERO, Const, Expr, Value


class Span(NamedTuple):
    """The indices `offset + i * stride` along one dim, for each i below `size`."""

    offset: Expr
    size: Expr
    stride: Expr = ONE

    @property
    def end(self) -> Expr:
        """One past the last index, if the span ascends."""
        return self.offset + (self.size if self.stride is ONE else (self.size - 1) * self.stride + 1)

    @property
    def ascends(self) -> bool:
        return at_most(ONE, self.stride)

    @property
    def may_be_empty(self) -> bool:
        return not at_most(ONE, self.size)

    def is_all_of(self, extent: Expr) -> bool:
        """Whether it is written as the whole of a dim of that extent. This tries no proof."""
        return self == (ZERO, extent, ONE)

    def clamped(self, extent: Expr) -> Span:
        """The part of a span of stride 1 that lies before `extent`."""
        return Span(self.offset, maximum(ZERO, minimum(self.size, extent - self.offset)))

    def covers(self, other: Span) -> bool:
        if self == other:
            return True
        if (stride := self.stride) is not ONE:
            steps = other.offset - self.offset, other.stride
            if not (isinstance(stride, Const) and self.ascends and all(is_multiple(s, stride.value) for s in steps)):
                return False
        return other.ascends and at_most(self.offset, other.offset) and at_most(other.end, self.end)

    def is_disjoint(self, other: Span) -> bool:
        return self.ascends and other.ascends and (at_most(self.end, other.offset) or at_most(other.end, self.offset))


class Window(tuple[Span, ...]):
    """A span for each dim. Sizes are in normal form, so `==` finds most equal windows; `equals` tries harder."""

    __slots__ = ()

    @staticmethod
    def of(op: Slice | SliceWrite) -> Window:
        """What the op reads of its source, or writes of its destination."""
        return Window(map(Span, map(expression, op.offsets), map(expression, op.sizes), map(expression, op.strides)))

    @staticmethod
    def at(offsets: Iterable[SizeLike], sizes: Iterable[SizeLike], strides: Iterable[SizeLike] = ()) -> Window:
        parts = (offsets, sizes, strides) if strides else (offsets, sizes)
        return Window(map(Span, *[map(expression, part) for part in parts]))

    @staticmethod
    def spanning(sizes: Iterable[Expr]) -> Window:
        """All of a tensor of that shape."""
        return Window([Span(ZERO, size) for size in sizes])

    @staticmethod
    def whole(value: Value) -> Window:
        return Window.spanning(extents(value))

    @property
    def offsets(self) -> list[Expr]:
        return [span.offset for span in self]

    @property
    def sizes(self) -> list[Expr]:
        return [span.size for span in self]

    @property
    def strides(self) -> list[Expr]:
        return [span.stride for span in self]

    @property
    def is_strided(self) -> bool:
        return self.strides != [ONE] * len(self)

    def with_span(self, dim: int, span: Span) -> Window:
        return Window((*self[:dim], span, *self[dim + 1 :]))

    def compose(self, inner: Window, kept: Sequence[int] | None = None) -> Window:
        """`inner`, a window of this one, as a window of what this one is cut from.

        For a rank-reducing slice, `kept` lists the dims of this window that `inner` has.
        """
        spans = list(self)
        for dim, (offset, size, stride) in zip(range(len(self)) if kept is None else kept, inner):
            start, _, step = self[dim]
            if step is not ONE:
                offset, stride = offset * step, stride * step
            spans[dim] = Span(start if offset is ZERO else start + offset, size, stride)
        return Window(spans)

    def equals(self, other: Window) -> bool:
        return self == other or (len(self) == len(other) and all(all(map(equal, *pair)) for pair in zip(self, other)))

    def covers(self, other: Window) -> bool:
        """Whether every element of `other` is one of its own."""
        return all(map(Span.covers, self, other))

    def is_disjoint(self, other: Window) -> bool:
        return any(map(Span.is_disjoint, self, other))

    def is_inside(self, shape: Iterable[SizeLike]) -> bool:
        """Whether all its elements are in bounds for a tensor of that shape."""
        return Window.spanning(map(expression, shape)).covers(self)
