"""Structured control flow."""

from transform_dsl.dialects.scf.branches import ExecuteRegion, If, IndexSwitch
from transform_dsl.dialects.scf.loops import Condition, For, Forall, InParallel, Loop, Parallel, Reduce, While

__all__ = [
    "Condition", "ExecuteRegion", "For", "Forall", "If", "InParallel", "IndexSwitch", "Loop", "Parallel", "Reduce",
    "While",
]  # fmt: skip
