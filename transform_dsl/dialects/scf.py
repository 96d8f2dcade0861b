"""Structured control flow."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.interfaces import Carrying, Counted, Range
from transform_dsl.dialects.tensor import ParallelInsertSlice
from transform_dsl.ir import I1, INDEX, Attribute, Block, Op, Opaque, ScalarType, Size, SizeOf, TensorType, Type, Value
from transform_dsl.ir.checker import check_block, listed
from transform_dsl.ir.effects import MAY_TRAP, SAFE
from transform_dsl.ir.fields import Role, mixed, operand, operands, prop, region, result_types
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings
from transform_dsl.syntax.reader import Argument


class For(TextOp, Counted, Carrying, name="scf.for"):
    """A counted loop. Its body takes the induction variable and then one value for each init."""

    effects = MAY_TRAP
    ends_with = "scf.yield"

    lower: Value = operand(role=Role.INDEX)
    upper: Value = operand(role=Role.INDEX)
    step: Value = operand(role=Role.INDEX)
    inits: Sequence[Value] = operands(role=Role.INIT)
    body: Block = region()
    unsigned: bool = prop(spellings.Flag("unsignedCmp"), default=False)

    @property
    def induction(self) -> Value:
        return self.body.arguments[0]

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments[:1]

    @property
    def ranges(self) -> list[tuple[Value, Value, Value]]:
        """Lower bound, upper bound and step of each induction variable."""
        return [(self.lower, self.upper, self.step)]

    def loop_ranges(self, size_of: SizeOf) -> list[Range]:
        return [Range(*map(size_of, limits)) for limits in self.ranges]

    @property
    def is_signed(self) -> bool:
        return not self.unsigned

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        unsigned, induction = reader.accept_word("unsigned"), reader.new_name()
        draft = cls.read_format(reader, name, "= {lower} to {upper} step {step}")
        carried, inits = _read_carried(reader, "iter_args")
        counter = reader.type() if reader.accept(":") else INDEX
        reader.agree(draft.values["lower"], counter)
        body = reader.end_block(reader.region([(induction, counter), *carried]), _empty_yield)
        draft.values |= {"inits": inits, "body": body, "unsigned": unsigned}
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        body = printer.region(self.body, implicit_end=True)
        induction, lower, upper, step = map(printer.value, [self.induction, self.lower, self.upper, self.step])
        text = f"{' unsigned' if self.unsigned else ''} {induction} = {lower} to {upper} step {step}"
        text += _carried_text(printer, "iter_args", self)
        text += "" if self.lower.type == INDEX else f" : {self.lower.type}"
        return f"{text} {body}{printer.dictionary(self)}"

    def verify(self) -> None:
        counter = self.lower.type
        if not isinstance(counter, ScalarType) or counter.is_float or not counter == self.upper.type == self.step.type:
            raise self.invalid("needs bounds and a step of one integer or index type")
        carried = [init.type for init in self.inits]
        check_block(self, self.body, [counter, *carried], carried)


class Forall(TextOp, Counted, Carrying, name="scf.forall"):
    """Independent iterations, each writing its own windows of the inits (MLIR's `shared_outs`)."""

    effects = MAY_TRAP
    ends_with = "scf.forall.in_parallel"

    lowers: Sequence[Size] = mixed("staticLowerBound")
    uppers: Sequence[Size] = mixed("staticUpperBound")
    steps: Sequence[Size] = mixed("staticStep")
    inits: Sequence[Value] = operands(TensorType, role=Role.INIT)
    body: Block = region()
    mapping: Sequence[Attribute] | None = prop(spellings.ListOf("mapping", Opaque, "[#gpu.thread<x>]"), default=None)

    def tied_operand(self, result: Value) -> Value:
        return self.inits[result.index]

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments[: len(self.lowers)]

    @property
    def ranges(self) -> list[tuple[Size, Size, Size]]:
        return list(zip(self.lowers, self.uppers, self.steps))

    def loop_ranges(self, size_of: SizeOf) -> list[Range]:
        return [Range(*map(size_of, limits)) for limits in self.ranges]

    @property
    def is_parallel(self) -> bool:
        return True

    @property
    def writes(self) -> Block:
        """The block of its `tensor.parallel_insert_slice` ops."""
        return self.body.terminator.regions[0]

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        inductions: list[Argument] = [(name, INDEX) for name in reader.list_of(reader.new_name, "(")]
        if reader.peek("="):
            draft = cls.read_format(reader, name, "= ({lowers}) to ({uppers}) step ({steps})")
        else:
            draft = cls.read_format(reader, name, "in ({uppers})")
            draft.values |= {"lowers": [0] * len(inductions), "steps": [1] * len(inductions)}
        carried, inits = _read_carried(reader, "shared_outs")
        body = reader.end_block(reader.region(inductions + carried), lambda: InParallel(Block()))
        draft.values |= {"inits": inits, "body": body}
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        body = printer.region(self.body)
        is_normal = all(lower == 0 and step == 1 for lower, _, step in self.ranges)
        ranges = self.write_format(
            printer, "in ({uppers})" if is_normal else "= ({lowers}) to ({uppers}) step ({steps})"
        )
        carried = _carried_text(printer, "shared_outs", self)
        return f" ({printer.values(self.inductions)}){ranges}{carried} {body}{self.write_format(printer, '{attrs}')}"

    def verify(self) -> None:
        count = len(self.lowers)
        if not count == len(self.uppers) == len(self.steps):
            raise self.invalid("needs a lower bound, an upper bound and a step for each induction variable")
        if self.mapping and len(self.mapping) < count:
            raise self.invalid(f"has {len(self.mapping)} mapping entries for {count} loops", "give one for each loop")
        check_block(self, self.body, [*[INDEX] * count, *(init.type for init in self.inits)], None)
        for write in self.writes:
            if not isinstance(write, ParallelInsertSlice):
                raise write.invalid("cannot be inside scf.forall.in_parallel", "move it before the in_parallel")
            if write.dest not in self.carried:
                raise write.invalid("must write to one of its scf.forall's shared_outs", "use the block argument")


Loop = For | Forall  # the loops that tiling makes; code for any loop uses `interfaces`


def _read_carried(reader: Reader, keyword: str) -> tuple[list[Argument], list[Value]]:
    """`keyword(%argument = %init, ...) -> (types)`, if it is there."""
    names: list[str] = []
    inits: list[Value] = []
    if not reader.accept_word(keyword):
        return [], inits
    for _ in reader.entries("("):
        names.append(reader.new_name())
        reader.expect("=")
        inits.append(reader.value())
    types = reader.result_types() if reader.accept("->") else []
    if len(types) != len(inits):
        fix = f"write -> {listed(init.type for init in inits)}"
        raise reader.error(f"{len(types)} result types are given for {len(inits)} {keyword}", fix)
    for init, type in zip(inits, types):
        reader.agree(init, type)
    return list(zip(names, types)), inits


def _carried_text(printer: Printer, keyword: str, loop: Loop) -> str:
    inits = loop.inits
    pairs = [f"{printer.value(inner)} = {printer.value(init)}" for inner, init in zip(loop.carried, inits)]
    return f" {keyword}({', '.join(pairs)}) -> ({printer.types_of(inits)})" if pairs else ""


def _empty_yield() -> Op:
    return Yield("scf.yield")


class InParallel(TextOp, name="scf.forall.in_parallel"):
    effects = SAFE
    is_terminator = True
    syntax = "{body}{attrs}"

    body: Block = region()

    def verify(self) -> None:
        check_block(self, self.body, [], None)


class If(TextOp, name="scf.if"):
    effects = MAY_TRAP
    ends_with = "scf.yield"

    condition: Value = operand(I1)
    types: Sequence[Type] = result_types()
    then: Block = region()
    otherwise: Block | None = region(default=None)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        condition = reader.value()
        types = reader.result_types() if reader.accept("->") else []
        then = reader.end_block(reader.region(), _empty_yield)
        otherwise = reader.end_block(reader.region(), _empty_yield) if reader.accept_word("else") else None
        values = {"condition": condition, "then": then, "otherwise": otherwise}
        return cls.build(name, Draft(values, reader.optional_dictionary(), types))

    def print(self, printer: Printer) -> str:
        types = f" -> {listed(self.types)}" if self.results else ""
        blocks = " else ".join(printer.region(block, implicit_end=True) for block in self.regions)
        return f" {printer.value(self.condition)}{types} {blocks}{printer.dictionary(self)}"

    def verify(self) -> None:
        if self.results and self.otherwise is None:
            raise self.invalid("has results, so it needs an else block", "add one that yields the same types")
        for block in self.regions:
            check_block(self, block, [], self.types)
