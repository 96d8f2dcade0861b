"""The ops that run at most one of their regions, once."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.scf.text import read_body
from transform_dsl.ir import I1, INDEX, Block, Op, Type, Value
from transform_dsl.ir.checker import check_block, listed
from transform_dsl.ir.effects import MAY_TRAP
from transform_dsl.ir.fields import operand, prop, region, regions, result_types
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings


class IfElse(TextOp):
    """What scf.if and affine.if share: the results, a block, and perhaps an else block."""

    effects = MAY_TRAP

    @classmethod
    def read_branches(cls, reader: Reader, name: str, values: dict[str, object]) -> Op:
        """The op, from after its condition, whose fields are in `values`."""
        types, end = reader.arrow_types(), str(cls.ends_with)
        values["then"] = read_body(reader, end)
        values["otherwise"] = read_body(reader, end) if reader.accept_word("else") else None
        return cls.build(name, Draft(values, reader.optional_dictionary(), types))

    def branches_text(self, printer: Printer) -> str:
        types = f" -> {listed(result.type for result in self.results)}" if self.results else ""
        blocks = " else ".join(printer.region(block, implicit_end=True) for block in self.regions)
        return f"{types} {blocks}{printer.dictionary(self)}"

    def verify(self) -> None:
        if self.results and len(self.regions) == 1:
            raise self.invalid("has results, so it needs an else block", "add one that yields the same types")
        _verify_branches(self)


def _verify_branches(op: Op) -> None:
    for block in op.regions:
        check_block(op, block, [], [result.type for result in op.results])


class If(IfElse, name="scf.if"):
    ends_with = "scf.yield"

    condition: Value = operand(I1)
    types: Sequence[Type] = result_types()
    then: Block = region()
    otherwise: Block | None = region(default=None)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        return cls.read_branches(reader, name, {"condition": reader.value()})

    def print(self, printer: Printer) -> str:
        return f" {printer.value(self.condition)}{self.branches_text(printer)}"


class IndexSwitch(TextOp, name="scf.index_switch"):
    """Runs the branch of the case that equals the index, or else the default."""

    effects = MAY_TRAP
    ends_with = "scf.yield"

    index: Value = operand(INDEX)
    cases: Sequence[int] = prop(spellings.Ints("cases"))
    types: Sequence[Type] = result_types()
    default: Block = region()
    branches: Sequence[Block] = regions()

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        index, attrs = reader.value(), reader.optional_dictionary()
        types = reader.types() if reader.accept("->") else []
        cases, branches = [], []
        while reader.accept_word("case"):
            cases.append(reader.integer())
            branches.append(read_body(reader, "scf.yield"))
        reader.expect_word("default")
        values = {"index": index, "cases": cases, "branches": branches, "default": read_body(reader, "scf.yield")}
        return cls.build(name, Draft(values, attrs, types))

    def print(self, printer: Printer) -> str:
        types = f" -> {printer.types_of(self.results)}" if self.results else ""
        lines = [f" {printer.value(self.index)}{printer.dictionary(self)}{types}"]
        lines += [f"case {case} {printer.region(block)}" for case, block in zip(self.cases, self.branches)]
        return f"\n{printer.indent}".join([*lines, f"default {printer.region(self.default)}"])

    def verify(self) -> None:
        if not len(self.cases) == len(set(self.cases)) == len(self.branches):
            raise self.invalid(f"has the cases {list(self.cases)}", "give each region one case of its own")
        _verify_branches(self)


class ExecuteRegion(TextOp, name="scf.execute_region"):
    effects = MAY_TRAP
    syntax = "{results}{? no_inline{no_inline}?} {body}{attrs}"
    ends_with = "scf.yield"

    types: Sequence[Type] = result_types()
    body: Block = region()
    no_inline: bool = prop(spellings.Flag("no_inline"), default=False)

    def verify(self) -> None:
        _verify_branches(self)
