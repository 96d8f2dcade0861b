"""Arithmetic and keyed hashes on codes: residues modulo a random prime just below 2^62, held as uint64.

A prime is used, and not 2^64, because doubling a value 64 times must not erase it.
"""

from __future__ import annotations

import hashlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from itertools import product

import numpy as np

from transform_dsl.execute.domains.contraction import contracted, mapped, overlaps, underlying
from transform_dsl.execute.dtypes import Plane

CODE = np.dtype(np.uint64)
LARGEST_FACTOR = 1 << 47  # that `scaled` takes

_BITS = 62
_MASK = (1 << _BITS) - 1
_BLOCK = 1 << 15  # elements hashed at a time, so that they stay in cache
_PIECE = 1 << 18  # elements of a factor, or of its sums of products, that may always go to BLAS at a time
_MIXERS = ((32, 0xBF58476D1CE4E5B9), (29, 0x94D049BB133111EB))  # the multipliers of SplitMix64
_LIMB_BITS = 22  # signed, so that 2^11 products sum exactly in f64
_LONGEST_EXACT_SUM = 1 << 11
_HIGH_LIMB_SHIFT = 19

_Factor = list[Plane]  # its codes, or else its two limbs
_Test = Callable[[Plane], Plane]


def _is_prime(number: int) -> bool:
    """Miller-Rabin, with bases that are known to decide every number below 2^64."""
    twos = ((number - 1) & (1 - number)).bit_length() - 1

    def passes(base: int) -> bool:
        power = pow(base, (number - 1) >> twos, number)
        return power == 1 or any(pow(power, 1 << step, number) == number - 1 for step in range(twos))

    return all(map(passes, (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)))


def _empty(shape: Sequence[int], order: Sequence[int]) -> Plane:
    return np.empty([shape[axis] for axis in order], CODE).transpose(np.argsort(order))


def _memory_order(plane: Plane) -> list[int]:
    """Its axes, outermost first."""
    return sorted(range(plane.ndim), key=lambda axis: -abs(plane.strides[axis]) if plane.shape[axis] > 1 else -math.inf)


def _blocks(shape: Sequence[int], order: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    cuts, inner = [[slice(None)]] * len(shape), math.prod(shape)
    for axis in order:
        if inner > _BLOCK:
            inner //= shape[axis]
            step = max(1, _BLOCK // inner)
            cuts[axis] = [slice(start, start + step) for start in range(0, shape[axis], step)]
    return product(*cuts)


def _part(plane: Plane, block: Sequence[slice]) -> Plane:
    return plane[tuple([cut if length > 1 else slice(None) for cut, length in zip(block, plane.shape)])]


def _summed_shape(axes: Sequence[int], *planes: Plane) -> list[int]:
    shape = [max(lengths) for lengths in zip(*(plane.shape for plane in planes))]
    for axis in axes:
        shape[axis] = 1
    return shape


def all_codes(rows: Sequence[Plane]) -> Plane:
    """Rows of codes as one, though there may be none."""
    return np.concatenate([np.zeros(0, CODE), *rows])


def in_blocks(function: Callable[..., Plane], *planes: Plane) -> Plane:
    """A lanewise function that gives codes, computed in pieces that stay in cache."""
    largest = max(planes, key=np.size)
    if largest.size <= _BLOCK:
        return np.asarray(function(*planes))
    ndim = max(plane.ndim for plane in planes)
    views = {id(plane): plane.reshape((1,) * (ndim - plane.ndim) + plane.shape) for plane in planes}
    order, aligned = _memory_order(views[id(largest)]), [views[id(plane)] for plane in planes]
    result = _empty([max(lengths) for lengths in zip(*(plane.shape for plane in aligned))], order)
    for block in _blocks(result.shape, order):
        pieces = {id(plane): _part(plane, block) for plane in aligned}
        result[block] = function(*[pieces[id(plane)] for plane in aligned])
    return result


def _scrambled(fresh: Plane, rounds: int = 2) -> Plane:
    """A new array, mixed in place. It takes two rounds to leave no trace of a sum among the codes."""
    for shift, mixer in _MIXERS[:rounds]:
        fresh ^= fresh >> shift
        fresh *= mixer
    return np.asarray(fresh)


def _limbs(fresh: Plane) -> tuple[Plane, Plane]:
    mixed = fresh.view(np.int64)
    high = np.asarray(mixed >> 64 - _LIMB_BITS)
    mixed <<= _LIMB_BITS
    mixed >>= 64 - _LIMB_BITS
    return mixed, high


@lru_cache(maxsize=64)
def _inverse(factor: int) -> int:
    return pow(factor, -1, 1 << _BITS)


class Field:
    """Everything in it follows from the seed."""

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._keys: dict[object, list[int]] = {}
        start = (1 << _BITS) - random.Random(seed).randrange(1 << 12, 1 << 32) | 1
        self.prime = next(filter(_is_prime, range(start, 1 << _BITS, 2)))

    def keys(self, label: object) -> list[int]:
        """Eight odd 64-bit numbers. The label's `repr` must tell it from all others."""
        if label not in self._keys:
            digest = hashlib.blake2b(f"{self._seed} {label!r}".encode()).digest()
            self._keys[label] = (np.frombuffer(digest, "<u8") | 1).tolist()
        return self._keys[label]

    def random(self, label: object, shape: Sequence[int]) -> Plane:
        codes = np.random.SFC64(self.keys(label)[0]).random_raw(tuple(shape))
        codes >>= 64 - _BITS
        return np.asarray(codes, CODE)

    # Linear arithmetic

    def add(self, a: Plane, b: Plane) -> Plane:
        total = np.asarray(a + b)
        return np.asarray(np.minimum(total, total - self.prime, out=total))

    def from_signed(self, numbers: Plane) -> Plane:
        """For int64 numbers whose magnitude is less than the prime."""
        bits = np.asarray(numbers).view(CODE)
        raised = np.asarray(bits + self.prime)
        return np.asarray(np.minimum(bits, raised, out=raised))

    def _reduced(self, low_bits: Plane, estimate: Plane) -> Plane:
        """The residue of a number, from its low 64 bits and a float that is within 2^60 of it."""
        quotient = np.rint(estimate * (1 / self.prime)).astype(np.int64)
        return self.from_signed(np.asarray(low_bits).view(np.int64) - quotient * self.prime)

    def scaled(self, codes: Plane, factor: Plane | int) -> Plane:
        numbers = codes.view(np.int64)
        return self._reduced(numbers * factor, numbers * np.asarray(factor, np.float64))

    def sum(self, codes: Plane, axes: tuple[int, ...], of: Callable[[Plane], Plane] = np.asarray) -> Plane:
        """The sum of a lanewise function of the codes. The axes stay, with length 1."""
        if not codes.ndim:
            return np.asarray(of(codes))
        if of is not np.asarray and overlaps(codes):
            return self.sum(mapped(codes, partial(in_blocks, of)), axes)
        order = _memory_order(codes)
        low_bits = _empty(_summed_shape(axes, codes), order)
        low_bits[...], tops = 0, np.zeros_like(low_bits)
        for block in _blocks(codes.shape, order):
            terms = of(codes[block])
            _part(low_bits, block)[...] += terms.sum(axes, keepdims=True)
            _part(tops, block)[...] += (terms >> 31).sum(axes, keepdims=True)
        return in_blocks(lambda low_bits, tops: self._reduced(low_bits, tops * 2.0**31), low_bits, tops)

    # Hashes

    def hashed(self, label: object, *operands: Plane, is_summed: bool = True) -> Plane:
        """An arbitrary function of up to seven operands. Each label has its own."""
        offset, *factors = self.keys(label)
        first, *others = sorted((x * factor for x, factor in zip(operands, factors)), key=np.size)
        first += offset
        return self._code(sum(others, first), is_summed)

    def hashed_in_any_order(self, label: object, a: Plane, b: Plane, is_summed: bool) -> Plane:
        offset = self.keys(label)[0]
        return self._code((a + offset) * (b + offset), is_summed)

    def _code(self, fresh: Plane, is_summed: bool) -> Plane:
        code = _scrambled(fresh, rounds=1 + is_summed)
        code >>= 64 - _BITS
        return code

    def permuted(self, label: object, codes: Plane, backwards: bool = False) -> Plane:
        """A bijection of 62-bit numbers. Each of its two rounds is a product, and an xor that undoes itself."""
        first, second = self.keys(label)[:2]
        for factor in (second, first) if backwards else (first, second):
            if backwards:
                codes = codes ^ codes >> _BITS // 2
                codes *= _inverse(factor)
                codes &= _MASK
            else:
                codes = codes * factor
                codes &= _MASK
                codes ^= codes >> _BITS // 2
        return np.asarray(codes)

    # Products. Each factor is hashed to two small limbs, so that a sum of products is two exact BLAS calls.

    def _mixed(self, label: object, codes: Plane, keeps_zero: bool) -> Plane:
        factor, offset = self.keys(label)[:2]
        mixed = codes * factor
        if not keeps_zero:
            mixed += offset
        return _scrambled(mixed)

    def product(self, label: object, a: Plane, b: Plane, keeps_zero: bool) -> Plane:
        """A commutative function. With `keeps_zero`, it is 0 if a factor is."""
        a_low, a_high = _limbs(self._mixed(label, a, keeps_zero))
        b_low, b_high = (a_low, a_high) if b is a else _limbs(self._mixed(label, b, keeps_zero))
        total = np.asarray(a_high * b_high)
        total <<= _HIGH_LIMB_SHIFT
        total += a_low * b_low
        return self.from_signed(total)

    def sum_of_products(
        self, label: object, a: Plane, b: Plane, axes: tuple[int, ...], keeps_zero: bool, among: _Test | None = None
    ) -> Plane:
        """The sum of `product` along the axes. With `among`, of the products whose factors both pass that test."""

        def limbs(factor: _Factor) -> _Factor:
            if len(factor) == 2:
                return factor
            codes, view = underlying(factor[0])
            low, high = np.empty_like(codes, np.float64), np.empty_like(codes, np.float64)
            for block in _blocks(codes.shape, _memory_order(codes)):
                found = _limbs(self._mixed(label, codes[block], keeps_zero))
                low[block], high[block] = found if among is None else found * among(codes[block])
            return [view(low), view(high)]

        # The elements that a view repeats are hashed once, before it is cut.
        distinct = [a] if b is a else sorted([a, b], key=np.size, reverse=True)
        factors = [limbs([x]) if overlaps(x) else [x] for x in distinct]
        return self._summed_products(factors[0], factors[-1], axes, limbs)

    def _summed_products(
        self, left: _Factor, right: _Factor, axes: tuple[int, ...], limbs: Callable[[_Factor], _Factor]
    ) -> Plane:
        """Large factors are cut, so that only the smaller one's limbs are ever held whole."""
        a, b = left[0], right[0]
        shape = _summed_shape(axes, a, b)
        kept = [axis for x in (a, b) for axis in _memory_order(x) if x.shape[axis] > 1 and axis not in axes]
        held = max(math.prod(shape), a.size if len(left) == 1 else 0)
        if kept and (count := math.ceil(held / max(_PIECE, b.size // 4))) > 1:
            total = _empty(shape, list(dict.fromkeys([*kept, *range(a.ndim)])))
            for block, x, y in _cut(left, right, kept[0], count, limbs):
                total[block] = self._summed_products(x, y, axes, limbs)
            return total
        if (count := math.ceil(math.prod(a.shape[axis] for axis in axes) / _LONGEST_EXACT_SUM)) > 1:
            pieces = _cut(left, right, max(axes, key=a.shape.__getitem__), count, limbs)
            return reduce(self.add, (self._summed_products(x, y, axes, limbs) for _, x, y in pieces))
        first = limbs(left)
        sums = [contracted(x, y, axes) for x, y in zip(first, first if right is left else limbs(right))]
        return in_blocks(self._joined_limbs, *sums)

    def _joined_limbs(self, low: Plane, high: Plane) -> Plane:
        low_bits = high.astype(np.int64)
        low_bits <<= _HIGH_LIMB_SHIFT
        low_bits += low.astype(np.int64)
        return self._reduced(low_bits, high * 2.0**_HIGH_LIMB_SHIFT)


def _cut(
    left: _Factor, right: _Factor, axis: int, count: int, limbs: Callable[[_Factor], _Factor]
) -> Iterator[tuple[tuple[slice, ...], _Factor, _Factor]]:
    """Both factors in about `count` pieces along an axis. One that all pieces share is hashed once."""
    length, is_square = max(left[0].shape[axis], right[0].shape[axis]), right is left
    left, right = (factor if factor[0].shape[axis] > 1 else limbs(factor) for factor in (left, right))
    step = math.ceil(length / count)
    for start in range(0, length, step):
        block = (*[slice(None)] * axis, slice(start, start + step))
        piece = [_part(x, block) for x in left]
        yield block, piece, piece if is_square else [_part(x, block) for x in right]
