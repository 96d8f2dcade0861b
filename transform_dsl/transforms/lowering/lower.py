"""Lowering vector ops, and those that this makes, until none of the chosen kinds is left."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from transform_dsl.dialects import vector
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg.formulas import Parameter, converted
from transform_dsl.errors import BadInput, Refused
from transform_dsl.ir import Op, Value, VectorType
from transform_dsl.rewrite import Listener, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.lowering import moves, reductions
from transform_dsl.transforms.lowering.emitting import Emitter
from transform_dsl.transforms.vectorize.canonical import moved_splat

_MOST_LANES = 1 << 15  # of one op, whose lowering may take a few ops for each lane
_MOST_MULTIPLICATIONS = 1 << 18  # of one contraction
_INSERTS_SEARCHED = 64

_KINDS: dict[type[Op], str] = {
    vector.Contract: "contract",
    vector.OuterProduct: "outerproduct",
    vector.MultiReduction: "multi_reduction",
    vector.Transpose: "transpose",
    vector.Broadcast: "broadcast",
    vector.ShapeCast: "shape_cast",
    vector.CreateMask: "mask",
    vector.ConstantMask: "mask",
    vector.TransferRead: "transfer",
    vector.TransferWrite: "transfer",
}


class Strategies(NamedTuple):
    contraction: reductions.ContractAs = "auto"
    reduction: reductions.ReduceAs = "elementwise"
    transpose: moves.TransposeAs = "elements"


class _NewOps(Listener):
    def __init__(self) -> None:
        self.ops: list[Op] = []

    def inserted(self, op: Op) -> None:
        self.ops.append(op)


def lower_vectors(target: Op, kinds: Collection[str], strategies: Strategies, rw: Rewriter) -> Counter[str]:
    """Lower the ops of these kinds, in the target or the target itself, and count them by kind."""
    chosen = [op for op in target.walk() if _KINDS.get(type(op)) in kinds and not op.has_effects]
    for op in chosen:
        _check(op)
    made, scope = _NewOps(), target.enclosing(Func) or target
    with rw.listening(made):
        counts = Counter(_KINDS[type(op)] for op in chosen if _lower(op, strategies, rw))
        for op in made.ops:  # the list grows meanwhile
            if op.parent is not None and _KINDS.get(type(op)) in kinds:
                _lower(op, strategies, rw)
    apply_patterns(scope, _FORWARDING, rw, made.ops)
    return counts


def _check(op: Op) -> None:
    lanes, limit = max(math.prod(size or 1 for size in v.type.shape) for v in _vectors(op)), _MOST_LANES
    if isinstance(op, vector.Contract):
        if lanes <= limit:
            lanes, limit = math.prod(size or 1 for size in op.mask_shape), _MOST_MULTIPLICATIONS
        try:
            converted(Parameter(0, op.lhs.type.element), op.acc.type.element)
        except BadInput:
            cause = f"{op.name} cannot be lowered: no one op casts {op.lhs.type.element} to {op.acc.type.element}"
            raise Refused(cause, op, "cast its factors first") from None
    if lanes > limit:
        raise Refused(f"{op.name} works on {lanes:,} lanes, and at most {limit:,} are lowered", op, "tile it first")


def _vectors(op: Op) -> list[Value]:
    return [value for value in op.operands + op.results if isinstance(value.type, VectorType)]


def _lower(op: Op, strategies: Strategies, rw: Rewriter) -> bool:
    wrapper = op.parent_op if isinstance(op.parent_op, vector.Mask) else None
    if wrapper and wrapper.passthru:
        return False
    root, mask = (wrapper, wrapper.mask) if wrapper else (op, None)
    lowered = _lowered(op, mask, Emitter(rw.before(root)), strategies)
    if lowered is not None:
        rw.replace(root, [lowered])
    return lowered is not None


def _lowered(op: Op, mask: Value | None, on: Emitter, strategies: Strategies) -> Value | None:
    match op:
        case vector.Contract():
            return reductions.lower_contraction(op, mask, on, strategies.contraction)
        case vector.OuterProduct():
            return reductions.lower_outer_product(op, mask, on)
        case vector.MultiReduction():
            return reductions.lower_multi_reduction(op, mask, on, strategies.reduction)
        case vector.Transpose():
            return moves.lower_transpose(op, on, strategies.transpose)
        case vector.Broadcast():
            return moves.lower_broadcast(op, on)
        case vector.ShapeCast():
            return moves.lower_shape_cast(op, on)
        case vector.CreateMask() | vector.ConstantMask():
            return moves.lower_mask(op, on)
    assert isinstance(op, vector.TransferRead | vector.TransferWrite)
    return moves.lower_transfer(op, mask, on)


def _extract_of_insert(op: vector.Extract, rw: Rewriter) -> Outcome:
    """Take a part from the value that was inserted there, so that rows pass from one lowered op to the next."""
    source, position = op.source, list(op.position)
    for _ in range(_INSERTS_SEARCHED):
        insert = source.owner
        if not isinstance(insert, vector.Insert) or not all(map(_is_index, [*position, *insert.position])):
            return None
        if position[: len(insert.position)] == list(insert.position):
            rest = position[len(insert.position) :]
            return insert.value if insert.value.type == op.result.type else rw.emit(vector.Extract(insert.value, rest))
        if position == list(insert.position[: len(position)]):
            return None
        source = insert.dest
    return None


def _is_index(entry: int | Value) -> bool:
    return isinstance(entry, int) and entry >= 0


_FORWARDING = Patterns(moved_splat, _extract_of_insert)
