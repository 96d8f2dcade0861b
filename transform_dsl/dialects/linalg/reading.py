"""Reading structured ops, in custom and generic form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg.formulas import body_of, formula, has_named_body
from transform_dsl.dialects.linalg.named import (
    DEFINITIONS,
    GENERIC,
    HAVE_BODIES,
    KIND,
    SHAPE_KEEPING,
    loop_nest,
    verify_counts,
)
from transform_dsl.errors import BadInput, Location
from transform_dsl.ir import I64, Attribute, Block, DenseArray, Type, Value
from transform_dsl.syntax import Draft, GenericForm, Reader, spellings
from transform_dsl.syntax.op import segment_sizes

ITERATORS = spellings.Iterators("linalg")


def named_fields(
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    attrs: dict[str, Attribute],
    body: Block | None = None,
    location: Location | None = None,
) -> dict[str, Any]:
    """The fields of a named op. Its options and its layout are taken out of `attrs`."""
    verify_counts(name, len(inputs), len(outputs))
    definition, types = DEFINITIONS[name], [value.type for value in (*inputs, *outputs)]
    attrs.pop("linalg.memoized_indexing_maps", None)
    options = tuple([(key, attrs.pop(key)) for key in definition.options if key in attrs])
    layout = ((definition.layout, attrs.pop(definition.layout)),) if definition.layout in attrs else ()
    maps, iterators = loop_nest(name, tuple([len(type.shape) for type in types]), options + layout)
    if body is None:
        elements = tuple([type.element for type in types])
        body = body_of(formula(name, elements, options), elements, location)
    elif name == "linalg.map" and len(body.arguments) == len(inputs):
        # Up to MLIR 21, the body had no argument for the output.
        body.arguments.append(Value(types[-1].element, body, len(inputs)))
    return {
        "inputs": inputs,
        "outputs": outputs,
        "maps": maps,
        "iterators": iterators,
        "body": body,
        "options": options,
    }


def _generic_fields(
    inputs: list[Value], outputs: list[Value], attrs: dict[str, Attribute], body: Block
) -> dict[str, Any]:
    maps, iterators = spellings.INDEXING_MAPS.take(attrs), ITERATORS.take(attrs)
    return {"inputs": inputs, "outputs": outputs, "maps": maps, "iterators": iterators, "body": body}


def read_custom(reader: Reader, name: str) -> Draft:
    if name in SHAPE_KEEPING:
        return _read_shape_keeping(reader, name)
    if name != GENERIC:
        inputs, outputs, attrs, types = read_named_parts(reader)
        return Draft(named_fields(name, inputs, outputs, attrs, None, reader.op_location), attrs, types)
    attrs = reader.trait()
    inputs, outputs = reader.operand_group("ins"), reader.operand_group("outs")
    if reader.peek("attrs"):
        reader.expect_word("attrs")
        reader.expect("=")
        attrs |= reader.dictionary()
    return Draft(_generic_fields(inputs, outputs, attrs, reader.region()), attrs, reader.arrow_types())


def read_named_parts(reader: Reader) -> tuple[list[Value], list[Value], dict[str, Attribute], list[Type]]:
    """The inputs, outputs, attributes and result types of an op that is written like linalg.matmul."""
    attrs: dict[str, Attribute] = {}
    if not reader.peek("ins"):
        if reader.accept_word("kind"):
            reader.expect("=")
            attrs["kind"] = KIND.encode(KIND.read(reader))
        if reader.accept_word("indexing_maps"):
            reader.expect("=")
            attrs["indexing_maps"] = reader.attribute()
        if reader.accept("<"):
            attrs |= reader.dictionary()
            reader.expect(">")
        attrs |= reader.optional_dictionary()
    inputs, outputs = reader.operand_group("ins"), reader.operand_group("outs")
    if not outputs:
        raise reader.unexpected("outs(...)")
    attrs |= reader.optional_dictionary()
    attrs.pop("operandSegmentSizes", None)
    return inputs, outputs, attrs, reader.arrow_types()


def _read_shape_keeping(reader: Reader, name: str) -> Draft:
    """linalg.map, reduce, transpose and broadcast, which do not write their result types."""
    short_form = None
    if name in HAVE_BODIES and reader.accept("{"):
        short_form = reader.word("an op's name"), reader.optional_dictionary()
        reader.expect("}")
    attrs = reader.optional_dictionary()
    inputs, outputs = reader.operand_group("ins"), reader.operand_group("outs")
    verify_counts(name, len(inputs), len(outputs))
    if key := DEFINITIONS[name].layout:
        reader.expect_word(key)
        reader.expect("=")
        attrs[key] = DenseArray(I64, tuple(reader.list_of(reader.integer)))
    attrs |= reader.optional_dictionary()
    body = None
    if short_form:
        body = _short_body(reader, *short_form, [*inputs, *outputs], output_first=name == "linalg.reduce")
    elif name in HAVE_BODIES:
        body = reader.region(reader.list_of(reader.argument, "("))
    return Draft(named_fields(name, inputs, outputs, attrs, body, reader.op_location), attrs)


def _short_body(
    reader: Reader, name: str, attrs: dict[str, Attribute], operands: list[Value], output_first: bool
) -> Block:
    """The body that `{ arith.addf }` stands for."""
    if name not in reader.vocabulary:
        raise reader.unknown_op(name, reader.op_location)
    body = Block(value.type.element for value in operands)
    *inputs, output = body.arguments
    form = GenericForm(name, [output, *inputs] if output_first else inputs, attrs, [], [output.type])
    inner = reader.add(reader.vocabulary[name].generic(reader, form), body)
    return reader.end_block(body, lambda: Yield("linalg.yield", inner.results))


def generic_parts(form: GenericForm) -> tuple[list[Value], list[Value], Block]:
    """The inputs, outputs and body of an op in generic form."""
    if form.name in SHAPE_KEEPING:
        count = len(form.operands) // 2 if form.name == "linalg.reduce" else len(form.operands) - 1
    else:
        count = segment_sizes(form, 2)[0]
    if len(form.regions) != 1 or form.regions[0] is None:
        raise BadInput(f"{form.name} needs one region, with its body")
    return form.operands[:count], form.operands[count:], form.regions[0]


def read_generic(form: GenericForm) -> tuple[str, Draft]:
    """The op's name and draft. A named op with a body of its own is a linalg.generic, since the body is what runs."""
    name, attrs = form.name, form.attrs
    inputs, outputs, body = generic_parts(form)
    if name == GENERIC:
        return name, Draft(_generic_fields(inputs, outputs, attrs, body), attrs, list(form.types))
    values = named_fields(name, inputs, outputs, attrs, body)
    if name not in HAVE_BODIES and not has_named_body(name, form.operands, values["options"], body):
        name, values["options"] = GENERIC, ()
    return name, Draft(values, attrs, list(form.types))
