"""The one way to edit IR. It tells its listeners of every edit, and can undo them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from transform_dsl.dialects.arith import Constant, constant
from transform_dsl.dialects.misc import Poison
from transform_dsl.errors import Bug, Location
from transform_dsl.ir import INDEX, Attribute, Block, Op, Scalar, Type, Value
from transform_dsl.rewrite import edits
from transform_dsl.rewrite.journal import Journal, Listener, Transaction

OpT = TypeVar("OpT", bound=Op)

CONSTANTS = (Constant, Poison)


class _Pool:
    """The constants at the start of one function."""

    def __init__(self, body: Block) -> None:
        self.ops: dict[Hashable, Op] = {}
        self.last: Op | None = None
        for op in body:
            if not isinstance(op, CONSTANTS):
                break
            self.last = op
            if not op.attrs:
                self.ops.setdefault(_pool_key(op), op)


def _pool_key(op: Constant | Poison) -> Hashable:
    if isinstance(op, Poison):
        return op.type
    return op.value.value if op.value.type is INDEX and isinstance(op.value, Scalar) else op.value


class Rewriter:
    """Edits IR at an insertion point. `before`, `after` and the like give a new rewriter and leave this one."""

    __slots__ = ("_anchor", "_listeners", "_location", "_pools", "block", "journal")

    def __init__(self, listener: Listener | None = None, journal: Journal | None = None) -> None:
        self.journal = journal or Journal()
        self._listeners = [listener] if listener else []
        self._pools: dict[Block, _Pool] = {}
        self.block: Block | None = None
        self._anchor: Op | None = None
        self._location: Location | None = None

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Add a listener for a while, to this rewriter and to all that share its origin."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Edits in the `with` block are undone if it raises, or if it calls `undo()`. Transactions nest."""
        return self.journal.transaction()

    # Insertion points. New ops go, in order, before a fixed op, which must stay while the point is in use.

    def _at(self, block: Block | None, anchor: Op | None, location: Location | None = None) -> Rewriter:
        rw = object.__new__(Rewriter)
        rw.journal, rw._listeners, rw._pools = self.journal, self._listeners, self._pools
        rw.block, rw._anchor, rw._location = block, anchor, location or self._location
        return rw

    def before(self, op: Op) -> Rewriter:
        return self._at(op.parent, op, op.location)

    def after(self, op: Op) -> Rewriter:
        return self._at(op.parent, op.next, op.location)

    def at_start(self, block: Block) -> Rewriter:
        return self._at(block, block.first)

    def at_end(self, block: Block) -> Rewriter:
        """The end of the block, or just before its terminator if it has one."""
        return self._at(block, block.last if block.last is not None and block.last.is_terminator else None)

    def after_definition(self, value: Value) -> Rewriter:
        return self.after(value.owner) if isinstance(value.owner, Op) else self.at_start(value.owner)

    def can_use(self, value: Value) -> bool:
        """Whether the value dominates the insertion point."""
        if self._anchor is not None:
            return value.dominates(self._anchor)
        block = self.block
        return block is not None and (
            value.block is block or (block.parent is not None and value.dominates(block.parent))
        )

    # Adding

    def add(self, op: OpT) -> OpT:
        """Insert a new op, or move one that is already in a block."""
        if self.block is None or (self._anchor is not None and self._anchor.parent is not self.block):
            raise Bug(f"no valid insertion point for {op.name}")
        if op is self._anchor:
            self._anchor = op.next
            return op
        if op.parent is not None:
            self.journal.record(edits.put_back, op, op.parent, op.next)
            op.detach()
        elif self.journal.is_recording:
            self.journal.record(edits.erase, op)
        op.location = op.location or self._location
        self.block.insert(op, self._anchor)
        for listener in self._listeners:
            listener.inserted(op)
        return op

    def emit(self, op: Op) -> Value:
        """Insert an op and give its one result."""
        return self.add(op).result

    def constant(self, value: float | Scalar, type: Type = INDEX) -> Value:
        """A scalar constant, or a splat. A function holds one of each, at its start."""
        if type is INDEX and isinstance(value, int):
            return self._pooled(value, constant)
        op = constant(value, type)
        return self._pooled(_pool_key(op), lambda _: op)

    def poison(self, type: Type) -> Value:
        return self._pooled(type, Poison)

    def _pooled(self, key: Hashable, make: Callable[[Any], Op]) -> Value:
        body, limit = self.block, self._anchor  # the constant must come before `limit`
        while body is not None and (owner := body.parent) is not None and not owner.is_isolated:
            body, limit = owner.parent, owner
        if body is None:
            return self.emit(make(key))
        if (pool := self._pools.get(body)) is None:
            pool = self._pools[body] = _Pool(body)
        op = pool.ops.get(key)
        if op is None or not _precedes(op, body, limit):
            last = pool.last
            start = self._at(body, last.next if last and _precedes(last, body, limit) else body.first)
            op = pool.ops[key] = pool.last = start.add(make(key))
        return op.results[0]

    def clone(self, op: OpT, mapping: dict[Value, Value] | None = None) -> OpT:
        return self.add(op.clone(mapping))

    def clone_body(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Insert copies of the block's ops, run on `arguments`, and give the values that they yield."""
        mapping = dict(zip(block.arguments, arguments, strict=True))
        for op in block.inner_ops:
            self.clone(op, mapping)
        return [mapping.get(value, value) for value in block.yielded]

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """As `clone_body`, but the ops themselves move, so handles to them live on. The terminator stays behind."""
        for argument, value in zip(block.arguments, arguments, strict=True):
            self.replace_uses(argument, value)
        for op in block.inner_ops:
            self.add(op)
        return block.yielded

    # Changing

    def _modified(self, op: Op | None) -> None:
        if op is not None:
            for listener in self._listeners:
                listener.modified(op)

    def set_operand(self, op: Op, index: int, value: Value) -> None:
        if self.journal.is_recording:
            self.journal.record(edits.set_operand, op, index, op.operands[index])
        edits.set_operand(op, index, value)
        for listener in self._listeners:
            listener.modified(op)

    def update(self, op: Op, **changes: Any) -> None:
        """Change fields of an op in place. Its result types stay."""
        if self.journal.is_recording:
            self.journal.record(edits.set_fields, op, {name: getattr(op, name) for name in changes})
        edits.set_fields(op, changes)
        self._modified(op)

    def set_attrs(self, op: Op, attrs: Mapping[str, Attribute]) -> None:
        """Replace the op's discardable attributes."""
        self.journal.record(setattr, op, "attrs", op.attrs)
        op.attrs = attrs
        self._modified(op)

    def append_operands(self, op: Op, values: Sequence[Value]) -> None:
        """Extend the op's last group of operands, at a cost that does not grow with how many it has."""
        self.journal.record(edits.resize_operands, op, len(op.operands))
        edits.resize_operands(op, len(op.operands), values)
        self._modified(op)

    def set_type(self, value: Value, type: Type) -> None:
        """Change the type of a result or a block argument. The caller makes its users fit."""
        self.journal.record(edits.set_type, value, value.type)
        edits.set_type(value, type)
        self._modified(edits.op_of(value.owner))

    def add_value(self, owner: Op | Block, type: Type) -> Value:
        """Give an op one more result, or a block one more argument."""
        values = edits.values_of(owner)
        self.journal.record(values.pop)
        values.append(Value(type, owner, len(values)))
        self._modified(edits.op_of(owner))
        return values[-1]

    def set_values(self, owner: Op | Block, values: Iterable[Value]) -> None:
        """Make these of its values the results of an op, or the arguments of a block. The others must go unused."""
        self.journal.record(edits.set_values, owner, list(edits.values_of(owner)))
        edits.set_values(owner, list(values))
        self._modified(edits.op_of(owner))

    def replace_uses(self, old: Value, new: Value, where: Callable[[Op], bool] | None = None) -> None:
        """Point the users of `old`, or those that `where` picks, at `new`."""
        if old is not new:
            for key, user in list(old.uses.items()):
                if where is None or where(user):
                    self.set_operand(user, key - user.use_key, new)

    def follow(self, op: Op, successor: Op) -> None:
        """Move handles from `op` to `successor`."""
        if successor is not op:
            for listener in self._listeners:
                listener.succeeded(op, successor)

    def share(self, op: Op, copy: Op) -> None:
        """Add `copy` to the handles that hold `op`."""
        for listener in self._listeners:
            listener.copied(op, copy)

    def map_loops(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        """Let dimension names follow when loops are added, dropped or permuted."""
        for listener in self._listeners:
            listener.loops_mapped(op, successor, origins)

    def replace(self, op: Op, new: Op | Sequence[Value], successor: Op | None = None) -> None:
        """Replace the op's results and erase it. Handles move to `successor`, or else to `new` if that is an op."""
        values = new.results if isinstance(new, Op) else new
        for result, value in zip(op.results, values, strict=True):
            if result.type != value.type:
                raise Bug(f"a {result.type} result of {op.name} was replaced by a {value.type}", op.location)
            self.replace_uses(result, value)
        if successor := successor or (new if isinstance(new, Op) else None):
            self.follow(op, successor)
        self.erase(op)

    # Removing

    def erase(self, op: Op) -> None:
        for result in op.results:
            if result.uses:
                raise Bug(f"{op.name} was erased while in use", op.location)
        for nested in op.walk(post_order=True) if op.regions else (op,):
            for listener in self._listeners:
                listener.erasing(nested)
        if self.journal.is_recording:
            self.journal.record(edits.put_back, op, op.parent, op.next)
        edits.erase(op)

    def erase_dead(self, roots: Iterable[Op | Value | int | None]) -> None:
        """Erase the ops among `roots`, or their producers, if nothing uses them; then what only those used."""
        pending = list(roots)
        while pending:
            root = pending.pop()
            op = root.owner if isinstance(root, Value) else root
            if isinstance(op, Op) and op.parent is not None and op.is_dead:
                pending += op.needs()
                self.erase(op)

    def note(self, text: str, op: Op | None = None) -> None:
        """Add a line to the step's report."""
        for listener in self._listeners:
            listener.noted(text, op)


def _precedes(op: Op, block: Block, limit: Op | None) -> bool:
    return op.parent is block and (limit is None or op.order < limit.order)
