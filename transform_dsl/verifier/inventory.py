"""The arithmetic that a function uses, which decides what a proof may assume about it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import permutations

from transform_dsl.analysis.aliases import alias_sets
from transform_dsl.analysis.work import trip_counts
from transform_dsl.dialects import affine, memref, scf, shapes, tensor, vector
from transform_dsl.dialects.arith import Arith, Constant
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.interfaces import Access, Counted, carry_fed_by
from transform_dsl.dialects.linalg import Softmax, Structured
from transform_dsl.execute import Program, plan, stores
from transform_dsl.execute.batching.carrying import Carry
from transform_dsl.execute.convention import Convention, given_types, own_convention, variables_of
from transform_dsl.execute.domains.arithmetic import INEXACT
from transform_dsl.execute.domains.fingerprints import Laws
from transform_dsl.execute.domains.operations import (
    COMBINERS,
    DIFFERENCES,
    IDEMPOTENT,
    POISONING,
    Operation,
    atomic_operation,
    combiner_of,
)
from transform_dsl.execute.domains.reordering import Freedom
from transform_dsl.execute.recurrences import recurrence_of
from transform_dsl.ir import Block, Dense, MemRefType, Op, Role, Scalar, ScalarType, Type, Value
from transform_dsl.verifier.additions import nested_additions, plain_additions

_ROUNDED_COMBINERS = ("addf", "mulf")
_MERGING = ("rem", "div", "floordiv", "and", "shr", "min", "max")
_FEW_ELEMENTS = 16
_MANY_STEPS = 64


class Inventory:
    """Of a function and all that it calls."""

    def __init__(self, function: Func, convention: Convention | None = None, original: Inventory | None = None) -> None:
        assert function.body is not None
        self.convention, self._original = convention or own_convention(function), original
        self.outputs = self.convention.outputs
        self.function, self.arguments = function, function.body.arguments
        self.ops: list[Op] = []
        functions = [function]
        for each in functions:
            self.ops += (found := each.walk())
            callees = (op.resolve() for op in found if isinstance(op, Call))
            functions += [callee for callee in dict.fromkeys(callees) if callee and callee not in functions]

    def program(self) -> Program:
        return Program(self.function, self.convention, self._original.program() if self._original else None)

    def of_version(self, function: Func) -> Inventory:
        """That of another version of the function, with the same signature."""
        return Inventory(function, self.convention, self._original)

    @cached_property
    def has_memory(self) -> bool:
        return any(isinstance(value.type, MemRefType) for op in self.ops for value in op.operands)

    @cached_property
    def variables(self) -> list[memref.Global]:
        """The globals that it uses and that are not constant."""
        used = {op.global_name for op in self.ops if isinstance(op, memref.GetGlobal)}
        return [each for each in variables_of(self.function) if each.symbol in used] if used else []

    @cached_property
    def changeable_globals(self) -> list[str]:
        """Those of its variables that may have been written before it is called."""
        beside = (op for op in self.function.parent or () if isinstance(op, Func) and self.variables)
        written = {
            value.owner.global_name
            for function in beside
            for value, aliases in alias_sets(function).items()
            if aliases.is_written and isinstance(value.owner, memref.GetGlobal)
        }
        return [each.symbol for each in self.variables if each.visibility != "private" or each.symbol in written]

    @cached_property
    def may_see_layout(self) -> bool:
        """Whether it may matter where the elements of an argument with dynamic strides are."""
        is_open = any(map(_has_open_layout, given_types(self.function, (self._original or self).function)))
        return is_open and any(_sees_layout(op) and _has_open_layout(op.operands[0].type) for op in self.ops)

    @cached_property
    def may_see_order(self) -> bool:
        """Whether the order of a parallel loop's iterations may matter though they do not race."""
        inside = [inner for op in self.ops if isinstance(op, Counted) and op.is_parallel for inner in op.walk()]
        ops = self.ops if any(isinstance(op, Call) for op in inside) else inside
        return len({op.kind for op in ops if isinstance(op, memref.AtomicRMW)}) > 1 or any(map(_sees_order, ops))

    @cached_property
    def operations(self) -> set[Operation]:
        return {operation.unplaced for op in self.ops for operation in _operations(op)}

    @cached_property
    def reductions(self) -> dict[Op, Operation]:
        """The ops that combine an accumulator with a term, each with its combiner."""
        found: dict[Op, Operation] = {op: _operations(op)[0] for op in self.ops if isinstance(op, _VECTOR_REDUCTIONS)}
        found |= {op: Operation.on("addf", op.source.type.element) for op in self.ops if isinstance(op, Softmax)}
        for op in self.ops:
            for accumulator in _accumulators(op):
                found |= _updates(accumulator, op)
            if self.has_memory and isinstance(op, Counted):
                found |= _updates_in_memory(op)
        return found

    @cached_property
    def combiners(self) -> set[Operation]:
        maxima = (Operation.on("maxnumf", op.source.type.element) for op in self.ops if isinstance(op, Softmax))
        parallel = (each for op in self.ops if isinstance(op, affine.Parallel) for each in _operations(op))
        return {*self.reductions.values(), *maxima, *parallel}

    @cached_property
    def grouped_additions(self) -> frozenset[Op]:
        """Those whose grouping should stay. A later stage has none, since it may have unrolled a reduction."""
        sums = {op for op, each in self.reductions.items() if each.word == "addf"}
        return frozenset(nested_additions(self.ops, sums) if sums and not self._original else ())

    @cached_property
    def _constant_ops(self) -> list[Op]:
        """Those that depend on no argument."""
        varying, found = set(self.arguments), []
        for op in self.function.regions[0]:
            if op.is_pure and varying.isdisjoint(op.needs()):
                found += op.walk()
            else:
                varying.update(op.results)
        return found

    @cached_property
    def constant_sums(self) -> int:
        """How many of its float sums and products depend on no argument."""
        return sum(op in self.reductions and self.reductions[op].source.is_float for op in self._constant_ops)

    @cached_property
    def constant_roundings(self) -> int:
        """How many of its float additions and multiplications do, in a reduction or not."""
        return sum(each.word in _ROUNDED_COMBINERS for op in self._constant_ops for each in _operations(op))

    @cached_property
    def long_recurrences(self) -> frozenset[object]:
        """The keys of those that would be slow to prove one step at a time."""
        return self.recurrences(_MANY_STEPS)

    def recurrences(self, least_steps: int = 0) -> frozenset[object]:
        found = (recurrence_of(op) for op in self.ops if isinstance(op, Structured) and _steps(op) >= least_steps)
        return frozenset(each.key for each in found if each and not each.is_plain)

    @cached_property
    def constants(self) -> list[Scalar]:
        found: list[Scalar] = []
        for held in (op.value for op in self.ops if isinstance(op, Constant)):
            if not isinstance(held, Dense):
                found.append(held)
            elif len(held.data) <= _FEW_ELEMENTS * (size := held.type.element.byte_size):
                chunks = (held.data[start : start + size] for start in range(0, len(held.data), size))
                found += [Scalar(held.type.element, int.from_bytes(chunk, "little")) for chunk in chunks]
        return list(dict.fromkeys(found))

    @property
    def may_contract(self) -> bool:
        """Whether a sum in it may have far more terms than its operands have elements, as a matmul's does."""
        structured = (op for op in self.ops if isinstance(op, Structured))
        return any(isinstance(op, (Counted, *_VECTOR_REDUCTIONS)) for op in self.ops) or not all(
            any(len({*map.positions} - {None}) == op.loop_count for map in op.maps) for op in structured
        )

    @cached_property
    def tables(self) -> list[Dense]:
        return [op.value for op in self.ops if isinstance(op, Constant) and isinstance(op.value, Dense)]

    @property
    def may_change_zeros(self) -> bool:
        """Whether it has an op that leaves the sign of a zero open: a float addition, a flag, maxnumf or minnumf."""
        flags = (op.fastmath or "" for op in self.ops if isinstance(op, Arith))
        has_flag = any("nsz" in each or "fast" in each for each in flags)
        return has_flag or any(each.word in ("addf", "maxnumf", "minnumf") for each in self.operations)

    def uses(self, *words: str) -> set[ScalarType]:
        """The types on which it has any of these ops."""
        return {op.inputs[0].type.element for op in self.ops if isinstance(op, Arith) and op.scalar.word in words}


def _is_approximate(op: Arith) -> bool:
    """Whether its flags allow another rounding, or a compiler may fold it with a math library of its own."""
    flags = ("fast", "reassoc", "arcp", "afn", *["contract"] * (op.scalar.word == "truncf"))
    has_flag = any(flag in (op.fastmath or "") for flag in flags)
    return (has_flag and op.scalar.word not in IDEMPOTENT) or (op.scalar.word in INEXACT and _is_constant(op))


def _is_constant(op: Op | Block) -> bool:
    return isinstance(op, Constant) or (isinstance(op, Arith) and all(_is_constant(each.owner) for each in op.inputs))


_VECTOR_REDUCTIONS = (vector.Contract, vector.OuterProduct, vector.Reduction, vector.MultiReduction)


def _operations(op: Op) -> list[Operation]:
    """What the op computes, with a fused multiply-add and a difference as their parts. A combiner comes first."""
    if isinstance(op, Arith):
        own = Operation.of(op)
        if own.word == "fma":
            return [own.addition, own.multiplication]
        return [own.addition, own] if own.word in DIFFERENCES else [own]
    if isinstance(op, _VECTOR_REDUCTIONS):
        combiner = combiner_of(
            op.kind, op.result.type.element, op.fastmath if isinstance(op, vector.Reduction) else None
        )
        return [combiner, *[combiner.multiplication] * isinstance(op, vector.Contract | vector.OuterProduct)]
    if isinstance(op, affine.Parallel | memref.AtomicRMW):
        kinds = op.reductions if isinstance(op, affine.Parallel) else [op.kind]
        return list(filter(None, map(atomic_operation, kinds, (result.type.element for result in op.results))))
    words = ("addf", "subf", "maxnumf", "exp", "divf") if isinstance(op, Softmax) else ()
    return [Operation.on(word, op.operands[0].type.element) for word in words]


def _steps(op: Structured) -> int:
    """How many iterations update one element. A dynamic size counts as many."""
    sizes = {loop: size for map, x in zip(op.maps, op.operands) for loop, size in zip(map.positions, x.type.shape)}
    return math.prod(sizes.get(loop) or _MANY_STEPS for loop, kind in enumerate(op.iterators) if kind != "parallel")


def _accumulators(op: Op) -> Iterator[Value]:
    """The block arguments through which a value passes from one iteration to the next."""
    if isinstance(op, Structured):
        pairs = zip(op.output_arguments, op.output_maps)
        yield from (argument for argument, map in pairs if len({*map.positions} - {None}) < op.loop_count)
    elif isinstance(op, scf.Reduce):
        yield from (combiner.arguments[0] for combiner in op.combiners)
    elif isinstance(op, scf.For | affine.For):
        for value, carry in zip(op.carried, plan.carries(op)):
            indices = (index for user in value.users if isinstance(user, tensor.Extract) for index in user.indices)
            if carry is Carry.ACCUMULATED or any(map(_may_repeat, indices)):
                yield value


def _may_repeat(index: Value) -> bool:
    """Whether iterations may share it though it depends on them, as the bins of a histogram do."""
    op = index.owner
    if isinstance(op, Arith):
        return op.scalar.word.startswith(_MERGING) or any(map(_may_repeat, op.inputs))
    return isinstance(op, tensor.Extract | Access)


def _undivided(indices: Sequence[Value]) -> list[Value]:
    """With each quotient and its remainder replaced by the dividend, as in a coalesced loop."""
    for first, second in permutations(indices, 2):
        quotient, remainder = first.owner, second.owner
        if isinstance(quotient, Arith) and isinstance(remainder, Arith) and [*quotient.inputs] == [*remainder.inputs]:
            words = quotient.scalar.word, remainder.scalar.word
            if words[0].startswith(("div", "floordiv")) and words[1].startswith("rem"):
                return _undivided([quotient.inputs[0], *(each for each in indices if each not in (first, second))])
    return list(indices)


def _updates_in_memory(loop: Counted) -> dict[Op, Operation]:
    """The ops that combine an element of a memref with terms from several iterations."""
    found: dict[Op, Operation] = {}
    touches = stores.touches(loop)
    repeating = [each for each, trips in zip(loop.inductions, trip_counts(loop)) if trips is None or trips > 1]
    for whole in dict.fromkeys(touch.memref for touch in touches if touch.writes):
        writes = [touch for touch in touches if touch.writes and touch.memref is whole]
        guesses = [stores.guess(loop, induction, (whole,), touches) for induction in repeating]
        indices = (index for each in writes if repeating for index in _undivided(each.indices))
        if whole and (Carry.ACCUMULATED in guesses or any(map(_may_repeat, indices))):
            found |= _updates(whole, loop, {touch.op for touch in writes})
            atomic = (touch.op for touch in writes if isinstance(touch.op, memref.AtomicRMW))
            found |= {op: combiner for op in atomic for combiner in _operations(op)}
    return found


def _has_open_layout(type: Type) -> bool:
    if not isinstance(type, MemRefType) or type.layout is None or type.strided is None:
        return False
    return None in (type.strided.offset, *type.strided.strides)


def _sees_layout(op: Op) -> bool:
    if isinstance(op, memref.Cast):
        old, new = (shapes.memref_type(value) for value in (op.source, op.result))
        if not (old.strided and new.strided and new.layout):
            return True
        entries = zip((old.strided.offset, *old.strided.strides), (new.strided.offset, *new.strided.strides))
        return any(source is None and result is not None for source, result in entries)
    kinds = (memref.ExtractStridedMetadata, memref.ReinterpretCast, memref.CollapseShape, vector.TypeCast)
    return isinstance(op, kinds)


def _sees_order(op: Op) -> bool:
    if isinstance(op, scf.Reduce):
        return not all(map(_is_one_combiner, op.combiners))
    if isinstance(op, memref.AtomicRMW):
        return bool(op.result.uses) or not _operations(op)
    return isinstance(op, memref.GenericAtomicRMW)


def _is_one_combiner(block: Block) -> bool:
    op = block.yielded[0].owner
    return isinstance(op, Arith) and op.scalar.word in COMBINERS and set(op.inputs) == set(block.arguments)


def _updates(accumulator: Value, loop: Op, writers: Collection[Op] = ()) -> dict[Op, Operation]:
    """The ops that combine it with terms. A float sum or product counts only if nothing else computes with it.

    That leaves out a compensated sum, whose point is the order of its additions. If it is a memref, the outcome
    must reach one of the `writers`.
    """
    found: dict[Op, Operation] = {}
    seen, pending, is_observed, comes_back = set(), [accumulator], False, not writers
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        for use in value.each_use():
            user, parent = use.user, use.user.parent_op
            if writers and value is accumulator and user is not loop and loop not in user.ancestors():
                continue
            comes_back |= user in writers and (isinstance(user, Structured) or not isinstance(value.type, MemRefType))
            if isinstance(user, Arith):
                word = user.scalar.word
                if word in COMBINERS or use.operand == {"subf": 0, "subi": 0, "fma": 2}.get(word):
                    found[user] = _operations(user)[0].unplaced
                elif word != "select" or use.operand == 0:
                    is_observed = True
                    continue
                pending += user.results
            elif isinstance(user, Structured):
                pending.append(user.body.arguments[use.operand])
            elif isinstance(user, Call):
                callee = user.resolve()
                pending += [callee.body.arguments[use.operand]] if callee and callee.body else ()
                pending += user.results
            elif user.is_terminator:
                pending += parent.results[use.operand : use.operand + 1] if parent and parent is not loop else ()
            elif carry := carry_fed_by(use):
                pending += [carry.argument, carry.result]
            elif use.role not in (Role.INDEX, Role.SHAPE):
                pending += user.results
    is_plain = comes_back and not is_observed and len({each.word for each in found.values()}) == 1
    return {op: each for op, each in found.items() if is_plain or each.word not in _ROUNDED_COMBINERS}


def rounded_combiners(original: Inventory) -> set[Operation]:
    """The float sums and products that may be reordered: those that the original reduces with."""
    return {each.unflagged for each in original.combiners if each.word in _ROUNDED_COMBINERS}


def new_poison(before: Inventory, after: Inventory) -> Operation | None:
    """An op that can give poison, of a kind that only `after` has."""
    old = {each[:3] for each in before.operations}
    return min(
        (each for each in after.operations if each.word in POISONING and each[:3] not in old), key=str, default=None
    )


def laws_for(original: Inventory, before: Inventory, after: Inventory) -> Laws:
    """For a proof that `after` equals `before`, which is the original or a later stage of it."""

    def is_everywhere(flagged: Operation) -> bool:
        twins = [each for each in before.operations if each.unflagged == flagged.unflagged]
        is_free = flagged.source.is_float or flagged in original.combiners  # its order is no promise
        return is_free and bool(twins) and all(each.flags >= flagged.flags for each in twins)

    # Ignoring a flag of `before` only defines more results. So does ignoring one that all its ops of that kind have.
    flagged = {each for each in after.operations if each.flags and not is_everywhere(each)}
    combiners = original.combiners | before.combiners | after.combiners
    exact = {each.unflagged for each in combiners if each.word not in _ROUNDED_COMBINERS}
    reordered = exact | rounded_combiners(original) | (flagged & original.combiners)
    sees_nan_bits = any(side.uses("bitcast", "copysign") for side in (before, after))
    checked = plain_additions(after.ops, after.reductions) if before.grouped_additions else ()
    return Laws(
        frozenset(reordered),
        frozenset(flagged),
        not sees_nan_bits,
        original.may_contract,
        cancels=bool(after.uses("subi", "xori", "muli", "andi", "ori")),
        grouped=(before.grouped_additions, frozenset(checked)),
    )


def freedom_for(before: Inventory, after: Inventory) -> Freedom:
    free = rounded_combiners(before)
    sums, products = (frozenset(each.source for each in free if each.word == word) for word in _ROUNDED_COMBINERS)
    contracted = {each.source for each in after.combiners if each.word == "addf"}
    fused = sums | contracted | before.uses("fma") | after.uses("fma")
    updates = frozenset(op for op, each in before.reductions.items() if each.word in _ROUNDED_COMBINERS)
    approximate = frozenset(op for op in before.ops if isinstance(op, Arith) and _is_approximate(op))
    folds_sums = before.constant_sums > after.constant_sums or before.constant_roundings > after.constant_roundings
    return Freedom(sums, products, fused, updates, approximate, folds_sums)


def place_of(op: Op) -> str:
    return str(next((each.location for each in (op, *op.ancestors()) if each.location), op.name))
