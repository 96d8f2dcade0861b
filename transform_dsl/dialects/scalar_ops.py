"""The table of scalar ops: the signature of each, and the laws that transforms may rely on.

What an op computes is defined apart, by each back end. The executor must not read the laws, since it checks them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from transform_dsl.ir import Scalar, ScalarType

Number = float | Callable[[int], int]  # a function gives the number for a bit width


class Signature(NamedTuple):
    arity: int
    takes: Literal["float", "integer", "any"]  # "integer" includes index, except in a cast
    gives: Literal["same", "bool", "float", "integer", "any"]  # the last three make it a cast
    flags: tuple[str, ...] = ()
    widens: int = 0  # the sign of a cast's change in width, if that is fixed


class ScalarOp(NamedTuple):
    """An op that works on each element by itself. Every law is exact, signed zeros and infinities included."""

    name: str
    signature: Signature
    fold: Callable[..., Any] | None = None  # on Python numbers; only where every machine gives the same bits
    folds_if: Callable[..., bool] | None = None  # takes the result's width and the operands
    unsigned: bool = False  # how it reads integers
    function: str = ""  # the name that it shares with its twin for the other kind of type, as in linalg
    kind: str = ""  # if it is associative (up to rounding) and commutative: its combining kind in the vector dialect
    neutral: Number | None = None  # x op neutral = x
    absorbing: Number | None = None  # x op absorbing = absorbing
    zero_by: Number | None = None  # x op zero_by = 0
    idempotent: bool = False  # x op x = x
    cancels: bool = False  # x op x = 0
    undoes: tuple[str, ...] = ()  # op(other(x)) = x, if the types match and `other` does not narrow
    traps: Callable[[Scalar | None, Scalar | None], bool] | None = None  # whether it may; None is an unknown operand

    @property
    def word(self) -> str:
        """Its name without the dialect."""
        return self.name.partition(".")[2]

    @property
    def is_cast(self) -> bool:
        return self.signature.gives not in ("same", "bool")


def number_as(number: Number | None, element: ScalarType) -> Scalar | None:
    """A number of the table, such as `op.neutral`, in an element type."""
    return None if number is None else Scalar.of(number(element.width) if callable(number) else number, element)


def _lowest(width: int) -> int:
    return -(1 << (width - 1))


def _highest(width: int) -> int:
    return (1 << (width - 1)) - 1


def _by_zero(left: Scalar | None, right: Scalar | None) -> bool:
    return right is None or right.bits == 0


def _by_zero_or_overflow(left: Scalar | None, right: Scalar | None) -> bool:
    if right is None or right != Scalar.of(-1, right.type):
        return _by_zero(left, right)
    return left in (None, number_as(_lowest, right.type))


def _negative_power_of_zero(left: Scalar | None, right: Scalar | None) -> bool:
    return (left is None or left.bits == 0) and (right is None or right.bits >> (right.type.width - 1) == 1)


def _toward_zero(a: int, b: int) -> int:
    return _upward(a, b) if (a < 0) != (b < 0) else a // b


def _upward(a: int, b: int) -> int:
    return -(-a // b)


def _ordering_zeros(choose: Callable[..., float]) -> Callable[[float, float], float]:
    return lambda a, b: choose(a, b, key=lambda x: (x, math.copysign(1.0, x)))


def _is_short_shift(width: int, number: int, shift: int) -> bool:
    return 0 <= shift < width


def _fits_a_double(width: int, number: int) -> bool:
    return abs(number) <= 2**53


_FAST, _WRAPS, _EXACT = ("fastmath",), ("overflow",), ("exact",)
_FLOAT_1, _FLOAT_2, _FLOAT_3 = (Signature(arity, "float", "same", _FAST) for arity in (1, 2, 3))
_INT_1, _INT_2 = Signature(1, "integer", "same"), Signature(2, "integer", "same")
_WRAPPING, _DROPS_BITS = _INT_2._replace(flags=_WRAPS), _INT_2._replace(flags=_EXACT)
_EXTEND, _TRUNCATE = Signature(1, "integer", "integer", widens=1), Signature(1, "integer", "integer", _WRAPS, -1)
_TO_FLOAT, _TO_INT = Signature(1, "integer", "float"), Signature(1, "float", "integer")
_ANY_CAST = Signature(1, "any", "any")
_LIBRARY_FUNCTIONS = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp2 expm1 floor log log10 log1p log2 round roundeven
    rsqrt sin sinh tan tanh trunc
"""

# Floats fold in doubles, which have over twice the digits of the narrower types: rounding twice does no harm.
_TABLE = [
    ScalarOp("arith.addf", _FLOAT_2, operator.add, function="add", kind="add", neutral=-0.0),
    ScalarOp("arith.subf", _FLOAT_2, operator.sub, function="sub", neutral=0.0),
    ScalarOp("arith.mulf", _FLOAT_2, operator.mul, function="mul", kind="mul", neutral=1),
    ScalarOp("arith.divf", _FLOAT_2, operator.truediv, lambda _, a, b: b != 0, function="div", neutral=1),
    ScalarOp("arith.remf", _FLOAT_2),
    ScalarOp("arith.maximumf", _FLOAT_2, _ordering_zeros(max), function="max_signed", kind="maximumf",
             neutral=-math.inf, idempotent=True),
    ScalarOp("arith.minimumf", _FLOAT_2, _ordering_zeros(min), function="min_signed", kind="minimumf",
             neutral=math.inf, idempotent=True),
    ScalarOp("arith.maxnumf", _FLOAT_2, _ordering_zeros(max), kind="maxnumf", neutral=math.nan, idempotent=True),
    ScalarOp("arith.minnumf", _FLOAT_2, _ordering_zeros(min), kind="minnumf", neutral=math.nan, idempotent=True),
    ScalarOp("arith.negf", _FLOAT_1, operator.neg, undoes=("arith.negf",)),
    ScalarOp("math.absf", _FLOAT_1, abs, function="abs"),
    ScalarOp("math.sqrt", _FLOAT_1, math.sqrt, lambda _, x: x >= 0),
    ScalarOp("math.exp", _FLOAT_1, math.exp, lambda _, x: x == 0 or math.isinf(x)),
    *(ScalarOp(f"math.{word}", _FLOAT_1) for word in _LIBRARY_FUNCTIONS.split()),
    ScalarOp("math.copysign", _FLOAT_2, math.copysign),
    *(ScalarOp(f"math.{word}", _FLOAT_2) for word in ("atan2", "powf", "fpowi")),
    *(ScalarOp(f"math.{word}", _FLOAT_3) for word in ("fma", "clampf")),
    ScalarOp("vector.fma", Signature(3, "float", "same")),
    *(ScalarOp(f"math.is{word}", Signature(1, "float", "bool", _FAST)) for word in ("finite", "inf", "nan", "normal")),

    ScalarOp("arith.addi", _WRAPPING, operator.add, function="add", kind="add", neutral=0),
    ScalarOp("arith.subi", _WRAPPING, operator.sub, function="sub", neutral=0, cancels=True),
    ScalarOp("arith.muli", _WRAPPING, operator.mul, function="mul", kind="mul", neutral=1, absorbing=0),
    ScalarOp("arith.divsi", _DROPS_BITS, _toward_zero, function="div", neutral=1, traps=_by_zero_or_overflow),
    ScalarOp("arith.floordivsi", _INT_2, operator.floordiv, function="floordiv", neutral=1, traps=_by_zero_or_overflow),
    ScalarOp("arith.ceildivsi", _INT_2, _upward, function="ceildiv", neutral=1, traps=_by_zero_or_overflow),
    ScalarOp("arith.remsi", _INT_2, lambda a, b: a - b * _toward_zero(a, b), zero_by=1, traps=_by_zero_or_overflow),
    ScalarOp("arith.divui", _DROPS_BITS, operator.floordiv, unsigned=True, function="div_unsigned", neutral=1,
             traps=_by_zero),
    ScalarOp("arith.ceildivui", _INT_2, _upward, unsigned=True, neutral=1, traps=_by_zero),
    ScalarOp("arith.remui", _INT_2, operator.mod, unsigned=True, zero_by=1, traps=_by_zero),
    ScalarOp("arith.andi", _INT_2, operator.and_, kind="and", neutral=-1, absorbing=0, idempotent=True),
    ScalarOp("arith.ori", _INT_2, operator.or_, kind="or", neutral=0, absorbing=-1, idempotent=True),
    ScalarOp("arith.xori", _INT_2, operator.xor, kind="xor", neutral=0, cancels=True),
    ScalarOp("arith.shli", _WRAPPING, operator.lshift, _is_short_shift, unsigned=True, neutral=0),
    ScalarOp("arith.shrsi", _DROPS_BITS, operator.rshift, _is_short_shift, neutral=0),
    ScalarOp("arith.shrui", _DROPS_BITS, operator.rshift, _is_short_shift, unsigned=True, neutral=0),
    ScalarOp("arith.maxsi", _INT_2, max, function="max_signed", kind="maxsi", neutral=_lowest, idempotent=True),
    ScalarOp("arith.minsi", _INT_2, min, function="min_signed", kind="minsi", neutral=_highest, idempotent=True),
    ScalarOp("arith.maxui", _INT_2, max, unsigned=True, function="max_unsigned", kind="maxui", neutral=0,
             absorbing=-1, idempotent=True),
    ScalarOp("arith.minui", _INT_2, min, unsigned=True, function="min_unsigned", kind="minui", neutral=-1,
             absorbing=0, idempotent=True),
    ScalarOp("math.absi", _INT_1, abs, function="abs"),
    ScalarOp("math.ipowi", _INT_2, traps=_negative_power_of_zero),
    *(ScalarOp(f"math.{word}", _INT_1) for word in ("ctlz", "cttz", "ctpop")),

    ScalarOp("arith.cmpf", Signature(2, "float", "bool", _FAST)),
    ScalarOp("arith.cmpi", Signature(2, "integer", "bool")),
    ScalarOp("arith.select", Signature(3, "any", "same")),

    ScalarOp("arith.extf", Signature(1, "float", "float", _FAST, 1), float),
    ScalarOp("arith.truncf", Signature(1, "float", "float", (*_FAST, "rounding"), -1), float, undoes=("arith.extf",)),
    ScalarOp("arith.extsi", _EXTEND, int),
    ScalarOp("arith.extui", _EXTEND, int, unsigned=True),
    ScalarOp("arith.trunci", _TRUNCATE, int, undoes=("arith.extsi", "arith.extui")),
    ScalarOp("arith.sitofp", _TO_FLOAT, float, _fits_a_double),
    ScalarOp("arith.uitofp", _TO_FLOAT, float, _fits_a_double, unsigned=True),
    ScalarOp("arith.fptosi", _TO_INT, int, lambda width, x: _lowest(width) <= x <= _highest(width)),
    ScalarOp("arith.fptoui", _TO_INT, int, lambda width, x: 0 <= x < 1 << width),
    ScalarOp("arith.index_cast", _ANY_CAST, int, undoes=("arith.index_cast",)),
    ScalarOp("arith.index_castui", _ANY_CAST, int, unsigned=True),
    ScalarOp("arith.bitcast", _ANY_CAST, undoes=("arith.bitcast",)),
]  # fmt: skip

SCALAR_OPS = {op.name: op for op in _TABLE}
# By (function or combining kind, whether the type is a float). An op with no `function` goes by its own word.
_BY_FUNCTION = {(op.function or op.word, op.signature.takes == "float"): op for op in reversed(_TABLE)}
COMBINERS = {(op.kind, op.signature.takes == "float"): op for op in _TABLE if op.kind}


def op_for(function: str, element: ScalarType) -> ScalarOp | None:
    """The op for a function such as "add", "max_signed" or "exp" on this type, if there is one."""
    return _BY_FUNCTION.get((function, element.is_float))


def combining_kinds(element: ScalarType) -> list[str]:
    return [kind for kind, is_float in COMBINERS if is_float == element.is_float]


def combining_op(kind: str, element: ScalarType) -> str:
    """The name of the op for a combining kind."""
    return COMBINERS[kind, element.is_float].name


def neutral_element(kind: str, element: ScalarType) -> Scalar:
    """The value that leaves every accumulator as it is. For a float sum that is -0.0, since -0.0 + 0.0 is 0.0."""
    neutral = number_as(COMBINERS[kind, element.is_float].neutral, element)
    assert neutral is not None
    return neutral
