"""The spellings of MLIR 19 to 21, each read as the MLIR 22 op that means the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import constant_int, lanewise
from transform_dsl.dialects.linalg import GENERIC, Structured
from transform_dsl.dialects.linalg.formulas import Parameter, applied, body_of, converted, formula
from transform_dsl.dialects.linalg.named import ARITIES, CAST, KIND, loop_nest
from transform_dsl.dialects.linalg.reading import generic_parts, named_fields, read_named_parts
from transform_dsl.errors import BadInput
from transform_dsl.ir import INDEX, AffineMap, Attribute, Op, Size, Type, Value
from transform_dsl.syntax import Draft, GenericForm, Reader, TextOp, spellings
from transform_dsl.syntax.reader import OpSyntax

Attrs = dict[str, Attribute]
MakeStructured = Callable[[Reader, list[Value], list[Value], Attrs, list[Type]], Op]


def renamed(name: str) -> OpSyntax:
    """The syntax of the op that now has this name."""
    kind = cast("type[TextOp]", Op.registry[name])
    return OpSyntax(
        lambda reader, _: kind.parse(reader, name),
        lambda reader, form: kind.from_generic(reader, replace(form, name=name)),
    )


def _structured(make: MakeStructured) -> OpSyntax:
    def generic(reader: Reader, form: GenericForm) -> Op:
        inputs, outputs, body = generic_parts(form)
        reader.discard(body)
        return make(reader, inputs, outputs, form.attrs, list(form.types))

    return OpSyntax(lambda reader, _: make(reader, *read_named_parts(reader)), generic)


def _matmul(name: str, transposed: int | None = None, **fixed: Attribute) -> OpSyntax:
    """A matmul with the last two dims of one input swapped, or with fixed options."""

    def make(reader: Reader, inputs: list[Value], outputs: list[Value], attrs: Attrs, types: list[Type]) -> Op:
        maps = list(loop_nest(name, (0,), ()).maps)
        if transposed is not None:
            *batch, rows, columns = maps[transposed].results
            maps[transposed] = AffineMap(maps[transposed].dim_count, (*batch, columns, rows))
        attrs |= fixed | {"indexing_maps": tuple(maps)}
        return Structured.build(
            name, Draft(named_fields(name, inputs, outputs, attrs, None, reader.op_location), attrs, types)
        )

    return _structured(make)


def _elemwise(prefix: str, default: str) -> OpSyntax:
    """linalg.elemwise_unary or _binary. It is read as linalg.elementwise, or as linalg.generic if it casts."""
    function = spellings.Choice("fun", prefix, tuple(ARITIES))

    def make(reader: Reader, inputs: list[Value], outputs: list[Value], attrs: Attrs, types: list[Type]) -> Op:
        kind = function.take(attrs) if "fun" in attrs else default
        unsigned = "cast" in attrs and CAST.take(attrs) == "cast_unsigned"
        operands, name = [*inputs, *outputs], "linalg.elementwise"
        if len(outputs) != 1:
            raise BadInput(f"an elementwise op has one output, not {len(outputs)}")
        elements = [value.type.element for value in operands]
        wide = [converted(Parameter(*entry), elements[-1], unsigned) for entry in enumerate(elements[:-1])]
        body = body_of(applied(kind, *wide), elements, reader.op_location)
        maps = loop_nest("linalg.add", tuple(value.type.rank for value in operands), ()).maps
        attrs |= {"kind": KIND.encode(kind), "indexing_maps": maps}
        values = named_fields(name, inputs, outputs, attrs, body)
        if len(set(elements)) > 1:
            name, values["options"] = GENERIC, ()
        return Structured.build(name, Draft(values, attrs, types))

    return _structured(make)


def _read_fill(reader: Reader, name: str) -> Op:
    """linalg.fill used to cast its value. A fill that needs the cast is read as a linalg.generic."""
    inputs, outputs, attrs, types = read_named_parts(reader)
    elements = tuple([value.type.element for value in (*inputs, *outputs)])
    casts = len(elements) == 2 and elements[0] != elements[1]
    body = body_of(formula("linalg.copy", elements, ()), elements, reader.op_location) if casts else None
    values = named_fields(name, inputs, outputs, attrs, body, reader.op_location)
    return Structured.build(GENERIC if casts else name, Draft(values, attrs, types))


def _pass_over_global(reader: Reader, name: str) -> None:
    """Skip the random seed that torch-mlir declared in every module. No supported op can use it."""
    reader.expect_word("private")
    reader.accept_word("mutable")
    reader.symbol()
    if reader.peek("("):
        reader.skip_group()
    reader.expect(":")
    reader.any_type()


def _refuse(reader: Reader, form: GenericForm) -> Op:
    raise BadInput(f"{form.name} is not supported", fix="remove it, if nothing uses it")


def _read_splat(reader: Reader, name: str) -> Op:
    draft = vector.Broadcast.read_format(reader, name, "{source}{attrs} : {result.type}")
    return vector.Broadcast.build("vector.broadcast", draft)


def _element_access(kind: type[TextOp], *fields: str) -> OpSyntax:
    """vector.extractelement and vector.insertelement, whose position was an integer of any type."""

    def make(reader: Reader, operands: list[Value], attrs: Attrs) -> Op:
        if len(operands) - len(fields) not in (0, 1):
            raise BadInput(f"expected {len(fields)} operands and at most one position")
        position = [_as_index(reader, value) for value in operands[len(fields) :]]
        return kind.build(kind.name, Draft({**dict(zip(fields, operands)), "position": position}, attrs))

    def custom(reader: Reader, name: str) -> Op:
        values = reader.values()
        reader.expect("[")
        position = reader.typed_values()
        reader.expect("]")
        attrs = reader.optional_dictionary()
        reader.expect(":")
        if not values:
            raise reader.error(f"{name} lacks its vector")
        reader.type_of(values[-1])
        return make(reader, values + position, attrs)

    return OpSyntax(custom, lambda reader, form: make(reader, form.operands, form.attrs))


def _as_index(reader: Reader, position: Value) -> Size:
    if position.type == INDEX:
        return position
    known = constant_int(position)
    return reader.add(lanewise("arith.index_cast", position, to=INDEX)).result if known is None else known


OLDER_SPELLINGS: dict[str, OpSyntax] = {
    "bufferization.to_memref": renamed("bufferization.to_buffer"),
    "tensor.pack": renamed("linalg.pack"),
    "tensor.unpack": renamed("linalg.unpack"),
    "linalg.matmul_transpose_a": _matmul("linalg.matmul", 0),
    "linalg.matmul_transpose_b": _matmul("linalg.matmul", 1),
    "linalg.batch_matmul_transpose_a": _matmul("linalg.batch_matmul", 0),
    "linalg.batch_matmul_transpose_b": _matmul("linalg.batch_matmul", 1),
    "linalg.matmul_unsigned": _matmul("linalg.matmul", cast=CAST.encode("cast_unsigned")),
    "linalg.elemwise_unary": _elemwise("#linalg.unary_fn", "exp"),
    "linalg.elemwise_binary": _elemwise("#linalg.binary_fn", "add"),
    "linalg.fill": OpSyntax(_read_fill, Structured.from_generic),
    "ml_program.global": OpSyntax(_pass_over_global, _refuse),
    "vector.splat": OpSyntax(_read_splat, renamed("vector.broadcast").generic),
    "vector.extractelement": _element_access(vector.Extract, "source"),
    "vector.insertelement": _element_access(vector.Insert, "value", "dest"),
}
