"""Running the iterations of an scf.forall one after another."""

from __future__ import annotations

from transform_dsl.dialects.scf import For, Forall
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import close_nest, inline_forall, open_nest


def forall_to_for(forall: Forall, rw: Rewriter) -> list[For]:
    """One loop for each induction variable, outermost first."""
    loops, rw, outputs = open_nest(rw.before(forall), forall.ranges, forall.inits)
    updated = inline_forall(rw, forall, [loop.induction for loop in loops], outputs)
    rw.replace(forall, close_nest(rw, loops, updated))
    return loops
