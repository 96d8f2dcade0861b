"""How a step declares its counterparts in MLIR's transform dialect. Import and export both read these."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from transform_dsl.errors import BadInput

Fields: TypeAlias = dict[str, Any]  # a step's fields by key, as a recipe writes them: a handle is its name

PREFIX = "transform."
ANY_OP, ANY_VALUE = "!transform.any_op", "!transform.any_value"
ANY_PARAMETER, NUMBER = "!transform.any_param", "!transform.param<i64>"
KEPT = "mlir"  # the field that keeps what a script says and no other field holds
ISOLATED_OPS = ("func.func", "builtin.module")
ANY_LINALG = ("linalg.*",)
REBUILT_BY_TILING = ("linalg.pack", "linalg.unpack", "tensor.pad")  # MLIR clones the other ops, attributes included

# The options of pattern sets, with MLIR's defaults. A word that stands alone is None until it is given, and then True.
PATTERN_OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "linalg.fold_pack_unpack_into_empty": {"fold_single_use_only": False},
    "tensor.fold_tensor_empty": {"fold_single_use_only": False},
    "tensor.rewrite_as_constant": {"aggressive": None},
    "vector.lower_contraction": {"lowering_strategy": "outerproduct"},
    "vector.lower_multi_reduction": {"lowering_strategy": "innerparallel"},
    "vector.lower_transfer": {"max_transfer_rank": 1},
    "vector.lower_transpose": {"lowering_strategy": "eltwise", "avx2_lowering_strategy": False},
    "vector.split_transfer_full_partial": {"split_transfer_strategy": "linalg-copy"},
    "vector.transfer_to_scf": {"max_transfer_rank": 1, "full_unroll": False},
}


class Verbatim(str):
    """MLIR text that is neither number, string nor list, such as `#gpu.thread<x>`. It is exported without quotes."""


class FromParameter(int):
    """A size that a script gives by a transform parameter, and not in place."""


def no_counterpart(what: str, fix: str = "remove it, or run the script in mlir-opt") -> BadInput:
    return BadInput(f"{what} has no counterpart in recipes", fix=fix)


def unexportable(what: str, fix: str = "leave it out of this recipe") -> BadInput:
    return BadInput(f"{what} has no counterpart in MLIR's transform dialect", fix=fix)


@dataclass(kw_only=True)
class Counterpart:
    """Export takes a step's first counterpart whose `when` and `holds` fit, and which has a place for each field."""

    when: Mapping[str, Any] = field(default_factory=dict)  # the field values that it stands for
    holds: Sequence[str] = ()  # export it only for a target that is known to hold just such ops
    implies: Mapping[str, Any] = field(default_factory=dict)  # field values that import sets and export may drop
    drops_attributes: Sequence[str] = ()  # the ops that MLIR replaces by ones without their attributes; * is any text
    direction: Literal["both", "import", "export"] = "both"
    # For a pass or a pattern set, on import: the step takes the ops in its target that meet these conditions.
    matching: Mapping[str, Any] | None = None


@dataclass
class Upstream(Counterpart):
    """One transform op. Import refuses whatever `syntax` and `attributes` do not name.

    `syntax` lists its clauses as MLIR prints them: "{target}", "interchange = {order}". `{*into}` is several handles,
    and in "deduplicate {unique?}" the word alone sets the field. A clause whose field is not set is left out.
    `attributes` maps "name: kind" to a field, or to KEPT; the kinds are unit, bool, int, i32, ints, str and array,
    and "negated" for a bool whose field says the opposite.
    """

    op: str
    syntax: Sequence[str] = ("{target}",)
    attributes: Mapping[str, str] = field(default_factory=dict)
    results: Sequence[str] = ("as",)  # fields; "*loops" is a row, and "target" hands that handle back
    # The fields whose handles it consumes, each with the result that then holds its ops, or "".
    consumes: Mapping[str, str] = field(default_factory=lambda: {"target": "as"})
    single: Sequence[str] = ()  # the fields whose handles must hold exactly one op
    requires: Mapping[str, str] = field(default_factory=dict)  # optional fields that MLIR needs, each with a fix
    becomes: str = ""  # the name of the op that takes the target's place; it lacks a linalg op's attributes
    moves_others: bool = False  # other handles follow their ops in our step, but not in MLIR's op
    count: Callable[[Fields], int] | None = None  # the length of each row, if the fields decide it
    bare_type: bool = False  # the op ends in `: !transform.any_op`, not in a function type
    any_order: bool = False  # of its clauses
    typed: Sequence[str] = ()  # if MLIR insists on `!transform.op<"name">`: the target's name, then each result's
    imported: Callable[[Fields], Fields] = dict  # adjusts the fields after import; may raise BadInput
    exported: Callable[[Fields], Fields] = dict  # adjusts the fields before export; may raise BadInput
    origins: Callable[[Fields, int], Sequence[int | None]] | None = None  # as `map_loops`, given the count of loops

    def __post_init__(self) -> None:
        self.drops_attributes = self.drops_attributes or (ANY_LINALG if self.becomes else ())

    def checked(self, fields: Fields) -> Fields:
        """A copy of the fields, if they have what MLIR needs."""
        for key, fix in self.requires.items():
            if fields.get(key) in (None, []):
                raise BadInput(f"MLIR's {self.op} needs '{key}'", fix=fix)
        return dict(fields)


def without_results(op: str, *syntax: str, **details: Any) -> Upstream:
    """An op that gives no handle and, by default, consumes none."""
    details.setdefault("consumes", {})
    return Upstream(op, syntax or Upstream.syntax, results=(), bare_type=True, **details)


@dataclass
class PatternSets(Counterpart):
    """`transform.apply_patterns` on the step's `target`. Names lack the `transform.apply_patterns.` prefix.

    Sets that one `apply_patterns` lists become one step if their `when` agree; lists in `when` are then joined.
    """

    names: Sequence[str]  # what export writes
    also: Sequence[str] = ()  # further sets whose work the step does
    options: Mapping[str, Any] = field(default_factory=dict)  # the sets' options; the others have MLIR's defaults


@dataclass
class RegisteredPass(Counterpart):
    """`transform.apply_registered_pass` on the step's `target`."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)  # the pass's options, exactly
