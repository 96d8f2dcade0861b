"""Packing, unpacking and transposing constants ahead of time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from transform_dsl.dialects.arith import Constant, uniform_constant
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.dialects.misc import Poison
from transform_dsl.ir import Dense, Op, Scalar, Value, inverse_permutation
from transform_dsl.rewrite import Outcome, Rewriter
from transform_dsl.transforms.layout.layouts import Layout, padded_dims, permuted, transposition

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MOST_PADDING = 1 << 22  # elements by which a constant may grow, beyond doubling


def _source_bits(op: Op, operand: Value) -> NDArray[np.generic] | None:
    """The elements of a constant operand as raw bytes, if the result can be a constant too."""
    source = operand.owner
    if not isinstance(source, Constant) or not isinstance(dense := source.value, Dense):
        return None
    shape, width = dense.type.static_shape, dense.type.element.byte_size
    # A splat stays small, and a resource whose data is not in the file has no elements to move.
    if not op.result.type.is_static or len(dense.data) != math.prod(shape) * width:
        return None
    import numpy as np

    return np.frombuffer(dense.data, f"V{width}").reshape(shape)


def _constant(op: Op, bits: NDArray[np.generic], rw: Rewriter) -> Outcome:
    return rw.emit(Constant(Dense(op.result.type, bits.tobytes())))


def transpose_of_constant(op: Structured, rw: Rewriter) -> Outcome:
    if (permutation := transposition(op)) is None or (bits := _source_bits(op, op.inputs[0])) is None:
        return None
    return _constant(op, bits.transpose(permutation), rw)


def pack_of_constant(op: Pack, rw: Rewriter) -> Outcome:
    if (bits := _source_bits(op, op.source)) is None:
        return None
    padding: Scalar | None = Scalar(op.source.type.element, 0)
    if op.padding and padded_dims(op) and not isinstance(op.padding.owner, Poison):
        padding = uniform_constant(op.padding)
    if padding is None or math.prod(op.dest.type.static_shape) > 2 * bits.size + _MOST_PADDING:
        return None
    import numpy as np

    layout, packed = Layout.of(op), op.dest.type.static_shape
    padded = np.full(layout.whole_tiles(packed), np.void(Dense.splat_of(padding, op.dest.type).data))
    padded[tuple(map(slice, bits.shape))] = bits
    axes = layout.split_axes
    return _constant(op, padded.reshape(permuted(packed, axes)).transpose(inverse_permutation(axes)), rw)


def unpack_of_constant(op: Unpack, rw: Rewriter) -> Outcome:
    if (bits := _source_bits(op, op.source)) is None:
        return None
    import numpy as np

    layout = Layout.of(op)
    padded = bits.transpose(layout.split_axes).reshape(layout.whole_tiles(bits.shape))
    return _constant(op, np.asarray(padded[tuple(map(slice, op.dest.type.static_shape))]), rw)
