"""From text to a valid `Recipe`, with the files that it includes. It gathers every fault, not only the first."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from transform_dsl.errors import BadInput, Location, did_you_mean, require_type
from transform_dsl.recipe import limits
from transform_dsl.recipe.declare import Step, fields_of, kinds, listed, shown
from transform_dsl.recipe.load import sources
from transform_dsl.recipe.load.flow import Flow
from transform_dsl.recipe.model import parameters, schema
from transform_dsl.recipe.model.document import Table, locate, read_document, source_lines
from transform_dsl.recipe.model.parameters import Parameter
from transform_dsl.recipe.model.recipe import Call, Procedure, Recipe, show_source
from transform_dsl.recipe.model.validation import Form, form_of
from transform_dsl.recipe.reference import step_fix
from transform_dsl.recipe.registry import all_steps, find_step
from transform_dsl.syntax.source import read_source

_SCRIPT = re.compile(r"^[ \t]*(%[^=\n]*= *)?\"?transform\.(named_)?sequence\b", re.MULTILINE)
_Params = Mapping[str, Parameter | None]  # None for one whose declaration has a fault


class _TooManyFaults(Exception):
    pass


class Loader:
    def __init__(self) -> None:
        self.faults: list[BadInput] = []
        self._lines: dict[str, list[str]] = {}
        self._files: dict[Path, Recipe | None] = {}
        self._owners: dict[int, tuple[Recipe, Path]] = {}  # each procedure's file, and the folder of that
        self._faulty: set[Call] = set()
        self._extents: dict[int, tuple[int, int]] = {}  # each linked procedure's steps and depth, includes expanded
        self._active: list[Procedure] = []  # those that are being linked
        self._chain: list[Call] = []  # the includes that led here

    def report(self, fault: BadInput) -> None:
        if fault.location:
            show_source(fault, self._line(fault.location))
        fault.notes += [
            f"included from {call.location}" for call in self._chain[::-1] if call.location != fault.location
        ]
        self.faults.append(fault)
        if len(self.faults) >= limits.FAULTS:
            raise _TooManyFaults

    def _line(self, place: Location) -> str:
        if place.file not in self._lines:  # a recipe built in Python
            return linecache.getline(place.file, place.line) if place.file.endswith(".py") else ""
        return "".join(self._lines[place.file][place.line - 1 : place.line])

    def _passes(self, faults: list[BadInput]) -> bool:
        for fault in faults:
            self.report(fault)
        return not faults

    def gather(self, read: Callable[[Loader], Recipe | None]) -> Recipe | None:
        """Read a recipe and link its includes. Afterwards `faults` is in the order of the files and lines."""
        recipe = None
        with suppress(_TooManyFaults):
            try:
                recipe = read(self)
            except BadInput as fault:
                self.report(fault)
            for procedure in (recipe, *recipe.sequences.values()) if recipe else ():
                self._link(procedure)
        files = {file: position for position, file in enumerate(self._lines)}
        self.faults.sort(key=lambda f: (files.get(f.location.file, 0), f.location.line) if f.location else (0, 0))
        return recipe

    def load(self, read: Callable[[Loader], Recipe | None]) -> Recipe:
        """As `gather`, but it raises the first fault."""
        if (recipe := self.gather(read)) is None or self.faults:
            first, *others = self.faults
            first.notes += [f"({len(others)} more in this recipe; 'transform-dsl check' lists them)"] if others else []
            raise first
        recipe.files = [path for path in self._files if path != Path()]
        return recipe

    # Files

    def file(self, path: Path | None, as_script: bool = False) -> Recipe | None:
        key = path.resolve() if path else Path()
        if key not in self._files:
            self._files[key] = None
            name = os.path.normpath(path) if path else sources.STDIN
            is_script = as_script or name.endswith(".mlir")
            text = read_source(path or "-")[0] if is_script else sources.read_text(path)
            self._files[key] = self.text(text, name, path.parent if path else Path(), is_script)
        return self._files[key]

    def text(self, text: str, file: str, folder: Path, is_script: bool) -> Recipe | None:
        text = text.removeprefix("\ufeff")
        if is_script or (not file.endswith((".yaml", ".yml", ".json")) and _SCRIPT.search(text)):
            from transform_dsl.recipe.mlir.importing import script_as_data

            self._lines[file] = text.split("\n")
            return self.data(script_as_data(text, file), Location(file, 1), folder)
        sources.check_size(len(text), file)
        self._lines[file] = source_lines(text)
        return self.data(read_document(text, file), Location(file, 1), folder)

    def data(self, data: Any, place: Location, folder: Path) -> Recipe | None:
        if not isinstance(data, dict):
            cause = "the recipe is empty" if data is None else f"a recipe is a mapping, not {shown(data)}"
            raise BadInput(cause, place, "start it with 'version: 1', and list its steps under 'steps:'")
        self._passes(Form("a recipe", schema.RECIPE_FIELDS).faults(data, place))
        recipe = Recipe(Path(place.file).stem, place)
        self._fill(recipe, data, recipe)
        for name, body in _entries(data, "sequences"):
            at = locate(data, ["sequences", name], place)
            sequence = recipe.sequences[name] = Procedure(name, at)
            self._passes(Form(f"the sequence '{name}'", schema.SEQUENCE_FIELDS).faults(body, at))
            self._fill(sequence, body if isinstance(body, dict) else {}, recipe)
        self._owners.update({id(procedure): (recipe, folder) for procedure in (recipe, *recipe.sequences.values())})
        return recipe

    # Parts of a file. Each is read as far as it goes, whatever faults are near it.

    def _fill(self, procedure: Procedure, data: dict[str, Any], recipe: Recipe) -> None:
        procedure.description = data.get("description", "")
        procedure.allow_noop = data.get("allow_noop", recipe.allow_noop)
        procedure.mlir_rules = data.get("mlir_rules", recipe.mlir_rules)
        procedure.inputs, procedure.outputs = (
            [name for name in listed(data.get(key)) if isinstance(name, str)] for key in ("inputs", "outputs")
        )
        scope = {
            name: self._parameter(name, declaration, locate(data, ["params", name], procedure.location))
            for name, declaration in _entries(data, "params")
        }
        procedure.params = {name: parameter for name, parameter in scope.items() if parameter}
        procedure.steps = self.calls(data.get("steps"), scope, locate(data, ["steps"], procedure.location))

    def _parameter(self, name: str, declaration: Any, place: Location) -> Parameter | None:
        fields = declaration if isinstance(declaration, dict) else {"default": declaration}
        if not self._passes(Form(f"the parameter '{name}'", schema.PARAMETER_FIELDS).faults(fields, place)):
            return None
        given = parameters.plain(fields)  # its keys are those of a Parameter
        implied = {"type": parameters.type_of(given["default"]), "choices": tuple(given.pop("choices", ()))}
        parameter = Parameter(name, location=place, **implied | given)
        try:
            for value in parameter.declared_values:
                if parameters.references(parameter.checked(value)):
                    raise BadInput(f"the parameter '{name}' cannot use another", place, "give it a plain value")
        except BadInput as fault:
            self.report(fault)
            return None
        return parameter

    def calls(self, entries: Any, params: _Params, place: Location) -> list[Call]:
        entries = entries if isinstance(entries, list) else []
        return [self._call(entry, params, locate(entries, [index], place)) for index, entry in enumerate(entries)]

    def _call(self, entry: Any, params: _Params, place: Location) -> Call:
        entry = {entry: None} if isinstance(entry, str) else entry
        name, written = next(iter(entry.items()), ("", None)) if isinstance(entry, dict) else ("", None)
        step = find_step(name)
        call = Call(step or Step, written if isinstance(written, dict) else {}, place, self._line(place))
        faults: list[BadInput] | None
        if step is None or len(entry) > 1:
            call.fields = {**entry, **call.fields, name: None} if name else {}
            faults = [_misshapen_step(entry, place)]
        elif isinstance(written, dict | None):
            faults = self._read_fields(call, params)
        else:
            faults = form_of(name).faults(written, place)
        if faults is None or not self._passes(faults):
            self._faulty.add(call)
        return call

    def _read_fields(self, call: Call, params: _Params) -> list[BadInput] | None:
        """The faults of its fields; None if it uses a parameter whose own fault is reported."""
        declared, written = fields_of(call.step), call.fields
        call.fields, uses = Table(), {}
        call.fields.at = getattr(written, "at", {})
        for key, value in written.items():
            kind = declared[key].kind if key in declared else kinds.NewName()
            call.fields[key] = self._nested(kind, value, params, call.place(key))
            if kind.takes_parameter and (names := parameters.references(value)):
                uses[key] = names
        known = {name: parameter for name, parameter in params.items() if parameter} if uses else {}
        unknown = {name: key for key, names in uses.items() for name in names if name not in params}
        if unknown:
            return [parameters.unknown_parameter(name, known, call.place(key)) for name, key in unknown.items()]
        if any(name not in known for names in uses.values() for name in names):
            return None
        call.uses = uses
        defaults = {name: known[name].default for names in uses.values() for name in names}
        others = [defaults | {name: c} for name in defaults for c in known[name].declared_values if c != defaults[name]]
        return next(filter(None, map(call.faults, [defaults, *others[: limits.CHECKED_CHOICES]])), [])

    def _nested(self, kind: kinds.Kind, value: Any, params: _Params, place: Location) -> Any:
        if isinstance(value, list) and isinstance(kind, kinds.StepList):
            return self.calls(value, params, place)
        if isinstance(value, list) and isinstance(kind, kinds.ListOf) and isinstance(kind.item, kinds.StepList):
            return [self._nested(kind.item, entry, params, place) for entry in value]
        return value

    # Includes

    def _link(self, procedure: Procedure) -> tuple[int, int]:
        """Resolve its includes and check its names. Gives its count of steps and their depth, includes expanded."""
        if id(procedure) not in self._extents:
            self._active.append(procedure)
            self._extents[id(procedure)] = self._link_steps(procedure.steps, procedure)
            procedure.step_count = self._extents[id(procedure)][0]
            self._active.pop()
            Flow(procedure, self._faulty, self.report).check()
        return self._extents[id(procedure)]

    def _link_steps(self, calls: list[Call], procedure: Procedure) -> tuple[int, int]:
        total = deepest = 0
        for call in calls:
            if call in self._faulty:
                continue
            inner = [self._link_steps(steps, procedure) for steps in call.step_lists()]
            inner += [self._link_include(call, procedure)] if call.step.name == "include" else []
            total += 1 + sum(count for count, _ in inner)
            deepest = max([deepest, 1, *(depth + 1 for _, depth in inner)])
            if total > limits.STEPS or deepest > limits.STEP_DEPTH:
                excess = (
                    f"number over {limits.STEPS:,}" if total > limits.STEPS else f"nest over {limits.STEP_DEPTH} deep"
                )
                self.report(BadInput(f"with includes expanded, the steps {excess}", call.location, "include less"))
                raise _TooManyFaults
        return total, deepest

    def _link_include(self, call: Call, procedure: Procedure) -> tuple[int, int]:
        self._chain.append(call)
        try:
            call.included = self._callee(call, *self._owners[id(procedure)])
        except BadInput as fault:
            fault.location = fault.location or call.location
            self.report(fault)
        extent = self._link(call.included) if call.included else (0, 0)
        self._chain.pop()
        return extent

    def _callee(self, call: Call, recipe: Recipe | None, folder: Path) -> Procedure | None:
        if len(self._active) > limits.INCLUDE_DEPTH:
            raise BadInput(f"includes nest more than {limits.INCLUDE_DEPTH} deep", fix="merge some of them")
        if "file" in call.fields:
            path = sources.find_recipe(call.fields["file"], folder)
            if not path.is_file():
                raise BadInput(f"'{path}' is not a regular file", fix="include a recipe file")
            recipe = self.file(path)
        callee: Procedure | None = recipe
        if recipe and (name := call.fields.get("sequence")) and not (callee := recipe.sequences.get(name)):
            fix = did_you_mean(name, recipe.sequences) or "define it under 'sequences', or give its 'file'"
            raise BadInput(f"{recipe.location.file} has no sequence '{name}'", fix=fix)
        if cycle := next((self._active[i:] for i, active in enumerate(self._active) if active is callee), None):
            cause = f"the includes form a cycle: {' -> '.join(active.name for active in [*cycle, cycle[0]])}"
            raise BadInput(cause, fix="move the shared steps into a sequence of their own")
        return callee


def _entries(data: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    return list(data[key].items()) if isinstance(data.get(key), dict) else []


def _misshapen_step(entry: Any, place: Location) -> BadInput:
    if not isinstance(entry, dict) or not entry:
        cause = f"a step is a mapping with one key, not {shown(entry)}"
        return BadInput(cause, place, "write '- name: {field: value}'")
    name, *others = entry
    names = [step.name for step in all_steps()]
    if name not in names and not set(others) & set(names):
        spaced = "put a colon and a space after the step's name" if re.split("[ :]", name)[0] in names else None
        return BadInput(f"there is no step {shown(name)}", place, spaced or step_fix(name))
    cause = f"a step has one key, its name, but this one has {shown(name)} and {shown(others[0])}"
    place = locate(entry, others[:1], place)
    if name in names and others[0] in names:
        return BadInput(cause, place, "start each step with '- '")
    return BadInput(cause, place, "indent the fields under the step's name, or put them in its braces")


def _reader_of(path: str | os.PathLike[str], as_script: bool = False) -> Callable[[Loader], Recipe | None]:
    require_type(path, str | os.PathLike, "a path", "give the name of a recipe file, or of a shipped recipe")
    if "\n" in os.fspath(path):
        raise BadInput("expected a path, not text of several lines", fix="read a recipe's text with parse_recipe")
    return lambda loader: loader.file(None if path == "-" else sources.find_recipe(os.fspath(path)), as_script)


def load_recipe(path: str | os.PathLike[str], *, as_script: bool = False) -> Recipe:
    """Read a YAML or JSON recipe or a transform-dialect script: a file, a shipped recipe's name, or "-" for stdin."""
    return Loader().load(_reader_of(path, as_script))


def import_script(path: str | os.PathLike[str]) -> Recipe:
    """The recipe that a transform-dialect script, alone or embedded in a payload, stands for."""
    return load_recipe(path, as_script=True)


def check_recipe(path: str | os.PathLike[str]) -> list[BadInput]:
    """Every fault that shows without a payload, in the recipe and in what it includes."""
    (loader := Loader()).gather(_reader_of(path))
    return loader.faults


def parse_recipe(text: str, filename: str = "<string>") -> Recipe:
    """As `load_recipe`, from text. Included files are relative to the folder of `filename`."""
    fix = "read a file with load_recipe(path); give plain data as json.dumps(data)"
    require_type(text, str, "a recipe's text", fix)
    return Loader().load(lambda loader: loader.text(text, filename, Path(filename).parent, filename.endswith(".mlir")))


def recipe_from_data(data: dict[str, Any], place: Location) -> Recipe:
    """As `load_recipe`, from plain data without its `version`. Included files are relative to the working directory."""
    return Loader().load(lambda loader: loader.data({"version": schema.VERSION, **data}, place, Path()))


def check_step(entry: dict[str, Any], params: Mapping[str, Parameter], place: Location) -> None:
    """Raise the first fault that one step has by itself."""
    with suppress(_TooManyFaults):
        (loader := Loader()).calls([entry], params, place)
    for fault in loader.faults:
        raise fault
