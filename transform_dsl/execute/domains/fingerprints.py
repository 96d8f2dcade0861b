"""The domain in which an element is the fingerprint of the expression that computes it from the inputs.

An input element is a random code, and each op is a keyed function that obeys only the laws that a schedule may use.
Values that depend on no input, such as indices, masks and constants, stay numbers until they meet a code.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from transform_dsl.execute.domains import arithmetic
from transform_dsl.execute.domains.contraction import mapped, underlying
from transform_dsl.execute.domains.field import CODE, LARGEST_FACTOR, Field, all_codes, in_blocks
from transform_dsl.execute.domains.groupings import Groupings
from transform_dsl.execute.domains.numbers import Axes, Computed, Domain, Order
from transform_dsl.execute.domains.operations import (
    COMBINERS,
    DIFFERENCES,
    IDEMPOTENT,
    POISONING,
    PRODUCTS,
    SUMS,
    Operation,
    identities,
    neutral_value,
)
from transform_dsl.execute.domains.tables import CodeTable
from transform_dsl.execute.dtypes import DType, Plane, bits_of, dtype_of, wrapped
from transform_dsl.ir import I1, INDEX, Op, ScalarType

# The chance that one op gives two different operands one result.
_PRODUCT_COLLISION = 2.0**-42
_OTHER_COLLISION = 2.0**-45

_FORBIDDEN = {"nnan": [math.nan], "ninf": [-math.inf, math.inf]}

SMALL_INTEGER = 1 << 18  # a code this near 0 is taken for that integer
_MOST_REMEMBERED = 4096  # elements of a constant whose codes can be read back
_PRODUCTS_AT_A_TIME = 1 << 18
_NO_CODE = np.asarray(1 << 63, CODE)


class Laws(NamedTuple):
    """What the fingerprints of a pair of programs do not tell apart."""

    reordered: frozenset[Operation]  # the combiners whose terms may come in any order
    flagged: frozenset[Operation]  # the ops whose poison flags count; those of all others are ignored
    merges_nans: bool  # whether all NaN constants are one
    contracts: bool = True  # whether float products take the slower hash whose sums BLAS can compute
    folds_lanes: bool = False  # whether constants also fold among codes, as padding does
    folds_reductions: bool = True  # whether constant terms are combined as numbers, so that their order shows
    orders_constants: bool = False  # whether constant float terms are combined one by one, as written
    chained: frozenset[object] = frozenset()  # the keys of the recurrences whose steps are hashed all at once
    cancels: bool = False  # whether an integer may leave no trace in a code, as p does in (a + p) - p
    grouped: tuple[frozenset[Op], frozenset[Op]] = (frozenset(), frozenset())  # the additions that `Groupings` compares


class _Factors(NamedTuple):
    """For each sum of products: whether the factors from one side include a constant of each kind."""

    known: Plane
    nonzero: Plane
    one: Plane
    not_finite: Plane

    def folds_with(self, other: _Factors) -> Plane:
        """The sums in which a product may fold to something other than 0."""
        return np.asarray(self.one | (self.nonzero & other.nonzero) | (self.not_finite & other.known))


def is_code(plane: Plane) -> bool:
    return bool(plane.dtype == CODE)


class Fingerprints(Domain):
    """The code of -0.0 is 0 and that of +0.0 is the prime, so both are neutral in a sum and differ elsewhere."""

    holds_numbers = False

    def __init__(self, laws: Laws, seed: str) -> None:
        super().__init__(is_strict=True)
        self.laws, self.field = laws, Field(seed)
        self.groupings = Groupings(self.field, *laws.grouped)
        self.collision_chance = 0.0  # a bound for any path through the ops so far
        self.broken_flags: set[tuple[str, str]] = set()  # the float ops that met a constant which their flag forbids
        self.poison_sources: list[Plane] = []  # codes for the data that could make a shift or a cast poison
        self._constants: defaultdict[DType, CodeTable] = defaultdict(CodeTable)  # the bits of each, by its code
        self._conjunctions: list[tuple[Plane, Plane]] = []
        self._scalar_codes: dict[tuple[DType, bytes], Plane] = {}

    def argument(self, given: Plane, element: ScalarType) -> Plane:
        return given if is_code(given) else super().argument(given, element)

    def unknown(self, name: Hashable, shape: tuple[int, ...]) -> Plane | None:
        return self.field.random(name, shape)

    def result(self, plane: Plane, element: ScalarType) -> Plane:
        codes = self.encoded(plane)
        return np.where(codes == self.field.prime, 0, codes) if codes.max(initial=0) >= self.field.prime else codes

    def alike(self, first: Plane, second: Plane) -> tuple[Plane, Plane]:
        return (first, second) if first.dtype == second.dtype else (self.encoded(first), self.encoded(second))

    # Numbers as codes

    def encoded(self, plane: Plane) -> Plane:
        if is_code(plane):
            return plane
        if plane.size != 1:
            return mapped(plane, partial(in_blocks, self._encoded))
        if (key := (plane.dtype, plane.tobytes())) not in self._scalar_codes:
            self._scalar_codes[key] = self._encoded(plane.reshape(1))
            self._scalar_codes[key].flags.writeable = False
        return self._scalar_codes[key].reshape(plane.shape)

    def _encoded(self, numbers: Plane) -> Plane:
        """An integer of ordinary size is its own code, so that constants add up in a sum."""
        if numbers.dtype.kind in "bi":
            wide = numbers.astype(np.int64)
            codes = self.field.from_signed(wide)
            if (is_huge := (wide >= LARGEST_FACTOR) | (wide <= -LARGEST_FACTOR)).any():
                codes = np.where(is_huge, self.field.hashed("integer", wide.view(CODE)), codes)
        else:
            if self.laws.merges_nans and (is_nan := np.isnan(numbers)).any():
                numbers = np.where(is_nan, np.asarray(np.nan, numbers.dtype), numbers)
            codes = self.field.hashed(numbers.dtype.name, bits_of(numbers).astype(CODE))
            if (is_zero := numbers == 0).any():
                codes[is_zero] = np.where(np.signbit(numbers[is_zero]), 0, self.field.prime)
        if numbers.size <= _MOST_REMEMBERED:
            self._constants[numbers.dtype].add(codes, bits_of(numbers))
        return codes

    def decoded(self, plane: Plane, element: ScalarType) -> tuple[Plane, Plane]:
        """Which lanes are known to hold a constant, and the numbers in those."""
        dtype = dtype_of(element)
        if not is_code(plane):
            return np.asarray(True), plane
        if element.is_float:  # arithmetic on codes can give a zero
            for zero in (0.0, -0.0):
                self.encoded(np.asarray(zero, dtype))
        is_known, numbers = np.zeros(plane.shape, bool), np.zeros(plane.shape, f"u{dtype.itemsize}")
        places, bits = self._constants[dtype].find(plane)
        is_known.reshape(-1)[places], numbers.reshape(-1)[places] = True, bits
        if element.is_float:
            return is_known, numbers.view(dtype)
        small = np.where(plane < SMALL_INTEGER, plane, plane - self.field.prime).view(np.int64)
        is_small = abs(small) < SMALL_INTEGER
        return is_known | is_small, np.where(is_small, wrapped(small, element), numbers.view(dtype))

    def _may_be_zero(self, codes: Plane) -> bool:
        elements = underlying(codes)[0]
        return bool(elements.min(initial=1) == 0 or elements.max(initial=0) >= self.field.prime)

    # Lanewise ops

    def _canonical(self, op: Operation) -> Operation:
        op = op.unplaced
        if op.flags and (op.addition if op.word == "subf" else op) not in self.laws.flagged:
            return op.unflagged
        return op

    def _folds(self, op: Operation, *planes: Plane) -> bool:
        """Whether the op is computed on numbers."""
        return not any(map(is_code, planes)) and not self._keeps_terms(op)

    def _keeps_terms(self, op: Operation) -> bool:
        if self.laws.folds_reductions or op.word == "addi" or op.source == INDEX:
            return False
        return self._canonical(op.addition if op.word in ("subf", "fma") else op) in self.laws.reordered

    def _note_broken_flags(self, op: Operation, planes: Sequence[Plane]) -> None:
        """Such a constant may be neutral, and so leave no trace in a code."""
        for flag in op.flags & _FORBIDDEN.keys() if op.source.is_float else ():
            forbidden = self.encoded(np.array(_FORBIDDEN[flag], dtype_of(op.source)))
            if any(np.isin(self.encoded(underlying(plane)[0]), forbidden).any() for plane in planes):
                self.broken_flags.add((op.word, flag))

    def compute(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        self._note_broken_flags(op, planes)
        if self._folds(op, *planes):
            return self._folded(op, planes)
        if op.word == "fma":
            return self.compute(op.addition, [self.compute(op.multiplication, planes[:2]).values, planes[2]])
        if op.word == "subf" and self.laws.folds_lanes and self.laws.merges_nans:
            return self.compute(op.addition, [planes[0], self.compute(op._replace(word="negf"), planes[1:]).values])
        site, op = op.site, self._canonical(op)
        if op.word in POISONING and self.laws.cancels and is_code(planes[-1]):
            data = planes[-1][~self.decoded(planes[-1], op.source)[0]]
            self.poison_sources.append(self.field.hashed(("poison", op.source, op.result), data))
        is_weak = op.word in PRODUCTS or op.word in ("subf", "negf")
        self.collision_chance += _PRODUCT_COLLISION if is_weak else _OTHER_COLLISION
        codes = in_blocks(partial(self._lanewise, op), *planes)
        if self.groupings.watches(site) and op.word in ("addf", "subf") and self._is_linear(op.addition):
            self.groupings.note(site, codes, self.encoded(planes[0]))
        return Computed(
            self._with_folded_lanes(op, planes, codes) if self.laws.folds_lanes and not self._keeps_terms(op) else codes
        )

    def _folded(self, op: Operation, planes: Sequence[Plane]) -> Computed:
        """Flags on integers act at once. Those on floats are ignored where they are on codes."""
        return super().compute(self._canonical(op) if op.source.is_float else op, planes)

    def _lanewise(self, op: Operation, *planes: Plane) -> Plane:
        field, first, last = self.field, self.encoded(planes[0]), self.encoded(planes[-1])
        if op.word == "bitcast":  # a cast back undoes it
            bits = field.permuted(op.source, first, backwards=True) if op.source.is_float else first
            return field.permuted(op.result, bits) if op.result.is_float else bits
        if self._is_linear(op.addition):
            if op.word in SUMS or op.word in DIFFERENCES:
                return field.add(first, last if op.word in SUMS else self._negated(last, op.source))
            if op.word == "negf":
                return self._negated(first, op.source)
            if op.word in PRODUCTS and op not in self.laws.reordered:
                return self._product(op, planes, first, last)
        if op in self.laws.reordered:
            return self._combined(op, field.add(field.permuted(op, first), field.permuted(op, last)), 2)
        is_summed = not op.result.is_float or bool(self.laws.reordered)
        if op.word in COMBINERS:
            return field.hashed_in_any_order(op, first, last, is_summed)
        return field.hashed(op, *map(self.encoded, planes), is_summed=is_summed)

    def _is_linear(self, op: Operation) -> bool:
        """Integer sums are exact in any order. Float sums get that licence only from a reduction."""
        return op.word in SUMS and not op.flags and (not op.source.is_float or op in self.laws.reordered)

    def _negated(self, codes: Plane, element: ScalarType) -> Plane:
        """For floats it is a product with a random number, so that (a + b) - b is not a."""
        if not element.is_float:
            return self.field.add(self.field.prime - codes, np.zeros((), CODE))
        negative = self.field.scaled(codes, self.field.keys("negation")[0] % LARGEST_FACTOR)
        return np.where(codes == 0, self.field.prime, negative) if self._may_be_zero(codes) else negative

    def _combined(self, op: Operation, total: Plane, count: int) -> Plane:
        """A combiner is a sum under its own permutation, shifted so that its neutral value adds nothing."""
        neutral = int(self.field.permuted(op, self.encoded(neutral_value(op.word, op.source))))
        shift = np.asarray((1 - count) * neutral % self.field.prime, CODE)
        return self.field.permuted(op, self.field.add(total, shift), backwards=True)

    def _product(self, op: Operation, planes: Sequence[Plane], a: Plane, b: Plane) -> Plane:
        if op.source == INDEX:  # addresses are sums of multiples
            for factor, codes in ((planes[0], b), (planes[1], a)):
                if not is_code(factor) and abs(factor.astype(np.float64)).max(initial=0) < LARGEST_FACTOR:
                    return self.field.scaled(codes, factor)
        if op.source.is_float and not self.laws.contracts:
            product = self.field.hashed_in_any_order(op, a, b, is_summed=True)
        else:
            product = self.field.product(op, a, b, keeps_zero=not op.source.is_float)
        if op.source.is_float and self._both_hold_zeros(a, b):  # 0 * 0 vanishes, but 0 * x may be NaN
            prime = np.asarray(self.field.prime, CODE)
            return np.where((a % prime == 0) & (b % prime == 0), prime * (a == b), product)
        return product

    def _both_hold_zeros(self, a: Plane, b: Plane) -> bool:
        return all(map(self._may_be_zero, sorted([a, b], key=np.size)))

    def _with_folded_lanes(self, op: Operation, planes: Sequence[Plane], codes: Plane) -> Plane:
        if op.word == "fpowi":  # its exponent has a type of its own
            return codes
        known, numbers = zip(*(self.decoded(plane, op.source) for plane in planes))
        if len(planes) == 2 and not op.flags:
            codes = self._simplified(op, planes, known, numbers, codes)
        if not (all(map(np.any, known)) and (is_constant := np.asarray(reduce(np.logical_and, known))).any()):
            return codes
        codes, is_constant = np.array(codes), np.broadcast_to(is_constant, np.shape(codes))
        lanes = [np.broadcast_to(plane, codes.shape)[is_constant] for plane in numbers]
        folded, poison = self._folded(op, lanes)
        distinct, places = np.unique(bits_of(folded), return_inverse=True)
        folded = self.encoded(distinct.view(folded.dtype))[places]
        codes[is_constant] = folded if poison is None else np.where(poison, codes[is_constant], folded)
        return codes

    def _simplified(
        self, op: Operation, planes: Sequence[Plane], known: Sequence[Plane], numbers: Sequence[Plane], codes: Plane
    ) -> Plane:
        """The lanes in which one operand is neutral or decides the result, or in which the two are the same."""
        for side in (1, 0) if op.word in COMBINERS else (1,):
            for constant, result in identities(op) if known[side].any() else ():
                if (has_it := known[side] & (bits_of(numbers[side]) == bits_of(constant))).any():
                    codes = np.where(has_it, self.encoded(planes[1 - side] if result is None else result), codes)
        if op.word in IDEMPOTENT or op.word in ("xori", "cmpi"):
            operands, zero = list(map(self.encoded, planes)), np.zeros((), dtype_of(op.source))
            same = operands[0] if op.word in IDEMPOTENT else self.encoded(self._folded(op, [zero, zero]).values)
            codes = np.where(operands[0] == operands[1], same, codes)
        return codes

    def selected(self, condition: Plane, chosen: Plane, other: Plane) -> Plane:
        """A select on a condition that depends on data. The codes of false and true are 0 and 1."""
        self.collision_chance += _OTHER_COLLISION
        chosen, other = self.encoded(chosen), self.encoded(other)
        mixed = self.field.hashed("select", condition, chosen, other)
        return np.where(condition == 0, other, np.where((condition == 1) | (chosen == other), chosen, mixed))

    def traps(self, op: Operation, dividend: Plane, divisor: Plane) -> Plane:
        """As an i1: the code of the condition under which a lane traps."""
        is_signed = op.word in arithmetic.SIGNED_DIVISIONS
        if not is_code(divisor) and not (
            is_code(dividend) and is_signed and (divisor == wrapped(np.asarray(-1), op.source)).any()
        ):
            return super().traps(op, divisor if is_code(dividend) else dividend, divisor)
        is_known, numbers = self.decoded(divisor, op.source)
        lowest = neutral_value("maxsi", op.source)
        condition = self.field.hashed(("traps", op.source), *map(self.encoded, [divisor, dividend][: 1 + is_signed]))
        return np.where(is_known & ~super().traps(op, lowest, numbers), 0, condition)

    def digest(self, codes: Plane, shape: tuple[int, ...]) -> Plane:
        """One code for all the elements of a value in row-major order. Its batch axes stay."""
        places = np.arange(math.prod(shape), dtype=CODE).reshape(shape)
        elements = in_blocks(partial(self.field.hashed, "element"), codes, places)
        batch = elements.shape[: elements.ndim - len(shape)]
        return self.field.sum(elements.reshape(*batch, -1 if elements.size else 0), (-1,)).reshape(batch)

    # Reductions

    def order(self, op: Operation, start: Plane, factors: Sequence[Plane], count: int) -> Order:
        self.groupings.forget(op.site)
        if not op.source.is_float and not any(map(is_code, [start, *factors])):
            return super().order(op, start, factors, count)
        if self.laws.orders_constants and not any(map(is_code, [start, *factors])):
            return Order.AS_WRITTEN
        op = self._canonical(op)
        return Order.ANY if self._is_linear(op) or op in self.laws.reordered else Order.AS_WRITTEN

    def reduce(self, op: Operation, terms: Plane, axes: Axes) -> Computed:
        self._note_broken_flags(op, [terms])
        if self._folds(op, terms):
            return super().reduce(self._canonical(op), terms, axes)
        op, terms = self._canonical(op), self.encoded(terms)
        self.collision_chance += _OTHER_COLLISION
        if self._is_linear(op):
            return Computed(self.field.sum(terms, axes))
        total = self.field.sum(terms, axes, of=partial(self.field.permuted, op))
        total = self._combined(op, total, math.prod(terms.shape[axis] for axis in axes))
        for constant, result in identities(op) if self.laws.folds_lanes and not op.flags else ():
            if result is not None:  # such a term decides the total
                total = np.where(
                    (terms == self.encoded(constant)).any(axes, keepdims=True), self.encoded(result), total
                )
        if op == Operation.on("andi", I1) and self.laws.folds_lanes:
            self._conjunctions.append((total, terms))
        return Computed(total)

    def conjuncts(self, conditions: Plane) -> Plane:
        """The conditions, with each that is the `and` of a reduction replaced by its terms."""
        for total, terms in reversed(self._conjunctions):
            is_among = np.broadcast_to(np.isin(total, conditions), terms.shape)
            conditions = np.concatenate([conditions[~np.isin(conditions, total)], terms[is_among]])
        return conditions

    def contract(self, op: Operation, a: Plane, b: Plane, axes: Axes) -> Computed | None:
        if self._folds(op, a, b):
            return super().contract(self._canonical(op), a, b, axes)
        times = self._canonical(op.multiplication)
        if (
            not self._is_linear(self._canonical(op))
            or times.flags
            or times in self.laws.reordered
            or op.source == INDEX
            or (op.source.is_float and not self.laws.contracts)
        ):
            return None
        codes = self.encoded(a), self.encoded(b)
        summed = partial(self.field.sum_of_products, times, axes=axes, keeps_zero=not op.source.is_float)
        total, prime = summed(*codes), self.field.prime
        factors = [self._constants_in(x, op.source, axes) for x in (a, b)] if self.laws.folds_lanes else []
        # 0 * 0 vanishes. So does 0 times a finite constant, if lanes fold; any other pair of constants is redone below.
        if op.source.is_float and factors and all(each.known.any() for each in factors):
            known = (self._known_codes(x, op.source) for x in (a, b))
            total = self.field.add(total, prime - summed(*known, among=lambda x: x != _NO_CODE))
        elif op.source.is_float and self._both_hold_zeros(*codes):
            total = self.field.add(total, prime - summed(*codes, among=lambda x: x % prime == 0))
        self.collision_chance += _PRODUCT_COLLISION
        if factors and (folds := factors[0].folds_with(factors[1]) | factors[1].folds_with(factors[0])).any():
            total = np.array(total)
            total[folds] = self._sums_by_lane(op, a, b, axes, folds)
        return Computed(total)

    def _constants_in(self, factor: Plane, element: ScalarType, axes: Axes) -> _Factors:
        elements, view = underlying(factor)
        is_known, numbers = self.decoded(elements, element)
        kinds = np.ones(numbers.shape, bool), numbers != 0, numbers == 1, ~np.isfinite(numbers)
        none = np.zeros([1 if axis in axes else length for axis, length in enumerate(factor.shape)], bool)
        masks = (is_known & kind for kind in kinds)
        return _Factors(*(np.asarray(view(mask).any(axes, keepdims=True)) if mask.any() else none for mask in masks))

    def _known_codes(self, factor: Plane, element: ScalarType) -> Plane:
        return mapped(factor, lambda x: np.where(self.decoded(x, element)[0], self.encoded(x), _NO_CODE))

    def _sums_by_lane(self, op: Operation, a: Plane, b: Plane, axes: Axes, wanted: Plane) -> Plane:
        """Some sums of a contraction, from products that are each made, and so may fold."""
        last = tuple(range(-len(axes), 0))
        a, b, wanted = (np.moveaxis(x, axes, last)[np.newaxis] for x in (*np.broadcast_arrays(a, b), wanted))
        places, sums = np.argwhere(wanted)[:, : -len(axes)], []
        step, chance = max(1, _PRODUCTS_AT_A_TIME // math.prod(a.shape[-len(axes) :])), self.collision_chance
        for start in range(0, len(places), step):
            self.collision_chance = chance  # no path goes through two of the pieces
            rows = tuple(places[start : start + step].T)
            products = self.compute(op.multiplication, [a[rows], b[rows]]).values
            sums.append(self.reduce(op, self.encoded(products), tuple(range(1, products.ndim))).values.ravel())
        return all_codes(sums)
