"""A transform-dialect script as recipe data, whose locations are the script's lines.

Most ops are declared with their steps. Each of the others is a function with `@importer` in a file of this package.
"""

from __future__ import annotations

import re
from typing import Any

from transform_dsl.errors import BadInput, Location
from transform_dsl.recipe.mlir.importing import control, handles, matching, passes  # noqa: F401  (they register their ops)
from transform_dsl.recipe.mlir.importing.conditions import fold_conditions
from transform_dsl.recipe.mlir.importing.script import ScriptReader
from transform_dsl.recipe.mlir.importing.tidy import tidy
from transform_dsl.recipe.mlir.importing.translator import Translator
from transform_dsl.recipe.model.recipe import located_at
from transform_dsl.recipe.model.schema import VERSION
from transform_dsl.recipe.upstream import PREFIX, no_counterpart
from transform_dsl.syntax import script_ops

ENTRY = "__transform_main"


def script_as_data(text: str, file: str) -> dict[str, Any]:
    translator = Translator(is_in_payload=re.search(r'(?m)^\s*(func\.func |"func\.func"\()', text) is not None)
    unnamed = []
    reader = ScriptReader(translator.check_name)
    for op in [reader.op(parser) for parser in script_ops(text, file)]:
        if op.name != PREFIX + "named_sequence":
            unnamed.append(op)
        elif translator.named.setdefault(op.items[0].name, op) is not op:
            raise BadInput(f"@{op.items[0].name} is defined twice", op.location, "keep one script in the file")
    entries = [translator.named[ENTRY]] if ENTRY in translator.named else unnamed
    if len(entries) != 1 or not entries[0].regions:
        fix = f"give it one 'transform.named_sequence @{ENTRY}'"
        raise BadInput("the file has no transform script to start from", Location(file, 1), fix)
    with located_at((entry := entries[0]).location):
        if entry.name not in (PREFIX + "sequence", PREFIX + "named_sequence"):
            raise no_counterpart(entry.name, f"start from @{ENTRY}")
        control.start(translator, entry)
    for steps in (translator.block.steps, *(sequence["steps"] for sequence in translator.sequences.values())):
        fold_conditions(steps)
    sequences = {"sequences": translator.sequences} if translator.sequences else {}
    head = {"version": VERSION, "allow_noop": True, "mlir_rules": True}
    return tidy({**head, **sequences, "steps": translator.block.steps})
