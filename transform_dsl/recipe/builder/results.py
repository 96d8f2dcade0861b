"""What the builder's steps give back. A result gets a name in the recipe only once something uses it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from transform_dsl.errors import BadInput, did_you_mean
from transform_dsl.recipe.declare import Field, Fields, Step, fields_of, listed
from transform_dsl.recipe.declare.values import Names


def results_of(step: type[Step]) -> dict[str, Field]:
    return {key: field for key, field in fields_of(step).items() if field.result}


def arguments_of(step: type[Step]) -> list[Field]:
    """The fields that a step's method takes. The first may be given by position."""
    fields = fields_of(step)
    first = next(iter(fields))
    if "op" in fields and not fields[first].is_required and step.effect == "reads":
        first = "op"
    return [fields[first], *(field for key, field in fields.items() if key not in (first, "mlir"))]


class Handle:
    """Stands for payload ops, and follows them through later steps."""

    def __init__(self, name: str | Callable[[], str], namespace: Names) -> None:
        self._name = name
        self.namespace = namespace  # that of its builder

    @property
    def name(self) -> str:
        return self._name if isinstance(self._name, str) else self._name()


@dataclass
class Pending:
    """A step that has been added, whose results may still be named."""

    step: type[Step]
    fields: Fields
    names: Names
    on_naming: Callable[[str, int, str], None] | None = None  # gets the field, the position in it and the new name

    def name(self, key: str, index: int = 0) -> str:
        declared = results_of(self.step)
        if key not in declared:
            fix = did_you_mean(key, declared) or f"its results are: {', '.join(declared) or 'none'}"
            raise BadInput(f"'{self.step.name}' has no result '{key}'", fix=fix)
        row = listed(self.fields.get(key))
        row += ["_"] * (index + 1 - len(row))
        if row[index] == "_":
            hint = next(iter(listed(self.fields.get("op"))), self.step.name).rpartition(".")[2]
            row[index] = self.names.fresh(hint if key == "as" else key.removesuffix("s"))
            self.fields[key] = row if declared[key].result == "many" else row[0]
            if self.on_naming:
                self.on_naming(key, index, row[index])
        return str(row[index])


class HandleRow:
    """Results such as the loops of a tiling. Pick one by position."""

    def __init__(self, pending: Pending, key: str) -> None:
        self._pending, self._key = pending, key

    def __getitem__(self, index: int) -> Handle:
        if not 0 <= index < 1000:
            raise BadInput(f"'{self._key}' cannot be indexed by {index}", fix="count from the start, from 0")
        return Handle(lambda: self._pending.name(self._key, index), self._pending.names)

    def __iter__(self) -> Iterator[Handle]:
        """The length depends on the payload, so this covers the names that the step was given."""
        if self._key not in self._pending.fields:
            cause = f"the number of '{self._key}' is not known yet"
            raise BadInput(cause, fix="index them, or name them in the step")
        return (self[index] for index in range(len(listed(self._pending.fields[self._key]))))


class Results(Handle):
    """A step's results. As a handle, it is the main one."""

    def __init__(self, pending: Pending) -> None:
        super().__init__(lambda: pending.name("as"), pending.names)
        self._pending = pending

    def handle(self, key: str) -> Handle:
        return Handle(lambda: self._pending.name(key), self._pending.names)

    def row(self, key: str) -> HandleRow:
        return HandleRow(self._pending, key)

    if not TYPE_CHECKING:  # methods.pyi lists each step's results

        def __getattr__(self, key: str) -> Handle | HandleRow:
            if key.startswith("_") or key not in (results := results_of(self._pending.step)):
                raise AttributeError(f"the step has no result '{key}'")
            return self.row(key) if results[key].result == "many" else self.handle(key)


class Adder:
    def _add(self, name: str, fields: dict[str, Any]) -> Pending:
        raise NotImplementedError
