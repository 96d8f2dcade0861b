"""Applying steps one at a time, and looking at the IR in between."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.dialects.func import functions
from transform_dsl.errors import BadInput
from transform_dsl.ir import Op
from transform_dsl.recipe.builder.builder import Builder
from transform_dsl.recipe.builder.results import Handle, Pending
from transform_dsl.recipe.declare import Fields
from transform_dsl.recipe.interpreter import Interpreter
from transform_dsl.recipe.load.loader import recipe_from_data
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.report import Report
from transform_dsl.recipe.run.state import Frame
from transform_dsl.transforms.preconditions import record_preconditions


class Session(Builder):
    """A builder that applies each step at once, to its own copy of the module.

    A step that fails raises, and leaves the IR and the recipe as they were. `build()` gives the recipe so far.
    """

    def __init__(self, module: Module, description: str = "") -> None:
        require_module(module)
        super().__init__(description)
        self.module = module.clone()
        for function in functions(self.module):
            record_preconditions(function, function)
        self._interpreter = Interpreter(self.module, Frame({}))
        self._interpreter.tracks_unnamed = True

    @property
    def report(self) -> Report:
        return self._interpreter.report

    def ops(self, handle: Handle | str) -> list[Op]:
        """The ops that a handle stands for now."""
        return self._interpreter.ops(handle if isinstance(handle, str) else handle.name)

    def __str__(self) -> str:
        return str(self.module)

    @contextmanager
    def _step(self) -> Iterator[None]:
        steps = self._blocks[-1]
        count, records = len(steps), len(self.report.steps)
        try:
            yield
            if len(self._blocks) == 1:
                self._run(steps, count)
        except BaseException:
            del steps[count:], self.report.steps[records:]
            raise

    def _run(self, steps: Row, index: int) -> None:
        interpreter, only = self._interpreter, Row()
        only.add(steps[index], steps.at[index])
        head = {"params": self._head["params"], "sequences": self._sequences, "inputs": list(interpreter.handles)}
        recipe = recipe_from_data({**head, "steps": only}, self._location)
        interpreter.frame.values = self.report.params = recipe.bind()
        interpreter.allowed_steps += recipe.step_count
        outer, interpreter.frame = interpreter.frame, interpreter.frame.child()
        try:
            with interpreter.atomic():
                interpreter.run_call(recipe.steps[0], str(index + 1))
            outer.handles.update(interpreter.frame.handles.maps[0])
        finally:
            interpreter.frame = outer

    def _add(self, name: str, fields: Fields) -> Pending:
        pending = super()._add(name, fields)
        if len(self._blocks) == 1:
            record, made = self.report.steps[-1], self._interpreter.made

            def bind(key: str, index: int, name: str) -> None:
                if (key, index) not in made and not record.skipped:
                    cause = f"{record.label} made no '{key}' at position {index}"
                    raise BadInput(cause, record.location, "count from 0")
                binding = self._interpreter.binding(made.get((key, index), ()))
                self._interpreter.handles[name] = binding._replace(maker=record)

            pending.on_naming = bind
        return pending
