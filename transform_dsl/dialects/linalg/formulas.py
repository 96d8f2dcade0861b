"""The scalar bodies of the named linalg ops, as MLIR builds them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple, TypeAlias

from transform_dsl.dialects.arith import Arith, Constant, uniform_constant
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg.named import ARITIES, CAST, DEFINITIONS, KIND, UNARY, Options
from transform_dsl.dialects.scalar_ops import op_for
from transform_dsl.errors import BadInput, Location
from transform_dsl.ir import I1, Block, Scalar, ScalarType, Value


class Parameter(NamedTuple):
    position: int
    type: ScalarType


class Application(NamedTuple):
    name: str
    type: ScalarType
    inputs: tuple[Formula, ...]


Formula: TypeAlias = Parameter | Scalar | Application

# On i1, linalg has only these functions.
_ON_BOOLEANS = {"add": "arith.ori", "mul": "arith.andi", "max_signed": "arith.maxsi", "min_signed": "arith.minsi"}
_POOL_COMBINERS = {"sum": "add", "max": "max_signed", "min": "min_signed"}


@lru_cache(maxsize=1024)
def formula(name: str, elements: tuple[ScalarType, ...], options: Options) -> Formula:
    """What a named op yields, given its operands' element types."""
    given = dict(options)
    kind = DEFINITIONS[name].formula or KIND.take(given)
    unsigned = CAST.take(given) == "cast_unsigned" if "cast" in given else kind.endswith("_unsigned")
    *inputs, output = (Parameter(position, element) for position, element in enumerate(elements))
    if kind == "first":
        return inputs[0]
    if kind in ARITIES:
        return applied(kind, *inputs)
    if kind.startswith("pool_"):
        combiner = _POOL_COMBINERS.get(kind[5:], kind[5:])
        return applied(combiner, output, converted(inputs[0], output.type, unsigned))
    wide = [converted(value, output.type, unsigned) for value in inputs]
    if kind == "cast":
        return wide[0]
    if kind == "quantized":
        wide = [applied("sub", wide[0], wide[2]), applied("sub", wide[1], wide[3])]
    return applied("add", output, applied("mul", *wide))


def converted(value: Formula, to: ScalarType, unsigned: bool = False) -> Formula:
    source, sign = value.type, "ui" if unsigned else "si"
    if source == to:
        return value
    name = {
        ("float", "integer"): f"fpto{sign}",
        ("integer", "float"): f"{sign}tofp",
        ("index", "integer"): "index_cast",
        ("integer", "integer"): f"ext{sign}" if to.width > source.width else "trunci",
        ("float", "float"): "extf" if to.width > source.width else "truncf" if to.width < source.width else None,
    }.get((source.kind, to.kind))
    if name is None:
        raise BadInput(
            f"a named linalg op cannot cast {source} to {to}", fix="use linalg.generic, and cast in its body"
        )
    return Application(f"arith.{name}", to, (value,))


def applied(function: str, *inputs: Formula) -> Formula:
    """One of linalg's elementwise functions, applied."""
    if len(inputs) != ARITIES[function]:
        raise BadInput(f"'{function}' takes {ARITIES[function]} inputs, not {len(inputs)}", fix="correct the ins(...)")
    type = inputs[-1].type
    name: str | None = "arith.select"
    if function in UNARY and not type.is_float:
        name = None
    elif function in ("reciprocal", "square"):
        return applied("div", Scalar.of(1, type), *inputs) if function == "reciprocal" else applied("mul", *inputs * 2)
    elif function != "select":
        found = op_for(function, type) if type.kind != "index" else None
        name = _ON_BOOLEANS.get(function) if type == I1 else found.name if found else None
    expected = [I1, type, type] if function == "select" else [type] * len(inputs)
    if name is None or [value.type for value in inputs] != expected:
        types = " and ".join(str(value.type) for value in inputs)
        raise BadInput(f"linalg has no '{function}' of {types}", fix="cast the operands first, or use linalg.generic")
    return Application(name, type, inputs)


def body_of(yielded: Formula, elements: Sequence[ScalarType], location: Location | None = None) -> Block:
    body = _template(yielded, tuple(elements)).clone({})
    for op in body:
        op.location = location
    return body


@lru_cache(maxsize=1024)
def _template(yielded: Formula, elements: tuple[ScalarType, ...]) -> Block:
    body = Block(elements)

    def emit(part: Formula) -> Value:
        if isinstance(part, Parameter):
            return body.arguments[part.position]
        op = Constant(part) if isinstance(part, Scalar) else Arith(part.name, [*map(emit, part.inputs)], part.type)
        body.insert(op)
        return op.result

    body.insert(Yield("linalg.yield", [emit(yielded)]))
    return body


def _computes(body: Block, value: Value, expected: Formula) -> bool:
    """Whether a value in the body is that formula of the body's arguments."""
    owner = value.owner
    if isinstance(expected, Parameter):
        return owner is body and value.index == expected.position
    if isinstance(expected, Scalar):
        return uniform_constant(value) == expected
    if not isinstance(owner, Arith) or owner.name != expected.name or owner.rounding:
        return False
    return all(map(_computes, repeat(body), owner.operands, expected.inputs))


def has_named_body(name: str, operands: Sequence[Value], options: Options, body: Block) -> bool:
    expected = formula(name, tuple([value.type.element for value in operands]), options)
    last = body.last
    return last is not None and len(last.operands) == 1 and _computes(body, body.yielded[0], expected)
