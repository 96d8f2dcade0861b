"""Following a value that a loop carries, from the start of an iteration to its end."""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.analysis.combiners import match_update
from transform_dsl.analysis.symbolic import values_in
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.scf import For
from transform_dsl.ir import Const, Expr, Op, TensorType, Use, Value
from transform_dsl.transforms.vectorize.access import Read, Write, access_of

_SLICES = tensor.ExtractSlice | tensor.InsertSlice
_READS = Read | tensor.ExtractSlice
_UPDATES = For | Write | tensor.InsertSlice


class Version(NamedTuple):
    """One state of a carried value, the ops that read windows of it, and the op that makes the next state."""

    value: Value
    reads: list[Op]
    update: Op | None  # a write, an inner loop or an associative op; None for the state that is yielded


def _next_version(use: Use) -> Value | None:
    value, user = use.value, use.user
    if isinstance(user, _UPDATES):
        return use.result
    is_reduced = isinstance(user, Arith) and not isinstance(value.type, TensorType) and match_update(value, user.result)
    return user.result if is_reduced else None


def versions(loop: For, position: int) -> list[Version] | None:
    """The states of a carried value in order, if each has one update and is otherwise read only through windows."""
    found: list[Version] = []
    value = loop.carried[position]
    while True:
        reads: list[Op] = []
        others: list[Use] = []
        for use in value.each_use():
            if isinstance(use.user, _READS) and use.user.source is value:
                reads.append(use.user)
            elif not isinstance(use.user, tensor.DimOf):
                others.append(use)
        if len(others) != 1 or others[0].user.parent is not loop.body:
            return None
        if others[0] == (loop.body.terminator, position):
            return [*found, Version(value, reads, None)]
        if (following := _next_version(others[0])) is None:
            return None
        found.append(Version(value, reads, others[0].user))
        value = following


def window_of(op: Op) -> Window | None:
    """The elements that a read or a write touches, if they are known."""
    if isinstance(op, _SLICES):
        window = Window.of(op)
        return window if all(span.ascends for span in window) else None
    return access.window if (access := access_of(op)) else None


def is_invariant(size: Expr, loop: Op) -> bool:
    return isinstance(size, Const) or not any(value.is_defined_in(loop) for value in values_in(size))
