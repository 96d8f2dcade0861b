"""How a step declares its counterparts in MLIR's transform dialect. Import and export both read these.

Here a step is plain recipe data: a handle is its name, and on export parameters and dim names are already numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from transform_dsl.recipe.declare.values import Fields

Direction = Literal["both", "import", "export"]


class Verbatim(str):
    """MLIR text that is neither number, string nor list, such as `#gpu.thread<x>`. It is exported without quotes."""


def _nonzero_sizes(fields: Fields) -> int:
    return sum(size != 0 for size in fields.get("sizes", ()))


@dataclass(frozen=True)
class Upstream:
    """One transform op.

    `syntax` lists its clauses as MLIR prints them, each with at most one `{field}`: "{target}", "tile_sizes {sizes}",
    "interchange = {order}", "into ({loop})". A clause or attribute whose field has its default is left out.
    Export takes the first counterpart whose `when` holds and which has a place for every field that is set.
    """

    op: str
    syntax: Sequence[str] = ("{target}",)
    attributes: Mapping[str, str] = field(default_factory=dict)  # MLIR's name to the field; True is a unit attribute
    results: Sequence[str] = ()  # fields; "*loops" is a row; "_" has no counterpart; "target" hands that handle back
    consumes: Sequence[str] = ("target",)
    when: Mapping[str, Any] = field(default_factory=dict)  # the field values that the op stands for
    ignores: Sequence[str] = ()  # MLIR's attributes that import may drop, and our fields that export may drop
    follows: Mapping[str, str] | None = None  # consumed field to the result it lives on as; default: target to "as"
    holds: Sequence[
        str
    ] = ()  # export only if the target is known to hold just such ops, as by default it does func.func
    one_target: bool = False  # MLIR's op refuses a handle to several ops, so export puts the step in a loop
    moves_others: bool = False  # other handles follow their ops in our step, but not in MLIR's op
    count: Callable[[Fields], int] = _nonzero_sizes  # the length of the row
    bare_type: bool = False  # the op ends in `: !transform.any_op`, not in a function type
    typed: Sequence[str] = ()  # if MLIR insists on `!transform.op<"name">`: the target's name, then each result's
    imported: Callable[[Fields], Fields] | None = None  # adjusts the fields after import; may raise BadInput
    exported: Callable[[Fields], Fields] | None = None  # adjusts the fields before export; may raise BadInput
    origins: Callable[[Fields, int], Sequence[int | None]] | None = None  # as `map_loops`, given the count of loops
    direction: Direction = "both"


@dataclass(frozen=True)
class PatternSets:
    """`transform.apply_patterns` on the step's `target`. Names lack the `transform.apply_patterns.` prefix."""

    names: Sequence[str]  # what export writes
    also: Sequence[str] = ()  # further sets whose work the step does
    when: Mapping[str, Any] = field(default_factory=dict)
    ignores: Sequence[str] = ()
    direction: Direction = "both"


@dataclass(frozen=True)
class RegisteredPass:
    """`transform.apply_registered_pass` on the step's `target`."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)  # the pass's options, exactly
    matching: Mapping[str, Any] | None = None  # for import only: the step takes the ops in the target that match this
    when: Mapping[str, Any] = field(default_factory=dict)
    ignores: Sequence[str] = ()
    direction: Direction = "both"


Expansion: TypeAlias = Sequence[tuple["str | Upstream | PatternSets | RegisteredPass", Fields]]


@dataclass(frozen=True)
class ImportAs:
    """An op that stands for several steps. `expand` gets the fields that `form` reads, and gives (step, fields)."""

    form: Upstream
    expand: Callable[[Fields], Sequence[tuple[str, Fields]]]


@dataclass(frozen=True)
class ExportAs:
    """A step that stands for several ops. `expand` gives (step or counterpart, fields), or None if it does not apply.

    Handles that it makes up should start with an underscore.
    """

    expand: Callable[[Fields], Expansion | None]


Counterpart: TypeAlias = Upstream | PatternSets | RegisteredPass | ImportAs | ExportAs
