"""The fingerprint of a structured op whose steps depend on each other, such as an argmax, for all steps at once.

What a step takes from outside its accumulators is hashed, and the hashes are the coefficients of a polynomial in a
random number. So the steps may be cut into runs anywhere, but not dropped, repeated or reordered.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Structured
from transform_dsl.execute import plan
from transform_dsl.execute.batching.arrays import Array, deepened, reserve_joint
from transform_dsl.execute.batching.batch import in_turn
from transform_dsl.execute.domains.arithmetic import DIVISIONS
from transform_dsl.execute.domains.field import CODE, Field, in_blocks
from transform_dsl.execute.domains.fingerprints import Fingerprints
from transform_dsl.execute.domains.operations import COMBINERS, DIFFERENCES, Operation
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.machine import Machine
from transform_dsl.ir import Value

_HASH_COLLISION = 2.0**-45
_ROOT_CHANCE = 2.0**-60  # for each step: that the random number is a root of the difference of two polynomials
_HALF = 31  # of a code's bits


class Recurrence(NamedTuple):
    """The part of a body that depends on its accumulators."""

    key: Hashable  # equal keys mean the same function of the accumulators and the terms
    terms: tuple[Value, ...]  # the other values that it uses, once for each use
    is_plain: bool  # whether it only combines each accumulator with terms, which needs no order


def recurrence_of(op: Structured) -> Recurrence | None:
    """None if the body has effects, or if an accumulator reaches an op that can trap or is not arithmetic."""
    combiners: dict[Value, set[str]] = {argument: set() for argument in op.output_arguments}
    names = {argument: f"accumulator {place}" for place, argument in enumerate(op.output_arguments)}
    terms: list[Value] = []
    steps: list[Hashable] = [str(argument.type) for argument in op.output_arguments]

    def named(value: Value) -> str:
        if value not in names:
            terms.append(value)
        return names.get(value) or f"term {value.type}"

    is_plain = True
    for each in (step.op for step in plan.schedule(op.body).steps):
        if each.regions or each.is_pinned or not each.is_pure:
            return None
        if places := [place for place, value in enumerate(each.operands) if value in names]:
            if not isinstance(each, Arith) or (word := each.scalar.word) in DIVISIONS:
                return None
            steps.append((Operation.of(each).unplaced, str(each.result.type), *map(named, each.operands)))
            names[each.result] = f"step {len(steps)}"
            words = combiners[each.result] = set().union(*(combiners[each.operands[place]] for place in places))
            if word != "select":
                words.add(word)
                is_update = word in COMBINERS or places == [2 if word == "fma" else 0 if word in DIFFERENCES else None]
                is_plain &= is_update and len(places) == len(words) == 1
    key = (*steps, *map(named, op.body.yielded))
    return Recurrence(key, tuple(terms), is_plain)


def chained(op: Structured, m: Machine) -> Recurrence | None:
    """The op's recurrence, if the laws say that it is to be hashed at once."""
    if not isinstance(m.domain, Fingerprints) or not m.domain.laws.chained:
        return None
    found = m.fact(recurrence_of, op)
    return found if found and found.key in m.domain.laws.chained else None


def after_steps(m: Machine, key: Hashable, starts: Sequence[Array], terms: Sequence[Array], depth: int) -> list[Array]:
    """The accumulators after the steps of the open levels from `depth` on. Raises `Split` if they must run in turn."""
    domain, counts = m.domain, m.batch.counts
    assert isinstance(domain, Fingerprints)
    for array in (*starts, *terms):
        if array.tag:
            raise array.tag.broken()
        if array.undefined is not None:
            raise in_turn(depth)
    field, count, axes = domain.field, math.prod(counts[depth:]), tuple(range(len(counts) - depth))
    m.batch.reserve((*reversed(counts[depth:]), *[1] * depth), 0)
    powers = _powers(field, count)
    weights = powers[-2::-1].reshape(counts[depth:]).T[(..., *[None] * depth)]
    reserve_joint(m.batch, [weights, *(array.data for array in (*starts, *terms))], 0)
    hashes = field.random(key, ())
    for term in terms:
        hashes = in_blocks(partial(field.hashed, "term"), hashes, domain.encoded(term.data))
    total = deepened(field.sum(in_blocks(partial(_times, field), hashes, weights), axes), depth)
    # Accumulators that one run of steps has left all hold its total, and the next run goes on from that.
    held = [field.permuted((key, place), domain.encoded(start.data)) for place, start in enumerate(starts)]
    mixed = reduce(partial(field.hashed, "start"), held, field.random(key, ()))
    is_continued = reduce(np.logical_and, [each == held[0] for each in held])
    total = field.add(_times(field, np.where(is_continued, held[0], mixed), powers[-1:].reshape(())), total)
    domain.collision_chance += (len(terms) + len(starts) + 1) * _HASH_COLLISION + count * _ROOT_CHANCE
    return [Array(field.permuted((key, place), total, backwards=True)) for place in range(len(starts))]


def _times(field: Field, a: Plane, b: Plane) -> Plane:
    """The product modulo the prime."""
    high, low = (np.asarray(half).view(np.int64) for half in divmod(b, 1 << _HALF))
    return field.add(field.scaled(field.scaled(a, high), 1 << _HALF), field.scaled(a, low))


@lru_cache(maxsize=4)
def _powers(field: Field, highest: int) -> Plane:
    base, powers = field.keys("recurrence")[0], np.ones(1, CODE)
    while (known := len(powers)) <= highest:
        factor = np.asarray(pow(base, known, field.prime), CODE)
        powers = np.concatenate([powers, _times(field, powers[: highest + 1 - known], factor)])
    return powers
