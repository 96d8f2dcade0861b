"""The arith and math ops on arrays of bits.

Each result is the one that MLIR defines. A function of the math library is computed in f64 and rounded, which is why
it is left alone on f64 itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transform_dsl.analysis.folding import RELATIONS, fold_lanewise
from transform_dsl.dialects.arith import Arith
from transform_dsl.ir import Scalar, ScalarType
from transform_dsl.transforms.constants.arrays import Bits, NotConstant, bits_type

_MOST_ONE_BY_ONE = 1 << 12  # lanes of an op that has no entry in the tables

_EXACT: dict[str, Callable[..., Any]] = {
    "addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "remf": np.fmod, "negf": np.negative,
    "absf": np.abs, "copysign": np.copysign, "sqrt": np.sqrt, "ceil": np.ceil, "floor": np.floor, "trunc": np.trunc,
    "roundeven": np.rint, "extf": np.positive, "truncf": np.positive, "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "round": lambda x: np.where(abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x)),
}  # fmt: skip
_LIBRARY: dict[str, Callable[..., Any]] = {
    **{word: getattr(np, word) for word in ["cbrt", "cos", "cosh", "exp", "exp2", "expm1", "log", "log10", "log1p"]},
    **{word: getattr(np, word) for word in ["log2", "sin", "sinh", "tan", "tanh"]},
    **{f"a{word}": getattr(np, f"arc{word}") for word in ["cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh"]},
    "powf": np.power,
}  # fmt: skip
_INTEGER: dict[str, Callable[..., Any]] = {
    "addi": np.add, "subi": np.subtract, "muli": np.multiply, "absi": np.abs, "andi": np.bitwise_and,
    "ori": np.bitwise_or, "xori": np.bitwise_xor, "maxsi": np.maximum, "maxui": np.maximum, "minsi": np.minimum,
    "minui": np.minimum, "shli": np.left_shift, "shrsi": np.right_shift, "shrui": np.right_shift,
    "floordivsi": np.floor_divide, "divui": np.floor_divide, "remsi": np.fmod, "remui": np.fmod,
    "divsi": lambda a, b: abs(a) // abs(b) * np.sign(a) * np.sign(b),
    **dict.fromkeys(["extsi", "extui", "trunci", "index_cast", "index_castui"], np.positive),
}  # fmt: skip


def integers(bits: Bits, element: ScalarType, unsigned: bool = False) -> Bits:
    """The numbers that the bits stand for, as 64-bit integers."""
    spare = 64 - element.width
    return np.asarray(np.asarray(bits.astype(np.uint64) << spare).view(np.uint64 if unsigned else np.int64) >> spare)


def from_integers(numbers: Any, element: ScalarType) -> Bits:
    return np.asarray(np.asarray(numbers).astype(np.uint64) & (2**element.width - 1), bits_type(element))


def _floats(bits: Bits, element: ScalarType) -> Bits:
    """As f32 or f64. Half precision is computed in f32, which is so much wider that rounding twice does no harm."""
    if element.name == "bf16":
        return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(f"<f{element.byte_size}").astype(np.float64 if element.width == 64 else np.float32, copy=False)


def _from_floats(numbers: Any, element: ScalarType) -> Bits:
    """Rounded to nearest, ties to even."""
    if np.isnan(numbers).any():  # its sign and payload differ between machines
        raise NotConstant
    if element.name != "bf16":
        return np.asarray(numbers, f"<f{element.byte_size}").view(bits_type(element))
    wide = np.asarray(numbers, np.float64)
    spacing = np.ldexp(1.0, np.maximum(np.frexp(wide)[1] - 8, -133))
    return np.asarray(np.asarray(np.rint(wide / spacing) * spacing, np.float32).view(np.uint32) >> 16, np.uint16)


def computed(op: Arith, inputs: Sequence[Bits]) -> Bits:
    """The op's result. The inputs are broadcast against each other."""
    word, source, result = op.scalar.word, op.inputs[0].type.element, op.type.element
    if op.rounding:
        raise NotConstant
    if word == "select":
        return np.where(inputs[0] != 0, inputs[1], inputs[2])
    if word == "bitcast":
        return inputs[0]
    unsigned = op.scalar.unsigned or (op.predicate or "s")[0] == "u"
    numbers = [_floats(bits, source) if source.is_float else integers(bits, source, unsigned) for bits in inputs[:2]
               if word != "fpowi"]  # fmt: skip
    if source.is_float and any(np.isnan(x).any() for x in numbers):
        raise NotConstant
    if op.predicate and op.predicate[-2:] in RELATIONS:
        return from_integers(RELATIONS[op.predicate[-2:]](*numbers), result)
    if word in _EXACT:
        return _from_floats(_EXACT[word](*numbers), result)
    if word in _LIBRARY and source.width < 64:
        return _from_floats(_LIBRARY[word](*(x.astype(np.float64) for x in numbers)), result)
    if source.is_float and op.scalar.idempotent:  # a maximum or a minimum, in which -0.0 is below 0.0
        is_less = (numbers[0] < numbers[1]) | ((numbers[0] == numbers[1]) & np.signbit(numbers[0]))
        return np.where(is_less == word.startswith("min"), *inputs)
    if (word in _INTEGER or word in ("sitofp", "uitofp", "fptosi", "fptoui")) and _is_defined(op, numbers):
        values = _INTEGER[word](*numbers) if word in _INTEGER else numbers[0].astype(np.float64)
        if result.is_float:
            return _from_floats(values, result)
        return from_integers(values.astype(np.uint64 if word == "fptoui" else np.int64), result)
    return _one_by_one(op, inputs)


def _is_defined(op: Arith, numbers: Sequence[Bits]) -> bool:
    """Whether every lane is safe: a divisor is positive, and a shift or a cast to or from floats is in range."""
    if op.scalar.traps:
        return bool(numbers[1].min() > 0 and numbers[0].min() > -(2**63))
    if not (in_range := op.scalar.folds_if):
        return True
    ends = ([extreme(x).item() for x in numbers] for extreme in (np.min, np.max))
    return all(in_range(op.type.element.width, *end) for end in ends)


def _one_by_one(op: Arith, inputs: Sequence[Bits]) -> Bits:
    lanes = np.broadcast(*inputs)
    if lanes.size > _MOST_ONE_BY_ONE:
        raise NotConstant
    elements, results = [value.type.element for value in op.inputs], []
    for lane in zip(*(np.broadcast_to(bits, lanes.shape).ravel().tolist() for bits in inputs)):
        if (number := fold_lanewise(op, list(map(Scalar, elements, lane)))) is None:
            raise NotConstant
        results.append(number.bits)
    return np.array(results, bits_type(op.type.element)).reshape(lanes.shape)
