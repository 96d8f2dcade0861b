"""Patterns that apply to several kinds of op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from transform_dsl.ir import Op
from transform_dsl.rewrite import Outcome, Pattern, Patterns, Rewriter


def pattern_of_any(*roots: type[Op]) -> Callable[[Callable[[Any, Rewriter], Outcome]], Patterns]:
    return lambda rewrite: Patterns(*(Pattern(root, rewrite) for root in roots))
