"""All the clean-ups, applied until nothing changes."""

from __future__ import annotations

from collections.abc import Iterable

from transform_dsl.ir import Op
from transform_dsl.rewrite import Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.control import CONTROL
from transform_dsl.transforms.cleanup.cse import cse, hoist_constants
from transform_dsl.transforms.cleanup.dce import UNUSED_RESULTS
from transform_dsl.transforms.cleanup.indices import INDICES
from transform_dsl.transforms.cleanup.moves import MOVES
from transform_dsl.transforms.cleanup.reshape_pairs import RESHAPE_PAIRS
from transform_dsl.transforms.cleanup.scalars import SCALARS
from transform_dsl.transforms.cleanup.slices import SLICES
from transform_dsl.transforms.cleanup.static import STATIC
from transform_dsl.transforms.cleanup.uniform import UNIFORM
from transform_dsl.transforms.layout.canonical import PACK_CANONICAL, PACK_STATIC
from transform_dsl.transforms.vectorize.canonical import VECTOR_CANONICAL

_MAX_ROUNDS = 8  # each costs a walk of the scope; two are nearly always enough

# For a transform that tidies its own output: these remove no loop, and no structured op that is in use.
STATIC_SHAPES = Patterns(SCALARS, INDICES, STATIC, SLICES, RESHAPE_PAIRS, PACK_STATIC)

CANONICAL = Patterns(STATIC_SHAPES, UNIFORM, MOVES, CONTROL, UNUSED_RESULTS, PACK_CANONICAL, VECTOR_CANONICAL)


def canonicalize(scope: Op, rw: Rewriter, start: Iterable[Op] | None = None, patterns: Patterns = CANONICAL) -> None:
    """Clean up the ops inside `scope`, leaving one copy of each constant at its start and no common subexpression.

    With `start`, only those ops and what their edits touch are cleaned up, and nothing is hoisted or merged: the cost
    is then that of the edits and not of the scope.
    """
    apply_patterns(scope, patterns, rw, start)
    for _ in range(_MAX_ROUNDS if start is None else 0):
        hoist_constants(scope, rw)
        merged = dict.fromkeys(cse(scope, rw))
        users = dict.fromkeys(user for op in merged for result in op.results for user, _ in result.uses)
        parents = [user.parent_op for user in users if user.is_terminator and user.parent_op is not None]
        if not apply_patterns(scope, patterns, rw, [*users, *parents]).rewrites:
            break
