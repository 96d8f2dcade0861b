"""Following one dim from op to op, to find the reductions along it that depend on each other.

A stream is a tensor with that dim, which the fused loop goes through tile by tile. A row value lacks the dim.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from transform_dsl.dialects.linalg import Structured, is_fill
from transform_dsl.dialects.tensor import Cast, CollapseShape, ExpandShape
from transform_dsl.ir import Op, Value
from transform_dsl.transforms.fusion.motion import is_size_query

View = CollapseShape | ExpandShape | Cast


class Stream(NamedTuple):
    value: Value
    axis: int


class Along(NamedTuple):
    """An op that can run tile by tile along `dim`: a loop of a structured op, or a dim of a view's result."""

    op: Op
    dim: int

    @property
    def reduces(self) -> bool:
        return isinstance(self.op, Structured) and self.op.iterators[self.dim] == "reduction"

    @property
    def is_elementwise(self) -> bool:
        return not (isinstance(self.op, Structured) and self.op.reduction_dims)

    def operands(self) -> dict[int, Stream]:
        """The streams that it reads, by position."""
        op = self.op
        if isinstance(op, View):
            axis = _source_axis(op, self.dim)
            return {} if axis is None else {0: Stream(op.source, axis)}
        assert isinstance(op, Structured)
        return {
            position: Stream(value, indexing.positions.index(self.dim))
            for position, (value, indexing) in enumerate(zip(op.operands, op.maps))
            if self.dim in indexing.dims and not is_overwritten(op, position)
        }

    def results(self) -> list[Stream]:
        if not isinstance(self.op, Structured):
            return [Stream(self.op.result, self.dim)]
        pairs = () if self.reduces else zip(self.op.results, self.op.output_maps)
        return [Stream(value, indexing.positions.index(self.dim)) for value, indexing in pairs]

    def row_values(self) -> list[Value]:
        """All else that it reads."""
        streamed = {stream.value for stream in self.operands().values()}
        op = self.op
        if isinstance(op, Structured):
            streamed |= {value for position, value in enumerate(op.operands) if is_overwritten(op, position)}
        return [value for value in op.needs() if value not in streamed]


def is_overwritten(op: Structured, position: int) -> bool:
    """Whether the operand is an output of which only the shape matters."""
    is_unread = position >= op.input_count and not op.body.arguments[position].uses
    return is_unread and op.maps[position].is_permutation


def _source_axis(view: View, axis: int) -> int | None:
    """The dim of the view's source that is this dim of its result, but for unit dims."""
    if isinstance(view, Cast):
        return axis
    if isinstance(view, CollapseShape):
        long = [dim for dim in view.groups[axis] if view.source.type.shape[dim] != 1] or view.groups[axis][-1:]
        return long[0] if len(long) == 1 else None
    source = next((dim for dim, group in enumerate(view.groups) if axis in group), None)
    is_alone = source is not None and all(view.type.shape[dim] == 1 for dim in view.groups[source] if dim != axis)
    return source if is_alone else None


def along_loop(op: Structured, loop: int | None) -> Along | None:
    """None unless each operand has the loop as one dim or not at all, and the results all do if it is parallel."""
    if loop is None or not all(indexing.is_plain_in(loop) for indexing in op.maps):
        return None
    is_parallel = op.iterators[loop] == "parallel"
    return Along(op, loop) if all((loop in each.dims) == is_parallel for each in op.output_maps) else None


def producer_of(stream: Stream, like: Op) -> Along | None:
    """The op that computes the stream, if it is in the block of `like` and can run along it."""
    op = stream.value.producer
    if op is None or op.parent is not like.parent:
        return None
    if isinstance(op, Structured):
        return along_loop(op, op.output_maps[stream.value.index].positions[stream.axis])
    return Along(op, stream.axis) if isinstance(op, View) and _source_axis(op, stream.axis) is not None else None


def _readers_of(stream: Stream, like: Op) -> Iterator[Along]:
    for user, position in stream.value.each_use():
        if user.parent is like.parent and isinstance(user, Structured):
            yield from filter(None, [along_loop(user, user.maps[position].positions[stream.axis])])
        elif user.parent is like.parent and isinstance(user, View):
            axes = range(user.result.type.rank)
            yield from (Along(user, axis) for axis in axes if _source_axis(user, axis) == stream.axis)


def upstream(ends: Iterable[Along]) -> dict[Along, None]:
    """The ends, and the elementwise ops and views that compute their streams."""
    found = dict.fromkeys(ends)
    pending = list(found)
    while pending:
        reader = pending.pop()
        for stream in reader.operands().values():
            if (producer := producer_of(stream, reader.op)) and producer.is_elementwise and producer not in found:
                found[producer] = None
                pending.append(producer)
    return found


def streams_of(readers: Iterable[Along]) -> dict[Stream, None]:
    return dict.fromkeys(stream for reader in readers for stream in reader.operands().values())


def _nearest_reductions(values: Iterable[Value], like: Op) -> Iterator[Structured]:
    pending, seen = list(values), set[Op]()
    while pending:
        op = pending.pop().producer
        if op is not None and op.parent is like.parent and op not in seen:
            seen.add(op)
            if isinstance(op, Structured) and op.reduction_dims:
                yield op
            elif isinstance(op, Structured) or not op.regions:
                pending += op.needs()


def with_needed(reductions: Sequence[Along]) -> list[Along]:
    """The reductions, and those behind their row values that reduce one of the same streams."""
    found = {each.op: each for each in reductions}
    pending = list(reductions)
    while pending:
        reduction = pending.pop()
        readers = upstream([reduction])
        streams = streams_of(readers).keys()
        for op in _nearest_reductions((value for each in readers for value in each.row_values()), reduction.op):
            for other in filter(None, (along_loop(op, loop) for loop in op.reduction_dims)):
                if op not in found and not streams.isdisjoint(streams_of(upstream([other]))):
                    found[op] = other
                    pending.append(other)
    return sorted(found.values(), key=lambda each: each.op.order)


class Chain:
    """Reductions along one dim, in program order, with the elementwise ops and views before them."""

    def __init__(self, reductions: Sequence[Along]) -> None:
        self.reductions, self.last = reductions, reductions[-1].op
        self.members = sorted(upstream(reductions), key=lambda each: each.op.order)
        # For each value that depends on the reductions: the results of the nearest ones.
        self.sources: dict[Value, frozenset[Value]] = {}
        self.dependents: list[Op] = []  # the reductions, and the ops among them that depend on them
        joined, op = {each.op for each in reductions}, reductions[0].op
        while True:
            sources = frozenset() if is_size_query(op) else self.sources_of(op.needs())
            if sources or op in joined:
                self.sources |= {result: frozenset([result]) if op in joined else sources for result in op.results}
                self.dependents.append(op)
            if op is self.last or op.next is None:
                break
            op = op.next

    def sources_of(self, values: Iterable[Value]) -> frozenset[Value]:
        return frozenset().union(*(self.sources.get(value, ()) for value in values))

    def is_dependent(self, op: Op) -> bool:
        """Whether it reads something that depends on the reductions."""
        return bool(self.sources_of(op.needs()))

    def _independent(self) -> list[Along]:
        return [each for each in self.reductions if not self.is_dependent(each.op)]

    def siblings(self) -> list[Along]:
        """Other reductions of the same streams. Left outside the loop, they would need those streams whole."""
        inputs = streams_of(self._independent())
        ranks = {stream: sum(size != 1 for size in stream.value.type.shape) for stream in inputs}
        # A mask has fewer dims than what it masks, and it may serve unrelated reductions too.
        pending = [stream for stream in inputs if ranks[stream] == max(ranks.values())]
        pending += [stream for stream in streams_of(self.members) if stream.value in self.sources]
        seen = dict.fromkeys(self.reductions)
        while pending:
            for reader in _readers_of(pending.pop(), self.last):
                if reader not in seen:
                    seen[reader] = None
                    pending += reader.results() if reader.is_elementwise else []
        return sorted((each for each in seen if each.reduces and each not in self.reductions), key=lambda x: x.op.order)

    def loop_body(self) -> list[Along]:
        """What runs in the loop: the ops that must, and the producers of the first reductions that serve only those."""
        wanted = upstream(self._independent())
        heavy = [producer for stream in streams_of(wanted) if (producer := producer_of(stream, self.last))]
        wanted |= dict.fromkeys(heavy)
        streams = {stream for each in wanted for stream in each.results()}
        for each in self.members:
            if not streams.isdisjoint(each.operands().values()):
                wanted[each] = None
                streams.update(each.results())
        ops = dict.fromkeys([*self.members, *heavy])
        fills = (producer_of(stream, self.last) for stream in streams_of(ops))
        ops |= dict.fromkeys(each for each in fills if each and is_fill(each.op))
        body, replaced = [], set[Op]()
        for each in sorted(ops, key=lambda each: -each.op.order):
            users = (user for result in each.op.results for user in result.users)
            dies = all(user in replaced or is_size_query(user) for user in users)
            if each.reduces or (dies and (each in wanted or self.is_dependent(each.op))):
                replaced.add(each.op)
            if each.op in replaced or self.is_dependent(each.op) or is_fill(each.op):
                body.append(each)
        return body[::-1]
