"""The value of each lanewise op on NumPy arrays of numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from transform_dsl.execute.domains.erf import erf, erfc
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.domains.rounding import fused_multiply_add, narrowed
from transform_dsl.execute.dtypes import Plane, bits_of, dtype_of, from_bits, signed, unsigned, wrapped
from transform_dsl.ir import ScalarType

Function = Callable[..., Any]
Reading = Callable[[Plane, ScalarType], Plane]


def _extreme(choose: np.ufunc, merge_signs: np.ufunc, a: Plane, b: Plane) -> Plane:
    """NumPy takes either of two zeros, where MLIR puts -0 below +0."""
    result = np.asarray(choose(a, b))
    if min(a, b, key=np.size).all():
        return result
    ties = np.equal(a, b)
    if ties.any():
        merge_signs(bits_of(a), bits_of(b), out=bits_of(result), where=ties)
    return result


def _maximum(a: Plane, b: Plane) -> Plane:
    return _extreme(np.maximum, np.bitwise_and, a, b)


def _minimum(a: Plane, b: Plane) -> Plane:
    return _extreme(np.minimum, np.bitwise_or, a, b)


def _round(x: Plane) -> Any:
    whole = np.trunc(x)
    return whole + np.copysign((abs(x - whole) >= 0.5).astype(x.dtype), x)


FLOAT: dict[str, Function] = {
    "addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "remf": np.fmod,
    "negf": np.negative, "absf": np.abs, "copysign": np.copysign, "powf": np.power, "fpowi": np.float_power,
    "maximumf": _maximum, "minimumf": _minimum,
    "maxnumf": partial(_extreme, np.fmax, np.bitwise_and), "minnumf": partial(_extreme, np.fmin, np.bitwise_or),
    "clampf": lambda x, low, high: _maximum(_minimum(x, high), low),
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh,
    "atan": np.arctan, "atanh": np.arctanh, "atan2": np.arctan2,
    "cos": np.cos, "cosh": np.cosh, "sin": np.sin, "sinh": np.sinh, "tan": np.tan, "tanh": np.tanh,
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log10": np.log10, "log1p": np.log1p,
    "log2": np.log2, "erf": erf, "erfc": erfc, "sqrt": np.sqrt, "cbrt": np.cbrt, "rsqrt": lambda x: 1 / np.sqrt(x),
    "ceil": np.ceil, "floor": np.floor, "trunc": np.trunc, "round": _round, "roundeven": np.rint,
    "isfinite": np.isfinite, "isinf": np.isinf, "isnan": np.isnan,
}  # fmt: skip
_LIBRARY_PREFIXES = ("acos", "asin", "atan", "cos", "sin", "tan", "exp", "log", "pow", "cbrt")
_LIBRARY = {word for word in FLOAT if word.startswith(_LIBRARY_PREFIXES)}
INEXACT = _LIBRARY | {"erf", "erfc", "rsqrt"}  # math libraries differ in their last digits


def _truncating_division(a: Plane, b: Plane) -> Any:
    return (a - np.fmod(a, b)) // b


def _ceiling_division(a: Plane, b: Plane) -> Any:
    return a // b + (a % b != 0)


def _power(base: Plane, exponent: Plane) -> Any:
    reciprocal = np.where(abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


def _bit_length(x: Plane) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | (x >> shift)
    return np.bitwise_count(x)


INTEGER: dict[str, tuple[Function, Reading]] = {
    "addi": (np.add, signed), "subi": (np.subtract, signed), "muli": (np.multiply, signed), "absi": (np.abs, signed),
    "andi": (np.bitwise_and, signed), "ori": (np.bitwise_or, signed), "xori": (np.bitwise_xor, signed),
    "divsi": (_truncating_division, signed), "divui": (np.floor_divide, unsigned),
    "ceildivsi": (_ceiling_division, signed), "ceildivui": (_ceiling_division, unsigned),
    "floordivsi": (np.floor_divide, signed), "remsi": (np.fmod, signed), "remui": (np.remainder, unsigned),
    "shli": (np.left_shift, unsigned), "shrsi": (np.right_shift, signed), "shrui": (np.right_shift, unsigned),
    "maxsi": (np.maximum, signed), "maxui": (np.maximum, unsigned),
    "minsi": (np.minimum, signed), "minui": (np.minimum, unsigned),
    "ipowi": (_power, signed), "ctpop": (np.bitwise_count, unsigned),
}  # fmt: skip
SIGNED_DIVISIONS = frozenset({"divsi", "ceildivsi", "floordivsi"})
DIVISIONS = SIGNED_DIVISIONS | {"divui", "ceildivui", "remsi", "remui"}

_RELATIONS = {word: getattr(operator, word) for word in ("eq", "ne", "lt", "le", "gt", "ge")}
_INTEGER_CASTS: dict[str, Reading] = {
    "extsi": signed, "trunci": signed, "index_cast": signed, "sitofp": signed,
    "extui": unsigned, "index_castui": unsigned, "uitofp": unsigned,
}  # fmt: skip


DIGITS = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}  # of each float type's significand, in bits


def largest_float(element: ScalarType) -> float:
    exponent = 1 << element.width - DIGITS[element.name] - 1
    return math.ldexp(1 - 2.0 ** -DIGITS[element.name], exponent)


def compute(op: Operation, planes: Sequence[Plane], is_precise: bool = False) -> Any:
    """With `is_precise`, a library function such as exp is computed in f64, and so rounded correctly."""
    word, source, result, mode = op[:4]
    if word == "fma":
        return fused_multiply_add(*planes)
    if word in FLOAT:
        return _float(word, planes, is_precise)
    if word in INTEGER:
        function, reading = INTEGER[word]
        return wrapped(function(*[reading(plane, source) for plane in planes]), result)
    if word == "cmpf":
        return _compare_floats(mode, *planes)
    if word == "cmpi":
        reading = unsigned if mode[0] == "u" else signed
        return _RELATIONS[mode[-2:]](*[reading(plane, source) for plane in planes])
    if word.endswith("_extended"):
        return _high_half(word, planes[0], planes[1], source)
    (x,) = planes
    if word == "isnormal":
        smallest = from_bits(np.asarray(1 << (DIGITS[source.name] - 1)), source)
        return np.isfinite(x) & (abs(x) >= smallest.astype(x.dtype))
    if word in ("ctlz", "cttz"):
        bits = unsigned(x, source)
        zeros = source.width - _bit_length(bits) if word == "ctlz" else np.bitwise_count(~bits & (bits - 1))
        return wrapped(np.minimum(zeros, source.width), result)
    return _rounded(x, result, mode) if word == "truncf" else _cast(word, x, source, result)


def _float(word: str, planes: Sequence[Plane], is_precise: bool) -> Any:
    dtype = planes[0].dtype
    # f32 has digits enough for the narrower types, so that rounding twice is the same as rounding once.
    wide = np.float64 if is_precise and word in _LIBRARY else np.float32
    if dtype.itemsize < np.dtype(wide).itemsize:
        planes = [plane.astype(wide) if plane.dtype == dtype else plane for plane in planes]
    result = FLOAT[word](*planes)
    return result if result.dtype in (dtype, bool) else narrowed(result, dtype)


def _compare_floats(predicate: str, a: Plane, b: Plane) -> Any:
    if predicate[1:] in _RELATIONS and (predicate[0] == "o") != (predicate[1:] == "ne"):
        return _RELATIONS[predicate[1:]](a, b)
    unordered = np.isnan(a) | np.isnan(b)
    if predicate[1:] in _RELATIONS:
        return _RELATIONS[predicate[1:]](a, b) ^ unordered
    return {"uno": unordered, "ord": ~unordered, "true": unordered | True, "false": unordered & False}[predicate]


def _rounded(x: Plane, result: ScalarType, mode: str) -> Plane:
    nearest = narrowed(x, dtype_of(result))
    if mode in ("", "to_nearest_even"):
        return nearest
    near = nearest.astype(x.dtype)
    across = np.nextafter(nearest, np.where(near < x, np.inf, -np.inf).astype(nearest.dtype))
    is_wrong = {
        "downward": near > x,
        "upward": near < x,
        "toward_zero": abs(near) > abs(x),
        "to_nearest_away": (abs(near) < abs(x)) & (x - near == across.astype(x.dtype) - x),
    }
    return np.where(is_wrong[mode], across, nearest)


def _cast(word: str, x: Plane, source: ScalarType, result: ScalarType) -> Plane:
    if word in _INTEGER_CASTS:
        number = _INTEGER_CASTS[word](x, source)
        return narrowed(number, dtype_of(result)) if result.is_float else wrapped(number, result)
    if word == "extf":
        return x.astype(dtype_of(result))
    if word == "bitcast":
        return from_bits(bits_of(x), result)
    return wrapped(_whole_part(x).astype(np.int64 if word == "fptosi" else np.uint64), result)


def _whole_part(x: Plane) -> Plane:
    return np.asarray(np.trunc(x.astype(np.float64)))


def poisoned(op: Operation, planes: Sequence[Plane]) -> Plane | None:
    """The lanes whose result is poison, if the op can give any."""
    if op.word in ("shli", "shrsi", "shrui"):
        return np.asarray(unsigned(planes[1], op.source) >= op.source.width)
    if op.word in ("fptosi", "fptoui"):
        whole, low = _whole_part(planes[0]), -(2.0 ** (op.result.width - 1)) if op.word == "fptosi" else 0.0
        return np.asarray(~((whole >= low) & (whole < low + 2.0**op.result.width)))
    return None


_REAL_VALUES: dict[str, Function] = {
    "addi": np.add, "subi": np.subtract, "muli": np.multiply, "shli": lambda x, by: x * 2.0**by, "trunci": np.positive,
}  # fmt: skip


def breaks_flags(op: Operation, planes: Sequence[Plane], result: Plane) -> Plane:
    """The lanes in which a flag's promise does not hold, which makes them poison."""
    broken = np.asarray(False)
    for flag in op.flags:
        if flag in ("nnan", "ninf"):
            for plane in (*planes, result):
                broken = broken | (np.isnan if flag == "nnan" else np.isinf)(plane)
        elif flag == "exact":
            undo = op._replace(word="shli" if op.word.startswith("shr") else "muli")
            broken = broken | (compute(undo, [result, planes[1]]) != planes[0])
        else:  # a result that wrapped is off by 2^width or more, which f64 cannot miss
            reading = signed if flag == "nsw" else unsigned
            real = _REAL_VALUES[op.word](*(reading(plane, op.source).astype(np.float64) for plane in planes))
            broken = broken | (abs(real - reading(result, op.result)) > 2.0 ** (op.result.width - 1))
    return np.asarray(broken)


def division_traps(op: Operation, a: Plane, b: Plane) -> Plane:
    """The lanes that divide by zero or overflow."""
    traps, element = np.asarray(b == 0), op.source
    if op.word in SIGNED_DIVISIONS and (by_minus_one := signed(b, element) == -1).any():
        return np.asarray(traps | (by_minus_one & (signed(a, element) == -(1 << (element.width - 1)))))
    return traps


def _high_half(word: str, a: Plane, b: Plane, element: ScalarType) -> Plane:
    """The second result of an extended op: the carry, or the upper half of the product."""
    if word == "addui_extended":
        total = wrapped(signed(a, element) + signed(b, element), element)
        return np.asarray(unsigned(np.asarray(total), element) < unsigned(a, element))
    reading = signed if word == "mulsi_extended" else unsigned
    exact = object if element.width > 32 else np.int64
    product = reading(a, element).astype(exact) * reading(b, element).astype(exact)
    low_bits = np.asarray(product >> element.width, exact) & (2**element.width - 1)
    return wrapped(np.asarray(low_bits).astype(np.uint64), element)
