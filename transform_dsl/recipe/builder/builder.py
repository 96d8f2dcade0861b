"""Recipes written in Python. methods.py adds a method for each step."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from transform_dsl.errors import BadInput, Location
from transform_dsl.recipe.builder.methods import StepMethods
from transform_dsl.recipe.builder.results import Handle, Pending, Results
from transform_dsl.recipe.declare import Fields, fields_of, listed
from transform_dsl.recipe.declare.values import Names, map_leaves
from transform_dsl.recipe.load.loader import check_step, recipe_from_data
from transform_dsl.recipe.model import parameters
from transform_dsl.recipe.model.document import Row
from transform_dsl.recipe.model.parameters import Parameter
from transform_dsl.recipe.model.recipe import Recipe
from transform_dsl.recipe.reference import step_named


def _caller() -> Location:
    """The user's line that led here, which errors point at as they would at a line of YAML."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("transform_dsl.", "contextlib")):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class Builder(StepMethods):
    """Gathers steps into a recipe. A step gives handles, which later steps take."""

    def __init__(self, description: str = "", *, allow_noop: bool = False) -> None:
        self._location, self._names = _caller(), Names({"_"})
        self._head: Fields = {"description": description, "allow_noop": allow_noop}
        self._head |= {"params": {}, "inputs": [], "outputs": []}
        self._chosen: set[str] = set()  # the names that the caller gave
        self._params: dict[str, Parameter] = {}
        self._sequences: Fields = {}
        self._blocks = [Row()]
        self._rounds: list[Fields] = []  # the open `foreach` steps

    def param(
        self,
        name: str,
        default: Any,
        *,
        choices: Sequence[Any] = (),
        by_cpu: Mapping[str, Any] | None = None,
        description: str = "",
    ) -> Parameter:
        """Declare a parameter. Pass the result wherever a value goes."""
        details = self._as_data({"choices": choices, "by_cpu": by_cpu, "description": description})
        declaration = {"default": self._as_data(default)} | {key: value for key, value in details.items() if value}
        if name in self._params:
            raise BadInput(f"the parameter '{name}' is declared twice", _caller(), "remove one")
        self._params |= recipe_from_data({"params": {name: declaration}, "steps": []}, _caller()).params
        self._head["params"][name] = declaration
        return self._params[name]

    def input(self, name: str) -> Handle:
        """Declare a handle that an including recipe passes in."""
        self._head["inputs"].append(name)
        self._reserve([name])
        return Handle(name, self._names)

    def output(self, handle: Handle) -> None:
        """Let an including recipe take this handle, by its name."""
        self._head["outputs"].append(self._as_data(handle))

    def step(self, name: str, /, **fields: Any) -> Results:
        """Add any step by its name, one from another package too."""
        return Results(self._add(name, fields))

    def _as_data(self, value: Any) -> Any:
        return parameters.plain(
            map_leaves(value, lambda leaf: self._name_of(leaf) if isinstance(leaf, Handle) else leaf)
        )

    def _name_of(self, handle: Handle) -> str:
        if handle.namespace is not self._names:
            raise BadInput("the handle belongs to another builder", _caller(), "pass it in with 'include'")
        return handle.name

    def _reserve(self, names: Sequence[str]) -> None:
        """Reserve names that the caller chose. Refuse one that the builder has generated for another handle."""
        for name in [name for name in names if name in self._names.taken and name not in self._chosen]:
            raise BadInput(f"another handle was given the name '{name}'", _caller(), "choose another name")
        self._chosen.update(names)
        self._names.taken.update(names)

    def _step(self) -> AbstractContextManager[None]:
        """Entered while one step and the steps inside it are added. A session runs the step on leaving."""
        return nullcontext()

    def _add(self, name: str, fields: Fields) -> Pending:
        with self._step():
            return self._append(name, fields)

    def _append(self, name: str, fields: Fields) -> Pending:
        given = {key.rstrip("_"): self._as_data(value) for key, value in fields.items() if value is not None}
        place = _caller()
        check_step({name: given}, self._params, place)
        step = step_named(name)
        defaults = {key: parameters.plain(field.default) for key, field in fields_of(step).items()}
        given = {key: value for key, value in given.items() if value != defaults[key] or key in ("steps", "options")}
        self._reserve([name for _, _, name in step.named_results(given)])
        self._blocks[-1].add({name: given}, place)
        return Pending(step, given, self._names)

    @contextmanager
    def _gathering(self, steps: Row) -> Iterator[None]:
        self._blocks.append(steps)
        try:
            yield
        finally:
            self._blocks.pop()

    @contextmanager
    def foreach(self, target: Handle | str, *, as_: str | None = None, optional: bool = False) -> Iterator[Handle]:
        """The steps inside the `with` run once for each op, which it gives."""
        self._reserve(listed(as_))
        current = as_ or self._names.fresh("op")
        with self._step():
            fields = self._append(
                "foreach", {"target": target, "as": current, "steps": [], "optional": optional}
            ).fields
            fields["steps"] = Row()
            self._rounds.append(fields)
            try:
                with self._gathering(fields["steps"]):
                    yield Handle(current, self._names)
            finally:
                self._rounds.pop()

    def gather(self, handle: Handle) -> Handle:
        """Keep a handle past the innermost `foreach`, joined over its rounds."""
        if not self._rounds:
            raise BadInput("'gather' is outside any 'foreach'", _caller(), "call it inside the 'with'")
        self._rounds[-1].setdefault("outputs", []).append(self._as_data(handle))
        return handle

    @contextmanager
    def alternatives(self, *, choose: int | Parameter | None = None, optional: bool = False) -> Iterator[Options]:
        """Inside the `with`, each `with options.option():` gathers one list of steps."""
        with self._step():
            fields = self._append("alternatives", {"options": [[]], "optional": optional}).fields
            fields |= {"options": []} | ({} if choose is None else {"choose": self._as_data(choose)})
            yield Options(self, fields["options"])

    def include(
        self,
        source: Builder | str | Path,
        *,
        sequence: str | None = None,
        params: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Handle | str] | None = None,
        outputs: Sequence[str] = (),
        optional: bool = False,
    ) -> dict[str, Handle]:
        """Run a recipe file, or another builder's steps as a named sequence. Gives the `outputs` asked for."""
        if isinstance(source, Builder):
            sequence = sequence or Names([*self._sequences, *source._sequences]).fresh("sequence")
            for name, body in {**source._sequences, sequence: source._procedure()}.items():
                if self._sequences.setdefault(name, body) != body:
                    cause = f"two sequences are named '{name}'"
                    raise BadInput(cause, _caller(), "give each a 'sequence' name of its own")
        names = {output: self._names.fresh(output) for output in outputs}
        callee = {"file": None if isinstance(source, Builder) else str(source), "sequence": sequence}
        self._add("include", callee | {"params": params, "inputs": inputs, "outputs": names, "optional": optional})
        return {output: Handle(name, self._names) for output, name in names.items()}

    def _procedure(self) -> Fields:
        return {key: value for key, value in self._head.items() if value} | {"steps": self._blocks[0]}

    def build(self) -> Recipe:
        """The recipe so far, checked as a file would be."""
        return recipe_from_data({"sequences": self._sequences, **self._procedure()}, self._location)

    def to_yaml(self) -> str:
        return self.build().to_yaml()


class Options:
    def __init__(self, builder: Builder, lists: list[Row]) -> None:
        self._builder, self._lists = builder, lists

    def option(self) -> AbstractContextManager[None]:
        """To use a handle after the alternatives, give it the same `as_` in each option."""
        self._lists.append(Row())
        return self._builder._gathering(self._lists[-1])
