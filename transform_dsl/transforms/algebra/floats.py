"""The float arithmetic that the steps which use algebra share."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis.symbolic import SizeLike
from transform_dsl.dialects.arith import lanewise, uniform_constant
from transform_dsl.dialects.linalg import fill
from transform_dsl.ir import F32, Scalar, ScalarType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.cleanup.uniform import uniform_element
from transform_dsl.transforms.common.reshapes import View
from transform_dsl.transforms.common.tensors import emit_empty


def working_type(element: ScalarType) -> ScalarType:
    """Half floats have too few digits, and f16 too little range, for terms that cancel or are scaled later."""
    return element if element.width > F32.width else F32


def emit_float_cast(rw: Rewriter, value: Value, element: ScalarType) -> Value:
    """One of the two types is at least as wide as f32."""
    own = value.type.element
    name = "arith.extf" if own.width < element.width else "arith.truncf"
    return value if own == element else rw.emit(lanewise(name, value, to=element))


def emit_zeros(rw: Rewriter, sizes: Sequence[SizeLike], element: ScalarType) -> Value:
    return rw.emit(fill(rw.constant(0, element), emit_empty(rw, sizes, element)))


def multiply_add(rw: Rewriter, elements: Sequence[Value]) -> list[Value]:
    """The body of a contraction."""
    return [rw.emit(lanewise("arith.addf", elements[2], rw.emit(lanewise("arith.mulf", *elements[:2]))))]


def uniform_number(value: Value) -> Scalar | None:
    """The number, if it is a constant scalar or a tensor that holds only that."""
    while isinstance(view := value.owner, View):
        value = view.source
    element = uniform_element(value)
    return uniform_constant(element) if isinstance(element, Value) else element


def is_zero(value: Value) -> bool:
    return (number := uniform_number(value)) is not None and number.value == 0
