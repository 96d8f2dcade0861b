"""Moving reshapes through structured ops and pads, towards where they cancel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extent, extents, values_in
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.linalg import GENERIC, Structured
from transform_dsl.dialects.tensor import Cast, CollapseShape, ExpandShape, Pad
from transform_dsl.ir import ZERO, AffineMap, Expr, Op, Role, Size, Value
from transform_dsl.rewrite import EDITED, Declined, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.shapes import STATIC_SHAPES
from transform_dsl.transforms.cleanup.uniform import view_of_empty, view_of_fill, view_of_splat
from transform_dsl.transforms.common.rebuild import emit_pad_like
from transform_dsl.transforms.common.reshapes import Reshape, emit_collapse, emit_expand
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.fusion.reshape_loops import merge_loops, split_loops, why_not_mergeable, why_not_plain
from transform_dsl.transforms.layout.canonical import static_sizes

# A unit dim can be split off for ever, and a dynamic size may be 1: only limits make sure that expansion ends.
_MAX_UNIT_SPLITS = 2
_MAX_LOOPS = 16

_TIDYING = Patterns(STATIC_SHAPES, static_sizes, view_of_empty, view_of_splat, view_of_fill)


class ReshapeFusion:
    """Gives ops the higher rank of the reshapes beside them ("expansion"), or the lower one ("collapsing").

    `ops` holds the rewritten ops, and `declined` says why others are as they were.
    """

    def __init__(self, by: Literal["expansion", "collapsing"]) -> None:
        self._expands = by == "expansion"
        self._before: type[Reshape] = CollapseShape if self._expands else ExpandShape
        self._after: type[Reshape] = ExpandShape if self._expands else CollapseShape
        self._unit_splits: dict[Op, int] = {}  # of each op that may be rewritten
        self.ops: list[Op] = []
        self.declined: dict[Op, str] = {}

    def run(self, scope: Op, candidates: Sequence[Op], rw: Rewriter) -> None:
        """Rewrite those of the candidates, which are inside `scope`, that a reshape reaches."""
        self._unit_splits = {op: 0 for op in candidates if isinstance(op, Structured | Pad)}
        start = [op for op in candidates if op in self._unit_splits and any(self._reshapes_beside(op))]
        self.declined |= apply_patterns(scope, Patterns(_TIDYING, self._at_op, self._at_reshape), rw, start).declined
        self.ops = [op for op in dict.fromkeys(self.ops) if op.parent is not None]

    def _reshapes_beside(self, op: Op) -> Iterator[tuple[Reshape, int]]:
        """The reshapes that the op could absorb, each with its operand's index. For a result, that is the init's."""
        for use in op.operand_uses():
            if isinstance(reshape := use.value.owner, self._before) and not (self._expands and use.role is Role.DEST):
                yield reshape, use.operand
        for position, result in enumerate(op.results, _first_output(op)):
            for user in result.uses.values():
                if isinstance(user, self._after) and user.parent is op.parent:
                    yield user, position

    def _at_reshape(self, reshape: Reshape, rw: Rewriter) -> Outcome:
        producer = reshape.source.owner if isinstance(reshape, self._after) else None
        if not isinstance(producer, Structured | Pad) or producer.parent is not reshape.parent:
            return None
        position = reshape.source.index + _first_output(producer)
        outcome = self._absorb(producer, reshape, position, rw.before(producer))
        return None if isinstance(outcome, Declined) else outcome

    def _at_op(self, op: Structured | Pad, rw: Rewriter) -> Outcome:
        outcome = None
        for reshape, position in list(self._reshapes_beside(op)):
            if (outcome := self._absorb(op, reshape, position, rw) or outcome) is EDITED:
                break
        return outcome

    def _absorb(self, op: Structured | Pad, reshape: Reshape, position: int, rw: Rewriter) -> Outcome:
        if op not in self._unit_splits or all(len(group) == 1 for group in reshape.groups):
            return None
        unit_splits = self._unit_splits[op] + (self._expands and _has_only_unit_dims_to_add(reshape))
        if unit_splits > _MAX_UNIT_SPLITS:
            return Declined(f"it has gained unit dims {_MAX_UNIT_SPLITS} times already")
        if isinstance(op, Pad):
            new = _swap_with_pad(op, reshape, rw)
        elif self._expands and _read_past_unit_dims(op, reshape, position, rw):
            new = op
        else:
            new = (_expand if self._expands else _collapse)(op, reshape, op.maps[position], rw)
        if isinstance(new, Declined):
            return new
        self._unit_splits[new] = unit_splits
        self.ops.append(new)
        return EDITED


def read_past(op: Structured, reshape: Reshape, rw: Rewriter) -> Op | Declined:
    """Replace an op that reads a reshape by one that reads the reshape's source, and reshape its results instead."""
    absorb = _expand if isinstance(reshape, CollapseShape) else _collapse
    new = absorb(op, reshape, op.maps[list(op.operands).index(reshape.result)], rw.before(op))
    if isinstance(new, Structured):
        for position, value in enumerate(list(new.operands)):
            source = _before_inverse_reshapes(value)
            if source and (position < new.input_count or source.type == value.type):
                rw.set_operand(new, position, source)
                rw.erase_dead([value])
    return new


def _before_inverse_reshapes(value: Value) -> Value | None:
    """The tensor that the value equals, if it is a reshape that undoes another."""
    source, reshapes = value, list[Reshape]()
    while isinstance(view := source.owner, Reshape | Cast) and len(reshapes) < 2:
        source = view.source
        reshapes += [] if isinstance(view, Cast) else [view]
    match reshapes:
        case [CollapseShape() as last, ExpandShape() as first] if last.groups == first.groups:
            return source
    return source if len(reshapes) == 2 and bounds.all_equal(extents(source), extents(value)) else None


def _first_output(op: Op) -> int:
    return op.input_count if isinstance(op, Structured) else 0


def _has_only_unit_dims_to_add(reshape: Reshape) -> bool:
    shape = (reshape.source if isinstance(reshape, CollapseShape) else reshape.result).type.shape
    return all(sum(shape[dim] != 1 for dim in group) <= 1 for group in reshape.groups)


def _read_past_unit_dims(op: Structured, reshape: Reshape, position: int, rw: Rewriter) -> bool:
    """Absorb a collapse of unit dims by indexing them with 0, if the op has a unit loop to spare.

    Such an op may read a tensor both with and without the unit dim. Adding a loop would then never end.
    """
    indexing, shape = op.maps[position], reshape.source.type.shape
    has_spare_loop = any(size == 1 and loop not in indexing.dims for loop, size in enumerate(op.loop_shape))
    if not isinstance(reshape, CollapseShape) or not has_spare_loop or not _has_only_unit_dims_to_add(reshape):
        return False
    results: list[Expr] = [ZERO] * len(shape)
    for expr, group in zip(indexing.results, reshape.groups):
        results[next((dim for dim in group if shape[dim] != 1), group[-1])] = expr
    maps = [*op.maps[:position], AffineMap(op.loop_count, tuple(results)), *op.maps[position + 1 :]]
    rw.set_operand(op, position, reshape.source)
    rw.update(op, name=GENERIC, options=(), maps=maps)
    return True


def _expand(op: Structured, reshape: Reshape, indexing: AffineMap, rw: Rewriter) -> Op | Declined:
    sizes = extents(reshape.result if isinstance(reshape, ExpandShape) else reshape.source)
    splits: dict[int, list[Expr]] = {}
    for loop, group in zip(indexing.positions, reshape.groups):
        if len(group) > 1:
            if loop is None:
                return Declined(f"a dim that {reshape.name} splits is not indexed by a single loop: {indexing}")
            splits[loop] = [sizes[dim] for dim in group]
    if reason := why_not_plain(op, list(splits)):
        return Declined(reason)
    if op.loop_count + sum(len(parts) - 1 for parts in splits.values()) > _MAX_LOOPS:
        return Declined(f"it would have more than {_MAX_LOOPS} loops")
    if not _are_known_at(op, [size for parts in splits.values() for size in parts]):
        if not all(_can_wait(result, reshape) for result in op.results) or not op.is_pure:
            return Declined(f"the sizes of {reshape.name} are computed after its result is needed")
        rw.before(reshape).add(op)
    return split_loops(op, splits, rw.before(op))


def _are_known_at(op: Op, sizes: Sequence[Expr]) -> bool:
    return all(value.dominates(op) for value in values_in(*sizes))


def _can_wait(result: Value, reshape: Reshape) -> bool:
    return all(user is reshape or reshape.result.dominates(user) for user in result.uses.values())


def _collapse(op: Structured, reshape: Reshape, indexing: AffineMap, rw: Rewriter) -> Op | Declined:
    """The groups that can merge do, and a smaller reshape stays for the rest."""
    mergeable, reason = [], f"a dim that {reshape.name} merges is not indexed by a single loop: {indexing}"
    for group in reshape.groups:
        loops = [loop for dim in group if (loop := indexing.positions[dim]) is not None]
        if 1 < len(loops) == len(group):
            if obstacle := why_not_mergeable(op, loops):
                reason = obstacle
            else:
                mergeable.append(loops)
    return merge_loops(op, mergeable, rw) if mergeable else Declined(reason)


def _swap_with_pad(pad: Pad, reshape: Reshape, rw: Rewriter) -> Op | Declined:
    """Pad on the other side of the reshape."""
    first, second = (reshape, pad) if pad.source is reshape.result else (pad, reshape)
    groups, pads_fine_side = reshape.groups, pad.type.rank > len(reshape.groups)
    if pad.uniform_value is None:
        return Declined("its padding depends on the position")
    if len(first.result.uses) > 1:
        return Declined(f"{first.name} has other users")
    pad_groups = groups if pads_fine_side else [[dim] for dim in range(len(groups))]
    regrouped = [dim for dims, group in zip(pad_groups, groups) if len(group) > 1 for dim in dims]
    if padded := [dim for dim in regrouped if constant_int(pad.low[dim]) != 0 or constant_int(pad.high[dim]) != 0]:
        return Declined(f"it pads a dim that {reshape.name} splits or merges: dim {padded[0]}")

    def moved(amounts: Sequence[Size]) -> list[Size]:
        if pads_fine_side:
            return [amounts[group[0]] for group in groups]
        return [amount for amount, group in zip(amounts, groups) for _ in group]

    rw = rw.before(second)
    source = reshape.source if first is reshape else _emit_like(rw, reshape, pad.source)
    new = emit_pad_like(rw, pad, source, moved(pad.low), moved(pad.high))
    result = _emit_like(rw, reshape, new.result) if first is reshape else new.result
    rw.replace(second, [emit_cast(rw, result, second.result.type)])
    rw.erase(first)
    return new


def _emit_like(rw: Rewriter, reshape: Reshape, source: Value) -> Value:
    """The same reshape of another tensor, whose sizes may differ in the dims that are not split or merged."""
    if isinstance(reshape, CollapseShape):
        return emit_collapse(rw, source, reshape.groups)
    sizes = extents(reshape.result)
    for dim, group in enumerate(reshape.groups):
        if len(group) == 1:
            sizes[group[0]] = extent(source, dim)
    return emit_expand(rw, source, reshape.groups, sizes)
