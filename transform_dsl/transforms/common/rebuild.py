"""Emitting a new version of an op, on other operands or in other loops."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.symbolic import SizeLike
from transform_dsl.dialects.linalg import IteratorKind, Structured
from transform_dsl.dialects.tensor import Pad
from transform_dsl.ir import AffineMap, Expr, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.bodies import remap_indices
from transform_dsl.transforms.common.tensors import emit_pad, emit_padding_value


def emit_rebuilt(
    rw: Rewriter,
    op: Structured,
    operands: Sequence[Value],
    maps: Sequence[AffineMap] = (),
    origins: Sequence[int | None] | None = None,
    indices: Sequence[Expr] = (),
    keeps_name: bool = False,
    iterators: Sequence[IteratorKind] = (),
) -> Structured:
    """The op's body on other operands, as a linalg.generic unless it `keeps_name`. The caller replaces the op.

    `origins` gives each new loop's old loop or None, and `indices` each old `linalg.index` in terms of the new loops.
    """
    origins = range(op.loop_count) if origins is None else origins
    new = (op.copy_with if keeps_name else op.as_generic)(
        inputs=operands[: op.input_count],
        outputs=operands[op.input_count :],
        maps=maps or op.maps,
        iterators=iterators or ["parallel" if loop is None else op.iterators[loop] for loop in origins],
    )
    rw.map_loops(op, rw.add(new), origins)
    if indices:
        remap_indices(new, indices, rw)
    return new


def emit_pad_like(rw: Rewriter, pad: Pad, source: Value, low: Sequence[SizeLike], high: Sequence[SizeLike]) -> Pad:
    """A pad with the value, flags and handles of a uniform pad."""
    value = emit_padding_value(rw, pad)
    assert value is not None
    new = emit_pad(rw, source, low, high, value)
    rw.update(new, nofold=pad.nofold)
    rw.follow(pad, new)
    return new
