"""The base class of steps, and how they declare their fields. kinds.py lists the types that a field can have."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, get_type_hints

from transform_dsl.errors import Bug, Refused
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import kinds
from transform_dsl.recipe.declare.context import Entry, StepContext
from transform_dsl.recipe.declare.values import listed
from transform_dsl.recipe.upstream import Counterpart, Fields

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter

REQUIRED: Any = object()
COMMON_FIELDS = ("optional", "mlir")

Effect = Literal["edits", "may edit", "reads"]


class NoEffect(Refused):
    """The step matched nothing or has nothing to do. A recipe with `allow_noop` goes on."""


class Example(NamedTuple):
    payload: str  # the name of a file in recipes/payloads, without its suffix
    steps: str  # a YAML list


@dataclass
class Field:
    doc: str
    default: Any = REQUIRED
    minimum: int | None = None
    fill: object = 0
    result: Literal["one", "many"] | None = None
    attribute: str = ""
    kind: kinds.Kind = kinds.TEXT

    @property
    def key(self) -> str:
        """Its name in a recipe."""
        return self.attribute.rstrip("_")

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED


def option(doc: str, *, default: Any = REQUIRED, minimum: int | None = None, fill: object = 0) -> Any:
    """An input. `minimum` bounds each integer in it; `fill` is what a `PerDim` mapping leaves out."""
    return Field(doc, default, minimum, fill)


def result(doc: str) -> Any:
    """A field that names a handle which the step makes. It needs no annotation."""
    return Field(doc, None, result="one", kind=kinds.NewName())


def results(doc: str) -> Any:
    """A field that names a row of handles, such as one for each loop. It needs no annotation."""
    return Field(doc, None, result="many", kind=kinds.OneOrList(kinds.NewName()))


Made = Op | Sequence[Entry] | None


class Done:
    """What `apply` did, in a few words, and the ops for each result field. A `results` field takes a row of them."""

    def __init__(self, summary: str = "", **made: Made | Sequence[Made]) -> None:
        self.summary = summary
        self.made: dict[str, Any] = made

    @staticmethod
    def joined(parts: Sequence[Done], step: type[Step]) -> Done:
        """What the step did to all the parts of one op."""
        made: dict[str, Any] = {}
        for field in [field for field in fields_of(step).values() if field.result]:
            rows = [listed(part.made.get(field.attribute)) for part in parts]
            columns = zip_longest(*rows) if field.result == "many" else [rows]
            merged = [[op for ops in column for op in listed(ops)] for column in columns]
            made[field.attribute] = merged if field.result == "many" else merged[0]
        return Done("; ".join(dict.fromkeys(part.summary for part in parts)), **made)


class Step:
    """A subclass declares a step: its docstring and fields describe it, and `apply` sees the fields resolved."""

    declared: ClassVar[dict[str, type[Step]]] = {}

    name: ClassVar[str]
    group: ClassVar[str]
    effect: ClassVar[Effect]  # a step that "edits" fails if it changed nothing
    uses_algebra: ClassVar[bool]  # it changes the expression, so its result is tested and not proved
    example: ClassVar[Example]
    mlir: ClassVar[Counterpart | Sequence[Counterpart]] = ()
    mlir_names: ClassVar[Sequence[str]] = ()  # ops that functions in recipe/mlir map to it
    takes_empty: ClassVar[bool] = False  # its `Ops` may be empty

    optional: bool = option("If the step is refused or does nothing, note it and go on.", default=False)
    mlir_: Mapping[str, kinds.AnyValue] = option(
        "With `mlir_rules`: the transform op that the step stands for, and attributes that no field holds.", default={}
    )

    def __init_subclass__(
        cls, name: str | None = None, group: str = "Other", effect: Effect = "edits", uses_algebra: bool = False
    ) -> None:
        """A class without a name only shares fields."""
        if name in Step.declared:
            raise Bug(f"two steps are named '{name}'")
        if name:
            cls.name, cls.group, cls.effect, cls.uses_algebra = name, group, effect, uses_algebra
            Step.declared[name] = cls

    def __init__(self, **values: Any) -> None:
        self.__dict__.update(values)

    def apply(self, rw: Rewriter) -> Done | None:
        """Do the work, or raise `Refused` before the first edit."""
        raise NotImplementedError

    def run(self, context: StepContext) -> Done | None:
        """As `apply`, for a step that needs the module, handles or nested steps."""
        return self.apply(context.rw)

    @classmethod
    def check(cls, fields: Fields) -> None:
        """Raise `BadInput` if the fields, as written and each valid alone, do not go together."""

    @classmethod
    def erases_target(cls, fields: Fields, may_hold_containers: bool) -> bool:
        """Whether the target is sure to be dead afterwards, so that `check` can report a later use of it.

        `may_hold_containers` is false if the target is known to hold no function and no loop.
        """
        return False

    @classmethod
    def role_kinds(cls, fields: Fields) -> Sequence[str]:
        """The kinds of op by whose roles it names dims, so that `check` knows those names."""
        return ()

    @classmethod
    def named_results(cls, fields: Fields) -> list[tuple[str, int, str]]:
        """Each name that the fields give to a result, after its field and its position there."""
        rows = {key: listed(value) for key, value in fields.items() if fields_of(cls)[key].result}
        return [(key, index, name) for key, row in rows.items() for index, name in enumerate(row) if name != "_"]

    @classmethod
    def makes(cls, fields: Fields) -> list[str]:
        """The handles that exist afterwards. They do even if the step is skipped."""
        return [name for _, _, name in cls.named_results(fields)]


_FIELDS: dict[type[Step], dict[str, Field]] = {}


def fields_of(step: type[Step]) -> dict[str, Field]:
    """A step's fields by key: `target`, the other inputs, the results, and those that every step has."""
    if step in _FIELDS:
        return _FIELDS[step]
    found: dict[str, Field] = {}
    for owner in reversed(step.__mro__):
        for attribute, field in vars(owner).items():
            if isinstance(field, Field):
                field.attribute = attribute
                if not field.result:
                    field.kind = kinds.kind_of(_annotation(owner, attribute), field.minimum, field.fill)
                if isinstance(field.kind, kinds.OneOp) and field.kind.defaults_to_functions:
                    field.default = None
                found[field.key] = field
    rank = {key: (key != "target", key in COMMON_FIELDS, bool(f.result), key == "dims") for key, f in found.items()}
    return _FIELDS.setdefault(step, {key: found[key] for key in sorted(found, key=rank.__getitem__)})


def _annotation(owner: type, attribute: str) -> Any:
    """Only a field's own annotation is evaluated: others may name what is imported for type checking alone."""
    annotations = {attribute: inspect.get_annotations(owner)[attribute]}
    holder = type("Holder", (), {"__annotations__": annotations, "__module__": owner.__module__})
    return get_type_hints(holder, include_extras=True)[attribute]


def takes_functions(step: type[Step]) -> bool:
    """Whether it works on every function when it has no target."""
    target = fields_of(step).get("target")
    return target is not None and not target.is_required and step.effect != "reads"


def description_of(step: type[Step]) -> str:
    return inspect.cleandoc(step.__doc__ or "")
