"""Planning an elementwise fusion: which producers join one consumer. Nothing here edits the IR.

A whole cluster is planned first and emitted once, so a chain of n ops takes O(n) time, not O(n²).
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transform_dsl.analysis.work import points, product
from transform_dsl.dialects.func import Call
from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import AffineMap, Dim, Op, Role, Use, Value, inverse_permutation
from transform_dsl.transforms.cleanup.uniform import uniform_element
from transform_dsl.transforms.fusion.motion import why_pinned


@dataclass(frozen=True)
class Policy:
    multi_use: bool = False  # fuse a producer that has other users, and yield its results too
    avoid_recompute: bool = False  # leave a producer whose elements the consumer reads more than once
    generic_only: bool = False  # leave named ops other than fills
    operands: Sequence[int] = ()  # if any are given, leave the producers of the consumer's other inputs


class Read(NamedTuple):
    """A tensor or scalar, as the consumer's loops index it."""

    value: Value
    indexing: AffineMap


class Member(NamedTuple):
    """An op of the cluster."""

    op: Structured
    loops: AffineMap  # from the consumer's loops to its own
    accesses: list[Read]  # one for each operand
    reads: dict[int, Read]  # by operand position; only those that its live ops use
    live_ops: list[Op]
    kept: list[Value]  # its results that become results of the fused op


def is_inlined(value: Value) -> bool:
    """Whether the value is one scalar everywhere, which a body can use without an operand."""
    return uniform_element(value) is not None


def needs_only_shape(use: Use) -> bool:
    """Whether any tensor of the same shape would do. An unread init still matters where the op does not write."""
    user, operand = use
    if not isinstance(user, Structured):
        return use.role is Role.SHAPE
    return not user.body.arguments[operand].uses and (use.role is Role.INPUT or user.maps[operand].is_permutation)


def _liveness(op: Structured, wanted: Iterable[Value]) -> tuple[set[Op | Value], list[Value]]:
    """The live ops and arguments of the body, and the results that must stay: those wanted, and live accumulators."""
    yielded, first_output = op.body.yielded, op.input_count
    pending = [yielded[result.index] for result in wanted]
    live: set[Op | Value] = set()
    needed = set(wanted)

    def mark(inner: Op) -> None:
        live.add(inner)
        pending.extend(inner.needs())

    for inner in op.body.inner_ops:
        if not inner.is_pure:
            mark(inner)
    while pending:
        value = pending.pop()
        if value.block is not op.body or value in live or value.owner in live:
            continue
        if isinstance(value.owner, Op):
            mark(value.owner)
        else:
            live.add(value)
            if value.index >= first_output and not op.maps[value.index].is_permutation:  # an accumulator
                needed.add(op.results[value.index - first_output])
                pending.append(yielded[value.index - first_output])
    return live, [result for result in op.results if result in needed]


def _member(op: Structured, loops: AffineMap, wanted: list[Value], kept: list[Value] | None = None) -> Member:
    live, needed = _liveness(op, wanted)
    accesses = [Read(value, _composed(indexing, loops)) for value, indexing in zip(op.operands, op.maps)]
    reads = {argument.index: accesses[argument.index] for argument in op.body.arguments if argument in live}
    live_ops = [inner for inner in op.body if inner in live]
    return Member(op, loops, accesses, reads, live_ops, needed if kept is None else kept)


def _composed(indexing: AffineMap, loops: AffineMap) -> AffineMap:
    return indexing if loops.is_identity else indexing.after(loops)


def bare_loops(reads: Iterable[Read]) -> Counter[int]:
    """For each loop, how many of the reads index a dim by just that loop, and so give its extent."""
    return Counter(loop for read in reads for loop in read.indexing.positions if loop is not None)


class Cluster:
    """A consumer and the producers that can be fused into it. `declined` says why each other producer stays."""

    def __init__(self, consumer: Structured, policy: Policy) -> None:
        self.policy = policy
        self.declined: dict[Op, str] = {}
        self.producers: dict[Op, Member] = {}  # last in the block first
        self.consumer = _member(consumer, AffineMap.identity(consumer.loop_count), self._wanted_results(consumer))
        self._reads: dict[Op, dict[Read, None]] = {}
        self._candidates: list[tuple[int, Structured]] = []
        self._accesses: dict[Value, set[Read]] = {}
        self._extent_sources = bare_loops(self.consumer.accesses[consumer.input_count :])
        self._add(self.consumer, range(consumer.input_count))
        # Latest first: by then each possible user of a candidate is known to be in the cluster or not.
        while self._candidates:
            _, producer = heapq.heappop(self._candidates)
            if reason := self._take_in(producer):
                self.declined[producer] = reason

    @staticmethod
    def _wanted_results(consumer: Structured) -> list[Value]:
        """The used results; or all of them, if some loop would otherwise have no operand to give its extent."""
        used = [result for result in consumer.results if result.uses]
        sized_loops = {loop for indexing in consumer.input_maps for loop in indexing.positions}
        sized_loops.update(loop for result in used for loop in consumer.output_maps[result.index].positions)
        return used if used and sized_loops.issuperset(range(consumer.loop_count)) else consumer.results

    def _add(self, member: Member, positions: Iterable[int]) -> None:
        for position in positions:
            access = member.accesses[position]
            known = self._accesses.setdefault(access.value, set())
            if access not in known:
                known.add(access)
                self._extent_sources.update(bare_loops([access]))
            producer = access.value.owner
            if position in member.reads and isinstance(producer, Structured) and not is_inlined(access.value):
                self._consider(producer, access)

    def _consider(self, producer: Structured, read: Read) -> None:
        if producer.parent is not self.consumer.op.parent:
            self.declined[producer] = "it is outside the consumer's loop or branch, which would repeat its work"
            return
        if producer not in self._reads:
            heapq.heappush(self._candidates, (-producer.order, producer))
        self._reads.setdefault(producer, {})[read] = None

    def _take_in(self, producer: Structured) -> str | None:
        """Add the producer, or give the reason not to."""
        if reason := self._unfit(producer):
            return reason
        reads = self._reads[producer]
        loops, *others = {_producer_loops(producer, read) for read in reads}
        if others:
            return f"it is read in more than one way ({len(others) + 1} maps), so its elements would be computed again"
        if reason := self._unfit_for(producer, loops):
            return reason
        shared = [result for result in producer.results if any(self._other_users(result))]
        if shared and (reason := self._unfit_to_share(shared, loops)):
            return reason
        member = _member(producer, loops, [*(read.value for read in reads), *shared], shared)
        if not _keeps_extents_apart(member):
            return "the composed map would index a tensor by a loop of another extent"
        return self._admit(member)

    def _admit(self, member: Member) -> str | None:
        producer, first_output = member.op, member.op.input_count
        operands = [*range(first_output), *(position for position in member.reads if position >= first_output)]
        lost = bare_loops(read for result in producer.results for read in self._accesses.get(result, ()))
        gained = bare_loops(member.accesses[position] for position in operands)
        if not member.kept and any(self._extent_sources[loop] == lost[loop] and not gained[loop] for loop in lost):
            if self.consumer.op.reduction_dims or not member.loops.is_permutation:
                return "its result is the only operand that gives the extent of a loop"
            member.kept.append(next(iter(self._reads[producer])).value)
        self._extent_sources.subtract(lost)
        self._extent_sources.update(bare_loops(member.accesses[first_output + kept.index] for kept in member.kept))
        self.producers[producer] = member
        self._add(member, operands)
        return None

    def _unfit(self, producer: Structured) -> str | None:
        positions = [position for position, value in enumerate(self.consumer.op.inputs) if value.owner is producer]
        if positions and self.policy.operands and set(positions).isdisjoint(self.policy.operands):
            return f"it makes input {positions[0]}, which 'operand' does not name"
        if self.policy.generic_only and not producer.is_generic:
            return "it is a named op"
        if reason := why_pinned(producer):
            return reason
        if producer.reduction_dims:
            return "it is a reduction; tile the consumer with 'fuse' instead"
        if not all(indexing.is_permutation for indexing in producer.output_maps):
            return "it does not write each element of its result exactly once"
        return None

    def _unfit_for(self, producer: Structured, loops: AffineMap) -> str | None:
        if loops.is_permutation:
            return None
        if producer.find(Call):
            return "it calls a function, which would run a different number of times"
        if self.policy.avoid_recompute and repeats(producer, loops, self.consumer.op) != 1:
            return "the consumer reads each of its elements more than once"
        return None

    def _other_users(self, result: Value) -> Iterator[Op]:
        """The ops that need the result's elements, and would not get them inside the fused body."""
        for use in result.each_use():
            is_inside = use.user in self.producers or (use.user is self.consumer.op and use.role is Role.INPUT)
            if not (is_inside or needs_only_shape(use)):
                yield use.user

    def _unfit_to_share(self, shared: list[Value], loops: AffineMap) -> str | None:
        consumer = self.consumer.op
        if not self.policy.multi_use:
            return "it has other users; 'multi_use: true' makes the fused op give its result too"
        if not loops.is_permutation or consumer.reduction_dims:
            return "it has other users, and the consumer's parallel loops do not visit each of its elements once"
        for result in shared:
            for user in self._other_users(result):
                if not consumer.results[0].dominates(user):
                    return f"{user.name} needs its result before the consumer runs"
        return None


def _producer_loops(producer: Structured, read: Read) -> AffineMap:
    """For each loop of the producer, the iteration of it that computes the element read."""
    written = producer.output_maps[read.value.index].projected_dims or ()
    return AffineMap(read.indexing.dim_count, tuple(read.indexing.results[i] for i in inverse_permutation(written)))


def _keeps_extents_apart(member: Member) -> bool:
    """False if composing the maps turned an expression into a bare loop, whose extent the dim need not have."""
    return all(
        not isinstance(composed, Dim) or (isinstance(own, Dim) and isinstance(member.loops.results[own.position], Dim))
        for indexing, access in zip(member.op.maps, member.accesses)
        for own, composed in zip(indexing.results, access.indexing.results)
    )


def repeats(producer: Structured, loops: AffineMap, consumer: Structured) -> float | None:
    """How many times the consumer would compute each element of the producer; None if a size is unbounded."""
    if loops.is_permutation or producer.body.first is producer.body.last:
        return 1
    if loops.projected_dims is not None:
        return product(size for loop, size in enumerate(consumer.loop_shape) if loop not in loops.dims)
    fused, alone = points(consumer), points(producer)
    return max(fused / alone, 1) if fused is not None and alone else None
