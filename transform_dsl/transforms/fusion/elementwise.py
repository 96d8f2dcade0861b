"""Elementwise fusion: a consumer's body computes the elements of its producers where it needs them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from transform_dsl.analysis.contraction import is_contraction, is_convolution, is_elementwise, is_pooling, loop_roles
from transform_dsl.dialects.builtin import Yield
from transform_dsl.dialects.linalg import GENERIC, Index, Structured, empty_body, is_fill
from transform_dsl.ir import Op, Role, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.cleanup.uniform import emit_element, fill_of, uniform_element
from transform_dsl.transforms.common.bodies import emit_index
from transform_dsl.transforms.common.tensors import emit_empty_like
from transform_dsl.transforms.fusion.cluster import (
    Cluster,
    Member,
    Policy,
    Read,
    bare_loops,
    is_inlined,
    needs_only_shape,
    repeats,
)


@dataclass
class Fusion:
    """What `fuse_elementwise` did."""

    ops: list[Structured] = field(default_factory=list)  # the new ops, in program order
    producer_count: int = 0
    declined: dict[Op, str] = field(default_factory=dict)  # the producers that stay, and why


def _is_kernel(op: Structured) -> bool:
    """Whether it is a matmul, convolution or pool. Fusing into one repeats work, and hides it from later steps."""
    if is_contraction(op):
        roles = loop_roles(op)
        return not op.is_generic or bool(roles.m and roles.n)
    return is_convolution(op) or is_pooling(op)


def fuse_elementwise(targets: Sequence[Op], rw: Rewriter, policy: Policy) -> Fusion:
    """Fuse producers, and theirs in turn, into the ops among or inside the targets, which are in program order."""
    fusion, chosen = Fusion(), set(targets)
    for consumer in reversed([op for target in targets for op in target.find(Structured)]):
        is_passed_over = policy.generic_only and not consumer.is_generic and consumer not in chosen
        if consumer.parent is None or is_fill(consumer) or not consumer.results or is_passed_over:
            continue
        if not (policy.generic_only or consumer in chosen) and _is_kernel(consumer):
            reason = "its consumer is a matmul, convolution or pool, which takes in producers only as the target"
            producers = (value.owner for value in consumer.inputs if not is_inlined(value))
            fusion.declined |= {op: reason for op in producers if isinstance(op, Op) and is_elementwise(op)}
            continue
        cluster = Cluster(consumer, policy)
        fusion.declined |= cluster.declined
        inputs = _inputs(cluster)
        if cluster.producers or _has_operands_to_drop(cluster.consumer, inputs):
            _note_repeats(cluster, rw)
            fusion.ops.append(_fuse(cluster, inputs, rw.before(consumer)))
            fusion.producer_count += len(cluster.producers)
    fusion.ops = [op for op in reversed(fusion.ops) if op.parent is not None]
    fusion.declined = {op: reason for op, reason in fusion.declined.items() if op.parent is not None}
    return fusion


def _members(cluster: Cluster) -> list[Member]:
    """In program order, so the consumer is last."""
    return [*reversed(cluster.producers.values()), cluster.consumer]


def _outputs(cluster: Cluster) -> list[Read]:
    return [member.accesses[len(member.op.inputs) + kept.index] for member in _members(cluster) for kept in member.kept]


def _inputs(cluster: Cluster) -> list[Read]:
    """The fused op's inputs: the distinct reads of all members, then any that are needed only for a loop's extent."""
    consumer = cluster.consumer
    accumulators = {len(consumer.op.inputs) + kept.index for kept in consumer.kept}
    pending = [read for position, read in reversed(consumer.reads.items()) if position not in accumulators]
    inputs: dict[Read, None] = {}
    unexpanded = dict(cluster.producers)
    while pending:
        read = pending.pop()
        if (producer := read.value.producer) not in cluster.producers:
            inputs |= {} if is_inlined(read.value) else {read: None}
        elif producer in unexpanded:
            pending += reversed(unexpanded.pop(producer).reads.values())
    sized_loops = set(bare_loops([*inputs, *_outputs(cluster)]))
    if len(sized_loops) < consumer.op.loop_count:
        spares = [access for member in reversed(_members(cluster)) for access in member.accesses]
        for spare in sorted(spares, key=lambda read: read.value.owner in cluster.producers):
            if not sized_loops.issuperset(bare_loops([spare])):
                inputs[spare] = None
                sized_loops.update(bare_loops([spare]))
    return list(inputs)


def _has_operands_to_drop(consumer: Member, inputs: list[Read]) -> bool:
    """Whether to rewrite an op that has no producers to fuse. A named op is rewritten only to save a tensor read."""
    op = consumer.op
    inlines = any(
        is_inlined(read.value) and (op.is_generic or isinstance(read.value.type, TensorType))
        for position, read in consumer.reads.items()
        if position < op.input_count
    )
    return inlines or (op.is_generic and (len(inputs) < len(op.inputs) or consumer.kept != op.results))


def _note_repeats(cluster: Cluster, rw: Rewriter) -> None:
    for member in cluster.producers.values():
        if (factor := repeats(member.op, member.loops, cluster.consumer.op)) != 1:
            times = "once for each read of an element" if factor is None else f"{factor:g} times over"
            rw.note(f"fused, and now computed {times}; 'avoid_recompute: true' leaves it", member.op)


def _fuse(cluster: Cluster, inputs: list[Read], rw: Rewriter) -> Structured:
    consumer, members, outputs = cluster.consumer.op, _members(cluster), _outputs(cluster)
    operands = [*inputs, *outputs]
    fused = Structured(
        GENERIC,
        [read.value for read in inputs],
        [read.value for read in outputs],
        [read.indexing for read in operands],
        consumer.iterators,
        empty_body([read.value for read in operands]),
    )
    fused.attrs = dict(consumer.attrs)
    _fill_body(rw.add(fused), members, inputs, rw.at_end(fused.body))
    results = dict(zip((kept for member in members for kept in member.kept), fused.results))
    leftovers = [value for member in members for value in member.op.operands]
    for member in reversed(members):
        origins = {loop: own for own, loop in enumerate(member.loops.positions)}
        rw.map_loops(member.op, fused, [origins.get(loop) for loop in range(fused.loop_count)])
    for member in members:
        _retire(member.op, fused, results, rw)
    _forget_overwritten_inits(fused, rw.before(fused))
    for value in leftovers:
        if not value.uses and (fill := fill_of(value)) and fill.parent:
            rw.map_loops(fill, fused, [None] * fused.loop_count)
            rw.follow(fill, fused)
    rw.erase_dead(leftovers)
    return fused


def _fill_body(fused: Structured, members: list[Member], inputs: list[Read], rw: Rewriter) -> None:
    arguments = dict(zip(inputs, fused.body.arguments))
    computed: dict[Value, Value] = {}

    def element(read: Read) -> Value:
        if read.value not in computed and (uniform := uniform_element(read.value)) is not None:
            computed[read.value] = emit_element(rw, uniform)
        return computed.get(read.value) or arguments[read]

    for member in members:
        op, mapping = member.op, dict[Value, Value]()
        if member is members[-1]:  # only the consumer accumulates: a producer's init is an input
            accumulators = fused.body.arguments[len(fused.operands) - len(member.kept) :]
            mapping = {op.output_arguments[kept.index]: argument for kept, argument in zip(member.kept, accumulators)}
        for position, read in member.reads.items():
            if op.body.arguments[position] not in mapping:
                mapping[op.body.arguments[position]] = element(read)
        for inner in member.live_ops:
            _clone_inner(inner, member, mapping, rw)
        computed |= {result: mapping.get(value, value) for result, value in zip(op.results, op.body.yielded)}
    rw.add(Yield("linalg.yield", [computed[kept] for member in members for kept in member.kept]))


def _clone_inner(inner: Op, member: Member, mapping: dict[Value, Value], rw: Rewriter) -> None:
    """Copy one op of a member's body, with each `linalg.index` in terms of the fused loops."""
    if isinstance(inner, Index):
        mapping[inner.result] = emit_index(rw, member.loops.results[inner.dim])
        return
    copy = rw.clone(inner, mapping)
    for index in copy.find(Index) if copy.regions else ():
        if index.enclosing(Structured) is copy.parent_op:
            rw.replace(index, [emit_index(rw.before(index), member.loops.results[index.dim])])


def _retire(op: Structured, fused: Structured, results: dict[Value, Value], rw: Rewriter) -> None:
    """Erase a member. Users that cannot take the fused op's result need only a shape, so they take the init."""
    for result, init in zip(op.results, op.outputs):
        if (new := results.get(result)) is not None:
            rw.replace_uses(result, new, where=new.dominates)
        rw.replace_uses(result, init)
    rw.follow(op, fused)
    rw.erase(op)


def _forget_overwritten_inits(fused: Structured, rw: Rewriter) -> None:
    """Use tensor.empty for each computed init that the op overwrites without reading it."""
    for use in fused.operand_uses(Role.DEST):
        if isinstance(use.value.owner, Structured) and needs_only_shape(use):
            rw.set_operand(*use, emit_empty_like(rw, use.value))
