"""The interfaces of loops and of ops on memrefs. Code that tests for one serves all its ops without naming them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.ir import Block, Expr, Op, Role, SizeOf, Type, Use, Value
from transform_dsl.ir.requirements import Requirements, at_most, in_bounds


class LoopLike(Op):
    """An op whose regions run any number of times."""

    @property
    def body(self) -> Block:
        return self.regions[0]


class Range(NamedTuple):
    lower: Expr
    upper: Expr  # exclusive
    step: Expr


class Counted(LoopLike):
    """A loop whose body starts with induction variables, each of which runs over a range."""

    @property
    def inductions(self) -> list[Value]:
        raise NotImplementedError

    def loop_ranges(self, size_of: SizeOf) -> list[Range]:
        raise NotImplementedError

    @property
    def is_signed(self) -> bool:
        """Whether its bounds compare as signed integers."""
        return True

    @property
    def is_parallel(self) -> bool:
        """Whether its iterations may run in any order."""
        return False

    def requirements(self, size_of: SizeOf) -> Requirements:
        for _, _, step in self.loop_ranges(size_of):
            yield at_most(1, step, "its step must be positive")._replace(is_necessary=self.is_signed)


class Carry(NamedTuple):
    """One loop-carried value, in each place where it appears."""

    loop: Carrying
    position: int  # among the loop's inits and results
    init_use: Use
    argument: Value
    yielded: Value | None  # None in an scf.forall, and while the body is being built
    result: Value

    @property
    def init(self) -> Value:
        return self.init_use.value


class Carrying(LoopLike):
    """A loop that carries values. They are its last operands, and the last arguments of its body."""

    @property
    def inits(self) -> Sequence[Value]:
        raise NotImplementedError

    def infer_types(self) -> Sequence[Type]:
        return [init.type for init in self.inits]

    @property
    def carried(self) -> list[Value]:
        """The block argument of each init."""
        return self.regions[0].arguments[-len(self.results) :] if self.results else []

    @property
    def carries(self) -> list[Carry]:
        return [self.carry(position) for position in range(len(self.results))]

    def carry(self, position: int) -> Carry:
        from_end, last = position - len(self.results), self.body.last
        yielded = last.operands[from_end] if last and last.is_terminator and last.operands else None
        use = Use(self, len(self.operands) + from_end)
        return Carry(self, position, use, self.body.arguments[from_end], yielded, self.results[position])


def carry_of(value: Value) -> Carry | None:
    """The carry whose block argument or result the value is."""
    owner = value.owner
    if not isinstance(owner, Block):
        return owner.carry(value.index) if isinstance(owner, Carrying) else None
    if not isinstance(loop := owner.parent, Carrying):
        return None
    position = value.index - len(owner.arguments) + len(loop.results)
    return loop.carry(position) if position >= 0 else None


def carry_fed_by(use: Use) -> Carry | None:
    """The carry whose init or yielded value the operand is."""
    user = use.user
    if isinstance(user, Carrying):
        return user.carry(use.position) if use.role is Role.INIT else None
    return loop.carry(use.operand) if user.is_terminator and isinstance(loop := user.parent_op, Carrying) else None


class Alias(Op):
    """An op whose first result is a view of the memory of its first operand."""

    @property
    def source(self) -> Value:
        return self.operands[0]


class Access(Op):
    """An op that reads or writes a memref from one position."""

    @property
    def memref(self) -> Value:
        raise NotImplementedError

    @property
    def indices(self) -> Sequence[Value]:
        raise NotImplementedError

    def position(self, size_of: SizeOf) -> Sequence[Expr]:
        """An index for each dim of the memref."""
        return [size_of(index) for index in self.indices]

    @property
    def extent(self) -> Sequence[int]:
        """How many items it covers in each of the memref's last dims. In the other dims it covers one."""
        return ()

    def requirements(self, size_of: SizeOf) -> Requirements:
        lengths = (*[1] * (self.memref.type.rank - len(self.extent)), *self.extent)
        for dim, (index, length) in enumerate(zip(self.position(size_of), lengths)):
            yield from in_bounds(index, size_of(self.memref, dim) - (length - 1))
