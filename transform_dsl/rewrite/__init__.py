"""Editing IR: the rewriter and the pattern driver."""

from transform_dsl.rewrite.journal import Journal, Listener
from transform_dsl.rewrite.patterns import EDITED, Declined, Outcome, Patterns, apply_patterns
from transform_dsl.rewrite.rewriter import Rewriter

__all__ = ["EDITED", "Declined", "Journal", "Listener", "Outcome", "Patterns", "Rewriter", "apply_patterns"]
