"""exp, log, tanh and erf of f32 as polynomials, on scalars and vectors alike.

Each is within 2 units in the last place, and gives what C gives for NaN, infinities and zeros.
The coefficients, highest degree first, are minimax fits over the ranges named beside them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.registers import FALSE, Reg, like, literal

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.0013814559, 0.008368735, 0.04166839, 0.16666521, 0.49999994)
# (log(1 + f) - f) / f^2 for sqrt(1/2) <= 1 + f <= sqrt(2)
_LOG = (-0.07623957, 0.12906969, -0.13243385, 0.14181472, -0.16608995, 0.20001988, -0.25001585, 0.33333325, -0.49999988)
# (tanh(x) - x) / x^3 in x^2, for |x| <= 0.625
_TANH = (-0.0057049864, 0.020639086, -0.053739715, 0.13331442, -0.3333328)
# erf(x) / x - 1 in x^2, for |x| <= 1
_ERF = (7.853861e-05, -0.00080101937, 0.0051883277, -0.026853813, 0.112835854, -0.37612626, 0.12837917)
# (1 - erf(x))^(1/4) in x - 1, for 1 <= x <= 4
_ROOT_ERFC = (-0.0001508915, 0.0017845045, -0.0060816826, -0.0033333339, 0.0506744, 0.0043461737, -0.4154868, 0.6297695)
# (2^r - 1) / r for |r| <= 1/2
_EXP2 = (0.001323595, 0.009667478, 0.055508103, 0.2402233, 0.69314694)

_LN2_HIGH = 0.693359375  # has so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_BIAS = 127
_ROUNDER = 1.5 * 2**23 + 2 * _BIAS  # adding it rounds to an integer, which sits in the low bits with two biases
_VANISHING = -176  # for exp of this, both halves of the power of two have the bits of 0
_NORMAL_EXP_BITS = 0x42AC0000  # of 86, up to which exp(x) and exp(-x) are normal
_FRACTION_BITS = 23
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(b: Builder, x: Reg, coefficients: Sequence[float]) -> Reg:
    total = like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = b.intrinsic("fmuladd", total, x, coefficient)
    return total


def _capped(b: Builder, x: Reg, limit: float) -> Reg:
    """A NaN stays, since it compares false."""
    return b.select(b.compare("ogt", x, limit), limit, x)


def _reduced_exp(b: Builder, x: Reg, rounder: float) -> tuple[Reg, Reg, Reg]:
    """exp(x) / 2^n, which is near 1; the whole number n; and n + rounder."""
    shifted = b.intrinsic("fmuladd", x, 1 / math.log(2), rounder)
    n = b.binary("fsub", shifted, rounder)
    r = b.intrinsic("fmuladd", n, -_LN2_LOW, b.intrinsic("fmuladd", n, -_LN2_HIGH, x))
    return _polynomial(b, r, (*_EXP, 1, 1)), n, shifted


def exps(b: Builder, xs: Sequence[Reg]) -> list[Reg]:
    """`exp` of registers of one type, with short cuts for where all results are normal, or all are 0."""
    bits = [b.cast("bitcast", x, "i32") for x in xs]

    def normal() -> list[Reg]:
        parts = [_reduced_exp(b, x, _ROUNDER - 2 * _BIAS) for x in xs]
        pairs = [(b.cast("bitcast", near, "i32"), b.cast("bitcast", shifted, "i32")) for near, _, shifted in parts]
        return [b.cast("bitcast", b.binary("add", y, b.binary("shl", n, _FRACTION_BITS)), "float") for y, n in pairs]

    def others() -> list[Reg]:
        some_stay = _any_lane(b, reduce(partial(b.binary, "or"), (b.compare("uge", x, _VANISHING) for x in xs)))
        return b.branch(some_stay, lambda: [exp(b, x) for x in xs], lambda: [like(x, 0) for x in xs])

    largest = reduce(partial(b.intrinsic, "smax"), (b.binary("and", each, 0x7FFFFFFF) for each in bits))
    is_rare = b.intrinsic("expect", _any_lane(b, b.compare("sgt", largest, _NORMAL_EXP_BITS)), FALSE)
    return b.branch(is_rare, others, normal)


def exp(b: Builder, x: Reg) -> Reg:
    """A masked score gives 0 without an underflow, which takes some processors over a hundred cycles."""
    x = _capped(b, x, 89)
    vanishes = b.compare("olt", x, _VANISHING)
    x = b.select(vanishes, _VANISHING, x)
    result, n, shifted = _reduced_exp(b, x, _ROUNDER)
    if x.lanes == 16 and b.target.has("avx512f"):
        arguments = b.select(vanishes, 0, result), n, n, literal(-1, "i16"), literal(4, "i32")  # any lane and rounding
        return b.pure(b.call_text("llvm.x86.avx512.mask.scalef.ps.512", x.type, *arguments), x.element, x.lanes)
    # 2^n is applied in two halves, so that neither is subnormal. The shift drops the rounder's high bits.
    biased = b.cast("bitcast", shifted, "i32")
    half = b.binary("lshr", biased, 1)
    for exponent in (half, b.binary("sub", biased, half)):
        result = b.binary("fmul", result, _power_of_two(b, exponent))
    return result


def _any_lane(b: Builder, flags: Reg) -> Reg:
    return b.compare("ne", b.pure(f"bitcast {flags} to i{flags.lanes}", f"i{flags.lanes}"), 0)


def _power_of_two(b: Builder, biased_exponent: Reg) -> Reg:
    return b.cast("bitcast", b.binary("shl", biased_exponent, _FRACTION_BITS), "float")


def log(b: Builder, x: Reg) -> Reg:
    is_subnormal = b.compare("olt", x, 2.0**-126)
    bits = b.cast("bitcast", b.select(is_subnormal, b.binary("fmul", x, 2.0**_FRACTION_BITS), x), "i32")
    exponent = b.binary("ashr", b.binary("sub", bits, _SQRT_HALF_BITS), _FRACTION_BITS)
    mantissa = b.cast("bitcast", b.binary("sub", bits, b.binary("shl", exponent, _FRACTION_BITS)), "float")
    n = b.cast("sitofp", b.select(is_subnormal, b.binary("sub", exponent, _FRACTION_BITS), exponent), "float")
    f = b.binary("fsub", mantissa, 1)
    small = b.intrinsic("fmuladd", b.binary("fmul", f, f), _polynomial(b, f, _LOG), b.binary("fmul", n, _LN2_LOW))
    result = b.intrinsic("fmuladd", n, _LN2_HIGH, b.binary("fadd", small, f))
    result = b.select(b.compare("oeq", x, math.inf), math.inf, result)
    result = b.select(b.compare("oeq", x, 0), -math.inf, result)
    return b.select(b.compare("ult", x, 0), math.nan, result)


def tanh(b: Builder, x: Reg) -> Reg:
    size = _capped(b, b.intrinsic("fabs", x), 10)
    square = b.binary("fmul", size, size)
    near = b.intrinsic("fmuladd", b.binary("fmul", _polynomial(b, square, _TANH), square), size, size)
    # 1 - 2 / (exp(2x) + 1) damps the error of the exponential, so a cheap one serves.
    rounder, to_exponent = _ROUNDER - _BIAS, 2 / math.log(2)
    shifted = b.intrinsic("fmuladd", size, to_exponent, rounder)
    r = b.intrinsic("fmuladd", size, to_exponent, b.binary("fsub", like(x, rounder), shifted))
    power = _power_of_two(b, b.cast("bitcast", shifted, "i32"))
    denominator = b.intrinsic("fmuladd", _polynomial(b, r, (*_EXP2, 1)), power, 1)
    far = b.binary("fsub", like(x, 1), b.binary("fdiv", like(x, 2), denominator))
    return b.intrinsic("copysign", b.select(b.compare("ult", size, 0.625), near, far), x)


def erf(b: Builder, x: Reg) -> Reg:
    size = _capped(b, b.intrinsic("fabs", x), 4.125)  # where the result has rounded to 1
    near = b.intrinsic("fmuladd", _polynomial(b, b.binary("fmul", size, size), _ERF), size, size)
    root = _polynomial(b, b.binary("fsub", size, 1), _ROOT_ERFC)
    square = b.binary("fmul", root, root)
    far = b.intrinsic("fmuladd", b.negated(square), square, 1)
    return b.intrinsic("copysign", b.select(b.compare("olt", size, 1), near, far), x)


POLYNOMIALS = {"exp": exp, "log": log, "tanh": tanh, "erf": erf}
