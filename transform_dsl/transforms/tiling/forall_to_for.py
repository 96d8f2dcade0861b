"""Running the iterations of an scf.forall in turn."""

from __future__ import annotations

from transform_dsl.dialects.scf import For, Forall
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.loops import close_nest, emit_for, inline_forall


def forall_to_for(forall: Forall, rw: Rewriter) -> list[For]:
    """One loop for each induction variable, outermost first."""
    rw, loops, outputs = rw.before(forall), [], list(forall.inits)
    for lower, upper, step in forall.ranges:
        loop = emit_for(rw, lower, upper, step, outputs)
        loops.append(loop)
        rw, outputs = rw.at_end(loop.body), loop.carried
    updated = inline_forall(rw, forall, [loop.induction for loop in loops], outputs)
    rw.replace(forall, close_nest(rw, loops, updated))
    return loops
