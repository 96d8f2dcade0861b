"""Arithmetic and keyed hashes on codes: residues modulo a random prime just below 2^62, held as uint64.

A prime is used, and not 2^64, because doubling a value 64 times must not erase it.
"""

from __future__ import annotations

import hashlib
import math
import random
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np

from transform_dsl.execute.domains.contraction import contracted, mapped, underlying
from transform_dsl.execute.dtypes import Plane

CODE = np.dtype(np.uint64)
LARGEST_FACTOR = 1 << 47  # that `scaled` takes

_BITS = 62
_MASK = (1 << _BITS) - 1
_BLOCK = 1 << 15  # elements hashed at a time, so that they stay in cache
_MIXERS = ((32, 0xBF58476D1CE4E5B9), (29, 0x94D049BB133111EB))  # the multipliers of SplitMix64
_LIMB_BITS = 21  # signed, so that 2^13 products sum exactly in f64
_LONGEST_EXACT_SUM = 1 << 13
_HIGH_LIMB_SHIFT = 19


def _is_prime(number: int) -> bool:
    """Miller-Rabin, with bases that are known to decide every number below 2^64."""
    twos = ((number - 1) & (1 - number)).bit_length() - 1

    def passes(base: int) -> bool:
        power = pow(base, (number - 1) >> twos, number)
        return power == 1 or any(pow(power, 1 << step, number) == number - 1 for step in range(twos))

    return all(map(passes, (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)))


def in_blocks(function: Callable[..., Plane], *planes: Plane) -> Plane:
    """A lanewise function that gives codes, computed in pieces that stay in cache."""
    largest = max(planes, key=np.size)
    if largest.size <= _BLOCK:
        return np.asarray(function(*planes))
    ndim = max(plane.ndim for plane in planes)
    views = {id(plane): plane.reshape((1,) * (ndim - plane.ndim) + plane.shape) for plane in planes}
    largest, aligned = views[id(largest)], [views[id(plane)] for plane in planes]
    shape = tuple(max(lengths) for lengths in zip(*(plane.shape for plane in aligned)))
    order = sorted(range(ndim), key=lambda axis: -abs(largest.strides[axis]) if largest.shape[axis] > 1 else -math.inf)
    result = np.empty([shape[axis] for axis in order], CODE).transpose(np.argsort(order))
    cuts, inner = [[slice(None)]] * ndim, result.size
    for axis in order:
        if inner > _BLOCK:
            inner //= shape[axis]
            step = max(1, _BLOCK // inner)
            cuts[axis] = [slice(start, start + step) for start in range(0, shape[axis], step)]
    for block in product(*cuts):
        pieces = {id(x): x[tuple([cut if n > 1 else slice(None) for cut, n in zip(block, x.shape)])] for x in aligned}
        result[block] = function(*[pieces[id(x)] for x in aligned])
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

    def sum(self, codes: Plane, axes: tuple[int, ...]) -> Plane:
        tops = mapped(codes, lambda x: x >> 31).sum(axes, keepdims=True)
        return self._reduced(codes.sum(axes, keepdims=True), tops * 2.0**31)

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
        self, label: object, a: Plane, b: Plane, axes: tuple[int, ...], keeps_zero: bool, among: int | None = None
    ) -> Plane:
        """The sum of `product` along the axes. With `among`, of the products of multiples of that number alone."""

        def limbs(codes: Plane) -> list[Plane]:
            elements, view = underlying(codes)
            found = _limbs(in_blocks(partial(self._mixed, label, keeps_zero=keeps_zero), elements))
            counted = found if among is None else [limb * (elements % among == 0) for limb in found]
            return [view(limb.astype(np.float64)) for limb in counted]

        left = limbs(a)
        return self._summed_limbs(left, left if b is a else limbs(b), axes)

    def _summed_limbs(self, left: list[Plane], right: list[Plane], axes: tuple[int, ...]) -> Plane:
        if math.prod(left[0].shape[axis] for axis in axes) > _LONGEST_EXACT_SUM:
            longest = max(axes, key=left[0].shape.__getitem__)
            a, b, c, d = (np.array_split(limb, 2, longest) for limb in (*left, *right))
            return self.add(*(self._summed_limbs([a[half], b[half]], [c[half], d[half]], axes) for half in (0, 1)))
        low, high = (contracted(x, y, axes) for x, y in zip(left, right))
        low_bits = high.astype(np.int64)
        low_bits <<= _HIGH_LIMB_SHIFT
        low_bits += low.astype(np.int64)
        return self._reduced(low_bits, high * 2.0**_HIGH_LIMB_SHIFT)
