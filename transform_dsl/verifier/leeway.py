"""Judging the results of one input set. The tolerance widens only as far as further runs show that it must."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from transform_dsl.execute import Fault, Tracked
from transform_dsl.verifier.compare import (
    RELATIVE_TOLERANCE,
    Tolerance,
    find_mismatch,
    nudged,
    own_rounding,
    rounding_noise,
    stable_part,
)
from transform_dsl.verifier.inputs import TIES_SET, WIDE_SET, Array, ValueSet
from transform_dsl.verifier.numerics import Numerics
from transform_dsl.verifier.verdict import Mismatch

Runner = Callable[[list[Array], bool], list[Tracked]]  # takes the inputs, and whether to widen floats


class Judge:
    def __init__(
        self, before: Runner, after: Runner, inputs: list[Array], values: ValueSet | None, numerics: Numerics
    ) -> None:
        self.before, self.after, self.inputs, self.values, self.numerics = before, after, inputs, values, numerics

    def mismatch(self, index: int, want: Tracked, got: Tracked) -> Mismatch | None:
        """How a result differs by more than rounding explains, if it does."""
        for tolerance in self._tolerances(index, want):
            found = find_mismatch(index, want, got, tolerance, finite_only=bool(self.values and self.values.is_edge))
            if found is None or want.values.dtype.kind != "f":
                return found
        if self.numerics.rounds_elsewhere and self._agree_in_own_types(index):
            return None
        if self.values is WIDE_SET and self._after_nudge:
            return find_mismatch(index, stable_part(want, self._after_nudge[index]), got, tolerance, finite_only=True)
        return found

    def _tolerances(self, index: int, want: Tracked) -> Iterator[Tolerance]:
        """Ever wider ones. Each costs another run, so it is worked out only if the last one failed."""
        yield Tolerance()
        noise = rounding_noise(want, self._after_nudge[index], self.values is TIES_SET) if self._after_nudge else 0.0
        relative = max(RELATIVE_TOLERANCE, self.numerics.folding_error)
        yield Tolerance(relative, noise)
        if self.numerics.rounds_elsewhere and self._before_rounded:
            yield Tolerance(max(relative, own_rounding(want, self._before_rounded[index])), noise)

    def _agree_in_own_types(self, index: int) -> bool:
        if not (self._before_rounded and self._after_rounded):
            return False
        want, got = self._before_rounded[index], self._after_rounded[index]
        return want.values.shape == got.values.shape and not find_mismatch(index, want, got, Tolerance(0.0))

    @cached_property
    def _after_nudge(self) -> list[Tracked]:
        return _results(self.before, nudged(self.inputs), widen=True)

    @cached_property
    def _before_rounded(self) -> list[Tracked]:
        return _results(self.before, self.inputs, widen=False)

    @cached_property
    def _after_rounded(self) -> list[Tracked]:
        return _results(self.after, self.inputs, widen=False)


def _results(run: Runner, inputs: list[Array], widen: bool) -> list[Tracked]:
    """As f64; none if the program is invalid on these inputs."""
    try:
        return [Tracked(result.values.astype(np.float64), result.undefined) for result in run(inputs, widen)]
    except Fault:
        return []
