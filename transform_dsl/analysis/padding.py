"""Which padding changes nothing: what a structured op's body does in the iterations that padding adds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.folding import Known, simplify
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.analysis.symbolic import extent
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scalar_ops import combining_kinds, neutral_element
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Scalar, ScalarType, Value

_MOST_TRIES = 300  # combinations of values; masking serves where none of them does


class Padding(NamedTuple):
    """How to make added iterations harmless. With nothing to mask or guard, the values alone do it."""

    values: tuple[Scalar, ...]  # for each operand
    masked: tuple[int, ...] = ()  # outputs that the body must leave alone there
    guarded: tuple[Op, ...] = ()  # ops of the body that need safe operands there

    @property
    def needs_mask(self) -> bool:
        return bool(self.masked or self.guarded)


def find_padding(op: Structured, loops: Sequence[int], given: Sequence[float | None] = ()) -> Padding:
    """The padding with which `loops` may run past their ends. It keeps the `given` values, or refuses them."""
    fixed = _given_scalars(op, given)
    padded = [i for i, indexing in enumerate(op.maps) if set(indexing.positions) & set(loops)]
    zeros = tuple(fixed.get(i, Scalar(value.type.element, 0)) for i, value in enumerate(op.operands))
    first = _judged(op, loops, zeros)
    if not first.needs_mask:
        return first
    free = [i for i in padded if i not in fixed and op.body.arguments[i].uses]
    for choice in islice(product(*(_candidates(op.operands[i].type.element) for i in reversed(free))), 1, _MOST_TRIES):
        chosen = dict(zip(reversed(free), choice))
        attempt = _judged(op, loops, tuple(chosen.get(i, zero) for i, zero in enumerate(zeros)))
        if not attempt.needs_mask:
            return attempt
    for hazard in first.guarded:
        if not _can_guard(hazard):
            cause = f"padding would run {hazard.name} in the body on elements that do not exist"
            raise Refused(cause, op, "choose sizes that divide the loops, or peel the remainder")
    if any(i in fixed for i in padded):
        effect = f"could make {first.guarded[0].name} fault" if first.guarded else "would change the result"
        values = ", ".join(str(fixed[i].value) for i in padded if i in fixed)
        raise Refused(f"padding with {values} {effect}", op, "leave out `padding`: it is then worked out, or masked")
    return first


def tolerates_any_padding(op: Structured, loops: Sequence[int]) -> bool:
    """Whether added iterations of `loops` touch only added output elements, whatever they read."""
    writes_apart = all(set(loops) <= set(indexing.positions) for indexing in op.output_maps)
    return writes_apart and not any(_hazards(op, _evaluate(op, {})))


def _given_scalars(op: Structured, given: Sequence[float | None]) -> dict[int, Scalar]:
    if len(given) > len(op.operands):
        raise Refused(f"{len(given)} padding values for {len(op.operands)} operands", op, "give one for each operand")
    scalars = {}
    for index, (number, operand) in enumerate(zip(given, op.operands)):
        if number is None:
            continue
        element = operand.type.element
        if not element.is_float and not (number % 1 == 0 and -(2 ** (element.width - 1)) <= number < 2**element.width):
            raise Refused(
                f"the padding {number} of operand {index} is not an {element}", op, "give an integer that fits"
            )
        scalars[index] = Scalar.of(number, element)
    return scalars


def _candidates(element: ScalarType) -> list[Scalar]:
    return list(dict.fromkeys([Scalar(element, 0), *(neutral_element(k, element) for k in combining_kinds(element))]))


def _judged(op: Structured, loops: Sequence[int], values: tuple[Scalar, ...]) -> Padding:
    """Each loop is judged alone, with all else unknown, which covers the corners where several have ended."""
    masked: dict[int, None] = {}
    guarded: dict[Op, None] = {}
    for loop in loops:
        held = [i for i, indexing in enumerate(op.maps) if loop in indexing.positions]
        # An accumulator holds its padding only until its first update.
        steady = [i for i in held if i < len(op.inputs) or op.maps[i].is_permutation]
        known = _evaluate(op, {op.body.arguments[i]: values[i] for i in steady})
        guarded.update(dict.fromkeys(_hazards(op, known)))
        for output, (accumulator, updated) in enumerate(zip(op.output_arguments, op.body.yielded)):
            if accumulator.index not in held and _lookup(known, updated) is not accumulator:
                masked[output] = None
    return Padding(values, tuple(masked), tuple(guarded))


def _lookup(known: Mapping[Value, Known], value: Value) -> Known:
    return known.get(value) or uniform_constant(value) or value


def _evaluate(op: Structured, arguments: Mapping[Value, Scalar]) -> dict[Value, Known]:
    known: dict[Value, Known] = dict(arguments)
    for inner in op.body:
        if isinstance(inner, Arith) and isinstance(inner.type, ScalarType):
            known[inner.result] = _simplified(inner, [_lookup(known, value) for value in inner.inputs]) or inner.result
    return known


def _simplified(op: Arith, inputs: Sequence[Known]) -> Known | None:
    known = simplify(op, inputs)
    is_infinite = any(isinstance(value, Scalar) and not math.isfinite(value.value) for value in (*inputs, known))
    if is_infinite and op.assumes_finite:
        return None
    zeros = [isinstance(value, Scalar) and value.value == 0 for value in inputs]
    if known is None and zeros[-1] and op.scalar.function in ("add", "sub"):
        return inputs[0]
    if known is None and ((zeros[0] and op.scalar.function == "add") or (op.scalar.word == "fma" and all(zeros[:2]))):
        return inputs[-1]
    return known


def _hazards(op: Structured, known: Mapping[Value, Known]) -> Iterator[Op]:
    """The ops of the body that may fault or have an effect."""
    for inner in op.body.inner_ops:
        if isinstance(inner, Arith) and inner.scalar.traps:
            numbers = (_lookup(known, value) for value in inner.inputs)
            if inner.scalar.traps(*(number if isinstance(number, Scalar) else None for number in numbers)):
                yield inner
        elif not can_speculate(inner):
            yield inner


def _can_guard(op: Op) -> bool:
    """A division can take a divisor of 1, and a look-up the first element of a table that has one."""
    if isinstance(op, tensor.Extract):
        return all(bounds.at_most(1, extent(op.source, dim)) for dim in range(op.source.type.rank))
    return isinstance(op, Arith) and isinstance(op.type, ScalarType) and op.type.width > 1
