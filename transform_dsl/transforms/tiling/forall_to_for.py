"""Running the iterations of an scf.forall in turn."""

from __future__ import annotations

from transform_dsl.dialects.scf import For, Forall
from transform_dsl.dialects.tensor import InsertSlice, ParallelInsertSlice
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.loops import close_nest, emit_for


def forall_to_for(forall: Forall, rw: Rewriter) -> list[For]:
    """One loop for each induction variable, outermost first."""
    rw, loops, outputs = rw.before(forall), [], list(forall.inits)
    for lower, upper, step in forall.ranges:
        loop = emit_for(rw, lower, upper, step, outputs)
        loops.append(loop)
        rw, outputs = rw.at_end(loop.body), loop.carried
    writes = [(op, forall.carried.index(op.dest)) for op in forall.writes if isinstance(op, ParallelInsertSlice)]
    rw.inline(forall.body, [*(loop.induction for loop in loops), *outputs])
    for write, position in writes:
        insert = rw.add(InsertSlice(write.source, outputs[position], write.offsets, write.sizes, write.strides))
        rw.follow(write, insert)
        outputs[position] = insert.result
    rw.replace(forall, close_nest(rw, loops, outputs), successor=loops[0] if len(loops) == 1 else None)
    return loops
