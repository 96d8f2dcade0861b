"""Which outputs of two functions stand for each other, when bufferization may have changed the signature."""

from __future__ import annotations

from transform_dsl.dialects.func import Func
from transform_dsl.dialects.interfaces import Alias, carry_of
from transform_dsl.execute.convention import Convention, Output, own_convention, variables_of
from transform_dsl.ir import Block, Dictionary, MemRefType, TensorType, Type, Value


def paired(before: Func, after: Func) -> tuple[Convention, Convention] | None:
    """Conventions with the same inputs and outputs, or None if the signatures cannot stand for each other."""
    old, new = before.signature, after.signature
    given = len(old.inputs)
    if len(new.inputs) < given or not all(map(_stands_for, new.inputs, old.inputs)):
        return None
    results = [Output("result", position, type) for position, type in enumerate(new.results)]
    parameters = [Output("argument", position, new.inputs[position]) for position in range(given, len(new.inputs))]
    dropped, twins = len(old.results) - len(results) - len(parameters), []
    for position, type in enumerate(old.results):
        if dropped > 0 and (argument := _returned_argument(before, position)) is not None:
            twin, dropped = Output("argument", argument, new.inputs[argument]), dropped - 1
        elif parameters and (isinstance(type, TensorType | MemRefType) or not results):
            twin = parameters.pop(0)
        elif results:
            twin = results.pop(0)
        else:
            return None
        is_given_back = twin.kind == "result" or isinstance(twin.type, MemRefType)
        if not (is_given_back and _stands_for(twin.type, type, may_refine=True)):
            return None
        twins.append(twin)
    if results or parameters:
        return None
    own = own_convention(before).outputs
    kept = [Output("argument", at, type) for at, type in enumerate(old.inputs) if _is_read_only(before, at)]
    shared = [Output("global", *each) for each in _variables(before) if each in _variables(after)]
    state = (*own[len(twins) :], *kept, *shared)
    return Convention((*own[: len(twins)], *state), given), Convention((*twins, *state), given)


def _stands_for(new: Type, old: Type, may_refine: bool = False) -> bool:
    if not (isinstance(new, MemRefType) or isinstance(old, MemRefType)):
        return new == old
    lanes = [each.lanes if isinstance(each, MemRefType) else None for each in (new, old)]
    return (
        all(isinstance(each, TensorType | MemRefType) for each in (new, old))
        and (new.element, new.rank, lanes[0]) == (old.element, old.rank, lanes[1])
        and all(a == b or (may_refine and None in (a, b)) for a, b in zip(new.shape, old.shape))
    )


def _returned_argument(function: Func, position: int) -> int | None:
    """The argument in whose memory a result may be, so that a caller has no need of the result."""
    value: Value | None = function.body.yielded[position] if function.body else None
    while value is not None and isinstance(value.type, TensorType | MemRefType):
        if carry := carry_of(value):
            value = carry.init
        elif isinstance(maker := value.owner, Block):
            return value.index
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
