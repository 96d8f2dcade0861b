"""How the arithmetic of two programs differs. That decides which inputs are worth a run, and what rounding excuses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from transform_dsl.analysis.combiners import KINDS, combining_op, neutral_element
from transform_dsl.dialects.arith import Arith, Constant
from transform_dsl.dialects.builtin import Module
from transform_dsl.ir import I1, INDEX, Op, Scalar, ScalarType
from transform_dsl.verifier.inputs import Array

_EPSILON = {"bf16": 2.0**-7, "f16": 2.0**-10, "f32": 2.0**-23, "f64": 2.0**-52}
_ROUNDING = ("arith.truncf", "arith.bitcast")  # these round even in a run that is widened to f64
# Contractions and masks absorb and bring these, so they come and go with a schedule.
_INCIDENTAL = {"math.fma", "vector.fma"} | {
    f"arith.{word}" for word in ("addf", "addi", "mulf", "muli", "extf", "extsi", "select", "index_cast")
}


class Numerics:
    def __init__(self, before: Module, after: Module) -> None:
        self.modules = before, after

    @cached_property
    def _ops(self) -> list[list[Op]]:
        return [module.walk() for module in self.modules]

    @cached_property
    def is_rewritten(self) -> bool:
        """Whether one has a kind of arithmetic, or a number, that the other lacks."""
        before, after = map(_vocabulary, self._ops)
        return before != after

    @cached_property
    def rounds_elsewhere(self) -> bool:
        """Whether a constant may have been folded, or a cast that rounds has come or gone."""
        before, after = (Counter(op.name for op in ops if op.name in _ROUNDING) for ops in self._ops)
        return before != after or self.folding_error > 0

    @cached_property
    def folding_error(self) -> float:
        """The relative error that new float constants excuse: a folded one was rounded to its type, not to f64."""
        before, after = ([op.name for op in ops] for ops in self._ops)
        if before == after:  # a fold takes an op away
            return 0.0
        old, new = map(_float_constants, self._ops)
        error = 0.0
        for element, bits in new.items():
            plain = [Scalar.of(sign * n, element).bits for n in (0.0, 1.0, np.inf, np.nan) for sign in (1, -1)]
            if not np.isin(bits, np.concatenate([old.get(element, bits[:0]), np.array(plain, bits.dtype)])).all():
                error = max(error, 2 * _EPSILON[element.name])
        return error


def _vocabulary(ops: list[Op]) -> set[Hashable]:
    """The ops on data and the single numbers in them, less those that a schedule may add or remove."""
    words: set[Hashable] = set()
    numbers: set[Scalar] = set()
    for op in ops:
        if isinstance(op, Constant):
            held, element = op.value, op.value.type.element
            if isinstance(held, Scalar):
                numbers.add(held)
            elif len(held.data) == element.byte_size:
                numbers.add(Scalar(element, int.from_bytes(held.data, "little")))
        elif op.operands and (element := op.operands[0].type.element) not in (INDEX, I1):
            kind = op.props.get("kind")
            name = combining_op(str(kind), element) if op.name.startswith("vector.") and kind else op.name
            if (isinstance(op, Arith) or name in KINDS) and name not in _INCIDENTAL:
                words.add((name, op.props.get("predicate"), element, op.results[0].type.element))
    return words | {number for number in numbers if number.type not in (INDEX, I1) and not _is_neutral(number)}


def _is_neutral(number: Scalar) -> bool:
    kinds = ("maximumf", "minimumf", "maxnumf") if number.type.is_float else ("and", "maxsi", "minsi")
    return number.value == 0 or any(number == neutral_element(kind, number.type) for kind in ("mul", *kinds))


def _float_constants(ops: list[Op]) -> dict[ScalarType, Array]:
    found: dict[ScalarType, list[Array]] = {}
    for op in ops:
        if isinstance(op, Constant) and (element := op.value.type.element).is_float:
            held, bits = op.value, f"<u{element.byte_size}"
            array = np.array([held.bits], bits) if isinstance(held, Scalar) else np.frombuffer(held.data, bits)
            found.setdefault(element, []).append(array)
    return {element: np.concatenate(arrays) for element, arrays in found.items()}
