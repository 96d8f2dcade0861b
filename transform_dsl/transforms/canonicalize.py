"""All the clean-ups, applied until nothing changes."""

from __future__ import annotations

from transform_dsl.ir import Op
from transform_dsl.rewrite import Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.control import CONTROL
from transform_dsl.transforms.cleanup.cse import affected_by, cse, hoist_constants
from transform_dsl.transforms.cleanup.dce import UNUSED_RESULTS
from transform_dsl.transforms.cleanup.moves import MOVES
from transform_dsl.transforms.cleanup.shapes import STATIC_SHAPES
from transform_dsl.transforms.cleanup.uniform import UNIFORM
from transform_dsl.transforms.layout.canonical import PACK_CANONICAL
from transform_dsl.transforms.vectorize.canonical import VECTOR_CANONICAL

_MAX_ROUNDS = 8  # each costs a walk of the scope; two are nearly always enough

CANONICAL = Patterns(STATIC_SHAPES, UNIFORM, MOVES, CONTROL, UNUSED_RESULTS, PACK_CANONICAL, VECTOR_CANONICAL)


def canonicalize(scope: Op, rw: Rewriter) -> None:
    """Clean up the ops inside `scope`, leaving one copy of each constant at its start and no common subexpression."""
    apply_patterns(scope, CANONICAL, rw)
    for _ in range(_MAX_ROUNDS):
        hoist_constants(scope, rw)
        if not apply_patterns(scope, CANONICAL, rw, affected_by(cse(scope, rw))).rewrites:
            break
