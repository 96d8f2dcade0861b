"""Constants, and the arith and math ops, which work lane by lane on scalars, vectors and tensors."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.ir import I1, INDEX, Dense, Op, Scalar, ScalarType, Size, Type, Value
from transform_dsl.ir.fields import op_name, operands, prop, result_type


def _named(dialect: str, words: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{word}" for word in words.split())


FLOAT_UNARY = _named("arith", "negf") | _named(
    "math",
    "absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 "
    "round roundeven rsqrt sin sinh sqrt tan tanh trunc",
)
FLOAT_BINARY = _named("arith", "addf subf mulf divf remf maximumf minimumf maxnumf minnumf") | _named(
    "math", "atan2 copysign powf"
)
FLOAT_TERNARY = frozenset({"math.fma", "math.clampf", "vector.fma"})
FLOAT_TESTS = _named("math", "isfinite isinf isnan isnormal")
INTEGER_UNARY = _named("math", "absi ctlz cttz ctpop")
INTEGER_BINARY = _named("math", "ipowi") | _named(
    "arith",
    "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui andi ori xori shli shrsi shrui "
    "maxsi maxui minsi minui",
)
CASTS = _named("arith", "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast index_castui bitcast")
COMPARISONS = _named("arith", "cmpf cmpi")
LANEWISE = (
    FLOAT_UNARY | FLOAT_BINARY | FLOAT_TERNARY | FLOAT_TESTS | INTEGER_UNARY | INTEGER_BINARY | CASTS | COMPARISONS
) | {"arith.select", "math.fpowi"}


class Constant(Op, name="arith.constant"):
    value: Scalar | Dense = prop()

    def infer_types(self) -> Sequence[Type]:
        return [self.value.type]


class Arith(Op, names=LANEWISE):
    """A lanewise op with one result."""

    name: str = op_name()
    inputs: Sequence[Value] = operands()
    type: Type = result_type()
    predicate: str | None = prop(default=None)  # of a comparison: "slt", "oeq", ...
    fastmath: str | None = prop(default=None)  # "nnan,ninf"
    overflow: str | None = prop(default=None)  # "nsw, nuw"


class Extended(Op, names=_named("arith", "addui_extended mulsi_extended mului_extended")):
    """Integer arithmetic that gives the low half, and the carry or the high half."""

    name: str = op_name()
    inputs: Sequence[Value] = operands()

    def infer_types(self) -> Sequence[Type]:
        low = self.inputs[0].type
        return [low, low.with_element(I1) if self.name == "arith.addui_extended" else low]


def lanewise(name: str, *inputs: Value, to: ScalarType | None = None, predicate: str | None = None) -> Arith:
    """The op with its result type inferred; a cast needs `to`, its result's element type."""
    like = inputs[-1 if name == "arith.select" else 0].type
    element = I1 if name in COMPARISONS or name in FLOAT_TESTS else to or like.element
    return Arith(name, inputs, like.with_element(element), predicate)


def constant(value: float | Scalar, type: Type = INDEX) -> Constant:
    """A scalar constant, or a splat if the type is a vector or tensor."""
    scalar = value if isinstance(value, Scalar) else Scalar.of(value, type.element)
    return Constant(scalar if isinstance(type, ScalarType) else Dense.splat_of(scalar, type))


def uniform_constant(value: Value) -> Scalar | None:
    """The number in a scalar constant or a splat constant."""
    if not isinstance(value.owner, Constant):
        return None
    held = value.owner.value
    return held if isinstance(held, Scalar) else held.splat


def constant_int(size: Size) -> int | None:
    """The value of an int, or of a scalar integer constant."""
    if isinstance(size, int):
        return size
    scalar = uniform_constant(size) if isinstance(size.type, ScalarType) else None
    return None if scalar is None or scalar.type.is_float else int(scalar.value)
