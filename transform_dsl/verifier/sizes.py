"""Choosing dynamic sizes and index arguments for which the original program is valid."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from transform_dsl.analysis.bounds import induction_range
from transform_dsl.analysis.symbolic import Extent, Term, expression, results_of
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.arith import Arith, constant_int
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.packing import Pack
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.errors import BadInput, require_type
from transform_dsl.ir import INDEX, Binary, Const, Dim, Expr, Value, VectorType
from transform_dsl.verifier.constraints import Constraint, demands_of

Assignment: TypeAlias = dict[Expr, int]  # by `Extent` of a tensor argument and `Term` of an index argument
GivenSizes: TypeAlias = Mapping[int, int | Sequence[int]]  # by argument: a tensor's shape, or an index's value

_VOLUME = 1 << 21  # elements or iterations of one op: enough for several tiles, and quick
_LARGEST_TILE = 512
_REPAIRS = 120
_PRIMES = (5, 7, 3, 11, 13)
_INDEX_OPS: dict[str, Any] = {
    "mul": np.multiply, "div": np.floor_divide, "floordiv": np.floor_divide, "rem": np.remainder,
    "ceildiv": lambda a, b: -np.floor_divide(-a, b), "min": np.minimum, "max": np.maximum,
}  # fmt: skip


class _Opaque(Exception):
    """The expression depends on something other than the unknowns."""


class _Point:
    """Evaluates expressions for values of the unknowns, which may be arrays, in the last trip of each loop."""

    def __init__(self, values: Mapping[Expr, Any]) -> None:
        self.values = values
        self.derived: dict[Expr, Any] = {}
        self.read: set[Expr] = set()

    def __call__(self, expr: Expr) -> Any:
        if isinstance(expr, Const):
            return np.int64(expr.value)
        if isinstance(expr, Binary):
            return Binary(expr.operator, Dim(0), Dim(1)).evaluate([self(expr.left), self(expr.right)])
        if expr in self.values:
            self.read.add(expr)
            return np.asarray(self.values[expr], np.int64)
        if expr not in self.derived:
            self.derived[expr] = self._derive(expr)
        return self.derived[expr]

    def _derive(self, leaf: Expr) -> Any:
        if loop := induction_range(leaf):
            lower, upper, step = map(self, loop)
            return lower + np.maximum(upper - lower - 1, 0) // np.maximum(step, 1) * step
        op = leaf.value.owner if isinstance(leaf, Term) else None
        if isinstance(op, Affine):
            return reduce(np.minimum if op.name == "affine.min" else np.maximum, map(self, results_of(op)))
        if isinstance(op, Arith) and (word := op.name.removeprefix("arith.")[:-1].rstrip("su")) in _INDEX_OPS:
            return _INDEX_OPS[word](*(self(expression(value)) for value in op.inputs))
        raise _Opaque

    def meets(self, constraint: Constraint) -> Any:
        slack = self(constraint.slack)
        return slack == 0 if constraint.exact else slack >= 0


class SizeSolver:
    """Proposes assignments: several tiles long, divisible and not, small and of size one."""

    def __init__(self, before: Func, after: Func, given: GivenSizes, seed: int) -> None:
        assert before.body is not None
        self.arguments = before.body.arguments
        self.fixed = _fixed_sizes(self.arguments, given)
        self.unknowns = [leaf for argument in self.arguments for leaf in _unknowns_of(argument)]
        self.free = [leaf for leaf in self.unknowns if leaf not in self.fixed]
        self.random = random.Random(seed)
        if not self.free:
            return
        demands = demands_of(before)
        is_empty = any(isinstance(leaf, Extent) and size == 0 for leaf, size in self.fixed.items())
        constraints = [c for c in demands.constraints if c.exact or not is_empty]  # bounds assume that loops run
        self.least_extent = 0 if is_empty else 1
        self.reads = {c: read for c in constraints if (read := self._unknowns_in(c.slack))}
        self.volumes = {volume: read for volume in demands.volumes if (read := self._unknowns_in(volume))}
        self.lengths = {leaf for length in demands.lengths for leaf in self._unknowns_in(length)}
        periods = {*_tile_sizes(before), *_tile_sizes(after)}
        self.tiles = sorted(tile for tile in periods if 1 < tile <= _LARGEST_TILE)
        self.longest = max((tile for tile in periods if tile <= _VOLUME // 4), default=1)

    def _unknowns_in(self, expr: Expr) -> list[Expr]:
        point = _Point(dict.fromkeys(self.unknowns, 1))
        try:
            with np.errstate(all="ignore"):
                point(expr)
        except (_Opaque, RecursionError):
            return []
        return [leaf for leaf in self.free if leaf in point.read]

    def proposals(self) -> Iterator[Assignment]:
        """Distinct assignments, the most telling first."""
        if not self.free:
            yield self.fixed
            return
        seen: list[Assignment] = []
        for wishes in self._wishes():
            with np.errstate(all="ignore"):
                solved = self._affordable(wishes)
            if solved is not None and solved not in seen:
                seen.append(solved)
                yield solved

    def stretched(self, tried: list[Assignment]) -> Iterator[Assignment]:
        """For each length that was never past the longest tile, sizes in which it alone is. `tried` may grow."""
        for leaf in self.free:
            if (isinstance(leaf, Extent) or leaf in self.lengths) and all(s[leaf] <= self.longest for s in tried):
                wishes = {other: 3 if isinstance(other, Extent) else 1 for other in self.free}
                with np.errstate(all="ignore"):
                    solved = self._solve(wishes | {leaf: 2 * self.longest + 3}, pinned=leaf)
                    if solved is None or any(_Point(solved)(volume) > 4 * _VOLUME for volume in self.volumes):
                        continue
                yield solved

    def _wishes(self) -> Iterator[Assignment]:
        largest = max(self.tiles, default=4)
        multiple = math.lcm(*self.tiles) if math.lcm(*self.tiles) <= 4 * largest else largest
        choose = self.random.choice

        def wish(lengths: Sequence[int], others: Sequence[int]) -> Assignment:
            is_length = (isinstance(leaf, Extent) or leaf in self.lengths for leaf in self.free)
            return {leaf: choose(lengths if long else others) for leaf, long in zip(self.free, is_length)}

        yield wish([2 * largest + prime for prime in (1, 3, 5, 7)], (1, 2, 3))
        yield wish([max(2 * multiple, 4), max(3 * multiple, 6)], (0, 1, 2))
        yield wish(_PRIMES, (0, 1, 2, 3, 5))
        yield wish([12], (1, 2, 3))
        yield wish([1], (0, 1, 4))
        yield dict.fromkeys(self.free, 2)
        yield wish([largest + 1, 17], (2, 3, 7))
        # The rest serve programs whose demands are out of sight, in a callee or behind a branch.
        for length in (4, 8, 16, 6, 64, 3, 128):
            for other in (0, 1, length):
                yield {leaf: length if isinstance(leaf, Extent) else other for leaf in self.free}

    def _affordable(self, wishes: Assignment) -> Assignment | None:
        """The solution nearest the wishes, which shrink while some op is too costly."""
        solved = None
        for _ in range(8 * len(self.free)):
            solved = self._solve(wishes)
            if solved is None:
                break
            point = _Point(solved)
            costly = [leaf for volume, read in self.volumes.items() if point(volume) > _VOLUME for leaf in read]
            shrinkable = [leaf for leaf in dict.fromkeys(costly) if wishes[leaf] > 3]
            if not shrinkable:
                break
            # Sizes that came out equal are probably tied, and shrink only together.
            length = solved[self.random.choice(shrinkable)]
            tied = [leaf for leaf in shrinkable if solved[leaf] == length]
            for leaf in tied if len(tied) < len(shrinkable) else self.random.sample(tied, (len(tied) + 1) // 2):
                wishes[leaf] = max(wishes[leaf] // 3, 3)
        return solved

    def _solve(self, wishes: Assignment, pinned: Expr | None = None) -> Assignment | None:
        """Min-conflicts search: mend one broken constraint at a time, and weigh those that keep breaking."""
        values = wishes | self.fixed
        weights: Counter[Constraint] = Counter()
        for _ in range(_REPAIRS + 2 * len(self.free)):
            point = _Point(values)
            broken = [constraint for constraint in self.reads if not point.meets(constraint)]
            if not broken:
                return values
            weights.update(broken)
            target = self.random.choice(broken)
            movable = [leaf for leaf in self.reads[target] if leaf != pinned] or self.reads[target]
            moves = [(*self._best_move(leaf, values, wishes[leaf], weights), leaf) for leaf in movable]
            gain, value, leaf = max(moves, key=lambda move: (move[0], move[1] - values[move[2]]))
            if gain <= 0 and self.random.random() < 0.2:
                leaf, value = self.random.choice(movable), self.random.choice((1, 2, 4))
            values[leaf] = value
        return None

    def _best_move(self, leaf: Expr, values: Assignment, wish: int, weights: Counter[Constraint]) -> tuple[int, int]:
        """The weight of constraints that changing one unknown can gain, and the value that gains it."""
        touched = [constraint for constraint, read in self.reads.items() if leaf in read]
        now = values[leaf]
        near = _Point({**values, leaf: np.array([now, now + 5040])})
        roots = [now - slack[0] * 5040 / (slack[1] - slack[0]) for slack in (near(c.slack) for c in touched)]
        guesses = [round(root) + step for root in roots if 0 < root < 2**31 for step in (-1, 0, 1)]
        least = self.least_extent if isinstance(leaf, Extent) else 0
        candidates = np.array([now, *range(least, 130), *(guess for guess in guesses if guess >= least)])
        point = _Point({**values, leaf: candidates})
        scores = np.sum([(1 + weights[constraint]) * point.meets(constraint) for constraint in touched], axis=0)
        best = np.lexsort((np.abs(candidates - wish), -scores))[0]
        return int(scores[best] - scores[0]), int(candidates[best])


def _unknowns_of(argument: Value) -> list[Expr]:
    if argument.type == INDEX:
        return [Term(argument)]
    return [Extent(argument, dim) for dim, size in enumerate(argument.type.shape) if size is None]


def _fixed_sizes(arguments: Sequence[Value], given: GivenSizes) -> Assignment:
    fixed: Assignment = {}
    fix = "give them by the argument's position, as in sizes={0: (12, 7), 2: 5}"
    require_type(given, Mapping, "a mapping of sizes", fix)
    for position, size in given.items():
        numbers = np.ravel(size).tolist()
        for number in (position, *numbers):
            require_type(number, int, "an integer", fix)
        if not 0 <= position < len(arguments):
            cause = f"a size is given for argument {position}, but there are {len(arguments)}"
            raise BadInput(cause, fix="arguments count from 0")
        argument = arguments[position]
        if argument.type == INDEX and len(numbers) == 1:
            fixed[Term(argument)] = numbers[0]
            continue
        shape = argument.type.shape
        if len(numbers) != len(shape) or any(n < 0 or static not in (None, n) for static, n in zip(shape, numbers)):
            cause = f"{'x'.join(map(str, numbers))} is not a shape of argument {position}, a {argument.type}"
            raise BadInput(cause, fix="give the whole shape of a tensor, or the value of an index")
        fixed |= {Extent(argument, dim): numbers[dim] for dim, static in enumerate(shape) if static is None}
    return fixed


def _tile_sizes(function: Func) -> Iterator[int]:
    """The numbers that the function's behaviour may repeat with."""
    for op in function.walk():
        if isinstance(op, For | Forall):
            yield from (constant_int(step) or 1 for _, _, step in op.ranges)
        if isinstance(op, Forall):
            yield from (constant_int(upper) or 1 for upper in op.uppers)
        elif isinstance(op, Pack):
            yield from (constant_int(tile) or 1 for tile in op.tiles)
        elif isinstance(op, Affine):
            yield from (abs(number) for result in op.map.results for number in _numbers(result))
        elif op.results and isinstance(op.results[0].type, VectorType):
            yield from op.results[0].type.static_shape


def _numbers(expr: Expr) -> list[int]:
    if isinstance(expr, Binary):
        return _numbers(expr.left) + _numbers(expr.right)
    return [expr.value] if isinstance(expr, Const) else []
