"""Which outputs of two functions stand for each other, when bufferization may have changed the signature."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations, islice

from transform_dsl.dialects import scf
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.interfaces import Alias, carry_of
from transform_dsl.execute.convention import Convention, Output, own_convention, variables_of
from transform_dsl.ir import Block, Dictionary, MemRefType, TensorType, Type, Value

_MOST_PAIRINGS = 64


def pairings(before: Func, after: Func) -> list[tuple[Convention, Convention]]:
    """Conventions with the same inputs and outputs. There are several if it is open which results are gone."""
    old, new = before.signature, after.signature
    gone = len(old.inputs) + len(old.results) - len(new.inputs) - len(new.results)
    if gone < 0 or len(new.inputs) < len(old.inputs) or not all(map(_takes, new.inputs, old.inputs)):
        return []
    homes = ((position, _returned_argument(before, position)) for position in range(len(old.results)) if gone)
    choices = combinations([(position, home) for position, home in homes if home is not None], gone)
    return list(filter(None, (_paired(before, after, dict(each)) for each in islice(choices, _MOST_PAIRINGS))))


def _paired(before: Func, after: Func, dropped: Mapping[int, int]) -> tuple[Convention, Convention] | None:
    """`dropped` has the argument that holds each result that is gone."""
    old, new = before.signature, after.signature
    given = len(old.inputs)
    results = [Output("result", position, type) for position, type in enumerate(new.results)]
    parameters = [Output("argument", position, new.inputs[position]) for position in range(given, len(new.inputs))]
    twins = []
    for position, type in enumerate(old.results):
        if position in dropped:
            twin = Output("argument", dropped[position], new.inputs[dropped[position]])
        elif parameters and (isinstance(type, TensorType | MemRefType) or not results):
            twin = parameters.pop(0)
        else:
            twin = results.pop(0)
        is_given_back = twin.kind == "result" or isinstance(twin.type, MemRefType)
        if not (is_given_back and _stands_for(twin.type, type, may_refine=True)):
            return None
        twins.append(twin)
    own = own_convention(before).outputs
    kept = [Output("argument", at, type) for at, type in enumerate(old.inputs) if _is_read_only(before, at)]
    shared = [Output("global", *each) for each in _variables(before) if each in _variables(after)]
    state = (*own[len(twins) :], *kept, *shared)
    return Convention((*own[: len(twins)], *state), given), Convention((*twins, *state), given)


def _takes(new: Type, old: Type) -> bool:
    """Whether an argument of the new type takes all that one of the old type does."""
    if not (isinstance(new, MemRefType) and isinstance(old, MemRefType) and new.strided and old.strided):
        return _stands_for(new, old)
    is_narrower = any(a is not None and b is None for a, b in _layout_entries(new, old))
    # The identity fixes even the strides that depend on dynamic sizes.
    return _stands_for(new, old) and not is_narrower and (new.layout is not None or old.is_contiguous)


def _stands_for(new: Type, old: Type, may_refine: bool = False) -> bool:
    if not (isinstance(new, MemRefType) or isinstance(old, MemRefType)):
        return new == old
    lanes = [each.lanes if isinstance(each, MemRefType) else None for each in (new, old)]
    return (
        all(isinstance(each, TensorType | MemRefType) for each in (new, old))
        and (new.element, new.rank, lanes[0]) == (old.element, old.rank, lanes[1])
        and all(a == b or (may_refine and None in (a, b)) for a, b in zip(new.shape, old.shape))
        and not (isinstance(new, MemRefType) and isinstance(old, MemRefType) and _layouts_conflict(new, old))
    )


def _layouts_conflict(first: MemRefType, second: MemRefType) -> bool:
    """Whether the same indices are at another place in memory, so that a caller of one could not call the other."""
    if first.strided is None or second.strided is None:
        return first.layout != second.layout
    return any(None not in (a, b) and a != b for a, b in _layout_entries(first, second))


def _layout_entries(first: MemRefType, second: MemRefType) -> list[tuple[int | None, int | None]]:
    """Their offsets, and their strides in each dim where it matters."""
    assert first.strided and second.strided
    strides = zip(first.shape, first.strided.strides, second.strided.strides)
    return [(first.strided.offset, second.strided.offset), *((a, b) for size, a, b in strides if size != 1)]


def _returned_argument(function: Func, position: int) -> int | None:
    """The argument in whose memory a result may be, so that a caller has no need of the result."""
    value: Value | None = function.body.yielded[position] if function.body else None
    while value is not None and isinstance(value.type, TensorType | MemRefType):
        if carry := carry_of(value):
            value = carry.init
        elif isinstance(maker := value.owner, Block):
            return value.index if maker is function.body else None
        elif isinstance(maker, scf.If):
            value = maker.then.yielded[value.index]
        else:
            value = maker.source if isinstance(maker, Alias) else maker.same_shape_as(value)
    return None


def _is_read_only(function: Func, position: int) -> bool:
    """Whether it is a tensor argument that bufferization must leave as it is."""
    attributes = function.argument_attrs[position] if isinstance(function.argument_attrs, tuple | list) else None
    is_marked = isinstance(attributes, Dictionary) and ("bufferization.writable", False) in attributes.entries
    return is_marked and isinstance(function.signature.inputs[position], TensorType)


def _variables(function: Func) -> list[tuple[str, Type]]:
    return [(each.symbol, each.type) for each in variables_of(function)]
