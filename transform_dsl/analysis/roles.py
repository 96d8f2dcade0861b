"""The part that each loop plays in an op, read from its indexing maps: `m` of a contraction, `rows` of a convolution.

Each function gives every role of its kind, with its loops in order. A role that the op lacks has no loops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from transform_dsl.analysis import contraction
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Dim, Op

Roles = dict[str, tuple[int, ...]]

_SPATIAL = ("planes", "rows", "cols")
WINDOW_ROLES = ("batch", "groups", "filters", "channels", *_SPATIAL, *(f"window_{axis}" for axis in _SPATIAL))
ELEMENTWISE_ROLES = ("batch", "rows", "cols", "transposed")
REDUCTION_ROLES = ("kept", "reduced", "across")


class Slide(NamedTuple):
    """The image's dim `axis` is read at `loop * stride + window * dilation`, plus a constant."""

    axis: int
    loop: int
    window: int | None  # None where the op only takes strides
    stride: int
    dilation: int


def image_position(op: Structured) -> int:
    """Which input of a convolution or pooling the window slides over."""
    return next((i for i, m in enumerate(op.input_maps) if any(len(index.dims) > 1 for index in m.results)), 0)


def slides(op: Structured) -> list[Slide]:
    """The spatial dims of a convolution or pooling, in the order of the image's dims."""
    found, reduced = [], set(op.reduction_dims)
    for axis, index in enumerate(op.input_maps[image_position(op)].results):
        factors = {term.position: factor for term, factor in index.linear().terms.items() if isinstance(term, Dim)}
        loop, window = (max(loops, default=None) for loops in (factors.keys() - reduced, factors.keys() & reduced))
        if loop is not None and (window is not None or factors[loop] != 1):
            found.append(Slide(axis, loop, window, factors[loop], 1 if window is None else factors[window]))
    return found


def _sorted(roles: Iterable[str], *loops: Iterable[int]) -> Roles:
    return {role: tuple(sorted(own)) for role, own in zip(roles, loops, strict=True)}


def contraction_roles(op: Structured) -> Roles:
    return contraction.loop_roles(op)._asdict()


def window_roles(op: Structured) -> Roles:
    """The roles in a convolution or pooling. The last spatial dim is `cols`, and `planes` are those before `rows`.

    In a depthwise convolution and in a pooling, `channels` is parallel. With filters of its own, it is `groups`.
    """
    position, reduced = image_position(op), set(op.reduction_dims)
    indices, spatial = op.input_maps[position].results, slides(op)
    axes = {slide.axis for slide in spatial}
    spans = [indices[slide.axis].dims for slide in spatial]
    by_axis = [frozenset[int]().union(*part) for part in (spans[:-2], spans[-2:-1], spans[-1:])]
    plain = [loop for axis, index in enumerate(indices) if axis not in axes for loop in sorted(index.dims)]
    parallel = [loop for loop in plain if loop not in reduced]
    weighted = {loop for i, indexing in enumerate(op.input_maps) if i != position for loop in indexing.dims}
    batch, shared = set(parallel) - weighted, set(parallel) & weighted
    if contraction.is_pooling(op):  # no filter tells the batch from the channels, so it is the first of several
        batch = set(parallel[:-1][:1])
        shared = set(parallel) - batch
    channels = reduced.intersection(plain)
    filters = weighted - reduced - op.input_maps[position].dims
    windows = [loops & reduced for loops in by_axis]
    groups, channels = (shared, channels) if channels or filters else (set(), shared)
    return _sorted(WINDOW_ROLES, batch, groups, filters, channels, *(s - reduced for s in by_axis), *windows)


def is_depthwise(op: Op) -> bool:
    """A convolution that has one filter for each channel, and does not add channels up."""
    if not isinstance(op, Structured) or not contraction.is_convolution(op):
        return False
    return bool(set(window_roles(op)["channels"]).difference(op.reduction_dims))


def _reducing(op: Structured, reduced: set[int]) -> Roles:
    kept = set(range(op.loop_count)) - reduced
    widest = max(op.maps, key=lambda indexing: len(indexing.dims))
    last = next((index.dims for index in reversed(widest.results) if index.dims), frozenset())
    return _sorted(REDUCTION_ROLES, kept, reduced, last & kept)


def reduction_roles(op: Structured) -> Roles:
    """`across` is the loop along the last dim of the largest operand, if that loop is one of the `kept`."""
    return _reducing(op, set(op.reduction_dims))


def normalization_roles(op: Structured) -> Roles:
    """As for the reduction whose result the op spreads."""
    return _reducing(op, contraction.normalized_loops(op))


def elementwise_roles(op: Structured) -> Roles:
    """By the dims of the first result: `cols` is the last, `rows` the one before, and `batch` the others.

    `transposed` is the loop along the last dim of an input that has all the loops, where that is not `cols`.
    """
    loops = [loop for indexing in op.output_maps[:1] for index in indexing.results for loop in index.dims]
    whole = [indexing for indexing in op.input_maps if indexing.results and len(indexing.dims) == op.loop_count]
    transposed = [loop for indexing in whole for loop in indexing.results[-1].dims if loop not in loops[-1:]]
    return _sorted(ELEMENTWISE_ROLES, loops[:-2], loops[-2:-1], loops[-1:], transposed[:1])


class Family(NamedTuple):
    """A kind of structured op whose loops have roles."""

    includes: Callable[[Op], bool]
    names: tuple[str, ...]
    roles: Callable[[Structured], Roles]


FAMILIES = {
    "contraction": Family(contraction.is_any_contraction, contraction.Roles._fields, contraction_roles),
    "convolution": Family(contraction.is_convolution, WINDOW_ROLES, window_roles),
    "depthwise": Family(is_depthwise, WINDOW_ROLES, window_roles),
    "pooling": Family(contraction.is_pooling, WINDOW_ROLES, window_roles),
    "reduction": Family(contraction.is_reduction, REDUCTION_ROLES, reduction_roles),
    "normalization": Family(contraction.is_normalization, REDUCTION_ROLES, normalization_roles),
    "elementwise": Family(contraction.is_elementwise, ELEMENTWISE_ROLES, elementwise_roles),
}


def roles_of(op: Op, kinds: Iterable[str]) -> Roles:
    """The op's roles as the first of these kinds that it is."""
    family = next((FAMILIES[kind] for kind in kinds if kind in FAMILIES and FAMILIES[kind].includes(op)), None)
    return family.roles(op) if family and isinstance(op, Structured) else {}
