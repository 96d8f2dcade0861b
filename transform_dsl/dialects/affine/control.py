"""Loops and branches whose bounds and conditions are affine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import islice

from transform_dsl.dialects.affine.maps import (
    InlineReader,
    applied,
    inline_text,
    inputs_text,
    read_inputs,
    verify_inputs,
)
from transform_dsl.dialects.interfaces import Carrying, Counted, Range
from transform_dsl.dialects.memref.accesses import ATOMIC_KIND, verify_atomic_kind
from transform_dsl.dialects.scf.branches import IfElse
from transform_dsl.dialects.scf.text import carried_text, read_body, read_carried
from transform_dsl.errors import BadInput
from transform_dsl.ir import INDEX, AffineMap, Block, Const, Dense, Expr, IntegerSet, Op, SizeOf, Symbol, Type, Value
from transform_dsl.ir.affine import Operator, calculate
from transform_dsl.ir.checker import check_block, listed
from transform_dsl.ir.effects import MAY_TRAP
from transform_dsl.ir.fields import Role, operands, prop, region, result_types
from transform_dsl.syntax import Draft, GenericForm, Printer, Reader, TextOp, quoted, spellings

_ONE_SYMBOL = AffineMap(0, (Symbol(0),), 1)
_GROUPS = "dense<1> : tensor<2xi32>"
_CONDITION = spellings.Spelling("condition", IntegerSet, "affine_set<(d0) : (d0 >= 0)>")


class AffineLoop(TextOp, Counted):
    """Each induction variable runs from the greatest result of one map to the least result of another."""

    effects = MAY_TRAP
    ends_with = "affine.yield"

    lower_inputs: Sequence[Value] = operands(INDEX)
    upper_inputs: Sequence[Value] = operands(INDEX)

    @property
    def bounds(self) -> list[tuple[AffineMap, AffineMap, int]]:
        """The lower map, the upper map and the step of each induction variable."""
        raise NotImplementedError

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments[: len(self.bounds)]

    def loop_ranges(self, size_of: SizeOf) -> list[Range]:
        def extreme(operator: Operator, bound: AffineMap, inputs: Sequence[Value]) -> Expr:
            return reduce(partial(calculate, operator), applied(bound, inputs, size_of))

        return [
            Range(extreme("max", lower, self.lower_inputs), extreme("min", upper, self.upper_inputs), Const(step))
            for lower, upper, step in self.bounds
        ]

    def verify(self) -> None:
        for lower, upper, step in self.bounds:
            verify_inputs(self, lower, self.lower_inputs)
            verify_inputs(self, upper, self.upper_inputs)
            if not (lower.results and upper.results):
                raise self.invalid("has a bound whose map has no results", "give it at least one")
            if step <= 0:
                raise self.invalid(f"has the step {step}", "use a step of 1 or more")


class For(AffineLoop, Carrying, name="affine.for"):
    inits: Sequence[Value] = operands(role=Role.INIT)
    lower_map: AffineMap = prop(spellings.affine_map("lowerBoundMap"))
    upper_map: AffineMap = prop(spellings.affine_map("upperBoundMap"))
    step: int = prop(spellings.Int("step"))
    body: Block = region()

    @property
    def induction(self) -> Value:
        return self.body.arguments[0]

    @property
    def bounds(self) -> list[tuple[AffineMap, AffineMap, int]]:
        return [(self.lower_map, self.upper_map, self.step)]

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        induction, draft = reader.new_name(), Draft()
        values = draft.values
        reader.expect("=")
        values["lower_map"], values["lower_inputs"] = _read_bound(reader, "max")
        reader.expect_word("to")
        values["upper_map"], values["upper_inputs"] = _read_bound(reader, "min")
        values["step"] = reader.integer() if reader.accept_word("step") else 1
        carried, values["inits"] = read_carried(reader, "iter_args")
        values["body"] = read_body(reader, "affine.yield", [(induction, INDEX), *carried])
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        body = printer.region(self.body, implicit_end=True)
        lower = _bound_text(printer, "max", self.lower_map, self.lower_inputs)
        upper = _bound_text(printer, "min", self.upper_map, self.upper_inputs)
        text = f" {printer.value(self.induction)} = {lower} to {upper}{f' step {self.step}' * (self.step != 1)}"
        return f"{text}{carried_text(printer, 'iter_args', self)} {body}{printer.dictionary(self)}"

    def verify(self) -> None:
        super().verify()
        carried = [init.type for init in self.inits]
        check_block(self, self.body, [INDEX, *carried], carried)


def _read_bound(reader: Reader, extreme: str) -> tuple[AffineMap, list[Value]]:
    has_keyword = reader.accept_word(extreme)
    if reader.peek("%"):
        return _ONE_SYMBOL, [reader.value()]
    if not reader.peek(("#", "affine_map")):
        return AffineMap(0, (Const(reader.integer()),)), []
    start, bound = reader.pos, spellings.affine_map("bound").read(reader)
    if len(bound.results) > 1 and not has_keyword:
        raise reader.error(f"this bound has {len(bound.results)} results", f"write '{extreme}' before it", start)
    return bound, read_inputs(reader, bound)


def _bound_text(printer: Printer, extreme: str, bound: AffineMap, inputs: Sequence[Value]) -> str:
    if bound is _ONE_SYMBOL:
        return printer.value(inputs[0])
    if len(bound.results) == 1 and not inputs and isinstance(bound.results[0], Const):
        return str(bound.results[0])
    return f"{extreme} " * (len(bound.results) > 1) + printer.attribute(bound) + inputs_text(printer, bound, inputs)


class Parallel(AffineLoop, name="affine.parallel"):
    """Iterations in any order. Each result combines one yielded value from each, by its kind in `reductions`."""

    lower_maps: Sequence[AffineMap] = prop()
    upper_maps: Sequence[AffineMap] = prop()
    steps: Sequence[int] = prop(spellings.Ints("steps"))
    reductions: Sequence[str] = prop()  # as in memref.atomic_rmw: "addf", "maxs", ...
    types: Sequence[Type] = result_types()
    body: Block = region()

    @property
    def bounds(self) -> list[tuple[AffineMap, AffineMap, int]]:
        return list(zip(self.lower_maps, self.upper_maps, self.steps))

    @property
    def is_parallel(self) -> bool:
        return True

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        inductions, draft = reader.list_of(reader.new_name, "("), Draft()
        values = draft.values
        reader.expect("=")
        values["lower_maps"], values["lower_inputs"] = _read_bounds(reader, "max")
        reader.expect_word("to")
        values["upper_maps"], values["upper_inputs"] = _read_bounds(reader, "min")
        values["steps"] = reader.list_of(reader.integer, "(") if reader.accept_word("step") else [1] * len(inductions)
        has_results = reader.accept_word("reduce")
        values["reductions"] = reader.list_of(lambda: ATOMIC_KIND.read(reader), "(") if has_results else []
        draft.types = reader.arrow_types()
        values["body"] = read_body(reader, "affine.yield", [(induction, INDEX) for induction in inductions])
        draft.attrs = reader.optional_dictionary()
        return cls.build(name, draft)

    @classmethod
    def from_generic(cls, reader: Reader, form: GenericForm) -> Op:
        attrs = form.attrs
        lower, upper = (spellings.affine_map(f"{side}BoundsMap").take(attrs) for side in ("lower", "upper"))
        count = lower.dim_count + lower.symbol_count
        if len(form.regions) != 1 or form.regions[0] is None:
            raise BadInput(f"{form.name} needs one region, with its body")
        values = {
            "lower_inputs": form.operands[:count],
            "upper_inputs": form.operands[count:],
            "lower_maps": _split(lower, spellings.Spelling("lowerBoundsGroups", Dense, _GROUPS).take(attrs)),
            "upper_maps": _split(upper, spellings.Spelling("upperBoundsGroups", Dense, _GROUPS).take(attrs)),
            "reductions": [*map(ATOMIC_KIND.decode, spellings.ListOf("reductions", example="[0]").take(attrs))],
            "body": form.regions[0],
        }
        return cls.build(form.name, Draft(values, attrs, list(form.types)))

    def print(self, printer: Printer) -> str:
        body = printer.region(self.body, implicit_end=True)
        lowers = _bounds_text(printer, "max", self.lower_maps, self.lower_inputs)
        uppers = _bounds_text(printer, "min", self.upper_maps, self.upper_inputs)
        text = f" ({printer.values(self.inductions)}) = {lowers} to {uppers}"
        text += f" step {listed(self.steps)}" if set(self.steps) - {1} else ""
        text += f" reduce {listed(map(quoted, self.reductions))} -> {listed(self.types)}" if self.results else ""
        return f"{text} {body}{printer.dictionary(self)}"

    def verify(self) -> None:
        super().verify()
        if not len(self.lower_maps) == len(self.upper_maps) == len(self.steps):
            raise self.invalid("needs a lower bound, an upper bound and a step for each induction variable")
        if len(self.reductions) != len(self.results):
            raise self.invalid(f"has {len(self.reductions)} reductions for the results {listed(self.types)}")
        for kind, type in zip(self.reductions, self.types):
            verify_atomic_kind(self, kind, type)
        check_block(self, self.body, [INDEX] * len(self.steps), self.types)


def _read_bounds(reader: Reader, extreme: str) -> tuple[list[AffineMap], list[Value]]:
    """`(bound, extreme(bound, bound), ...)`"""
    inline = InlineReader(reader)
    groups = [
        reader.list_of(inline.expression, "(") if reader.accept_word(extreme) else [inline.expression()]
        for _ in reader.entries("(")
    ]
    return list(map(inline.map, groups)), inline.inputs


def _bounds_text(printer: Printer, extreme: str, bounds: Sequence[AffineMap], inputs: Sequence[Value]) -> str:
    texts = [(inline_text(printer, bound, inputs), len(bound.results)) for bound in bounds]
    return listed(text if count == 1 else f"{extreme}({text})" for text, count in texts)


def _split(joined: AffineMap, groups: Dense) -> list[AffineMap]:
    """One map for each induction variable. `groups` says how many of the results each has."""
    width, count = groups.type.element.byte_size, min(groups.type.static_shape or (0,))
    data = groups.data * min(count, len(joined.results) + 1) if groups.splat else groups.data
    sizes = [int.from_bytes(data[start : start + width], "little") for start in range(0, len(data), width)]
    if sum(sizes) != len(joined.results):
        raise BadInput(f"the groups {sizes} do not add up to the {len(joined.results)} results of {joined}")
    results = iter(joined.results)
    return [AffineMap(joined.dim_count, tuple(islice(results, size)), joined.symbol_count) for size in sizes]


class If(IfElse, name="affine.if"):
    """Runs `then` if its inputs are a point of the set."""

    ends_with = "affine.yield"

    condition: IntegerSet = prop(_CONDITION)
    inputs: Sequence[Value] = operands(INDEX)
    types: Sequence[Type] = result_types()
    then: Block = region()
    otherwise: Block | None = region(default=None)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        condition = _CONDITION.read(reader)
        return cls.read_branches(reader, name, {"condition": condition, "inputs": read_inputs(reader, condition.map)})

    def print(self, printer: Printer) -> str:
        return f" {self.condition}{inputs_text(printer, self.condition.map, self.inputs)}{self.branches_text(printer)}"

    def verify(self) -> None:
        super().verify()
        verify_inputs(self, self.condition.map, self.inputs)
