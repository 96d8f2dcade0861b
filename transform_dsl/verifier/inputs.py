"""Seeded input values, in the arguments' own types."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from transform_dsl.analysis.symbolic import Term
from transform_dsl.execute import dtype_of
from transform_dsl.execute.domains.arithmetic import DIGITS, largest_float
from transform_dsl.execute.dtypes import bits_of, from_bits, wrapped
from transform_dsl.ir import I1, INDEX, Scalar, ScalarType, Value
from transform_dsl.verifier.sizes import Assignment, shape_of

Array: TypeAlias = NDArray[Any]
Generator: TypeAlias = np.random.Generator

_POOL = 4096  # values that are drawn for an argument; its elements are picked from those
_MIXED_SETS = 40
_MOST_UNIFORM_SETS = 12
_MOST_SPIKE_CONSTANTS = 4
_MOST_MASKED_ARGUMENTS = 6


class Draw:
    """The ways to draw values for an argument of one element type. `constants` are those of the programs."""

    def __init__(self, rng: Generator, element: ScalarType, constants: Sequence[Scalar], position: int = 0) -> None:
        self.rng, self.element, self.constants, self.position = rng, element, constants, position

    def cast(self, numbers: Any) -> Array:
        if self.element.is_float:
            return np.asarray(numbers, np.float64).astype(dtype_of(self.element))
        whole = [int(number) % 2**64 for number in np.asarray(numbers, object).ravel() if math.isfinite(number)]
        return np.asarray(wrapped(np.array(whole or [0], np.uint64), self.element))

    def _either(self, floats: Array, low: int, high: int) -> Array:
        if self.element.is_float:
            return self.cast(floats)
        return np.asarray(
            wrapped(self.rng.integers(*((0, 2) if self.element == I1 else (low, high)), _POOL), self.element)
        )

    def _normal(self) -> Array:
        return self.rng.standard_normal(_POOL)

    def ordinary(self) -> Array:
        return self._either(self._normal(), -70, 71)

    def positive(self) -> Array:
        return self._either(abs(self._normal()) / 4 + 2**-6, 1, 8)

    def negative(self) -> Array:
        return self._either(-abs(self._normal()) - 2**-4, -70, 0)

    def small(self) -> Array:
        return self._either(self._normal() / 64, 0, 4)

    def large(self) -> Array:
        return self._either(self._normal() * 2.0 ** self.rng.integers(3, 12), -5000, 5000)

    def ties(self) -> Array:
        return self._either(self.rng.integers(-2, 3, _POOL) / 2, -1, 3)

    def zeros(self) -> Array:
        return self.cast([0])

    def ones(self) -> Array:
        return self.cast([1])

    def far_from_zero(self) -> Array:
        """So far that their squares cancel to nothing."""
        centre = 1.25 * 2 ** (DIGITS.get(self.element.name, 0) // 2 + 1)
        return self._either(centre + self._normal(), 1700, 2300)

    def any_bits(self) -> Array:
        """Floats of every magnitude, and integers over their whole range."""
        values = np.asarray(from_bits(self.rng.integers(0, 2**64, _POOL, np.uint64), self.element))
        return np.asarray(values[np.isfinite(values)])

    def one_magnitude(self) -> Array:
        """All near one power of two, anywhere in the type's range."""
        if self.element.is_float:
            reach = math.log2(largest_float(self.element))
            return self.cast(self.rng.uniform(-1, 1, _POOL) * 2 ** self.rng.uniform(-reach, reach - 1e-9))
        return np.asarray(self.any_bits() >> self.rng.integers(0, self.element.width)).astype(dtype_of(self.element))

    def extremes(self) -> Array:
        if not self.element.is_float:
            half = 1 << self.element.width - 1
            return self.cast([-half, half - 1, -1, 0, 1, 1 - half, half // 2])
        largest, subnormal = largest_float(self.element), float(from_bits(np.asarray(1), self.element))
        return self.cast([sign * x for x in (math.inf, largest, 0.0, subnormal, 1) for sign in (-1, 1)] + [math.nan])

    def program_constants(self) -> Array:
        """They and their neighbours."""
        numbers = [each.value for each in self.constants if each.type != I1] or [0]
        exact = self.cast([number * factor for number in numbers for factor in (1, 1, -1, 2, 0.5)])
        neighbours = (from_bits(bits_of(exact).astype(np.int64) + step, self.element) for step in (-1, 1))
        values = np.concatenate([exact, *neighbours])
        return np.asarray(values[~np.isnan(values)] if (~np.isnan(values)).any() else values)

    def spikes(self, constants: Sequence[Scalar]) -> Array:
        """Numbers that stand out in any sum, extreme or search among ordinary values."""
        own = [each.value for each in constants if each.type == self.element and each.value not in (0, 1)]
        striking = [1000, -1000, math.nan, math.inf, -math.inf, 0] if self.element.is_float else self.extremes()[:5]
        return within_reach(self.cast([*striking, *own[:_MOST_SPIKE_CONSTANTS]]), self.element)

    def indices(self) -> Array:
        """From 0, or from as far below, to one of the program's constants or sizes."""
        ends = [int(each.value) for each in self.constants if not each.type.is_float and 1 < each.value < 2**40]
        end = int(self.rng.choice(ends or [2]))
        return self._either(self._normal(), -end * int(self.rng.random() < 0.25), end)


Source: TypeAlias = Callable[[Draw], Array]
Layout: TypeAlias = Callable[[Draw, Array, tuple[int, ...]], Array]


def scattered(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(
        pool[draw.rng.integers(0, len(pool), shape, np.int32)] if len(pool) > 1 else np.full(shape, pool[0])
    )


def by_row(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
    return np.array(np.broadcast_to(scattered(draw, pool, shape[:-1] + (1,) * bool(shape)), shape))


def uniform(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
    return np.full(shape, draw.rng.choice(pool), pool.dtype)


def rising(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
    """Sorted, so that each row and each column has its greatest value last."""
    places = np.linspace(0, len(pool) - 1, math.prod(shape)).astype(np.int32)
    return np.asarray(np.sort(pool)[places]).reshape(shape)


def falling(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
    return np.array(np.flip(rising(draw, pool, shape)))


def _at_the_end(count: int) -> Layout:
    def layout(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
        """Zeros, but for one value that fills the last elements of each row, where a ragged tile lies."""
        values = np.zeros(shape or (1,), pool.dtype)
        values[..., -count:] = draw.rng.choice(pool)
        return values.reshape(shape)

    return layout


def _among(background: Source) -> Layout:
    def layout(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
        """So few that most rows meet at most one."""
        values = scattered(draw, background(draw), shape)
        count = values.size and max(1, values.size // max(2 * (shape or (1,))[-1], 8), min(values.size // 8, 4))
        values.flat[draw.rng.integers(0, values.size or 1, count)] = scattered(draw, pool, (count,))
        return values

    return layout


class Values(NamedTuple):
    source: Source
    layout: Layout = scattered


class InputSet(NamedTuple):
    """`values` chooses for each argument."""

    name: str
    values: Callable[[Draw], Values]


def _always(name: str, source: Source, layout: Layout = scattered) -> InputSet:
    return InputSet(name, lambda _: Values(source, layout))


def _special(draw: Draw) -> Array:
    return draw.cast([math.nan, math.inf, -math.inf, 0.0]) if draw.element.is_float else draw.ordinary()


ORDINARY_SETS = (
    _always("mixed signs", Draw.ordinary),
    _always("positive", Draw.positive),
    _always("negative", Draw.negative),
    _always("small", Draw.small),
)
FIRST_SETS = (*ORDINARY_SETS, _always("ties", Draw.ties), _always("zeros", Draw.zeros), _always("ones", Draw.ones))
LARGE_SETS = (
    _always("large", Draw.large),
    _always("rising", Draw.large, rising),
    _always("falling", Draw.large, falling),
)
_EDGE_SETS = (
    _always("a few NaNs and infinities", _special, _among(Draw.ordinary)),
    LARGE_SETS[0],
    _always("far from zero", Draw.far_from_zero),
    _always("mostly zeros", Draw.ordinary, _among(Draw.zeros)),
    *LARGE_SETS[1:],
    _always("a peak at the end", Draw.positive, _at_the_end(1)),
    _always("a tie at the end", Draw.positive, _at_the_end(2)),
    _always("a trough at the end", Draw.negative, _at_the_end(2)),
    _always("the programs' constants", Draw.program_constants),
    _always("every magnitude", Draw.any_bits),
    _always("extremes", Draw.extremes),
    _always("rows of extremes", Draw.extremes, by_row),
)
_SOURCES = (
    Draw.ordinary, Draw.positive, Draw.large, Draw.ties, Draw.indices, Draw.indices, Draw.any_bits, Draw.extremes,
    Draw.one_magnitude, Draw.one_magnitude, Draw.program_constants, Draw.program_constants,
)  # fmt: skip
_LAYOUTS = (scattered, scattered, scattered, by_row, uniform, _among(Draw.ordinary), _among(Draw.zeros))


def _mixed(draw: Draw) -> Values:
    return Values(*(choices[draw.rng.integers(len(choices))] for choices in (_SOURCES, _LAYOUTS)))  # type: ignore[arg-type]


MIXTURES = tuple(InputSet(f"mixture {number + 1}", _mixed) for number in range(_MIXED_SETS))


def _filled(number: Scalar) -> InputSet:
    def values(draw: Draw) -> Values:
        fits = draw.element.is_float == number.type.is_float and draw.element != I1
        return Values(lambda draw: draw.cast([number.value])) if fits else Values(Draw.ordinary)

    return InputSet(f"all {number.value:.9g}", values)


def _extremes(first: int, second: int) -> InputSet:
    """The arguments in turn are filled with two of `Draw.extremes`."""

    def source(draw: Draw) -> Array:
        return draw.extremes()[[(first, second)[draw.position % 2]]]

    return _always(f"filled with extremes ({first}, {second})", source)


def edge_sets(constants: Sequence[Scalar]) -> Iterator[InputSet]:
    """The same for programs of any size. `constants` come in the order of their interest."""
    yield from _EDGE_SETS
    yield from (_extremes(*pair) for pair in ((0, 0), (1, 1), (0, 1), (1, 0), (2, 2), (3, 3), (4, 4)))
    yield from map(
        _filled, [each for each in constants if each.type != I1 and each.value not in (0, 1)][:_MOST_UNIFORM_SETS]
    )


def _masked(position: int, number: float) -> InputSet:
    def layout(draw: Draw, pool: Array, shape: tuple[int, ...]) -> Array:
        """The first row keeps only its last element, and each other row is masked for a random length."""
        ends = draw.rng.integers(0, max(shape[-1], 1), (*shape[:-1], 1))
        ends.flat[:1] = shape[-1] - 1
        return np.where(np.arange(shape[-1]) < ends, draw.cast([number]), scattered(draw, pool, shape))

    def values(draw: Draw) -> Values:
        return Values(Draw.ordinary, layout if draw.position == position else scattered)

    return InputSet(f"the rows of argument {position} start with {number}", values)


def masked_sets(arguments: Sequence[Value]) -> Iterator[InputSet]:
    """Ordinary values, but the rows of one tensor start with what a mask may hold. Masks tend to come last."""
    for argument in [each for each in arguments if each.type.rank][-_MOST_MASKED_ARGUMENTS:]:
        numbers = [-math.inf] if argument.type.element.is_float else [0, 1]
        yield from (_masked(argument.index, number) for number in numbers)


def integer_fallbacks(constants: Sequence[Scalar]) -> Iterator[Source]:
    """Ranges for an original that rejects other integers, as indices, divisors or shifts. The widest come first."""
    ends = sorted({int(each.value) for each in constants if not each.type.is_float and 8 < each.value < 2**31})
    for end in reversed(ends[:: len(ends) // 8 + 1] + ends[-1:]):
        yield lambda draw, end=end: draw.cast(draw.rng.integers(0, end, 256))  # type: ignore[misc]
    yield from (Draw.positive, Draw.small, lambda draw: draw.cast([0, 1]), Draw.ones, Draw.zeros)


def make_inputs(
    arguments: Sequence[Value],
    sizes: Assignment,
    input_set: InputSet,
    seed: Sequence[int],
    constants: Sequence[Scalar] = (),
    integers: Source | None = None,
) -> list[Array]:
    """With `integers`, that source serves all integer arguments but flags."""
    inputs, flags = [], 0
    for argument in arguments:
        element = argument.type.element
        draw = Draw(np.random.default_rng([*seed, argument.index]), element, constants, argument.index)
        if Term(argument) in sizes:
            inputs.append(draw.cast([sizes[Term(argument)]]).reshape(()))
        elif argument.type == I1:  # counts through the branches
            inputs.append(np.array(seed[-1] >> flags % 6 & 1, np.bool_))
            flags += 1
        else:
            is_replaced = integers and not element.is_float and element != I1
            source, layout = Values(integers) if integers and is_replaced else input_set.values(draw)
            with np.errstate(all="ignore"):
                inputs.append(within_reach(layout(draw, source(draw), shape_of(argument, sizes)), element))
    return inputs


def within_reach(values: Array, element: ScalarType) -> Array:
    """MLIR's affine arithmetic takes an index never to overflow, so indices stay far from the ends of their range."""
    return np.asarray(np.fmod(values, 1 << 40)) if element == INDEX else values


def telling_numbers(element: ScalarType, constants: Sequence[Scalar], count: int, seed: int) -> Array:
    """A blend of the values on which two scalar expressions are likeliest to differ."""
    draw = Draw(np.random.default_rng(seed), element, constants)
    sources = (Draw.ordinary, Draw.any_bits, Draw.extremes, Draw.program_constants)
    return draw.rng.permutation(np.concatenate([scattered(draw, source(draw), (count // 4,)) for source in sources]))
