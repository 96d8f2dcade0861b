"""Moving packs towards the inputs and unpacks towards the results, until pairs of them cancel.

A structured op is crossed by packing it in the layout of the pack or unpack next to it. That leaves a pack of an
unpack, which then cancels. So the rules of `pack` keep padding harmless here too.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

from transform_dsl.analysis.contraction import is_elementwise
from transform_dsl.analysis.padding import tolerates_any_padding
from transform_dsl.dialects import linalg
from transform_dsl.dialects.arith import Constant, same_scalar
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.dialects.tensor import CollapseShape, Concat, Empty, ExpandShape, ExtractSlice, Pad
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Size, Value
from transform_dsl.ir.core import values_made
from transform_dsl.rewrite import EDITED, Declined, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.uniform import fill_of
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.layout import canonical, crossings, fold
from transform_dsl.transforms.layout.lanes import emit_repadded, seen_padding
from transform_dsl.transforms.layout.layouts import Layout, is_only_reader, readers, transposition
from transform_dsl.transforms.layout.lookups import lookup_layouts, pack_lookups
from transform_dsl.transforms.layout.pack import Packed, Plan, apply_packing, plan_packing
from transform_dsl.transforms.layout.refine import refine_reader
from transform_dsl.transforms.layout.slices import sink_slice

Direction = Literal["both", "up", "down"]


def movable_at(op: Op) -> list[Op]:
    """The packs, unpacks and slices next to a structured op; for any other op, itself or those inside it."""
    if isinstance(op, Structured):
        near = [*(value.owner for value in op.operands), *(user for result in op.results for user in result.users)]
        return [other for other in near if isinstance(other, Pack | Unpack | ExtractSlice)]
    return [inner for inner in op.walk() if isinstance(inner, Pack | Unpack | ExtractSlice)]


def propagate(
    scope: Op, rw: Rewriter, targets: Collection[Op], direction: Direction = "both"
) -> tuple[int, dict[Op, str]]:
    """Move the targets, which lie in `scope`, to a fixed point.

    Returns the number of moves, and for each op that remains where and why it stopped.
    """
    mover = _Mover(targets, direction)
    moves = 0
    while True:  # a move can unblock an op that is not next to it
        applied = apply_patterns(scope, mover.patterns, rw, start=list(mover.moving))
        moves += applied.rewrites
        if not applied.rewrites:
            return moves, applied.declined


class _Mover:
    def __init__(self, ops: Collection[Op], direction: Direction) -> None:
        self.moving = dict.fromkeys(ops)
        self.up, self.down = direction != "down", direction != "up"
        self.unseen: set[Op] = set()  # packs whose padding is known not to matter
        self.first_new_serial = values_made()  # values made later have greater serials
        sinking = Patterns(self.sink, self.sink_slice) if self.down else Patterns()
        self.patterns = Patterns(self.settle, *([self.lift] if self.up else []), sinking)

    def moves(self, op: Op) -> bool:
        """Whether the op is a target, or was made by a move."""
        if op.result.serial > self.first_new_serial:
            self.moving[op] = None
        return op in self.moving

    def seen_padding(self, pack: Pack) -> list[int]:
        return [] if pack in self.unseen else seen_padding(pack)

    # Packs

    def settle(self, pack: Pack, rw: Rewriter) -> Outcome:
        """Remove a pack that has met an unpack, a fill or an empty tensor."""
        source = pack.source.owner
        if not (self.moves(pack) or (isinstance(source, Unpack) and self.moves(source))):
            return None
        if Layout.of(pack).is_plain:
            return emit_cast(rw, pack.source, pack.dest.type)
        if unpack := canonical.undone_unpack(pack):
            return self.cancel(pack, unpack, rw)
        if isinstance(source, Unpack):
            is_refined = self.down and refine_reader(pack, source, rw)
            return EDITED if is_refined else Declined(f"meets an unpack of another layout: {_mismatch(pack, source)}")
        if (fill := fill_of(pack.source)) and not self.seen_padding(pack):
            return canonical.emit_packed_fill(rw, pack, fill)
        if isinstance(source, Empty) and not self.seen_padding(pack):
            return pack.dest
        return canonical.pack_of_fill(pack, rw) or canonical.relayout_of_splat(pack, rw)

    def cancel(self, pack: Pack, unpack: Unpack, rw: Rewriter) -> Outcome:
        rw, dims = rw.before(pack), self.seen_padding(pack)
        packed = emit_repadded(rw, pack, unpack, dims) if dims else unpack.source
        dest = pack.dest
        rw.replace(pack, [emit_cast(rw, packed, dest.type)])
        _release_shape(unpack, rw)
        rw.erase_dead([unpack, dest])
        return EDITED

    def lift(self, pack: Pack, rw: Rewriter) -> Outcome:
        if not self.moves(pack):
            return None
        producer = pack.source.producer
        if producer is None or isinstance(producer, Constant):
            return Declined("is at a constant, which `fold_packs` can pack" if producer else "is at an argument")
        try:
            return self.lift_above(pack, producer, rw)
        except Refused as refusal:
            return Declined(f"stays below {_named(producer)}: {refusal.cause}")

    def lift_above(self, pack: Pack, producer: Op, rw: Rewriter) -> Outcome:
        if not isinstance(producer, Structured | Pad | Concat | CollapseShape | ExpandShape):
            raise Refused("a pack cannot move above this kind of op")
        if producer.parent is not pack.parent:
            raise Refused("it is outside the pack's loop or branch")
        if self.merge_twins(pack, rw):
            return EDITED
        is_seen = bool(self.seen_padding(pack))
        if isinstance(producer, Concat):
            parts = crossings.raise_above_concat(pack, producer, rw)
            self.unseen.update([] if is_seen else parts)
            return EDITED
        if isinstance(producer, Pad):
            raised = crossings.raise_above_pad(pack, producer, is_seen, rw)
        elif not all(is_only_reader(pack, result) for result in producer.results):
            raise Refused(f"it has other users: {_other_readers(pack, producer)}")
        elif isinstance(producer, Structured):
            return self.lift_above_structured(pack, producer, is_seen, rw)
        else:
            raised = crossings.raise_above_reshape(pack, producer, rw)
        self.unseen.update([] if is_seen else [raised])
        return EDITED

    def merge_twins(self, pack: Pack, rw: Rewriter) -> bool:
        """If all readers of the source are the same pack, keep the first."""
        twins = []
        for reader, _ in readers(pack.source):
            if not isinstance(reader, Pack) or not _are_twins(pack, reader):
                return False
            twins.append(reader)
        first, *others = sorted(twins, key=lambda twin: twin.order)
        if not self.unseen.issuperset(others):
            self.unseen.discard(first)
        for twin in others:
            rw.replace(twin, first)
        self.moving[first] = None
        return bool(others)

    def lift_above_structured(self, pack: Pack, op: Structured, is_seen: bool, rw: Rewriter) -> Outcome:
        if _is_plain_transpose(op):
            return fold.pack_of_transpose(pack, rw)
        if is_seen and (not is_elementwise(op) or len(op.results) > 1):
            raise Refused("it would overwrite the padding, and is not elementwise")
        if not all(tile.dominates(op) for tile in pack.tiles if isinstance(tile, Value)):
            raise Refused("a tile size is computed after it")
        index = op.input_count + pack.source.index
        plan = _plan(op, index, Layout.of(pack), divisible=pack.padding is None)
        if not is_seen:
            self.unseen.add(pack)
        packed = self.pack_op(op, plan, rw)
        if len(packed.packs) == 1:
            rw.follow(pack, *packed.packs.values())
        unpack = pack.source.owner
        assert isinstance(unpack, Unpack)
        return self.cancel(pack, unpack, rw)

    def pack_op(self, op: Structured, plan: Plan, rw: Rewriter) -> Packed:
        is_tolerant = tolerates_any_padding(op, plan.padded_loops)
        layouts = lookup_layouts(op, plan.tiles)
        packed = apply_packing(op, plan, rw)
        if any(layouts):
            pack_lookups(packed.op, list(plan.tiles), layouts, rw)
        self.unseen.update(packed.packs.values() if is_tolerant else [])
        return packed

    # Unpacks and slices

    def sink(self, unpack: Unpack, rw: Rewriter) -> Outcome:
        if not self.moves(unpack):
            return None
        if Layout.of(unpack).is_plain:
            return emit_cast(rw, unpack.source, unpack.dest.type)
        stops, moved = list[str](), False
        for user, index in list(readers(unpack.result)):
            if user.parent is None:
                continue
            try:
                self.sink_below(unpack, user, index, rw)
                moved = True
            except Refused as refusal:
                stops.append(f"above {_named(user)}: {refusal.cause}")
        if unpack.parent is not None and not any(readers(unpack.result)):
            _release_shape(unpack, rw)
            rw.erase_dead([unpack])
            return EDITED
        return EDITED if moved else Declined(f"stays {stops[0]}")

    def sink_below(self, unpack: Unpack, user: Op, index: int, rw: Rewriter) -> None:
        if user.is_terminator:
            raise Refused("a function's or loop's results keep their layout")
        if user.parent is not unpack.parent:
            raise Refused("it is inside a loop or branch")
        if isinstance(user, Pack):
            if Layout.of(user).is_plain or self.settle(user, rw.before(user)) is not EDITED:
                raise Refused(_mismatch(user, unpack))
            return
        is_last = is_only_reader(user, unpack.result)
        if isinstance(user, Structured):
            self.sink_below_structured(unpack, user, index, rw)
            return
        if isinstance(user, Pad):
            sunk = crossings.sink_below_pad(unpack, user, rw)
        elif isinstance(user, CollapseShape | ExpandShape):
            sunk = crossings.sink_below_reshape(unpack, user, rw)
        else:
            raise Refused("an unpack cannot move below this kind of op")
        if is_last:
            rw.follow(unpack, sunk)

    def sink_below_structured(self, unpack: Unpack, op: Structured, index: int, rw: Rewriter) -> None:
        if op.name == linalg.TRANSPOSE and fold.transpose_of_relayout(op, rw.before(op)):
            return
        if linalg.is_fill(op):
            rw.set_operand(op, index, unpack.dest)
            return
        is_last = is_only_reader(op, unpack.result)
        packed = self.pack_op(op, _plan(op, index, Layout.of(unpack)), rw)
        if is_last and len(packed.unpacks) == 1:
            rw.follow(unpack, packed.unpacks[0])
        for pack in packed.packs.values():
            if undone := canonical.undone_unpack(pack):
                self.cancel(pack, undone, rw)

    def sink_slice(self, window: ExtractSlice, rw: Rewriter) -> Outcome:
        source = window.source
        # A slice of what a loop carries, or of something outside it, is a tile: sinking it would undo the tiling.
        is_tile = source.block is not window.parent or not (source.producer or isinstance(window.parent_op, Func))
        if is_tile or not self.moves(window) or len(window.result.uses) != 1:
            return None
        ((user, index),) = window.result.each_use()
        if not isinstance(user, Structured) or user.parent is not window.parent or index >= user.input_count:
            return None
        try:
            _check_crossable(user)
            sink_slice(window, user, index, rw)
        except Refused as refusal:
            return Declined(f"stays above {_named(user)}: {refusal.cause}")
        return EDITED


def _named(op: Op) -> str:
    return f"{op.name} (line {op.location.line})" if op.location and op.location.line else op.name


def _other_readers(pack: Pack, producer: Op) -> str:
    return ", ".join(_named(user) for result in producer.results for user, _ in readers(result) if user is not pack)


def _mismatch(pack: Pack, unpack: Unpack) -> str:
    return f"this pack uses {Layout.of(pack)}, but the unpack uses {Layout.of(unpack)}"


def _release_shape(unpack: Unpack, rw: Rewriter) -> None:
    """If nothing reads the unpack's elements, take its shape from its destination instead."""
    if not any(readers(unpack.result)):
        rw.replace_uses(unpack.result, unpack.dest)


def _are_twins(left: Pack, right: Pack) -> bool:
    if left.parent is not right.parent or left.dest.type != right.dest.type:
        return False
    same_padding = (
        same_scalar(left.padding, right.padding) if left.padding and right.padding else left.padding is right.padding
    )
    return same_padding and Layout.of(left).same_as(Layout.of(right))


def _is_plain_transpose(op: Structured) -> bool:
    """Whether the op is best folded into a pack: a linalg.transpose, or any transpose of a constant."""
    return transposition(op) is not None and (op.name == linalg.TRANSPOSE or isinstance(op.inputs[0].owner, Constant))


def _check_crossable(op: Structured) -> None:
    if linalg.is_fill(op):
        raise Refused("its value differs from the pack's padding")
    if op.name not in (linalg.GENERIC, "linalg.reduce") and not is_elementwise(op):
        raise Refused("only the `pack` step changes the layout of a named matmul, convolution or pool")


def _plan(op: Structured, index: int, layout: Layout, divisible: bool = False) -> Plan:
    """How to pack the op so that one operand has the given layout."""
    _check_crossable(op)
    loops = op.maps[index].positions
    tiles: dict[int, Size] = {}
    for dim, tile in layout.tile_of.items():
        if (loop := loops[dim]) is None:
            raise Refused(f"it indexes the tiled dim {dim} by {op.maps[index].results[dim]}")
        tiles[loop] = tile
    order = dict.fromkeys(loop for dim in layout.outer_perm if (loop := loops[dim]) is not None)
    plan = plan_packing(op, tiles, list(order), divisible=divisible)
    plan.layouts[index] = layout
    for position, value in enumerate(op.operands):
        own = plan.layouts[position]
        # An operand that already has these tiles, in whatever order, is read as it is.
        if position != index and isinstance(value.owner, Unpack) and Layout.of(value.owner).tile_of == own.tile_of:
            plan.layouts[position] = Layout.of(value.owner)
        if position >= op.input_count and _overwrites(op, position):
            plan.fresh.add(position)
    return plan


def _overwrites(op: Structured, init: int) -> bool:
    """Whether the op writes every element of an init without reading it."""
    written = op.maps[init].projected_dims
    if written is None or op.body.arguments[init].uses:
        return False
    return all(size for loop, size in enumerate(op.loop_shape) if loop not in written)
