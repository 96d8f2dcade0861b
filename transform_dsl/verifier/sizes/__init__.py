"""Choosing the dynamic sizes at which a function is run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from transform_dsl.analysis.symbolic import Extent, Term
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.scf import If
from transform_dsl.ir import I1, INDEX, Role, ScalarType, Value
from transform_dsl.verifier.sizes.assignment import (
    Assignment,
    GivenSizes,
    Unknown,
    afford_inputs,
    described,
    given_sizes,
    shape_of,
)

__all__ = ["Assignment", "GivenSizes", "afford_inputs", "choices", "described", "shape_of"]


def choices(functions: Sequence[Func], given: GivenSizes, long: bool = False) -> Iterator[Assignment]:
    """Sizes that suit the first function and that cover the loops and branches of all. The plainest come first.

    With `long`, each size in turn is very long instead.
    """
    bodies = [function.body for function in functions if function.body]
    fixed = given_sizes(bodies[0].arguments, given)
    unknowns: list[Unknown] = []
    for argument, *twins in zip(*(body.arguments for body in bodies)):
        unknowns += [Extent(argument, dim) for dim, size in enumerate(argument.type.shape) if size is None]
        if Term(argument) in fixed or any(map(_steers, (argument, *twins))):
            unknowns.append(Term(argument))
    if fixed.keys() >= set(unknowns):
        yield from [] if long else [fixed]
    else:
        from transform_dsl.verifier.sizes.coverage import covering_sizes

        yield from covering_sizes(functions, unknowns, fixed, long)


def _steers(argument: Value) -> bool:
    """Whether it is an integer that may end up as a size, an offset or a bound, or an index that picks a branch."""
    if not isinstance(argument.type, ScalarType) or argument.type.is_float or argument.type == I1:
        return False
    seen, pending = {argument}, [argument]
    while pending:
        for use in pending.pop().each_use():
            if isinstance(use.user, Arith | Affine):
                results = [each for each in use.user.results if each not in seen and not each.type.element.is_float]
                pending += [each for each in results if each.type != I1 or argument.type == INDEX]
                seen.update(results)
            elif (
                (isinstance(use.user, If) and use.user.parent_op is argument.owner.parent)
                or use.role is Role.INDEX
                or (use.value.type == INDEX and not use.user.is_terminator)
            ):
                return True
    return False
