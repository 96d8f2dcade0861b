"""Whether `value - maximum` is exactly 0 at the element that gave the maximum.

Only then is a running maximum a safe stand-in. Nearly 0 is not enough: where scores are masked with -1e9, one
rounding overflows the exponential. So both sides must scale the same element in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple, TypeAlias

from transform_dsl.analysis.symbolic import extents, loop_extents
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.dialects.tensor import Cast, CollapseShape, ExpandShape, Extract
from transform_dsl.ir import ONE, ZERO, AffineMap, Dim, Expr, Scalar, Value
from transform_dsl.transforms.algebra.floats import uniform_number
from transform_dsl.transforms.algebra.streams import Along, Chain

_MOST_OPS = 64  # of a chain are read, from its end, which bounds the recursion

Point: TypeAlias = tuple[Hashable, ...]  # equal entries are equal indices


class _Term(NamedTuple):
    """A number at one point. Equal terms have equal values."""

    key: int
    sign: int = 1
    is_extreme: bool = False  # it comes from the maximum, read as the element that gave it


class _Merged(NamedTuple):
    indices: Point
    sizes: tuple[Expr, ...]


class _Split(NamedTuple):
    whole: Hashable
    sizes: tuple[Expr, ...]
    position: int


def cancels(chain: Chain, member: Along, op: Arith, position: int, extreme: Value, compared: Value) -> bool:
    """`op` adds or subtracts in the member's body. Its operand at `position` comes from `extreme`.

    That is the result of one of the chain's reductions: the maximum or the minimum of `compared` in its body.
    """
    reduction = next(each for each in chain.reductions if each.op is extreme.producer)
    assert isinstance(member.op, Structured) and isinstance(reduction.op, Structured)
    sizes, own_sizes = loop_extents(member.op), loop_extents(reduction.op)
    point = _within(list(map(Dim, range(len(sizes)))), sizes)
    # A maximum over more dims than the chain's covers each loop that is as long.
    choices = {
        dim: [ZERO, *(index for index, size in zip(point, sizes) if size == own_sizes[dim])]
        for dim in reduction.op.reduction_dims
    } | {reduction.dim: [point[member.dim]]}
    for indices in product(*choices.values()):
        terms = _Terms(chain, extreme, compared, dict(zip(choices, indices)))
        row, value = (terms.in_body(member.op, point, op.inputs[each]) for each in (position, 1 - position))
        if (row.key, row.sign * (1 if op.scalar.word == "subf" else -1)) == (value.key, value.sign):
            return True
    return False


class _Terms:
    """Numbers the elements of the chain's tensors. The extreme is read as `compared` at the `reduced` indices."""

    def __init__(self, chain: Chain, extreme: Value, compared: Value, reduced: Mapping[int, Hashable]) -> None:
        self._extreme, self._compared, self._reduced = extreme, compared, reduced
        ops = {*chain.dependents, *(each.op for each in chain.members)}
        self._read_ops = set(sorted(ops, key=lambda op: op.order)[-_MOST_OPS:])
        self._keys: dict[tuple[Hashable, ...], int] = {}
        self._definitions: dict[int, tuple[Hashable, ...]] = {}
        self._element, self._body = cache(self._read_element), cache(self._read_body)

    def in_body(self, op: Structured, point: Point, value: Value) -> _Term:
        return self._body(op, _within(point, loop_extents(op))).get(value) or self._element(value, ())

    def _term(self, *definition: Hashable) -> _Term:
        key = self._keys.setdefault(definition, len(self._keys))
        self._definitions[key] = definition
        return _Term(key)

    def _number(self, number: float) -> _Term:
        return self._term("number", abs(number))._replace(sign=int(math.copysign(1, number)))

    def _read_element(self, value: Value, point: Point) -> _Term:
        op, point = value.producer, _within(point, extents(value))
        if isinstance(number := uniform_number(value), Scalar) and value.type.element.is_float:
            return self._number(number.value)
        if isinstance(op, Structured) and (value is self._extreme or (op in self._read_ops and not op.reduction_dims)):
            indices = dict(zip(op.output_maps[value.index].positions, point))
            if value is self._extreme:
                indices.update(self._reduced.items())
            if all(dim in indices for dim in range(op.loop_count)):
                loops = tuple(indices[dim] for dim in range(op.loop_count))
                if value is self._extreme:
                    return self.in_body(op, loops, self._compared)._replace(is_extreme=True)
                return self.in_body(op, loops, op.body.yielded[value.index])
        elif isinstance(op, Arith) and op in self._read_ops:
            return self._computed(op, [self._element(each, point[: each.type.rank]) for each in op.inputs])
        elif isinstance(op, Extract) and all(size == 1 for size in op.source.type.shape):
            return self._element(op.source, (ZERO,) * op.source.type.rank)
        elif isinstance(op, Cast | CollapseShape | ExpandShape):
            return self._element(op.source, point if isinstance(op, Cast) else _before_reshape(op, point))
        return self._term(value, point)

    def _read_body(self, op: Structured, point: Point) -> dict[Value, _Term]:
        terms = {
            argument: self._element(value, _indexed(indexing, point))
            for argument, value, indexing in zip(op.body.arguments, op.operands, op.maps)
            if argument.uses
        }
        for inner in op.body.inner_ops:
            operands = [terms.get(value) or self._element(value, ()) for value in inner.operands]
            if isinstance(inner, Arith):
                terms[inner.result] = self._computed(inner, operands)
            elif isinstance(inner, Index):
                terms[inner.result] = self._term("index", point[inner.dim])
            elif inner.regions or not inner.is_pure:
                terms |= {result: self._term(result, point) for result in inner.results}
            elif inner.operands:
                definition = inner.name, *inner.props.values(), *operands
                terms |= {result: self._term(*definition, result.index) for result in inner.results}
        return terms

    def _computed(self, op: Arith, operands: Sequence[_Term]) -> _Term:
        word, first, extremes = op.scalar.word, operands[0], [each for each in operands if each.is_extreme]
        if word == "select" and self._is_test_for_infinity(first, operands[2]):
            return operands[2]
        if word in ("extf", "negf"):
            return first._replace(sign=-first.sign) if word == "negf" else first
        divides_by_extreme = word == "divf" and operands[1].is_extreme
        if word in ("truncf", "mulf", "divf") and len(extremes) < 2 and not (divides_by_extreme or op.rounding):
            keys, one = [each.key for each in operands], self._number(1).key
            keys = sorted(keys, key=lambda key: (key == one, key)) if word == "mulf" else keys
            key = keys[0] if keys[1:] == [one] else self._term(word, op.type.element, *keys).key
            return _Term(key, math.prod(each.sign for each in operands), bool(extremes))
        ordered = sorted(operands) if op.scalar.kind else operands  # these commute
        term = self._term(op.name, op.predicate, op.rounding, op.type.element, *ordered)
        return term._replace(is_extreme=bool(extremes))

    def _is_test_for_infinity(self, condition: _Term, value: _Term) -> bool:
        """Programs guard a maximum against infinities. Where it is finite, the guard leaves it as it is."""
        match self._definitions[condition.key]:
            case ("arith.cmpf", "oeq", _, _, _Term() as tested, _Term() as bound) if value.is_extreme:
                is_size = self._definitions[tested.key][0] == "math.absf" and self._definitions[tested.key][-1] == value
                return bound.key == self._number(math.inf).key and (is_size or tested == value)
        return False


def _within(point: Sequence[Hashable], sizes: Sequence[Expr]) -> Point:
    return tuple(ZERO if size == ONE else index for index, size in zip(point, sizes))


def _indexed(indexing: AffineMap, point: Point) -> Point:
    return tuple(
        point[loop] if loop is not None else (index, point) if index.dims else index
        for index, loop in zip(indexing.results, indexing.positions)
    )


def _before_reshape(view: CollapseShape | ExpandShape, point: Point) -> Point:
    """The point of the source. A split and a merge of the same sizes undo each other."""
    sizes = extents(view.result if isinstance(view, ExpandShape) else view.source)
    indices: dict[int, Hashable] = {}
    for outer, group in enumerate(view.groups):
        long = [dim for dim in group if sizes[dim] != ONE]
        lengths = tuple(sizes[dim] for dim in long)
        if isinstance(view, ExpandShape):
            indices[outer] = _merged(tuple(point[dim] for dim in long), lengths)
        else:
            indices |= zip(long, _split(point[outer], lengths))
    return tuple(indices.get(dim, ZERO) for dim in range(view.source.type.rank))


def _split(index: Hashable, sizes: tuple[Expr, ...]) -> Point:
    if isinstance(index, _Merged) and index.sizes == sizes:
        return index.indices
    return (index,) if len(sizes) == 1 else tuple(_Split(index, sizes, position) for position in range(len(sizes)))


def _merged(indices: Point, sizes: tuple[Expr, ...]) -> Hashable:
    if len(indices) < 2:
        return indices[0] if indices else ZERO
    first = indices[0]
    return (
        first.whole if isinstance(first, _Split) and indices == _split(first.whole, sizes) else _Merged(indices, sizes)
    )
