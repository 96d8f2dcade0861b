"""The index dialect. Each op is read as the arith op that means the same, and is printed as it was written."""

from __future__ import annotations

from typing import Any, cast

from transform_dsl.errors import BadInput
from transform_dsl.ir import I1, INDEX, Attribute, Op, Opaque, Scalar, ScalarType, Type, Value
from transform_dsl.syntax import Draft, GenericForm, Printer, Reader, TextOp, spellings
from transform_dsl.syntax.attribute_text import WRITTEN_AS
from transform_dsl.syntax.reader import OpSyntax

_BINARY = "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu shl shrs shru and or xor cmp"
_CASTS = {"index.casts": "arith.index_cast", "index.castu": "arith.index_castui"}
_CONSTANTS = {"index.constant": INDEX, "index.bool.constant": I1, "index.sizeof": INDEX}
_ARITH_NAMES = (
    {f"index.{word}": f"arith.{word}i" for word in _BINARY.split()}
    | _CASTS
    | dict.fromkeys(_CONSTANTS, "arith.constant")
)
_RELATIONS = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


def _make(name: str, inputs: list[Value], attrs: dict[str, Attribute], result: Type, **values: Any) -> Op:
    if name == "index.sizeof":
        attrs["value"] = Scalar.of(INDEX.width, INDEX)
    values |= {} if name in _CONSTANTS else {"inputs": inputs}
    arith_name = _ARITH_NAMES[name]
    op = cast("type[TextOp]", Op.registry[arith_name]).build(arith_name, Draft(values, attrs, [result]))
    op.attrs = {**op.attrs, WRITTEN_AS: name}
    if len(op.operands) != len(inputs) or not _fits(op, name):
        given = ", ".join(str(value.type) for value in inputs)
        raise BadInput(f"{name} cannot have the type ({given}) -> {result}", fix="use the arith op for other types")
    return op


def _fits(op: Op, name: str) -> bool:
    """Whether the arith op can be written as that index op. A transform may have changed it since it was read."""
    types = [value.type for value in (*op.operands, *op.results)]
    if op.name != _ARITH_NAMES[name] or op.props.get("overflow") or op.props.get("exact"):
        return False
    if name in _CONSTANTS:
        return types == [_CONSTANTS[name]] and (name != "index.sizeof" or op.props["value"].value == INDEX.width)
    return all(isinstance(type, ScalarType) for type in types) if name in _CASTS else types[:2] == [INDEX, INDEX]


def _read(reader: Reader, name: str) -> Op:
    if name in _CONSTANTS:
        attrs = reader.optional_dictionary()
        if name != "index.sizeof":
            attrs["value"] = Scalar.of(reader.integer(), INDEX) if name == "index.constant" else reader.attribute()
        return _make(name, [], attrs, _CONSTANTS[name])
    if name == "index.cmp":
        predicate = spellings.one_of(reader.word("a predicate"), _RELATIONS, "predicate")
        return _make(name, reader.list_of(reader.value, "("), reader.optional_dictionary(), I1, predicate=predicate)
    inputs, attrs = reader.values(), reader.optional_dictionary()
    if name not in _CASTS:
        return _make(name, inputs, attrs, INDEX)
    reader.expect(":")
    reader.types_of(inputs)
    reader.expect_word("to")
    return _make(name, inputs, attrs, reader.type())


def _read_generic(reader: Reader, form: GenericForm) -> Op:
    if len(form.types) != 1 or form.regions:
        raise BadInput(f"{form.name} has one result and no regions")
    values = {"predicate": _take_predicate(form.attrs)} if form.name == "index.cmp" else {}
    return _make(form.name, form.operands, form.attrs, form.types[0], **values)


def _take_predicate(attrs: dict[str, Attribute]) -> str:
    spelling = spellings.Spelling("pred", Opaque, "#index<cmp_predicate eq>")
    return spellings.one_of(spelling.take(attrs).text.rstrip("> ").rpartition(" ")[2], _RELATIONS, "predicate")


def index_text(op: Op, printer: Printer) -> str:
    """The text of an arith op that was read as an index op, and still is one. Otherwise empty."""
    name = op.attrs.get(WRITTEN_AS)
    if not isinstance(name, str) or not _fits(op, name):
        return ""
    inputs, attrs = printer.values(op.operands), printer.dictionary(op)
    if name in _CONSTANTS:
        return name + attrs + f" {printer.attribute(op.props['value']).partition(' ')[0]}" * (name != "index.sizeof")
    if name == "index.cmp":
        return f"{name} {op.props['predicate']}({inputs}){attrs}"
    return f"{name} {inputs}{attrs}" + f" : {op.operands[0].type} to {op.result.type}" * (name in _CASTS)


INDEX_OPS = dict.fromkeys(_ARITH_NAMES, OpSyntax(_read, _read_generic))
