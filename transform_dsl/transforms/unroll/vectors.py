"""Splitting a vector op into pieces of a native shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from transform_dsl.analysis.symbolic import expression
from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith, Extended, lanewise
from transform_dsl.dialects.builtin import Yield
from transform_dsl.errors import Refused
from transform_dsl.ir import I1, INDEX, Block, Const, Expr, Op, Value, VectorType, inverse_permutation
from transform_dsl.ir.order import in_program_order
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value
from transform_dsl.transforms.unroll.unroll import MAX_OPS
from transform_dsl.transforms.vectorize.transfers import with_mask_operand
from transform_dsl.transforms.vectorize.values import emit_part, emit_reshape, lanes_type, mask_sizes

_OPS_PER_PIECE = 5  # the op, and the slices into and out of it

Dims = Sequence[int | None]  # for each dim of a vector, the dim of the op's space; None is a stretched unit dim
PieceSize = Callable[[Op, Expr], int]  # the size of the pieces of an op along a dim of that extent
Transfer = vector.TransferRead | vector.TransferWrite
Reducing = vector.Contract | vector.MultiReduction | vector.Reduction


class Space(NamedTuple):
    """An op's iteration space, and the dims of it that each vector operand (by field name) and the result span."""

    shape: tuple[int, ...]
    operands: dict[str, Dims]
    result: Dims


class Box(NamedTuple):
    """A static box within a `Space` or a vector."""

    offsets: tuple[int, ...]
    shape: tuple[int, ...]

    def along(self, dims: Dims) -> Box:
        offsets = tuple(0 if dim is None else self.offsets[dim] for dim in dims)
        return Box(offsets, tuple(1 if dim is None else self.shape[dim] for dim in dims))


def _space_of(op: Op) -> Space | None:
    if isinstance(op, vector.Contract):
        lhs, rhs, acc = (indexing.positions for indexing in op.maps)
        return Space(tuple(size or 1 for size in op.mask_shape), {"lhs": lhs, "rhs": rhs, "acc": acc}, acc)
    if isinstance(op, vector.MultiReduction | vector.Reduction):
        every = range(op.source.type.rank)
        kept = [dim for dim in every if dim not in op.dims] if isinstance(op, vector.MultiReduction) else []
        return Space(op.source.type.static_shape, {"source": every, "acc": kept}, kept)
    if (
        not op.results
        or not (whole := op.value if isinstance(op, vector.TransferWrite) else op.results[0]).type.is_static
    ):
        return None
    space, every = whole.type.static_shape, range(whole.type.rank)
    if isinstance(op, Transfer):
        places = op.map.positions
        masked = sorted((dim for dim in every if places[dim] is not None), key=lambda dim: places[dim] or 0)
        return Space(space, {"mask": masked} | ({"value": every} if whole is not op.result else {}), every)
    if isinstance(op, vector.Broadcast):
        own = op.source.type.static_shape
        dims = [dim if size == space[dim] else None for dim, size in enumerate(own, len(space) - len(own))]
        return Space(space, {"source": dims}, every)
    operands: dict[str, Dims]
    if isinstance(op, vector.Transpose):
        operands = {"source": inverse_permutation(op.permutation)}
    elif isinstance(op, vector.OuterProduct):
        operands = {"lhs": [0], "rhs": [1], "acc": every}
    elif isinstance(op, vector.Gather):
        operands = dict.fromkeys(["offsets", "mask", "passthru"], every)
    elif isinstance(op, Arith | Extended):
        return Space(space if isinstance(whole.type, VectorType) else (), {"inputs": every}, every)
    elif isinstance(op, vector.Step | vector.CreateMask | vector.ConstantMask):
        operands = {}
    else:
        return None
    return Space(space, operands, every)


class Split(NamedTuple):
    op: Op
    space: Space
    shape: tuple[int, ...]  # of a whole piece, with a size for each dim of the space
    order: Sequence[int]
    rank: int  # of the shape as it was given

    def boxes(self) -> Iterator[Box]:
        space = self.space.shape
        for starts in itertools.product(*(range(0, space[dim], self.shape[dim]) for dim in self.order)):
            offsets = tuple(starts[place] for place in inverse_permutation(self.order))
            yield Box(offsets, tuple(min(n, size - at) for n, size, at in zip(self.shape, space, offsets)))


def plan_split(op: Op, given: Sequence[PieceSize], order: Sequence[int]) -> Split | None:
    """None if the op is no larger than the shape, or has fewer dims. The shape is aligned on the last dims."""
    op = (op.masked or op) if isinstance(op, vector.Mask) else op
    if (space := _space_of(op)) is None:
        fix = "aim at transfers, contractions, reductions, elementwise ops, transposes, broadcasts, gathers or masks"
        raise Refused(f"{op.name} cannot be split into smaller vectors", op, fix)
    rank, wrapper = len(space.shape), op.parent_op
    if isinstance(wrapper, vector.Mask) and (wrapper.passthru or not isinstance(op, Transfer | Reducing)):
        raise Refused(f"{op.name} cannot be split inside this vector.mask", op, "leave this op out of the target")
    if len(given) > rank:
        return None
    shape = [size_along(op, Const(size)) for size_along, size in zip(given, space.shape[rank - len(given) :])]
    full = (*[1] * (rank - len(shape)), *shape)
    if all(size <= piece for size, piece in zip(space.shape, full)):
        return None
    if order and sorted(order) != list(range(rank)):
        cause = f"the order {list(order)} does not name each of the {rank} dims of {op.name} once"
        raise Refused(cause, op, f"list each of {list(range(rank))} once")
    count = math.prod(-(-size // piece) for size, piece in zip(space.shape, full))
    if count * _OPS_PER_PIECE > MAX_OPS:
        cause = f"{count:,} pieces of {op.name} would be over the limit of {MAX_OPS:,} ops"
        raise Refused(cause, op, "use a larger shape, or tile before vectorizing")
    return Split(op, space, full, order or range(rank), len(shape))


class Splitter:
    """Splits ops. An op that uses a split result takes its pieces directly, not the reassembled vector."""

    def __init__(self, rw: Rewriter) -> None:
        self.rw = rw
        self.known: dict[tuple[Value, Box], Value] = {}
        self.assembled: list[Value] = []

    def split(self, plan: Split) -> list[Op]:
        """Replace the op, and give its pieces."""
        op, wrapper = plan.op, plan.op.parent_op
        if isinstance(wrapper, vector.Mask) and with_mask_operand(wrapper, self.rw):
            wrapper = None
        root = wrapper if isinstance(wrapper, vector.Mask) else op
        rw, pieces = self.rw.before(root), []
        latest: dict[Box, Sequence[Value]] = {}  # for each box of the results
        for box in plan.boxes():
            place = Box((), ()) if isinstance(op, vector.TransferWrite) else box.along(plan.space.result)
            piece = self._piece(rw, plan, box, latest.get(place))
            pieces.append(piece)
            if isinstance(root, vector.Mask):
                piece = emit_masked(rw, piece, self._part(rw, root.mask, box))
            latest[place] = piece.results
        results = [self._assemble(rw, result, latest) for result in root.results]
        self.assembled += [*results, *root.operands, *op.operands]
        self.rw.replace(root, results)
        return pieces

    def _part(self, rw: Rewriter, value: Value, box: Box) -> Value:
        if not isinstance(value.type, VectorType) or not value.type.rank:
            return value
        if (value, box) in self.known:
            return emit_reshape(rw, self.known[value, box], box.shape)
        if isinstance(value.owner, vector.CreateMask | vector.ConstantMask) and box.shape != value.type.shape:
            return _emit_mask_part(rw, value, box).result
        return emit_part(rw, value, box.offsets, box.shape)

    def _piece(self, rw: Rewriter, plan: Split, box: Box, earlier: Sequence[Value] | None) -> Op:
        """The op on one box of its space. `earlier` is what the pieces so far made of the same results."""
        op = plan.op
        shape = box.along(plan.space.result).shape
        if isinstance(op, vector.CreateMask | vector.ConstantMask):
            return _emit_mask_part(rw, op.result, box)
        if isinstance(op, vector.Step):
            step = rw.emit(vector.Step(lanes_type(shape, INDEX)))
            return rw.add(lanewise("arith.addi", step, rw.constant(box.offsets[0], step.type)))
        changes: dict[str, Any] = {}
        if earlier is not None:
            changes["dest" if isinstance(op, vector.TransferWrite) else "acc"] = earlier[0]
        if isinstance(op, Arith | Extended):
            shape = shape[-plan.rank :]
            parts = (self._part(rw, value, box) for value in op.inputs)
            changes["inputs"] = [emit_reshape(rw, part, shape) if part.type.rank else part for part in parts]
        for field, dims in plan.space.operands.items():
            if field not in changes and (value := getattr(op, field)) is not None:
                changes[field] = self._part(rw, value, box.along(dims) if value.type.rank else box)
        if isinstance(op, Transfer):
            moves = dict(zip(op.map.positions, box.offsets))
            changes["indices"] = [
                emit_value(rw, expression(index) + moves[dim]) if moves.get(dim) else index
                for dim, index in enumerate(op.indices)
            ]
        if isinstance(op, Arith | vector.TransferRead | vector.Broadcast):
            changes["type"] = lanes_type(shape, op.type.element)
        return rw.add(op.copy_with(**changes))

    def _assemble(self, rw: Rewriter, result: Value, pieces: dict[Box, Sequence[Value]]) -> Value:
        first = next(iter(pieces.values()))[result.index]
        if first.type == result.type:
            return first
        whole = rw.constant(0, result.type)
        for box, values in pieces.items():
            whole = rw.emit(vector.InsertStridedSlice(values[result.index], whole, box.offsets))
        self.known.update({(whole, box): values[result.index] for box, values in pieces.items()})
        return whole


def _emit_mask_part(rw: Rewriter, mask: Value, box: Box) -> Op:
    sizes = [emit_value(rw, size - offset) for size, offset in zip(mask_sizes(mask) or (), box.offsets)]
    return rw.add(vector.CreateMask(sizes, VectorType(box.shape, I1)))


def emit_masked(rw: Rewriter, op: Op, mask: Value) -> Op:
    body = Block()
    body.insert(Yield("vector.yield", op.results))
    wrapper = rw.add(vector.Mask(mask, body))
    rw.at_start(body).add(op)
    return wrapper


def unroll_vectors(ops: Sequence[Op], shape: Sequence[PieceSize], order: Sequence[int], rw: Rewriter) -> list[Op]:
    """Split the ops that are larger than `shape`, and give the pieces. `order` lists dims from slowest to fastest."""
    plans = {plan.op: plan for op in ops if (plan := plan_split(op, shape, order)) is not None}
    splitter = Splitter(rw)
    pieces = [piece for op in in_program_order(plans) for piece in splitter.split(plans[op])]
    rw.erase_dead(splitter.assembled)
    return [piece for piece in pieces if piece.parent is not None]
