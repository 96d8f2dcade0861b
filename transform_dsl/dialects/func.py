"""Functions and calls."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from transform_dsl.dialects.builtin import Module, Unread, definition, qualified_name, require_module
from transform_dsl.errors import BadInput, did_you_mean, require_type
from transform_dsl.ir import Attribute, Block, Dictionary, FunctionType, Op, Type, Value
from transform_dsl.ir.checker import check_block, listed
from transform_dsl.ir.core import OpT
from transform_dsl.ir.effects import MAY_TRAP, OPAQUE
from transform_dsl.ir.fields import operands, prop, region, result_types
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, spellings
from transform_dsl.syntax.attribute_text import name_text

_VISIBILITIES = ("private", "public", "nested")


class Func(TextOp, name="func.func"):
    """A function; an external one has no body."""

    verify_reads_context = True
    effects = MAY_TRAP
    is_pinned = is_isolated = True
    ends_with = "func.return"

    symbol: str = prop(spellings.string("sym_name"))
    signature: FunctionType = prop(spellings.Spelling("function_type", FunctionType, "(f32) -> f32"))
    body: Block | None = region(default=None)
    visibility: str | None = prop(spellings.string("sym_visibility"), default=None)
    argument_attrs: Attribute | None = prop(spellings.ListOf("arg_attrs", Dictionary, "[{}]"), default=None)
    result_attrs: Attribute | None = prop(spellings.ListOf("res_attrs", Dictionary, "[{}]"), default=None)

    @property
    def qualified_name(self) -> str:
        return qualified_name(self)

    @property
    def is_private(self) -> bool:
        return self.visibility == "private"

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        visibility = next((word for word in _VISIBILITIES if reader.accept_word(word)), None)
        symbol = reader.symbol()
        inputs = reader.list_of(lambda: _read_parameter(reader), "(")
        results = []
        if reader.accept("->"):
            has_list = reader.peek("(")
            results = (
                reader.list_of(lambda: _read_parameter(reader), "(")
                if has_list
                else [_Parameter("", reader.type(), {})]
            )
        attrs = reader.dictionary() if reader.accept_word("attributes") else {}
        arguments = [(parameter.name, parameter.type) for parameter in inputs if parameter.name]
        values = {
            "symbol": symbol,
            "signature": FunctionType(tuple(it.type for it in inputs), tuple(it.type for it in results)),
            "body": reader.region(arguments, isolated=True) if reader.peek("{") and not reader.peek("{-#") else None,
            "visibility": visibility,
            "argument_attrs": _dictionaries(inputs),
            "result_attrs": _dictionaries(results),
        }
        return cls.build(name, Draft(values, attrs))

    def print(self, printer: Printer) -> str:
        body = f" {printer.region(self.body)}" if self.body else ""
        inputs = [printer.arguments([value]) for value in self.body.arguments] if self.body else self.signature.inputs
        text = f" {self.visibility}" if self.visibility else ""
        text += f" @{name_text(self.symbol)}({_annotated(printer, inputs, self.argument_attrs)})"
        if self.signature.results:
            results = _annotated(printer, self.signature.results, self.result_attrs)
            text += f" -> ({results})" if len(self.signature.results) > 1 or self.result_attrs else f" -> {results}"
        return text + printer.dictionary(self, keyword="attributes ") + body

    def verify(self) -> None:
        if self.parent_op is not None and not isinstance(self.parent_op, Module):
            raise self.invalid("must be directly inside a module", "move it out, or add the missing '}' before it")
        if self.visibility not in (None, *_VISIBILITIES):
            raise self.invalid(f"has the unknown visibility '{self.visibility}'", "use private, public or nested")
        for attrs, types in ((self.argument_attrs, self.signature.inputs), (self.result_attrs, self.signature.results)):
            if isinstance(attrs, tuple) and len(attrs) != len(types):
                raise self.invalid(f"has {len(attrs)} attribute dictionaries for the types {listed(types)}")
        if self.body:
            check_block(self, self.body, self.signature.inputs, self.signature.results)
        elif self.visibility in (None, "public"):
            raise self.invalid(f"@{self.symbol} has no body, so it cannot be public", "write func.func private")


class _Parameter(NamedTuple):
    name: str  # empty in a declaration, and for a result
    type: Type
    attrs: dict[str, Attribute]


def _read_parameter(reader: Reader) -> _Parameter:
    name, type = reader.argument() if reader.peek("%") else ("", reader.type())
    attrs = reader.optional_dictionary()
    reader.skip_location()
    return _Parameter(name, type, attrs)


def _dictionaries(parameters: list[_Parameter]) -> Attribute | None:
    return (
        tuple(Dictionary(tuple(it.attrs.items())) for it in parameters) if any(it.attrs for it in parameters) else None
    )


def _annotated(printer: Printer, items: Sequence[object], dictionaries: Attribute | None) -> str:
    if not isinstance(dictionaries, tuple):
        return ", ".join(map(str, items))
    return ", ".join(
        f"{item} {printer.attribute(attrs)}".removesuffix(" {}") for item, attrs in zip(items, dictionaries)
    )


class Call(TextOp, name="func.call"):
    verify_reads_context = True
    effects = OPAQUE
    syntax = "{callee}({arguments}){attrs} : {signature}"

    callee: str = prop(spellings.Callee("callee"))
    arguments: Sequence[Value] = operands()
    types: Sequence[Type] = result_types()

    def resolve(self) -> Func | None:
        found = definition(self, self.callee)
        return found if isinstance(found, Func) else None

    def verify(self) -> None:
        module = self.enclosing(Module)
        if module is None or isinstance(module.lookup(self.callee), Unread):
            return
        if (callee := self.resolve()) is None:
            fix = did_you_mean(self.callee, (op.symbol for op in module.body if isinstance(op, Func)))
            raise self.invalid(f"names @{self.callee}, which this module lacks", fix or "define or declare it")
        written = FunctionType(tuple(value.type for value in self.operands), tuple(self.types))
        if written != callee.signature:
            raise self.invalid(f"has the type {written}, but @{self.callee} has the type {callee.signature}")


def functions(module: Module) -> list[Func]:
    """The functions of a module and of the modules in it."""
    found: list[Func] = []
    for op in module.body:
        found += functions(op) if isinstance(op, Module) else [op] if isinstance(op, Func) else []
    return found


def named(candidates: Collection[OpT], name: str) -> list[OpT]:
    """Those that `f`, `@f` or `inner::f` may mean. A qualified name wins over a bare symbol."""
    name = name.replace("@", "")
    exact = [op for op in candidates if qualified_name(op) == name]
    return exact or [op for op in candidates if op.props["symbol"] == name]


def entry_function(module: Module, name: str | None = None) -> Func:
    """The function of that name, or by default the only public one that nothing calls, or else @main."""
    require_module(module)
    require_type(name, str | None, "a function's name", "give the other arguments by keyword")
    everything = functions(module)
    if name is None:
        matches = _likely_entries([function for function in everything if function.body])
    else:
        matches, name = named(everything, name), name.replace("@", "")
    if len(matches) == 1:
        if matches[0].body is None:
            raise matches[0].invalid(f"@{name} is only declared", "choose a function that has a body")
        return matches[0]
    choices = [function.qualified_name for function in matches or everything if function.body]
    fix = (
        f"name one of: {', '.join(choices[:20])} (--function, or function= in Python)"
        if choices
        else "add a func.func with a body"
    )
    if matches:
        raise BadInput("several functions could be meant", module.location, fix)
    if name is None:
        raise BadInput("there is no function with a body", module.location, fix)
    raise BadInput(f"there is no function @{name}", module.location, did_you_mean(name, choices) or fix)


def _likely_entries(candidates: list[Func]) -> list[Func]:
    if len(candidates) > 1:
        called = {call.resolve() for function in candidates for call in function.find(Call)}
        candidates = [it for it in candidates if it.visibility != "private"] or candidates
        candidates = [it for it in candidates if it not in called] or candidates
    return [it for it in candidates if it.symbol == "main"] or candidates
