"""Rules that several vector ops share."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.shapes import verify_same_element, verify_shape
from transform_dsl.ir import I1, Op, ScalarType, Type, VectorType


def verify_mask(op: Op, mask: Type, shape: Sequence[int | None]) -> None:
    if mask.element != I1:
        raise op.invalid(f"needs a mask of i1, not {mask}")
    verify_shape(op, mask, shape)


def verify_part(op: Op, part: Type, shape: Sequence[int | None], whole: Type) -> None:
    """`part` holds elements of `whole`: it is a vector of that shape, or a scalar if the shape is empty."""
    verify_same_element(op, part, whole)
    verify_shape(op, part, shape)
    if not isinstance(part, VectorType if shape else ScalarType):
        raise op.invalid(f"needs a {'vector' if shape else 'scalar'} in place of {part}")


def verify_ranked(op: Op, *types: Type) -> None:
    if any(type.rank == 0 for type in types):
        raise op.invalid("needs vectors of rank 1 or more")
