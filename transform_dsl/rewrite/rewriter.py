"""The one way to edit IR. Its listener hears of every edit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from transform_dsl.errors import Bug, Location
from transform_dsl.ir import Block, Op, Value

OpT = TypeVar("OpT", bound=Op)


class Listener:
    """Hears of edits. This one ignores them."""

    def inserted(self, op: Op) -> None:
        """`op`, with all that it holds, was put in a block or moved."""

    def modified(self, op: Op) -> None:
        """An operand or property of `op` changed."""

    def succeeded(self, op: Op, successor: Op) -> None:
        """`successor` takes the role of `op`, so handles move there."""

    def copied(self, op: Op, copy: Op) -> None:
        """`copy` does part of the work of `op`, so handles to `op` gain it."""

    def loops_mapped(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        """Loop i of `successor` comes from loop `origins[i]` of `op`; None is a new loop."""

    def erasing(self, op: Op) -> None:
        """`op` is about to go. Called for each nested op too."""

    def noted(self, text: str, op: Op | None) -> None:
        """A transform has something for the report."""


class Relay(Listener):
    """Passes every edit on. Subclass it to listen in."""

    def __init__(self, outer: Listener) -> None:
        self.outer = outer

    def inserted(self, op: Op) -> None:
        self.outer.inserted(op)

    def modified(self, op: Op) -> None:
        self.outer.modified(op)

    def succeeded(self, op: Op, successor: Op) -> None:
        self.outer.succeeded(op, successor)

    def copied(self, op: Op, copy: Op) -> None:
        self.outer.copied(op, copy)

    def loops_mapped(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        self.outer.loops_mapped(op, successor, origins)

    def erasing(self, op: Op) -> None:
        self.outer.erasing(op)

    def noted(self, text: str, op: Op | None) -> None:
        self.outer.noted(text, op)


class Rewriter:
    """A listener and an insertion point. `before`, `after` and the like give a new rewriter and leave this one."""

    __slots__ = ("_anchor", "_block", "_location", "listener")

    def __init__(
        self,
        listener: Listener | None = None,
        block: Block | None = None,
        anchor: Op | None = None,
        location: Location | None = None,
    ) -> None:
        self.listener = listener or Listener()
        self._block, self._anchor, self._location = block, anchor, location

    # Insertion points. New ops go, in order, before a fixed op, which must stay while the point is in use.

    def before(self, op: Op) -> Rewriter:
        return Rewriter(self.listener, op.parent, op, op.location or self._location)

    def after(self, op: Op) -> Rewriter:
        return Rewriter(self.listener, op.parent, op.next, op.location or self._location)

    def at_start(self, block: Block) -> Rewriter:
        return Rewriter(self.listener, block, block.first, self._location)

    def at_end(self, block: Block) -> Rewriter:
        """The end of the block, or just before its terminator if it has one."""
        anchor = block.last if block.last is not None and block.last.is_terminator else None
        return Rewriter(self.listener, block, anchor, self._location)

    def after_definition(self, value: Value) -> Rewriter:
        return self.after(value.owner) if isinstance(value.owner, Op) else self.at_start(value.owner)

    def can_use(self, value: Value) -> bool:
        """Whether the value dominates the insertion point."""
        if self._anchor is not None:
            return value.dominates(self._anchor)
        block = self._block
        return block is not None and (
            value.block is block or (block.parent is not None and value.dominates(block.parent))
        )

    # Adding

    def add(self, op: OpT) -> OpT:
        """Insert a new op, or move one that is already in a block."""
        if self._block is None or (self._anchor is not None and self._anchor.parent is not self._block):
            raise Bug(f"no valid insertion point for {op.name}")
        if op is self._anchor:
            self._anchor = op.next
            return op
        op.detach()
        op.location = op.location or self._location
        self._block.insert(op, self._anchor)
        self.listener.inserted(op)
        return op

    def emit(self, op: Op) -> Value:
        """Insert an op and give its one result."""
        return self.add(op).result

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

    def set_operand(self, op: Op, index: int, value: Value) -> None:
        op.set_operand(index, value)
        self.listener.modified(op)

    def update(self, op: Op, **changes: Any) -> None:
        """Change fields of an op in place. Its result types stay."""
        op.set_fields(**changes)
        self.listener.modified(op)

    def append_operands(self, op: Op, values: Sequence[Value]) -> None:
        op.append_operands(values)
        self.listener.modified(op)

    def replace_uses(self, old: Value, new: Value, where: Callable[[Op], bool] | None = None) -> None:
        """Point the users of `old`, or those that `where` picks, at `new`."""
        if old is not new:
            for user, index in list(old.uses):
                if where is None or where(user):
                    self.set_operand(user, index, new)

    def follow(self, op: Op, successor: Op) -> None:
        """Move handles from `op` to `successor`."""
        if successor is not op:
            self.listener.succeeded(op, successor)

    def share(self, op: Op, copy: Op) -> None:
        """Add `copy` to the handles that hold `op`."""
        self.listener.copied(op, copy)

    def map_loops(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        """Let dimension names follow when loops are added, dropped or permuted."""
        self.listener.loops_mapped(op, successor, origins)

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
        if any(result.uses for result in op.results):
            raise Bug(f"{op.name} was erased while in use", op.location)
        for nested in op.walk(post_order=True):
            self.listener.erasing(nested)
        op.destroy()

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
        self.listener.noted(text, op)
