"""Fetching the constants that a loop's next iteration reads, a little in each step of the present one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from transform_dsl.analysis.symbolic import Term, expression, linearized, size_of
from transform_dsl.analysis.work import enclosing_loops, product, trip_counts
from transform_dsl.dialects import bufferization, memref, vector
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.ir import I32, ZERO, Attribute, Block, Const, Expr, MemRefType, Op, Scalar, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value

_LINE_BYTES = 64
_MOST_LINES = 2  # for each read; a loop that needs more is bound by memory, with or without prefetches
_HINTS: dict[str, Attribute] = {"isWrite": False, "localityHint": Scalar.of(2, I32), "isDataCache": True}


class _Stream(NamedTuple):
    read: vector.TransferRead
    position: Expr  # of the first element to fetch in a step, in row-major order
    lines: int


def prefetch(scope: Op, least_bytes: int, rw: Rewriter) -> int:
    """In the scope's outermost loops, or in the scope if it is a loop. Gives how many streams are fetched."""
    count = 0
    for loop in list(_outermost_loops(scope)):
        if not loop.find(memref.Prefetch):
            buffers: dict[Value, Value] = {}
            for read, position, lines in list(_streams(loop, least_bytes)):
                if read.source not in buffers:
                    buffers[read.source] = _flat_buffer(read.source, rw.before(loop))
                at, line = rw.before(read), _LINE_BYTES // read.type.element.byte_size
                for number in range(lines):
                    hint = memref.Prefetch(buffers[read.source], [emit_value(at, position + number * line)])
                    hint.attrs = _HINTS
                    at.add(hint)
                count += 1
    return count


def _outermost_loops(op: Op) -> Iterator[Counted]:
    if isinstance(op, Counted):
        yield op
    else:
        yield from (loop for block in op.regions for inner in block for loop in _outermost_loops(inner))


def _flat_buffer(constant: Value, rw: Rewriter) -> Value:
    shape, element = constant.type.static_shape, constant.type.element
    whole = rw.emit(bufferization.ToBuffer(constant, MemRefType(shape, element), read_only=True))
    return rw.emit(memref.CollapseShape(whole, (tuple(range(len(shape))),), MemRefType((math.prod(shape),), element)))


def _streams(loop: Counted, least_bytes: int) -> Iterator[_Stream]:
    """One for each constant, in the innermost block that reads it most often."""
    reads: dict[tuple[Value, Block | None], list[vector.TransferRead]] = defaultdict(list)
    for read in loop.find(vector.TransferRead):
        if isinstance(read.source.owner, Constant) and read.source.dominates(loop):
            reads[read.source, read.parent].append(read)
    best: dict[Value, _Stream] = {}
    for (constant, _), alike in reads.items():
        if stream := _stream(loop, alike[0], len(alike), least_bytes):
            best[constant] = min(best.get(constant, stream), stream, key=lambda each: each.lines)
    return iter(best.values())


def _stream(loop: Counted, read: vector.TransferRead, copies: int, least_bytes: int) -> _Stream | None:
    """The next iteration's share is taken to follow this one's, and to be as long as the distance between the two."""
    around = enclosing_loops(read)
    inner = around[: around.index(loop)][::-1]
    terms, start = linearized(list(map(expression, read.indices)), read.source.type.static_shape).linear()
    own, (_, _, stride) = Term(loop.inductions[-1]), loop.loop_ranges(size_of)[-1]
    steps = product(count for each in inner for count in trip_counts(each))
    if not (inner and steps and isinstance(stride, Const)) or not all(isinstance(term, Term) for term in terms):
        return None
    share, size = terms.get(own, 0) * stride.value, read.type.element.byte_size
    pace = -(-share // steps)
    if share * size < least_bytes or pace * size > copies * _MOST_LINES * _LINE_BYTES:
        return None
    if steps * copies * math.prod(read.type.static_shape) <= share:
        return None  # it is read once and in order, which the processor foresees
    step = ZERO
    for each in inner:
        for induction, (lower, _, by), count in zip(each.inductions, each.loop_ranges(size_of), trip_counts(each)):
            step = step * (count or 1) + (expression(induction) - lower) // by
    outer = [term * factor for term, factor in terms.items() if isinstance(term, Term) and _is_fixed(term.value, loop)]
    return _Stream(read, sum(outer, step * pace + (start + share)), -(-pace * size // _LINE_BYTES))


def _is_fixed(value: Value, loop: Counted) -> bool:
    """Whether it stays the same through one iteration of the loop."""
    return value.block is loop.body or value.dominates(loop)
