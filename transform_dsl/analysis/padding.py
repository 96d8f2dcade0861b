"""Finding padding values that change no result, by evaluating a structured op's body on them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from transform_dsl.analysis import bounds
from transform_dsl.analysis.folding import Known, simplify
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.analysis.symbolic import extent
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.linalg import Pack, Structured, is_fill
from transform_dsl.dialects.scalar_ops import combining_kinds, neutral_element
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Scalar, ScalarType, Value

_MOST_TRIES = 300  # combinations of values to try before masking instead


class Padding(NamedTuple):
    """How to make the iterations that padding adds harmless: by the values alone, or with masks too."""

    values: tuple[Scalar, ...]  # for each operand
    masked: tuple[int, ...] = ()  # outputs that must not be updated in those iterations
    guarded: tuple[Op, ...] = ()  # ops of the body that need safe operands in those iterations

    @property
    def needs_mask(self) -> bool:
        return bool(self.masked or self.guarded)


def find_padding(op: Structured, loops: Sequence[int], given: Sequence[float | None] = ()) -> Padding:
    """The padding with which `loops` may run past their ends.

    It keeps the `given` values or refuses them, except that a given zero takes the sign that keeps the result.
    """
    fixed = _given_scalars(op, given)
    defaults = tuple(fixed.get(i, Scalar(value.type.element, 0)) for i, value in enumerate(op.operands))
    if not loops:
        return Padding(defaults)
    signless = [op.output_arguments[i] for i in range(len(op.outputs)) if _is_never_negative_zero(op, i)]
    first = _judged(op, loops, defaults, signless)
    if not first.needs_mask:
        return first
    padded = [i for i, indexing in enumerate(op.maps) if set(indexing.positions) & set(loops)]
    choices = [
        _candidates(default, i in fixed) if i in padded and op.body.arguments[i].uses else [default]
        for i, default in enumerate(defaults)
    ]
    for choice in islice(product(*reversed(choices)), 1, _MOST_TRIES):
        if not (attempt := _judged(op, loops, choice[::-1], signless)).needs_mask:
            return attempt
    for hazard in first.guarded:
        if not _can_guard(hazard):
            cause = f"padding {op.name} would run the {hazard.name} in its body on elements that do not exist"
            raise Refused(cause, op, "choose sizes that divide the loops, or peel the remainder")
    if fixed.keys() & padded and _judged(op, loops, defaults, op.output_arguments).needs_mask:
        effect = f"could make {first.guarded[0].name} fault" if first.guarded else "would change the result"
        values = ", ".join(str(fixed[i].value) for i in padded if i in fixed)
        fix = "leave out `padding`: it is then worked out, or masked"
        raise Refused(f"padding {op.name} with {values} {effect}", op, fix)
    return first


def tolerates_any_padding(op: Structured, loops: Sequence[int]) -> bool:
    """Whether added iterations of `loops` touch only added output elements, whatever they read."""
    writes_apart = all(set(loops) <= set(indexing.positions) for indexing in op.output_maps)
    return writes_apart and not any(_hazards(op, _evaluate(op, {}, ())))


def _given_scalars(op: Structured, given: Sequence[float | None]) -> dict[int, Scalar]:
    if len(given) > len(op.operands):
        raise Refused(
            f"{op.name} has {len(op.operands)} operands, but there are {len(given)} padding values",
            op,
            "give one for each operand",
        )
    scalars = {}
    for index, (number, operand) in enumerate(zip(given, op.operands)):
        if number is None:
            continue
        element = operand.type.element
        if not element.is_float and not (number % 1 == 0 and -(2 ** (element.width - 1)) <= number < 2**element.width):
            raise Refused(
                f"the padding {number} for operand {index} of {op.name} is not an {element}",
                op,
                "give an integer that fits",
            )
        scalars[index] = Scalar.of(number, element)
    return scalars


def _candidates(default: Scalar, is_given: bool) -> list[Scalar]:
    element = default.type
    if is_given:
        return [default, Scalar.of(-default.value, element)] if element.is_float and default.value == 0 else [default]
    return list(dict.fromkeys([default, *(neutral_element(kind, element) for kind in combining_kinds(element))]))


def _is_never_negative_zero(op: Structured, output: int) -> bool:
    """Whether an output is a sum that starts from a constant other than -0.0. Only -0.0 + -0.0 gives -0.0."""
    update, init = op.body.yielded[output].owner, op.outputs[output]
    if not isinstance(update, Arith) or update.scalar.function not in ("add", "sub"):
        return False
    if op.output_arguments[output] not in update.inputs[: 2 if update.scalar.kind else 1]:
        return False
    elements = []
    while isinstance(view := init.owner, tensor.ExtractSlice | tensor.Cast | Pack):
        elements += [view.padding] if isinstance(view, Pack) and view.padding else []
        init = view.source
    elements.append(view.inputs[0] if is_fill(view) else init)
    return all(uniform_constant(value) not in (None, Scalar.of(-0.0, init.type.element)) for value in elements)


def _judged(op: Structured, loops: Sequence[int], values: tuple[Scalar, ...], signless: Collection[Value]) -> Padding:
    """The masks that these padding values still need. Each loop is tried alone, which covers their combinations."""
    masked: dict[int, None] = {}
    guarded: dict[Op, None] = {}
    for loop in loops:
        held = [i for i, indexing in enumerate(op.maps) if loop in indexing.positions]
        # An accumulator holds its padding only until its first update.
        steady = [i for i in held if i < len(op.inputs) or op.maps[i].is_permutation]
        known = _evaluate(op, {op.body.arguments[i]: values[i] for i in steady}, signless)
        guarded.update(dict.fromkeys(_hazards(op, known)))
        for output, (accumulator, updated) in enumerate(zip(op.output_arguments, op.body.yielded)):
            if accumulator.index not in held and _lookup(known, updated) is not accumulator:
                masked[output] = None
    return Padding(values, tuple(masked), tuple(guarded))


def _lookup(known: Mapping[Value, Known], value: Value) -> Known:
    return known.get(value) or uniform_constant(value) or value


def _evaluate(op: Structured, arguments: Mapping[Value, Scalar], signless: Collection[Value]) -> dict[Value, Known]:
    """What each value of the body is known to be. Adding a zero of either sign leaves `signless` values as they are."""
    known: dict[Value, Known] = dict(arguments)
    for inner in op.body:
        if isinstance(inner, Arith) and isinstance(inner.type, ScalarType):
            inputs = [_lookup(known, value) for value in inner.inputs]
            result = simplify(inner, inputs)
            if result is None and (kept := _plus_zero(inner, inputs)):
                result = kept if kept in signless or inner.has_flag("nsz") else None
            is_infinite = any(isinstance(x, Scalar) and not math.isfinite(x.value) for x in (*inputs, result))
            known[inner.result] = inner.result if result is None or (is_infinite and inner.assumes_finite) else result
    return known


def _plus_zero(op: Arith, inputs: Sequence[Known]) -> Known | None:
    """The operand to which the op adds a zero of either sign."""
    zeros = [isinstance(value, Scalar) and value.value == 0 for value in inputs]
    if op.scalar.function in ("add", "sub") and zeros[1]:
        return inputs[0]
    return inputs[-1] if (op.scalar.function == "add" or op.scalar.word == "fma") and all(zeros[:-1]) else None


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
    """Whether safe operands exist: a divisor of 1, or index 0 of a table that is not empty."""
    if isinstance(op, tensor.Extract):
        return all(bounds.at_most(1, extent(op.source, dim)) for dim in range(op.source.type.rank))
    return isinstance(op, Arith) and isinstance(op.type, ScalarType) and op.type.width > 1
