"""Loops."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.interfaces import Carrying, Counted, LoopLike, Range
from transform_dsl.dialects.scf.text import assignments_text, carried_text, read_assignments, read_body, read_carried
from transform_dsl.dialects.tensor import ParallelInsertSlice
from transform_dsl.ir import I1, INDEX, Attribute, Block, Op, Opaque, ScalarType, Size, SizeOf, TensorType, Type, Value
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import MAY_TRAP, SAFE
from transform_dsl.ir.fields import Role, mixed, operand, operands, prop, region, regions, result_types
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
        carried, inits = read_carried(reader, "iter_args")
        counter = reader.type() if reader.accept(":") else INDEX
        reader.agree(draft.values["lower"], counter)
        body = read_body(reader, "scf.yield", [(induction, counter), *carried])
        draft.values |= {"inits": inits, "body": body, "unsigned": unsigned}
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        body = printer.region(self.body, implicit_end=True)
        induction, lower, upper, step = map(printer.value, [self.induction, self.lower, self.upper, self.step])
        text = f"{' unsigned' if self.unsigned else ''} {induction} = {lower} to {upper} step {step}"
        text += carried_text(printer, "iter_args", self)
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
        carried, inits = read_carried(reader, "shared_outs")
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
        carried = carried_text(printer, "shared_outs", self)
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


class InParallel(TextOp, name="scf.forall.in_parallel"):
    effects = SAFE
    is_terminator = True
    syntax = "{body}{attrs}"

    body: Block = region()

    def verify(self) -> None:
        check_block(self, self.body, [], None)


class Parallel(TextOp, Counted, name="scf.parallel"):
    """Iterations in any order. Each result is its init, combined with one value from each iteration."""

    effects = MAY_TRAP
    ends_with = "scf.reduce"

    lowers: Sequence[Value] = operands(INDEX)
    uppers: Sequence[Value] = operands(INDEX)
    steps: Sequence[Value] = operands(INDEX)
    inits: Sequence[Value] = operands()
    body: Block = region()

    def infer_types(self) -> Sequence[Type]:
        return [init.type for init in self.inits]

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments

    @property
    def ranges(self) -> list[tuple[Value, Value, Value]]:
        return list(zip(self.lowers, self.uppers, self.steps))

    def loop_ranges(self, size_of: SizeOf) -> list[Range]:
        return [Range(*map(size_of, limits)) for limits in self.ranges]

    @property
    def is_parallel(self) -> bool:
        return True

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        inductions: list[Argument] = [(name, INDEX) for name in reader.list_of(reader.new_name, "(")]
        draft = cls.read_format(reader, name, "= ({lowers}) to ({uppers}) step ({steps})")
        draft.values["inits"] = reader.list_of(reader.value, "(") if reader.accept_word("init") else []
        draft.types = reader.arrow_types()
        draft.values["body"] = reader.end_block(reader.region(inductions), lambda: Reduce([], []))
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        body = printer.region(self.body)
        head = self.write_format(printer, "= ({lowers}) to ({uppers}) step ({steps}){? init ({inits})?}{results}")
        return f" ({printer.values(self.inductions)}){head} {body}{printer.dictionary(self)}"

    def verify(self) -> None:
        if not 0 < len(self.lowers) == len(self.uppers) == len(self.steps):
            raise self.invalid("needs a lower bound, an upper bound and a step for each induction variable")
        check_block(self, self.body, [INDEX] * len(self.lowers), self.infer_types())


class Reduce(TextOp, name="scf.reduce"):
    """Ends the body of an scf.parallel. For each value, a block combines two values of that type into one."""

    effects = SAFE
    is_terminator = True
    ends_with = "scf.reduce.return"

    values: Sequence[Value] = operands()
    combiners: Sequence[Block] = regions()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        values = (
            cls.read_format(reader, name, "({values} : {values.type})").values["values"] if reader.peek("(") else []
        )
        combiners: list[Block] = []
        while len(combiners) < len(values) and (not combiners or reader.accept(",")):
            combiners.append(reader.region())
        return cls.build(name, Draft({"values": values, "combiners": combiners}, reader.optional_dictionary()))

    def print(self, printer: Printer) -> str:
        values = f"({printer.typed_values(self.values)}) " if self.values else ""
        return (
            values + ", ".join(printer.region(block, label=True) for block in self.regions) + printer.dictionary(self)
        )

    def verify(self) -> None:
        if len(self.values) != len(self.regions):
            raise self.invalid(f"has {len(self.regions)} regions for {len(self.values)} values", "give one for each")
        for value, block in zip(self.values, self.regions):
            check_block(self, block, [value.type] * 2, [value.type])


class While(TextOp, LoopLike, name="scf.while"):
    """`before` takes the inits, and ends in an scf.condition. `after` takes its values and yields the next inits."""

    effects = MAY_TRAP
    ends_with = ("scf.condition", "scf.yield")

    inits: Sequence[Value] = operands()
    types: Sequence[Type] = result_types()
    before: Block = region()
    after: Block = region()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        arguments, inits = read_assignments(reader) if reader.peek("(") else ([], [])
        reader.expect(":")
        types, before = list(reader.signature(inits)), reader.region(arguments)
        reader.expect_word("do")
        values = {"inits": inits, "before": before, "after": reader.region()}
        return cls.build(name, Draft(values, reader.dictionary() if reader.accept_word("attributes") else {}, types))

    def print(self, printer: Printer) -> str:
        regions = f"{printer.region(self.before)} do {printer.region(self.after, label=True)}"
        inits = f" {assignments_text(printer, self.before.arguments, self.inits)}" if self.inits else ""
        signature = self.write_format(printer, ": {signature}")
        return f"{inits}{signature} {regions}{printer.dictionary(self, keyword='attributes ')}"

    def verify(self) -> None:
        carried = [init.type for init in self.inits]
        check_block(self, self.before, carried, [I1, *self.types])
        check_block(self, self.after, self.types, carried)


class Condition(TextOp, name="scf.condition"):
    """If the condition holds, the values go to the second block of the scf.while. If not, they are its results."""

    effects = SAFE
    is_terminator = True

    condition: Value = operand(I1)
    values: Sequence[Value] = operands()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_format(reader, name, "({condition}){attrs}")
        draft.values["values"] = reader.typed_values()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        values = f" {printer.typed_values(self.values)}" if self.values else ""
        return self.write_format(printer, "({condition}){attrs}") + values
