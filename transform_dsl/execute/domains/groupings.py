"""Noticing additions that are grouped in another way, though they are part of no reduction.

Where sums may be reordered their codes are linear, so (a + b) + c and a + (b + c) have one code. What tells them apart
is the pair of addends that the last addition takes. This check can only withhold a proof, so a sample of lanes will do.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from transform_dsl.execute.domains.field import Field
from transform_dsl.execute.domains.tables import CodeTable
from transform_dsl.execute.dtypes import Plane
from transform_dsl.ir import Op

_SAMPLED_LANES = 1024  # each time that an addition runs


class Groupings:
    """`kept` are additions of the first program, and `checked` are those of the second."""

    def __init__(self, field: Field, kept: Collection[Op], checked: Collection[Op]) -> None:
        self._field, self._kept, self._watched = field, kept, {*kept, *checked}
        self._sums = CodeTable()
        self._splits: set[tuple[int, int]] = set()  # each sum with the lesser of its addends
        self.changed: Op | None = None  # an addition that gives one of those sums from other addends

    def forget(self, site: Op | None) -> None:
        """It accumulates, so its addends depend on how loops are batched."""
        self._watched.discard(site)

    def watches(self, site: Op | None) -> bool:
        return site in self._watched

    def note(self, site: Op | None, sums: Plane, addends: Plane) -> None:
        """`addends` has one of the two for each sum."""
        if site in self._kept:
            places = np.linspace(0, sums.size - 1, min(sums.size, _SAMPLED_LANES)).astype(np.int64)
            totals, splits = self._splits_at(places, sums, addends)
            self._sums.add(totals, totals)
            self._splits |= splits
        elif (places := self._sums.find(sums)[0]).size and self._splits_at(places, sums, addends)[1] - self._splits:
            self.changed = self.changed or site

    def _splits_at(self, places: Plane, sums: Plane, addends: Plane) -> tuple[Plane, set[tuple[int, int]]]:
        """The sums at those places, and how they split. Adding a zero groups nothing, so such sums are left out."""
        total, first = (np.broadcast_to(each, sums.shape).flat[places] % self._field.prime for each in (sums, addends))
        lesser = np.minimum(first, self._field.add(total, self._field.prime - first))
        total, lesser = total[lesser != 0], lesser[lesser != 0]
        return total, set(zip(total.tolist(), lesser.tolist()))
