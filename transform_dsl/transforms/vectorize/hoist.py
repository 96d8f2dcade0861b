"""Hoisting a window that every iteration updates: it is read once, carried by the loop, and written once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import expression, extent, extents
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.dialects import tensor, vector
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.interfaces import Carry
from transform_dsl.dialects.misc import Poison
from transform_dsl.dialects.scf import For
from transform_dsl.ir import INDEX, Op, Role, TensorType, Use, Value
from transform_dsl.rewrite import EDITED, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.licm import hoist_invariants, licm
from transform_dsl.transforms.common.loops import add_carried, add_yielded, drop_carried
from transform_dsl.transforms.vectorize.access import (
    Access,
    Read,
    Write,
    access_of,
    emit_overlaid,
    emit_read,
    emit_taken,
    emit_write,
    is_same_slice,
    padding_of,
)
from transform_dsl.transforms.vectorize.chains import Version, is_invariant, versions, window_of
from transform_dsl.transforms.vectorize.transfers import insert_of_writes, with_mask_operand

_WRITES = Write | tensor.InsertSlice
_MASKS_AND_CONSTANTS = Constant | Poison | vector.CreateMask | vector.ConstantMask


@dataclass(frozen=True)
class _InRegisters:
    """A window that the loop will carry as a vector or a scalar."""

    access: Access

    @property
    def window(self) -> Window:
        return self.access.window

    def holds(self, op: Op) -> bool:
        return (part := access_of(op)) is not None and self.access.place_of(part) is not None

    def load(self, rw: Rewriter, source: Value) -> Value:
        return emit_read(rw, self.access._replace(tensor=source)).result

    def store(self, rw: Rewriter, value: Value, dest: Value) -> Op:
        return emit_write(rw, value, self.access._replace(tensor=dest))

    def outcome(self, rw: Rewriter, op: Op, value: Value) -> Value:
        """What a read gives, or what the window holds after a write, when it held `value`."""
        part = access_of(op)
        assert part is not None and isinstance(op, Read | Write)
        if isinstance(op, Read):
            return emit_taken(rw, value, self.access, part, padding_of(op))
        return emit_overlaid(rw, value, self.access, op.value, part)


@dataclass(frozen=True)
class _InTile:
    """A window that the loop will carry as a smaller tensor."""

    window: Window
    insert: tensor.InsertSlice

    def holds(self, op: Op) -> bool:
        return isinstance(op, tensor.ExtractSlice | tensor.InsertSlice) and is_same_slice(op, self.insert)

    def load(self, rw: Rewriter, source: Value) -> Value:
        like = self.insert
        return rw.emit(tensor.ExtractSlice(source, like.offsets, like.sizes, like.strides, like.source.type))

    def store(self, rw: Rewriter, value: Value, dest: Value) -> Op:
        return rw.add(self.insert.copy_with(source=value, dest=dest))

    def outcome(self, rw: Rewriter, op: Op, value: Value) -> Value:
        return op.source if isinstance(op, tensor.InsertSlice) else value


def _invariant_access(access: Access, loop: For, init: Value) -> Access | None:
    """The access, or if its mask changes from one iteration to the next, all the elements that it can reach."""
    sizes = []
    for dim, (offset, size, _) in enumerate(access.window):
        if not is_invariant(size, loop):
            size = bounds.minimum(access.lanes(dim), extent(init, dim) - offset)
            if not (bounds.at_most(0, offset) and is_invariant(size, loop)):
                return None
        sizes.append(size)
    return access._replace(window=Window(map(Span, access.window.offsets, sizes)))


def _home_of(write: Op, window: Window, loop: For, init: Value) -> _InRegisters | _InTile | None:
    """How the loop can carry the written window, if that is invariant and may be accessed before the loop."""
    home: _InRegisters | _InTile
    if (access := access_of(write)) and (access := _invariant_access(access, loop, init)):
        home = _InRegisters(access)
    elif isinstance(write, tensor.InsertSlice) and not any(
        use.value.is_defined_in(loop) for use in write.operand_uses(Role.INDEX)
    ):
        home = _InTile(window, write)
    else:
        return None
    return home if bounds.always_runs(loop) or home.window.is_inside(extents(init)) else None


def _carry(loop: For, position: int, home: _InRegisters | _InTile, members: Iterable[Op], rw: Rewriter) -> None:
    """Carry the window in a new iter_arg, in place of its reads and writes, the `members`."""
    (value,) = add_carried(rw, loop, [home.load(rw.before(loop), loop.inits[position])])
    uses = loop.results[position].each_use()
    stored = home.store(rw.after(loop), loop.results[-1], loop.results[position])
    for use in uses:
        rw.set_operand(*use, stored.result)
    for op in members:
        outcome = home.outcome(rw.before(op), op, value)
        if isinstance(op, _WRITES):
            value = outcome
            rw.replace(op, [op.dest])
        else:
            rw.replace(op, [outcome])
    add_yielded(rw, loop, [value])


def _touches(chain: Sequence[Version]) -> dict[Op, Window] | None:
    """The reads and writes of the chain in order, if all their windows are known."""
    ops = [op for version in chain for op in (*version.reads, version.update) if op is not None]
    windows = {op: window for op in ops if (window := window_of(op)) is not None}
    return windows if len(windows) == len(ops) else None


def _hoist_pair(carry: Carry, chain: Sequence[Version], rw: Rewriter) -> bool:
    """The usual case: one read and one write of the same lanes. They move out, and the loop carries the vector."""
    loop, (_, reads, write) = carry.loop, chain[0]
    if len(chain) != 2 or len(carry.argument.uses) != 2 or len(chain[1].value.uses) != 1 or not reads:
        return False
    if not isinstance(read := reads[0], vector.TransferRead) or not isinstance(write, vector.TransferWrite):
        return False
    if read.parent is not loop.body or read.mask or write.mask or read.indices != write.indices:
        return False
    if read.props != write.props or read.type != write.value.type or not all(read.in_bounds):
        return False
    if any(value.block is loop.body for value in (*read.indices, read.padding)) or not bounds.always_runs(loop):
        return False
    for value in (carry.argument, carry.result):
        rw.set_type(value, read.type)
    init = carry.init
    rw.replace_uses(carry.argument, init)
    rw.replace_uses(read.result, carry.argument)
    rw.set_operand(*carry.init_use, rw.before(loop).emit(read))
    rw.set_operand(loop.body.terminator, carry.position, write.value)
    rw.replace_uses(carry.result, rw.after(loop).emit(write))
    rw.set_operand(write, 0, carry.result)
    return True


def _hoist_from(loop: For, position: int, rw: Rewriter) -> bool:
    chain = versions(loop, position) or ()
    writes = [update for _, _, update in chain if isinstance(update, _WRITES) and _stays_in_place(update, loop)]
    if not writes:
        return False
    if _hoist_pair(carry := loop.carry(position), chain, rw):
        return True
    touches = _touches(chain) or {}
    count = len(touches)
    for write in writes:
        home = _home_of(write, touches[write], loop, carry.init) if write in touches else None
        if home is None:
            continue
        members = {op: window for op, window in touches.items() if home.holds(op)}
        if write in members and all(op in members or home.window.is_disjoint(window) for op, window in touches.items()):
            _carry(loop, carry.position, home, members, rw)
            touches = {op: window for op, window in touches.items() if op not in members}
    return len(touches) < count


def _stays_in_place(write: Write | tensor.InsertSlice, loop: Op) -> bool:
    offsets = write.offsets if isinstance(write, tensor.InsertSlice) else write.indices
    return all(is_invariant(expression(offset), loop) for offset in offsets)


def _detour(carry: Carry) -> Use | None:
    """Where the writes that make the yielded tensor start, if the carried one would do as well as the tensor there."""
    value, writes = carry.yielded, []
    while value and isinstance(write := value.owner, _WRITES) and write.parent is carry.loop.body:
        writes.append(write)
        value = write.dest
    if not writes or value is None or value is carry.argument:
        return None
    if not all(_stays_in_place(write, carry.loop) for write in writes):
        return None
    (first,) = writes[-1].operand_uses(Role.DEST)
    if not any(isinstance(user, Read | tensor.ExtractSlice) for user in carry.argument.users):
        return None
    window, sizes = window_of(first.user), extents(value)
    is_unread = isinstance(value.owner, tensor.Empty) or (window is not None and window.covers(Window.whole(value)))
    is_alike = value.type == carry.init.type and bounds.all_equal(sizes, extents(carry.init))
    return first if is_unread and is_alike else None


def _hoist_carried(loop: For, position: int, rw: Rewriter) -> bool:
    """As `_hoist_from`, also where each iteration writes to a new tensor and not to the carried one."""
    if detour := _detour(loop.carry(position)):
        scratch = detour.value
        rw.set_operand(*detour, loop.carried[position])
        rw.erase_dead([scratch])
    return _hoist_from(loop, position, rw) or detour is not None


def _hoist_windows(loop: For, rw: Rewriter) -> Outcome:
    tensors = [result.index for result in loop.results if isinstance(result.type, TensorType)]
    changed = [loop.carry(position) for position in tensors if _hoist_carried(loop, position, rw)]
    if unchanging := [carry.position for carry in changed if carry.yielded is carry.argument]:
        drop_carried(rw, loop, unchanging)
    return EDITED if changed else None


def _is_addressing(op: Op) -> bool:
    """Whether the op computes an index, a mask or a constant."""
    if op.regions or not op.results:
        return False
    return isinstance(op, _MASKS_AND_CONSTANTS) or all(result.type is INDEX for result in op.results)


def hoist_updates(scope: Op, nests: Sequence[Op], rw: Rewriter, cleanups: Patterns) -> None:
    """Hoist the windows that the loops in `nests` update. `cleanups` run, inside `scope`, on what that makes."""
    loops = {op: None for nest in nests for op in nest.walk(post_order=True) if isinstance(op, For)}
    for loop in loops:
        hoist_invariants(loop, rw, _is_addressing)

    def hoisting(loop: For, rw: Rewriter) -> Outcome:
        return _hoist_windows(loop, rw) if loop in loops else None

    apply_patterns(scope, Patterns(cleanups, hoisting), rw, start=loops)


def _puts_back_scratch(op: tensor.InsertSlice) -> bool:
    """Whether, in a loop, it inserts a written tensor.empty into a tensor that is read as vectors or scalars."""
    write = op.source.owner
    is_scratch = isinstance(write, Write) and isinstance(write.dest.owner, tensor.Empty)
    return is_scratch and isinstance(op.parent_op, For) and any(isinstance(user, Read) for user in op.dest.users)


def _direct_writes(op: tensor.InsertSlice, rw: Rewriter) -> Outcome:
    return insert_of_writes(op, rw) if _puts_back_scratch(op) else None


def hoist(scope: Op, rw: Rewriter) -> None:
    """Hoist the windows that loops update, and the slices and reads that do not change between iterations."""
    for masked in scope.find(vector.Mask):
        if masked.enclosing(For):
            with_mask_operand(masked, rw)
    inserts = [op for op in scope.find(tensor.InsertSlice) if _puts_back_scratch(op)]
    apply_patterns(scope, Patterns(_direct_writes), rw, start=inserts)
    hoist_updates(scope.parent_op or scope, [scope], rw, Patterns())
    licm(scope, rw, lambda op: isinstance(op, Read | tensor.ExtractSlice))
