"""A list of a payload's ops, each with a `match` step that selects only that op."""

from __future__ import annotations

import json
from collections import Counter
from typing import NamedTuple

from transform_dsl.analysis.work import enclosing_loops
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func, functions
from transform_dsl.dialects.linalg import GENERIC
from transform_dsl.ir import Op
from transform_dsl.report.nest import describe


class Entry(NamedTuple):
    function: str
    line: int
    depth: int  # how many loops are around it
    text: str
    match: str  # the fields of the step, as YAML


def outline(module: Module) -> list[Entry]:
    defined = [function for function in functions(module) if function.body]
    return [entry for function in defined for entry in _entries(function, len(defined) > 1)]


def _entries(function: Func, needs_function: bool) -> list[Entry]:
    shown = {op: text for op in function.walk() if (text := describe(op))}
    name_counts = Counter(op.name for op in shown)
    body_op_counts = Counter(name for op in shown for name in _body_names(op))
    scope = [f"function: {json.dumps(function.qualified_name)}"] * needs_function
    entries, seen = [], Counter[str]()
    for op, text in shown.items():
        fields = [f"op: {op.name}", *scope]
        if name_counts[op.name] > 1:
            unique = next((name for name in _body_names(op) if body_op_counts[name] == 1), None)
            fields.append(f"contains: {unique}" if unique else f"index: {seen[op.name]}")
        seen[op.name] += 1
        line = op.location.line if op.location else 0
        entries.append(Entry(function.qualified_name, line, len(enclosing_loops(op)), text, f"{{{', '.join(fields)}}}"))
    return entries


def _body_names(op: Op) -> list[str]:
    return list(dict.fromkeys(inner.name for inner in op.find(Arith))) if op.name == GENERIC else []
