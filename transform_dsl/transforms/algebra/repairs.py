"""Deriving, from the bodies of a chain's ops, how a partial sum changes when the results that it depends on do.

The loop cannot know a reduction's final result, so it computes with a stand-in: the running value of a maximum or a
minimum, which keeps numbers in range, or else a constant that leaves the op without effect. Each scalar op then has a
rule for how its result changes with the stand-ins: it is shifted or scaled, by the same amount all along the dim. If
each term of a sum is scaled, so is the sum. That factor is the repair.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from transform_dsl.analysis.combiners import Combiner, match_combiner, merging_kind, updates_of
from transform_dsl.analysis.folding import fold_lanewise
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.dialects.arith import Arith, Constant
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.tensor import Cast
from transform_dsl.errors import Refused
from transform_dsl.ir import F32, I1, Op, Scalar, Value
from transform_dsl.transforms.algebra.cancelling import cancels
from transform_dsl.transforms.algebra.floats import uniform_number
from transform_dsl.transforms.algebra.formulas import (
    Call,
    Formula,
    Read,
    at,
    call,
    dims_of,
    element_of,
    equals,
    old,
    over_results,
    select,
    through,
)
from transform_dsl.transforms.algebra.streams import Along, Chain, Stream, View, is_overwritten

_EXTREMES = ("maximumf", "minimumf", "maxnumf", "minnumf")
_ORDERINGS = ("gt", "ge", "lt", "le")
_ONE, _ZERO = Scalar.of(1, F32), Scalar.of(0, F32)
_FIX = "leave this reduction in a loop of its own, with `tile`"

StandIn: TypeAlias = Callable[[Formula], Formula]  # gives it from the running value


class _Free:
    """It varies along the dim, and depends on no reduction."""


@dataclass(frozen=True)
class _Row:
    """It is the same all along the dim."""

    formula: Formula
    sources: frozenset[Value] = frozenset()  # the results of the reductions that it depends on


@dataclass(frozen=True)
class Change:
    """What is added to a value, or multiplies it, when the stand-ins change."""

    kind: Literal["shift", "scale"]
    step: Formula  # from one tile to the next
    last: Formula  # from the last stand-ins to the true results
    is_masked: bool = False  # a select may give 0 where the factor, or the sum, is not finite

    def mapped(self, function: Callable[[Formula], Formula]) -> Change:
        return replace(self, step=function(self.step), last=function(self.last))


_State: TypeAlias = _Free | _Row | Change


class Repair(NamedTuple):
    change: Change  # over the dims of the result
    combiner: Combiner


def _finite(value: Formula) -> Formula:
    """A maximum is -inf until an element is not masked, and -inf - -inf is NaN."""
    return select(equals(Call("math.absf", [value], element_of(value)), math.inf), 0, value)


def _nonzero(value: Formula) -> Formula:
    return select(equals(finite := _finite(value), 0), 1, finite)


def _constant(number: float) -> StandIn:
    return lambda value: Scalar.of(number, element_of(value))


def _is_dependent(state: _State) -> bool:
    return isinstance(state, Change) or (isinstance(state, _Row) and bool(state.sources))


def _number(state: _State) -> float | None:
    return state.formula.value if isinstance(state, _Row) and isinstance(state.formula, Scalar) else None


def _mapped(state: _State, function: Callable[[Formula], Formula]) -> _State:
    if isinstance(state, _Row):
        return replace(state, formula=function(state.formula))
    return state.mapped(function) if isinstance(state, Change) else state


def _combined(name: str, left: Change, right: Change) -> Change:
    step, last = call(name, left.step, right.step), call(name, left.last, right.last)
    return Change(left.kind, step, last, left.is_masked or right.is_masked)


class Repairs:
    """Raises `Refused` if a reduction of the chain cannot be repaired."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.of_result: dict[Value, Repair] = {}
        self.stand_ins: dict[tuple[Along, Op], dict[int, StandIn]] = {}  # of a scalar op's operands, by position
        self._streams: dict[Stream, _State] = {}
        self._extremes: dict[Value, Value] = {}  # the results that are a maximum or a minimum, with what they compare
        for op in chain.dependents:
            if not op.is_pure:
                raise Refused(f"{op.name} has effects, and it needs a reduction's result before the last one", op, _FIX)
        for member in chain.members:
            self._member = member  # the one whose body the rules are reading
            if isinstance(op := member.op, View):
                state = self._of_stream(member.operands()[0])
                state = state if isinstance(op, Cast) else _mapped(state, partial(through, view=op))
                self._streams[member.results()[0]] = state
            elif isinstance(op, Structured):
                self._visit(op)

    def _of_stream(self, stream: Stream) -> _State:
        if stream not in self._streams and stream.value in self.chain.sources:
            op = stream.value.producer
            cause = f"{op.name if op else 'an op'} is between the reductions, and it is not elementwise along their dim"
            raise Refused(cause, op, _FIX)
        number = uniform_number(stream.value)
        return self._streams.get(stream) or (_Free() if number is None else _Row(number))

    def _of_row(self, read: Read, value: Value) -> _State:
        number = uniform_number(value)
        return _Row(read if number is None else number, self.chain.sources_of([value]))

    def _visit(self, op: Structured) -> None:
        member, streams = self._member, self._member.operands()
        states: dict[Value, _State] = {}
        for position, (argument, value, indexing) in enumerate(zip(op.body.arguments, op.operands, op.maps)):
            if position in streams:
                state = self._of_stream(streams[position])
                states[argument] = _mapped(state, partial(at, point=indexing.results))
            elif position < op.input_count:
                states[argument] = self._of_row(Read(value, indexing.results), value)
            elif not is_overwritten(op, position):
                states[argument] = _Free()

        def state_of(value: Value) -> _State:
            return states.get(value) or self._of_row(Read(value), value)

        combiners = [_combiner(op, output) if member.reduces else None for output in range(len(op.results))]
        for inner in op.body.inner_ops:
            if all(combiner is None or combiner.op is not inner for combiner in combiners):
                state = self._result(
                    inner, list(map(state_of, inner.inputs if isinstance(inner, Arith) else inner.needs()))
                )
                states |= dict.fromkeys(inner.results, state)
        for stream, value, indexing in zip(member.results(), op.body.yielded, op.output_maps):
            self._streams[stream] = _mapped(state_of(value), partial(over_results, indexing=indexing))
        for output, combiner in enumerate(combiners) if member.reduces else ():
            term = combiner.term if combiner else op.body.yielded[output]
            if _is_dependent(state_of(term)):
                self._repair(op, output, combiner, state_of(term))
            elif op.outputs[output] in self.chain.sources:
                raise Refused(f"{op.name} starts from the result of another reduction along the same dim", op, _FIX)
            elif compared := _compared_term(op, output):
                self._extremes[op.results[output]] = compared

    def _repair(self, op: Structured, output: int, combiner: Combiner | None, term: _State) -> None:
        if not (combiner and combiner.kind == "add" and isinstance(term, Change) and term.kind == "scale"):
            cause = (
                f"{op.name} depends on an earlier reduction, but it is not a sum whose terms that result only scales"
            )
            raise Refused(cause, op, _FIX)
        indexing, shape = op.output_maps[output], op.loop_shape
        if lost := [dim for dim in dims_of(term.last) if dim not in indexing.positions and shape[dim] != 1]:
            cause = f"{op.name} also sums along dim {min(lost)}, and the earlier reduction has a result for each of it"
            raise Refused(cause, op, f"tile dim {min(lost)} by 1 first")
        self.of_result[op.results[output]] = Repair(term.mapped(lambda each: over_results(each, indexing)), combiner)

    # The rules

    def _result(self, op: Op, operands: Sequence[_State]) -> _State:
        rows = [each for each in operands if isinstance(each, _Row)]
        if isinstance(op, Constant) and isinstance(op.value, Scalar):
            return _Row(op.value)
        if isinstance(op, Arith) and len(rows) == len(operands) and can_speculate(op) and not op.rounding:
            numbers = [each.formula for each in rows if isinstance(each.formula, Scalar)]
            folded = fold_lanewise(op, numbers) if len(numbers) == len(rows) else None
            formula = folded or Call(op.name, [each.formula for each in rows], op.type.element, op.predicate)
            return _Row(formula, frozenset().union(*(each.sources for each in rows)))
        if not any(map(_is_dependent, operands)):
            return _Free()
        if isinstance(op, Arith) and (change := self._changed(op, operands)):
            return change
        owner = self._member.op
        cause = f"no repair is known for {op.name} in {owner.name}, where it meets the result of an earlier reduction"
        works = "that result may scale the terms of a sum, or be the maximum of x in math.exp(x - maximum)"
        raise Refused(cause, owner, f"{works}; otherwise {_FIX}")

    def _changed(self, op: Arith, operands: Sequence[_State]) -> Change | None:
        word, first = op.scalar.word, operands[0]
        if word in ("addf", "subf"):
            return self._sum(op, operands)
        if word in ("mulf", "divf"):
            return self._product(op, operands)
        if word == "select":
            return self._choice(op, operands)
        if not isinstance(first, Change):
            return None
        match word, first.kind:
            case ("extf" | "truncf", _) | ("negf", "scale"):
                return first
            case ("negf", "shift") | ("absf", "scale"):
                return first.mapped(lambda each: call(op.name, each))
            case ("exp" | "exp2", "shift"):
                return replace(first.mapped(lambda each: call(op.name, each)), kind="scale")
            case ("powf" | "fpowi", "scale") if (power := _number(operands[1])) is not None and power % 1 == 0:
                return first.mapped(lambda each: call("math.powf", each, Scalar.of(power, F32)))
        return None

    def _running_extreme(self, row: _Row) -> Value | None:
        """The maximum or the minimum, if the row value comes from just one."""
        return next(iter(row.sources & self._extremes.keys()), None) if len(row.sources) == 1 else None

    def _stand_ins_of(self, op: Arith) -> dict[int, StandIn]:
        return self.stand_ins.setdefault((self._member, op), {})

    def _standing_in(self, op: Arith, position: int, row: _Row, kind: Literal["shift", "scale"]) -> Change:
        """Gives an operand a stand-in, and tells how the operand then changes."""
        inverse, neutral, guard = ("arith.subf", _ZERO, _finite) if kind == "shift" else ("arith.divf", _ONE, _nonzero)
        if self._running_extreme(row) is None:
            self._stand_ins_of(op)[position] = _constant(-0.0 if op.scalar.word == "addf" else neutral.value)
            return Change(kind, neutral, row.formula)
        self._stand_ins_of(op)[position] = guard
        now = guard(row.formula)
        return Change(kind, call(inverse, now, old(now)), call(inverse, row.formula, now))

    def _sum(self, op: Arith, operands: Sequence[_State]) -> Change | None:
        """Only the extreme of a value may shift it first. Any other stand-in could let its exponential overflow."""
        position = int(isinstance(operands[1], _Row))
        row, other = operands[position], operands[1 - position]
        if not isinstance(row, _Row):
            return None
        extreme = self._running_extreme(row)
        if isinstance(other, Change) and other.kind == "shift":
            if extreme is not None:
                return None
        elif not isinstance(other, _Free) or extreme is None:
            return None
        elif not cancels(self.chain, self._member, op, position, extreme, self._extremes[extreme]):
            cause = f"the maximum or minimum in {op.name} is not known to cancel the value that it shifts"
            fix = f"take it of exactly that value, or scale both in the same way; otherwise {_FIX}"
            raise Refused(f"{cause}, so an exponential could overflow", self._member.op, fix)
        unchanged = Change("shift", _ZERO, _ZERO)
        changes = [other if isinstance(other, Change) else unchanged] * 2
        changes[position] = self._standing_in(op, position, row, "shift") if row.sources else unchanged
        return _combined(op.name, *changes)

    def _product(self, op: Arith, operands: Sequence[_State]) -> Change | None:
        first, factor = operands[::-1] if op.scalar.kind and isinstance(operands[0], _Row) else operands
        if isinstance(first, Change) and first.kind == "shift" and isinstance(factor, _Row):
            return None if factor.sources else first.mapped(lambda each: call(op.name, each, factor.formula))
        changes = []
        for position, state in enumerate(operands):
            if isinstance(state, _Row) and state.sources:
                state = self._standing_in(op, position, state, "scale")
            changes.append(state if isinstance(state, Change) else Change("scale", _ONE, _ONE))
        return _combined(op.name, *changes) if all(each.kind == "scale" for each in changes) else None

    def _choice(self, op: Arith, operands: Sequence[_State]) -> Change | None:
        """One side must be a constant that no change moves."""
        condition, *sides = operands
        kept = int(_number(sides[0]) is not None)
        value, number = sides[kept], _number(sides[1 - kept])
        change = Change("scale", _ONE, _ONE) if isinstance(value, _Free) else value
        if not isinstance(change, Change) or number != (0 if change.kind == "scale" else -math.inf):
            return None
        if isinstance(condition, _Row) and condition.sources and change.kind == "scale":
            self._stand_ins_of(op)[0] = _constant(1 - kept)
            is_dropped = condition.formula if kept else Call("arith.xori", [condition.formula, Scalar.of(1, I1)], I1)
            return replace(change, last=select(is_dropped, 0, change.last), is_masked=True)
        return None if _is_dependent(condition) else replace(change, is_masked=True)


def _combiner(op: Structured, output: int) -> Combiner | None:
    """As `match_combiner`, but `accumulator - term` is a sum too: a factor scales it alike."""
    steps = updates_of(op, output) or ()
    if len(steps) == 1 and (update := steps[0][0]).scalar.word == "subf" and merging_kind(op, output):
        return Combiner(update, "add", update.inputs[1])
    return match_combiner(op, output)


def _compared_term(op: Structured, output: int) -> Value | None:
    """What the output is the maximum or the minimum of, if it is one. An argmax may read the accumulator too."""
    accumulator, update = op.output_arguments[output], op.body.yielded[output].owner
    if not isinstance(update, Arith):
        return None
    sides, test = set(update.inputs[-2:]), update.inputs[0].owner
    orders = isinstance(test, Arith) and set(test.inputs) == sides and (test.predicate or "").endswith(_ORDERINGS)
    compares = update.scalar.word == "select" and orders
    others = [value for value in sides if value is not accumulator]
    return others[0] if (compares or update.scalar.kind in _EXTREMES) and len(others) == 1 < len(sides) else None
