"""A loaded, valid recipe."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from transform_dsl import dialects
from transform_dsl.errors import BadInput, Error, Location, did_you_mean, require_type
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Fields, Step, fields_of, kinds, shown
from transform_dsl.recipe.declare.values import Names, map_leaves
from transform_dsl.recipe.model import parameters
from transform_dsl.recipe.model.document import locate, write_document
from transform_dsl.recipe.model.parameters import Parameter
from transform_dsl.recipe.model.schema import VERSION
from transform_dsl.recipe.model.validation import form_of


@dataclass(eq=False, repr=False)
class Call:
    """One step of a recipe."""

    step: type[Step]
    fields: Fields  # as written, except that nested steps are calls
    location: Location
    source: str = ""  # the text of its first line
    uses: Mapping[str, list[str]] = field(default_factory=dict)  # for each field with parameters, their names
    included: Procedure | None = None

    def place(self, *path: str | int) -> Location:
        return locate(self.fields, path, self.location)

    def with_values(self, values: Mapping[str, Any]) -> Fields:
        return {k: parameters.substituted(v, values) if k in self.uses else v for k, v in self.fields.items()}

    def faults(self, values: Mapping[str, Any]) -> list[BadInput]:
        """What is wrong with its fields, given the values of the parameters."""
        fields = self.with_values(values)
        found = form_of(self.step.name).faults(fields, self.location, self.fields) or list(self._misfits(fields))
        for fault in found:
            involved = [name for key, names in self.uses.items() if f"'{key}'" in fault.cause for name in names]
            fault.notes += [f"${name} is {shown(values[name])}" for name in dict.fromkeys(involved)]
        return found

    def _misfits(self, fields: Fields) -> Iterator[BadInput]:
        for key, name in self.parts(kinds.OpName, fields):
            if name not in Op.registry:
                yield BadInput(f"there is no op named {shown(name)}", self.place(key), _op_name_fix(name))
        declared = fields_of(self.step)
        try:
            for key in [key for key in fields if kinds.Rule in declared[key].kind.within]:
                for kind, part in declared[key].kind.parts(fields[key]):
                    kind.check(part)
            self.step.check(fields)
        except BadInput as fault:
            fault.location = self.location
            yield fault

    def parts(self, kind: type[kinds.Kind], fields: Fields) -> Iterator[tuple[str, Any]]:
        """The values of one kind within valid fields, each with its field's key."""
        declared = fields_of(self.step)
        for key, value in fields.items():
            if kind in declared[key].kind.within:
                yield from ((key, part) for found, part in declared[key].kind.parts(value) if isinstance(found, kind))

    def step_lists(self) -> list[list[Call]]:
        """The lists of steps that are written inside it."""
        fields = {key: value for key, value in self.fields.items() if key not in self.uses}
        return [steps for _, steps in self.parts(kinds.StepList, fields)]


def _op_name_fix(name: str) -> str:
    by_short_name = {known.partition(".")[2]: known for known in Op.registry}
    exact = by_short_name.get(name.rpartition(".")[2])
    close = f"did you mean '{exact}'?" if exact else did_you_mean(name, Op.registry)
    return close or f"an op's name starts with its dialect, such as '{dialects.linalg.GENERIC}'"


def unknown_handle(name: str, known: Iterable[str], location: Location | None = None) -> BadInput:
    known = list(known)[-200:]
    listing = f"; so far there are: {', '.join(known[-8:])}" if known else ""
    fix = did_you_mean(name.lower(), known) or f"name it first, with 'as: {name}' on a step{listing}"
    return BadInput(f"there is no handle named '{name}'", location, fix)


def show_source(error: Error, line: str) -> None:
    """Put the line that an error points at first among its notes."""
    if error.location and (text := line.strip()):
        text = "".join(c if c.isprintable() else " " for c in text[:160]) + ("..." if len(text) > 160 else "")
        error.notes.insert(0, f"{error.location.line} | {text}")


@contextmanager
def located_at(place: Location, source: str = "") -> Iterator[None]:
    """Give this place, whose line is `source`, to a fault that has none."""
    try:
        yield
    except BadInput as fault:
        if fault.location is None:
            fault.location = place
            show_source(fault, source)
        raise


@dataclass(eq=False)
class Procedure:
    """Steps with their parameters, and the handles that go in and out: a whole recipe, or a named sequence."""

    name: str
    location: Location
    description: str = ""
    params: dict[str, Parameter] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    allow_noop: bool = False
    mlir_rules: bool = False
    steps: list[Call] = field(default_factory=list)
    step_count: int = 0  # with nested steps, and includes expanded

    def parameter(self, name: str) -> Parameter:
        if name not in self.params:
            raise parameters.unknown_parameter(name, self.params, self.location)
        return self.params[name]

    def check_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.parameter(name).checked(parameters.plain(value)) for name, value in values.items()}

    def bind(self, values: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The value of every parameter, with `values` checked and put in place of the defaults."""
        require_type(values, Mapping | None, "the parameters by name", "pass a dict, as in params={'rows': 6}")
        given = self.check_values(values or {})
        return {name: given.get(name, each.default_here) for name, each in self.params.items()}


@dataclass(eq=False)
class Recipe(Procedure):
    """Two recipes are equal when they say the same, wherever they came from."""

    sequences: dict[str, Procedure] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # those that it was read from: its own, and all that it includes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.to_data() == other.to_data()

    def __repr__(self) -> str:
        return f"<Recipe {self.name}: {len(self.steps)} steps>"

    def parse_definitions(self, texts: Iterable[str]) -> dict[str, Any]:
        """The values of `name=value` texts, each read by its parameter's type."""
        values = {}
        for name, equals, value in (text.partition("=") for text in texts):
            if not equals:
                raise BadInput(f"'-D {name}' gives no value", fix="write -D name=value")
            values[name.strip()] = self.parameter(name.strip()).parse(value)
        return values

    def with_defaults(self, values: Mapping[str, Any]) -> Recipe:
        bound = self.bind(values)
        changed = {name: replace(self.params[name], default=bound[name], by_cpu={}) for name in values}
        return replace(self, params=self.params | changed)

    def to_data(self, standalone: bool = False) -> dict[str, Any]:
        sequences = list(self.sequences.items())  # with `standalone`, it grows as includes are met

        def step_data(call: Any) -> Any:
            if not isinstance(call, Call):
                return call
            fields = call.fields
            if call.included and standalone:
                rest = {key: entry for key, entry in fields.items() if key not in ("file", "sequence")}
                fields = {"sequence": _name_among(sequences, call.included), **rest}
            return {call.step.name: map_leaves(fields, step_data)}

        steps = map_leaves(self.steps, step_data)
        bodies = {name: _head(body, self) | {"steps": map_leaves(body.steps, step_data)} for name, body in sequences}
        head = _head(self, Procedure("", self.location)) | ({"sequences": bodies} if bodies else {})
        return {"version": VERSION, **head, "steps": steps}

    def to_yaml(self, standalone: bool = False) -> str:
        """With `standalone`, included files are copied in as sequences, so the text runs from any folder."""
        return write_document(self.to_data(standalone))


def require_recipe(given: object) -> None:
    fix = "get one from load_recipe(path), parse_recipe(text) or a Builder's build(); it comes before the module"
    require_type(given, Recipe, "a Recipe", fix)


def _head(procedure: Procedure, outer: Procedure) -> dict[str, Any]:
    """What comes before its steps. It inherits `allow_noop` and `mlir_rules` from `outer`."""
    head = {
        "description": procedure.description,
        "params": {name: _declaration(parameter) for name, parameter in procedure.params.items()},
        "inputs": list(procedure.inputs),
        "outputs": list(procedure.outputs),
    }
    rules = [key for key in ("allow_noop", "mlir_rules") if getattr(procedure, key) != getattr(outer, key)]
    return {key: value for key, value in head.items() if value} | {key: getattr(procedure, key) for key in rules}


def _name_among(sequences: list[tuple[str, Procedure]], procedure: Procedure) -> str:
    """Its name among the sequences, to which it is added if it is new."""
    if all(known is not procedure for _, known in sequences):
        sequences.append((Names(name for name, _ in sequences).fresh(procedure.name), procedure))
    return next(name for name, known in sequences if known is procedure)


def _declaration(parameter: Parameter) -> Any:
    default = parameters.plain(parameter.default)
    details = {
        "choices": parameters.plain(parameter.choices),
        "by_cpu": parameters.plain(parameter.by_cpu),
        "type": parameter.type if parameter.type != parameters.type_of(default) else None,
        "description": parameter.description,
    }
    is_bare = not any(details.values()) and not isinstance(default, dict)
    return default if is_bare else {"default": default} | {key: value for key, value in details.items() if value}
