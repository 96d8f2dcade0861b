"""Editing IR: the rewriter and the pattern driver."""

from transform_dsl.rewrite.journal import Journal, Listener
from transform_dsl.rewrite.patterns import (
    EDITED,
    Applied,
    Declined,
    Outcome,
    Pattern,
    Patterns,
    apply_patterns,
    pattern,
    pattern_of_any,
)
from transform_dsl.rewrite.rewriter import Rewriter

__all__ = [
    "EDITED", "Applied", "Declined", "Journal", "Listener", "Outcome", "Pattern", "Patterns", "Rewriter",
    "apply_patterns", "pattern", "pattern_of_any",
]  # fmt: skip
