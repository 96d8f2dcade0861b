"""Proposing a recipe for a payload. It times nothing, and reaches the IR only through the steps that it writes."""

from __future__ import annotations

from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.errors import require_type
from transform_dsl.proposing import attention, convolutions, narrow, products
from transform_dsl.proposing.draft import Draft
from transform_dsl.recipe import Recipe


def propose(module: Module, algebraic: bool = False) -> Recipe:
    """A recipe that schedules the whole module for this processor. Its `to_yaml()` is commented.

    With `algebraic`, it may use steps that change the expression, so that its result is tested and not proved.
    """
    require_module(module)
    require_type(algebraic, bool, "True or False for `algebraic`", "give the module first, and no recipe")
    draft = Draft(module, algebraic)
    draft.add("Steps work on tensors.", "- to_tensors: {optional: true}")
    convolutions.schedule(draft)  # before tidying, which would turn those with a 1x1 window into contractions
    draft.add(
        "Drop unit dims, do the arithmetic on weights now, and merge elementwise ops.", "- include: {file: parts/tidy}"
    )
    narrow.schedule(draft)
    products.schedule(draft, "layers", {"all_batch": 1})  # before attention, which would pull them into its loops
    attention.schedule(draft)
    products.schedule(draft, "batched")
    lanes = "lanes", {"vectors": 4}, [{"vectors": count} for count in (1, 2, 4, 8)]
    draft.add(
        "Each softmax or layer norm reads a row from memory once.",
        """
        - match: {kind: normalization, as: norms}
        - include: {file: parts/norms, inputs: {norms: norms}, params: {lanes: $lanes}}
        """,
        [lanes],
    )
    draft.add("Tile what is left into vectors.", "- include: {file: parts/rest, params: {lanes: $lanes}}", [lanes])
    draft.add("While a task runs, fetch the weights of the next.", "- prefetch: {}")
    return draft.recipe()
