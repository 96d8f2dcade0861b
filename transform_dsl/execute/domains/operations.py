"""The scalar operations that a domain interprets, and which of them can combine the terms of a reduction.

The transforms have a table of the same facts. This one is kept apart, so that a wrong entry there shows.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.dtypes import Plane, dtype_of, wrapped
from transform_dsl.ir import ScalarType


class Operation(NamedTuple):
    """A lanewise op with its element types."""

    word: str  # the op's name without its dialect: "addf"
    source: ScalarType
    result: ScalarType
    mode: str = ""  # a comparison's predicate, or a rounding mode

    @staticmethod
    def on(word: str, element: ScalarType) -> Operation:
        return Operation(word, element, element)

    @property
    def multiplication(self) -> Operation:
        """The product of two elements of its type."""
        return self._replace(word="mulf" if self.source.is_float else "muli")


SUMS = frozenset({"addf", "addi"})
PRODUCTS = frozenset({"mulf", "muli"})

# The associative and commutative ops, with the value that leaves the other operand as it is.
_NEUTRAL_FLOATS = {
    "addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan,
}  # fmt: skip
_NEUTRAL_INTEGERS = {"addi": 0, "ori": 0, "xori": 0, "maxui": 0, "muli": 1, "andi": -1, "minui": -1}
COMBINERS = frozenset({*_NEUTRAL_FLOATS, *_NEUTRAL_INTEGERS, "maxsi", "minsi"})


def combiner_of(kind: str, element: ScalarType) -> Operation:
    """The op that the vector dialect means by a combining kind, such as `add` or `maxsi`."""
    return Operation.on(kind if kind in COMBINERS else kind + ("f" if element.is_float else "i"), element)


@cache
def neutral_value(word: str, element: ScalarType) -> Plane:
    if element.is_float:
        return np.asarray(_NEUTRAL_FLOATS[word], dtype_of(element))
    least = -(1 << (element.width - 1))
    number = {"maxsi": least, "minsi": -least - 1, **_NEUTRAL_INTEGERS}[word]
    return np.asarray(wrapped(np.asarray(number, np.int64), element))
