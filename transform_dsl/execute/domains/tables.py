"""Finding a few codes among many."""

from __future__ import annotations

from functools import cached_property
from itertools import islice

import numpy as np

from transform_dsl.execute.domains.field import CODE
from transform_dsl.execute.dtypes import Plane

_SIEVE_BITS = 20
_SHIFTS = (0, _SIEVE_BITS, 2 * _SIEVE_BITS)


def _slots(codes: Plane, shift: int) -> Plane:
    return np.asarray(codes >> shift & (1 << _SIEVE_BITS) - 1).view(np.int64)


class CodeTable:
    """Up to 64 bits for each of some codes. Few lanes hold one, so a Bloom filter spares most of them the look-up."""

    def __init__(self) -> None:
        self._bits: dict[int, int] = {}
        self._sieved = 0  # how many of the codes are in the filter; most proofs never look one up

    @cached_property
    def _sieves(self) -> Plane:
        return np.zeros((len(_SHIFTS), 1 << _SIEVE_BITS), bool)

    def add(self, codes: Plane, bits: Plane) -> None:
        self._bits.update(zip(codes.ravel().tolist(), bits.ravel().tolist()))

    def find(self, codes: Plane) -> tuple[Plane, Plane]:
        """The flat positions of the lanes that hold one of the codes, and the bits for each."""
        self._take_in_fresh()
        flat = codes.ravel()
        places = np.flatnonzero(self._sieves[0].take(_slots(flat, _SHIFTS[0])))
        for sieve, shift in zip(self._sieves[1:], _SHIFTS[1:]):
            places = places[sieve.take(_slots(flat[places], shift))]
        distinct, lanes = np.unique(flat[places], return_inverse=True)
        found = list(map(self._bits.get, distinct.tolist()))
        is_known = np.array([bits is not None for bits in found], bool)[lanes]
        return places[is_known], np.array([bits or 0 for bits in found], CODE)[lanes[is_known]]

    def _take_in_fresh(self) -> None:
        codes = np.fromiter(islice(reversed(self._bits), len(self._bits) - self._sieved), CODE)
        for sieve, shift in zip(self._sieves, _SHIFTS):
            sieve[_slots(codes, shift)] = True
        self._sieved = len(self._bits)
