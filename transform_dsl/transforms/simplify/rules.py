"""The groups of patterns that the step `simplify` offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Op
from transform_dsl.rewrite import Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.cleanup.uniform import concat_of_empties, view_of_empty
from transform_dsl.transforms.layout.fold import relayout_of_empty
from transform_dsl.transforms.simplify.operands import add_into_init, needless_input
from transform_dsl.transforms.simplify.pads import PADS_INTO_TRANSFERS
from transform_dsl.transforms.simplify.slices import SLICE_MERGES, slice_of_reshape


def simplify(scope: Op, rules: Sequence[str], wanted: Callable[[Op], bool], rw: Rewriter) -> int:
    """Apply the rules, or else all of them, to the `wanted` ops until nothing changes. Gives the count of rewrites."""

    def add(op: Structured, rw: Rewriter) -> Outcome:
        return add_into_init(op, rw, wanted)

    groups = {
        "inputs": Patterns(needless_input),
        "adds": Patterns(add),
        "empties": Patterns(view_of_empty, concat_of_empties, relayout_of_empty),
        "slices": SLICE_MERGES,
        "reshapes": Patterns(slice_of_reshape),
        "pads": PADS_INTO_TRANSFERS,
    }
    patterns = Patterns(*(groups[rule] for rule in rules or groups))

    def on_wanted(op: Op, rw: Rewriter) -> Outcome:
        outcomes = (pattern(op, rw) for pattern in patterns.rooted_at(type(op)) if wanted(op))
        return next((outcome for outcome in outcomes if outcome is not None), None)

    return apply_patterns(scope, Patterns(on_wanted), rw).rewrites
