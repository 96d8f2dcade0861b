"""Scalar terms in z3's theories of bit vectors and floating point."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import z3

from transform_dsl.execute.domains.arithmetic import DIGITS, DIVISIONS, SIGNED_DIVISIONS
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.ir import Scalar, ScalarType
from transform_dsl.verifier.scalars.terms import Node, Term, Variable

T = TypeVar("T")

_LOCK = Lock()
_EFFORT = 6_000_000  # z3's units of work, about two seconds. Unlike a timeout, they give the same answer each time.


def _extreme(is_better: Callable[..., Any], wins_tie: Callable[..., Any]) -> Callable[..., Any]:
    """NaN if either operand is, and with -0 below +0."""
    return lambda a, b: z3.If(z3.Or(z3.fpIsNaN(a), is_better(a, b), z3.And(z3.fpEQ(a, b), wins_tie(a))), a, b)


def _rounded_division(step: int) -> Callable[..., Any]:
    """Signed, and rounded by `step` where the quotient is inexact and has that sign."""
    return lambda a, b: z3.If(z3.And(z3.SRem(a, b) != 0, ((a < 0) != (b < 0)) == (step < 0)), a / b + step, a / b)


def _sign_bit(x: Any) -> Any:
    return z3.fpToIEEEBV(x) < 0


_NEAREST = z3.RNE()
_ROUNDINGS = {
    "": _NEAREST,
    "downward": z3.RTN(),
    "upward": z3.RTP(),
    "toward_zero": z3.RTZ(),
    "to_nearest_away": z3.RNA(),
}
_TO_WHOLE = {"ceil": "upward", "floor": "downward", "trunc": "toward_zero", "round": "to_nearest_away", "roundeven": ""}
_maximum, _minimum = _extreme(z3.fpGT, z3.fpIsPositive), _extreme(z3.fpLT, z3.fpIsNegative)

# An op that is not here, such as exp, is an unknown function of its operands.
_MEANINGS: dict[str, Callable[..., Any]] = {
    "addf": lambda a, b: z3.fpAdd(_NEAREST, a, b), "subf": lambda a, b: z3.fpSub(_NEAREST, a, b),
    "mulf": lambda a, b: z3.fpMul(_NEAREST, a, b), "divf": lambda a, b: z3.fpDiv(_NEAREST, a, b),
    "fma": lambda a, b, c: z3.fpFMA(_NEAREST, a, b, c), "sqrt": lambda x: z3.fpSqrt(_NEAREST, x),
    "negf": z3.fpNeg, "absf": z3.fpAbs,
    "copysign": lambda x, sign: z3.If(_sign_bit(sign), z3.fpNeg(z3.fpAbs(x)), z3.fpAbs(x)),
    "maximumf": _maximum, "minimumf": _minimum, "maxnumf": z3.fpMax, "minnumf": z3.fpMin,
    "clampf": lambda x, low, high: _maximum(_minimum(x, high), low),
    "isnan": z3.fpIsNaN, "isinf": z3.fpIsInf, "isnormal": z3.fpIsNormal,
    "isfinite": lambda x: z3.Not(z3.Or(z3.fpIsNaN(x), z3.fpIsInf(x))),
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "absi": lambda x: z3.If(x < 0, -x, x),
    "andi": operator.and_, "ori": operator.or_, "xori": operator.xor,
    "divsi": operator.truediv, "divui": z3.UDiv, "remsi": z3.SRem, "remui": z3.URem,
    "floordivsi": _rounded_division(-1), "ceildivsi": _rounded_division(1),
    "ceildivui": lambda a, b: z3.If(a == 0, a, z3.UDiv(a - 1, b) + 1),
    "shli": operator.lshift, "shrsi": operator.rshift, "shrui": z3.LShR,
    "maxsi": lambda a, b: z3.If(a > b, a, b), "maxui": lambda a, b: z3.If(z3.UGT(a, b), a, b),
    "minsi": lambda a, b: z3.If(a < b, a, b), "minui": lambda a, b: z3.If(z3.ULT(a, b), a, b),
    "select": lambda condition, a, b: z3.If(condition == 1, a, b),
}  # fmt: skip
_FLOAT_RELATIONS = {
    "eq": z3.fpEQ, "lt": z3.fpLT, "le": z3.fpLEQ, "gt": z3.fpGT, "ge": z3.fpGEQ,
    "ne": lambda a, b: z3.Or(z3.fpLT(a, b), z3.fpGT(a, b)),
}  # fmt: skip
_UNSIGNED_RELATIONS = {"ult": z3.ULT, "ule": z3.ULE, "ugt": z3.UGT, "uge": z3.UGE}


class _Formula(NamedTuple):
    value: Any
    is_poison: Any
    traps: Any  # undefined behaviour, which no select hides


def _sort(type: ScalarType) -> Any:
    return z3.FPSort(type.width - DIGITS[type.name], DIGITS[type.name]) if type.is_float else z3.BitVecSort(type.width)


def _resized(x: Any, width: int, is_signed: bool) -> Any:
    extend = z3.SignExt if is_signed else z3.ZeroExt
    return z3.Extract(width - 1, 0, x) if width <= x.size() else extend(width - x.size(), x)


def _value(op: Operation, inputs: list[Any]) -> Any:
    word, x, sort = op.word, inputs[0], _sort(op.result)
    if word in _MEANINGS:
        return _MEANINGS[word](*inputs)
    if word in _TO_WHOLE:
        return z3.fpRoundToIntegral(_ROUNDINGS[_TO_WHOLE[word]], x)
    if word == "cmpi":
        return (_UNSIGNED_RELATIONS.get(op.mode) or getattr(operator, op.mode[-2:]))(*inputs)
    if word == "cmpf":
        unordered = z3.Or(*map(z3.fpIsNaN, inputs))
        if relation := _FLOAT_RELATIONS.get(op.mode[1:]):
            return z3.Or(relation(*inputs), z3.And(unordered, op.mode[0] == "u"))
        return {"uno": unordered, "ord": z3.Not(unordered)}.get(op.mode, z3.BoolVal(op.mode == "true"))
    if word in ("extsi", "extui", "trunci", "index_cast", "index_castui"):
        return _resized(x, op.result.width, is_signed=not word.endswith("ui"))
    if word in ("extf", "truncf"):
        return z3.fpFPToFP(_ROUNDINGS[op.mode], x, sort)
    if word in ("sitofp", "uitofp"):
        return (z3.fpSignedToFP if word == "sitofp" else z3.fpUnsignedToFP)(_NEAREST, x, sort)
    if word in ("fptosi", "fptoui"):
        return (z3.fpToSBV if word == "fptosi" else z3.fpToUBV)(z3.RTZ(), x, sort)
    if word == "bitcast":
        bits = z3.fpToIEEEBV(x) if op.source.is_float else x
        return z3.fpBVToFP(bits, sort) if op.result.is_float else bits
    return z3.Function(f"{word} {op.mode}", *(each.sort() for each in inputs), sort)(*inputs)


def _poisons(op: Operation, inputs: list[Any], result: Any) -> list[Any]:
    """The conditions under which the op itself gives poison."""
    found, width = [], op.source.width
    if op.word in ("shli", "shrsi", "shrui"):
        found.append(z3.UGE(_resized(inputs[1], width + 8, False), width))
    if op.word in ("fptosi", "fptoui"):
        whole, span = (
            z3.fpFPToFP(_NEAREST, z3.fpRoundToIntegral(z3.RTZ(), inputs[0]), z3.Float64()),
            2.0**op.result.width,
        )
        low, high = (
            z3.FPVal(bound, z3.Float64()) for bound in ((-span / 2, span / 2) if op.word == "fptosi" else (0, span))
        )
        found.append(z3.Not(z3.And(z3.fpGEQ(whole, low), z3.fpLT(whole, high))))
    for flag in op.flags:
        if flag in ("nnan", "ninf"):
            found += [(z3.fpIsNaN if flag == "nnan" else z3.fpIsInf)(x) for x in (*inputs, result) if z3.is_fp(x)]
        elif flag == "exact":
            found.append((result << inputs[1] if op.word.startswith("shr") else result * inputs[1]) != inputs[0])
        else:
            *wide, wrapped = (_resized(x, 2 * width, flag == "nsw") for x in (*inputs, result))
            found.append((wide[0] if op.word == "trunci" else _MEANINGS[op.word](*wide)) != wrapped)
    return found


class _Translation:
    def __init__(self, may_be_poison: bool) -> None:
        self.may_be_poison = may_be_poison  # of the variables
        self.bits: dict[Variable, Any] = {}
        self._formulas: dict[Term, _Formula] = {}

    def __call__(self, term: Term) -> _Formula:
        if term not in self._formulas:
            self._formulas[term] = self._node(term) if isinstance(term, Node) else self._leaf(term)
        return self._formulas[term]

    def _leaf(self, term: Variable | Scalar) -> _Formula:
        never = is_poison = z3.BoolVal(False)
        if isinstance(term, Scalar):
            bits = z3.BitVecVal(term.bits, term.type.width)
        else:
            bits = self.bits[term] = z3.BitVec(f"{term.type} {term.number}", term.type.width)
            is_poison = z3.Bool(f"poison {bits}") if self.may_be_poison else never
        return _Formula(z3.fpBVToFP(bits, _sort(term.type)) if term.type.is_float else bits, is_poison, never)

    def _node(self, term: Node) -> _Formula:
        op = term.operation
        inputs, poisons, traps = map(list, zip(*map(self, term.inputs)))
        value = _value(op, inputs)
        if z3.is_bool(value):
            value = z3.If(value, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))
        if op.word in DIVISIONS:
            overflows = z3.And(op.word in SIGNED_DIVISIONS, inputs[0] == 1 << op.source.width - 1, inputs[1] == -1)
            traps += [inputs[1] == 0, poisons[1], overflows]
        if op.word == "select":
            poisons = [poisons[0], z3.If(inputs[0] == 1, *poisons[1:])]
        if op.word == "look-up":
            traps.append(z3.Or(*(z3.UGE(index, size) for index, size in zip(inputs, map(int, op.mode.split())))))
        return _Formula(value, z3.Or(*poisons, *_poisons(op, inputs, value)), z3.Or(*traps))

    def departs(self, original: Term, other: Term, is_result: bool = False) -> Any:
        """That `other` is not a refinement of `original`. In a result, +0 and -0 are the same."""
        old, new = self(original), self(other)
        differs = z3.Distinct(old.value, new.value)  # to which all NaNs are one
        if is_result and z3.is_fp(old.value):
            differs = z3.And(differs, z3.Not(z3.fpEQ(old.value, new.value)))
        return z3.And(z3.Not(old.traps), z3.Or(new.traps, z3.And(z3.Not(old.is_poison), z3.Or(new.is_poison, differs))))


def _alone(function: Callable[[Term, Term], T]) -> Callable[[Term, Term], T]:
    """z3's default context, in which the formulas are made, serves one thread at a time."""

    @lru_cache(maxsize=1024)
    def locked(original: Term, other: Term) -> T:
        with _LOCK:
            return function(original, other)

    return locked


def _solver(condition: Any) -> Any:
    """It has a context of its own, so that earlier work does not change its answer."""
    solver = z3.Solver(ctx=z3.Context())
    solver.set(rlimit=_EFFORT)
    solver.add(condition.translate(solver.ctx))
    return solver


@_alone
def is_refined(original: Term, other: Term) -> bool:
    """Whether `other` is proved to have the value of `original`, wherever that has one."""
    return bool(_solver(_Translation(may_be_poison=True).departs(original, other)).check() == z3.unsat)


@_alone
def telling_values(original: Term, other: Term) -> dict[Variable, Scalar]:
    """Values of the variables for which the two differ as results, if z3 finds any."""
    translation = _Translation(may_be_poison=False)
    solver = _solver(translation.departs(original, other, is_result=True))
    if solver.check() != z3.sat:
        return {}
    found = {each: solver.model().eval(bits.translate(solver.ctx), True) for each, bits in translation.bits.items()}
    return {variable: Scalar(variable.type, bits.as_long()) for variable, bits in found.items()}
