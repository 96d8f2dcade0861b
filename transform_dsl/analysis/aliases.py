"""Which memrefs of a function may view the same memory. Distinct arguments are taken not to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from transform_dsl.dialects import bufferization, memref, scf
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.interfaces import Alias, Carrying
from transform_dsl.ir import MemRefType, Op, Value

FREEING = (memref.Dealloc, memref.Realloc, bufferization.Dealloc)


@dataclass(eq=False)
class AliasSet:
    """Memrefs that may overlap each other, and no memref of another set."""

    members: list[Value]
    chosen: list[Value]  # the members whose memory is decided at run time, by a loop, a branch, a select or a call
    is_written: bool = False


def is_memref(value: Value) -> bool:
    return isinstance(value.type, MemRefType)


def alias_sets(function: Func) -> dict[Value, AliasSet]:
    """The set of each memref in the function."""
    sets: dict[Value, AliasSet] = {}
    globals_: dict[str, Value] = {}

    def join(value: Value, other: Value) -> None:
        small, large = sorted((sets[value], sets[other]), key=lambda each: len(each.members))
        if small is not large:
            large.members += small.members
            large.chosen += small.chosen
            sets.update(dict.fromkeys(small.members, large))

    ops = function.walk()
    for op in ops:
        for value in filter(is_memref, [*op.results, *(each for block in op.regions for each in block.arguments)]):
            sets[value] = AliasSet([value], [])
    for op in ops[1:] if sets else ():
        if isinstance(op, Alias):
            join(op.results[0], op.source)
        elif isinstance(op, memref.GetGlobal):
            join(op.result, globals_.setdefault(op.global_name, op.result))
        elif not op.effects.allocates:
            for value, candidates in _choices(op):
                sets[value].chosen.append(value)
                for candidate in filter(is_memref, candidates):
                    join(value, candidate)
    for op in ops if sets else ():
        for value in stored_to(op):
            sets[value].is_written = True
    return sets


def stored_to(op: Op) -> list[Value]:
    """The memrefs whose contents the op may change."""
    if isinstance(op, Call):
        return list(filter(is_memref, op.operands))
    return op.memrefs_written if op.has_effects and not isinstance(op, FREEING) else []


def _choices(op: Op) -> Iterator[tuple[Value, Sequence[Value]]]:
    """Each memref that the op defines, with the values that it may be."""
    arguments = [argument for block in op.regions for argument in block.arguments]
    for value in filter(is_memref, [*op.results, *arguments]):
        if isinstance(op, Carrying):
            carry = op.carry(value.index - (value.owner is not op) * (len(arguments) - len(op.results)))
            yield value, [carry.init, carry.argument, carry.yielded or carry.init]
        elif isinstance(op, scf.While) and value.owner is op.before:
            yield value, [op.inits[value.index], op.after.yielded[value.index]]
        elif isinstance(op, scf.While):
            yield value, [op.before.yielded[1 + value.index]]
        else:
            yield value, [*op.operands, *arguments, *(each for block in op.regions for each in block.yielded)]


def root_of(value: Value) -> Value:
    """The memref that a chain of views starts from."""
    while isinstance(value.owner, Alias):
        value = value.owner.source
    return value


def uses_memory(op: Op) -> bool:
    """Whether the op, or one in it, takes a memref or calls a function that may use a global. Then it cannot move."""
    ops, module = op.walk(), op.enclosing(Module)
    if any(is_memref(value) for inner in ops for value in inner.operands):
        return True
    return any(isinstance(inner, Call) for inner in ops) and any(
        isinstance(other, memref.Global) and not other.is_constant for other in (module.body if module else ())
    )
