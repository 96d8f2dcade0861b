"""The scalar operations that a domain interprets, and which of them can combine the terms of a reduction.

The transforms have a table of the same facts. This one is kept apart, so that a wrong entry there shows.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects import arith
from transform_dsl.execute.dtypes import Plane, dtype_of, wrapped
from transform_dsl.ir import ScalarType


def _poison_flags(given: str) -> frozenset[str]:
    given = given.replace("fast", "nnan,ninf")
    return frozenset(flag for flag in ("nnan", "ninf", "nsw", "nuw", "exact") if flag in given)


class Operation(NamedTuple):
    """A lanewise op with its element types."""

    word: str  # the op's name without its dialect: "addf"
    source: ScalarType
    result: ScalarType
    mode: str = ""  # a comparison's predicate, or a rounding mode
    flags: frozenset[str] = frozenset()  # those that can make the result poison
    site: arith.Arith | None = None  # the op itself, unless it is part of another, such as a contraction

    @staticmethod
    def of(op: arith.Arith) -> Operation:
        flags = _poison_flags(f"{op.fastmath},{op.overflow},{'exact' * op.exact}")
        mode = op.predicate or (op.rounding or "").removeprefix("to_nearest_even")
        return Operation(op.scalar.word, op.inputs[0].type.element, op.type.element, mode, flags, op)

    @staticmethod
    def on(word: str, element: ScalarType) -> Operation:
        return Operation(word, element, element)

    @property
    def unplaced(self) -> Operation:
        """What it has in common with every op that computes the same."""
        return self._replace(site=None)

    @property
    def unflagged(self) -> Operation:
        return self._replace(flags=frozenset())

    @property
    def addition(self) -> Operation:
        return self._replace(word="addf" if self.source.is_float else "addi")

    @property
    def multiplication(self) -> Operation:
        return self._replace(word="mulf" if self.source.is_float else "muli")


SUMS = frozenset({"addf", "addi"})
DIFFERENCES = frozenset({"subf", "subi"})
POISONING = frozenset({"shli", "shrsi", "shrui", "fptosi", "fptoui"})  # by a last operand that is out of range
PRODUCTS = frozenset({"mulf", "muli"})

# The associative and commutative ops, with the value that leaves the other operand as it is.
_NEUTRAL_FLOATS = {
    "addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan,
}  # fmt: skip
_NEUTRAL_INTEGERS = {"addi": 0, "ori": 0, "xori": 0, "maxui": 0, "muli": 1, "andi": -1, "minui": -1}
COMBINERS = frozenset({*_NEUTRAL_FLOATS, *_NEUTRAL_INTEGERS, "maxsi", "minsi"})
IDEMPOTENT = COMBINERS - SUMS - PRODUCTS - {"xori"}
_RIGHT_NEUTRAL = {
    **dict.fromkeys(("subf", "subi", "shli", "shrsi", "shrui"), 0),
    **dict.fromkeys(("divf", "divsi", "divui", "floordivsi", "ceildivsi", "ceildivui"), 1),
}
# The right operand that decides the result, and that result.
_DECIDING = {
    "muli": (0, 0), "andi": (0, 0), "minui": (0, 0), "ori": (-1, -1), "maxui": (-1, -1),
    "remsi": (1, 0), "remui": (1, 0),
}  # fmt: skip


def combiner_of(kind: str, element: ScalarType, fastmath: str | None = None) -> Operation:
    """The op that the vector dialect means by a combining kind, such as `add` or `maxsi`."""
    word = kind if kind in COMBINERS else kind + ("f" if element.is_float else "i")
    return Operation(word, element, element, flags=_poison_flags(fastmath if fastmath and element.is_float else ""))


def atomic_operation(kind: str, element: ScalarType) -> Operation | None:
    """The op that an atomic update or an affine.parallel means by a kind, such as `maxs`. `assign` has none."""
    return None if kind == "assign" else Operation.on(kind if kind in COMBINERS else kind + "i", element)


@cache
def neutral_value(word: str, element: ScalarType) -> Plane:
    if element.is_float:
        return np.asarray(_NEUTRAL_FLOATS[word], dtype_of(element))
    least = -(1 << (element.width - 1))
    number = {"maxsi": least, "minsi": -least - 1, **_NEUTRAL_INTEGERS}[word]
    return np.asarray(wrapped(np.asarray(number, np.int64), element))


def identities(op: Operation) -> list[tuple[Plane, Plane | None]]:
    """Right operands that make a binary op trivial. Each comes with the result, or None if that is the left operand."""

    def held(number: int) -> Plane:
        element = op.source
        return np.asarray(
            np.asarray(number, dtype_of(element)) if element.is_float else wrapped(np.asarray(number), element)
        )

    found: list[tuple[Plane, Plane | None]] = [
        (held(a), held(b)) for word, (a, b) in _DECIDING.items() if word == op.word
    ]
    if op.word in _RIGHT_NEUTRAL:
        found.append((held(_RIGHT_NEUTRAL[op.word]), None))
    return [*found, (neutral_value(op.word, op.source), None)] if op.word in COMBINERS else found
