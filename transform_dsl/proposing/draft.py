"""A recipe in the making. Each block of steps is tried on a copy of the payload, and kept only if it does something."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import yaml

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import functions
from transform_dsl.errors import Location, Refused
from transform_dsl.ir import Op
from transform_dsl.proposing.processor import Processor, target_processor
from transform_dsl.recipe import Recipe, parse_recipe
from transform_dsl.recipe.interpreter import Interpreter
from transform_dsl.recipe.load.loader import recipe_from_data
from transform_dsl.recipe.model.document import read_document
from transform_dsl.recipe.model.schema import VERSION
from transform_dsl.recipe.run.state import Frame
from transform_dsl.transforms.preconditions import record_preconditions

FILE = "<auto>"
_WIDTH = 116

Tunable = tuple[str, Any, Sequence[Any]]  # a parameter's name, its default, and the values that `tune` tries


@dataclass(eq=False, repr=False)
class Proposal(Recipe):
    text: str = ""

    def to_yaml(self, standalone: bool = False) -> str:
        """With its comments, for as long as it has not been changed."""
        return self.text if not standalone and parse_recipe(self.text, FILE) == self else super().to_yaml(standalone)


class Draft:
    def __init__(self, module: Module, algebraic: bool) -> None:
        self.algebraic = algebraic
        self.processor: Processor = target_processor()
        self.module = module.clone()  # as the blocks so far leave it
        for function in functions(self.module):
            record_preconditions(function, function)
        self._interpreter = Interpreter(self.module, Frame({}, allow_noop=True))
        self._params: dict[str, Any] = {}
        self._blocks: list[str] = []
        self._is_empty = True

    def add(self, comment: str, steps: str, tunables: Iterable[Tunable] = (), selects: bool = False) -> bool:
        """Keep a block of steps, given as YAML, unless it is refused or changes nothing.

        With `selects`, it is kept even if it changes nothing.
        """
        steps, edits = textwrap.dedent(steps).strip(), self._interpreter.tracker.edits
        params = self._params | {name: _declaration(default, choices) for name, default, choices in tunables}
        try:
            self._run(read_document(steps, FILE), params)
        except Refused as refusal:
            cause = "".join(each if each.isprintable() else " " for each in refusal.cause[:300])
            self._blocks.append(_commented(f"Left out: {comment} It was refused at {cause}"))
            return False
        if not (selects or self._interpreter.tracker.edits > edits):
            return False
        self._blocks.append(f"{_commented(comment)}\n{textwrap.indent(steps, '  ')}")
        self._is_empty = False
        self._params = params
        return True

    def find(self, **conditions: Any) -> list[Op]:
        """The ops that a `match` with these fields gives now."""
        self._run([{"match": {**conditions, "as": "found"}}], self._params)
        return self.ops("found")

    def ops(self, handle: str) -> list[Op]:
        return self._interpreter.ops(handle)

    def _run(self, steps: Any, params: dict[str, Any]) -> None:
        interpreter, outer = self._interpreter, self._interpreter.frame
        data = {"params": params, "inputs": list(interpreter.handles), "allow_noop": True, "steps": steps}
        block = recipe_from_data(data, Location(FILE, 1))
        outer.values = block.bind()
        interpreter.allowed_steps += block.step_count
        interpreter.frame = outer.child()
        try:
            with interpreter.atomic():
                for number, call in enumerate(block.steps, 1):
                    interpreter.run_call(call, str(number))
            outer.handles.update(interpreter.frame.handles.maps[0])
        finally:
            interpreter.frame = outer

    def recipe(self) -> Recipe:
        description = f"Proposed for {self.processor.name}." + " It may use algebra." * self.algebraic
        params = [f"  {name}: {flow(declaration)}" for name, declaration in self._params.items()]
        steps = "\n\n".join(self._blocks + ["  # Nothing is scheduled.\n  - canonicalize: {}"] * self._is_empty)
        head = [f"version: {VERSION}", f"description: {description}", *["params:"] * bool(params), *params]
        text = "\n".join([*head, "allow_noop: true", "steps:", steps, ""])
        fields: dict[str, Any] = vars(parse_recipe(text, FILE)) | {"name": "auto", "text": text}
        return Proposal(**fields)


def _commented(text: str) -> str:
    return "\n".join(f"  # {line}" for line in textwrap.wrap(text, _WIDTH))


def _declaration(default: Any, choices: Sequence[Any]) -> dict[str, Any]:
    return {"default": default, "choices": [*[deepcopy(default)] * (default not in choices), *choices]}


def flow(data: Any) -> str:
    """Plain data as YAML on one line, to be put in a block's text."""
    return str(yaml.safe_dump(data, default_flow_style=True, sort_keys=False, width=math.inf)).rstrip()
