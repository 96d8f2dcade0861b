"""Writing steps as the transform ops that they declare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from transform_dsl.errors import BadInput, Location
from transform_dsl.recipe.declare import Fields, Step, fields_of, kinds, listed, shown
from transform_dsl.recipe.declare.step import takes_functions
from transform_dsl.recipe.declare.values import dim_position, moved_dims
from transform_dsl.recipe.mlir.clauses import clause_fields, value_text, write_clauses
from transform_dsl.recipe.mlir.counterparts import forms_of, imported_from, joined_pattern_sets, unmet_conditions
from transform_dsl.recipe.mlir.exporting.handles import HandleKeeper
from transform_dsl.recipe.mlir.exporting.scopes import LOOPS, Held, Scope
from transform_dsl.recipe.model.parameters import plain
from transform_dsl.recipe.model.recipe import Call, located_at
from transform_dsl.recipe.reference import step_named
from transform_dsl.recipe.upstream import (
    ANY_OP,
    ISOLATED_OPS,
    KEPT,
    Counterpart,
    PatternSets,
    RegisteredPass,
    Upstream,
    unexportable,
)

StepExporter = Callable[["Exporter", Fields], None]
_Slot = tuple[str, int]  # a result field, and a position in it

_EXPORTERS: dict[str, tuple[StepExporter, bool]] = {}
_NOT_ALWAYS_TILEABLE = ("linalg.generic", "linalg.reduce", "linalg.softmax", "linalg.*pack")
_RESULT_OPS = {"packs": "linalg.pack", "unpacks": "linalg.unpack", "pads": "tensor.pad", "fills": "linalg.fill"}


def exporter(*steps: str, also_imported: bool = False) -> Callable[[StepExporter], StepExporter]:
    """Register the function that writes these steps. It gets the fields that are set, with dims as positions.

    A recipe with `mlir_rules` already keeps to what MLIR's ops do, so it needs the function only if `also_imported`.
    """

    def register(function: StepExporter) -> StepExporter:
        _EXPORTERS.update(dict.fromkeys(steps, (function, also_imported)))
        return function

    return register


class Exporter(HandleKeeper):
    call: Call  # the step being written
    is_optional = False  # whether that step is
    is_tentative = False  # in an option of `alternatives` that another follows

    def note(self, text: str) -> None:
        self.out.notes[f"{Location(*self.call.location[:2])}: {text}"] = None

    def steps(self, calls: Sequence[Call], scope: Scope, kept: Iterable[str] = ()) -> None:
        self.scopes.append(scope)
        for call in calls:
            with located_at(call.location, call.source):
                for fault in call.faults(scope.values) if call.uses else ():
                    raise fault
        for self.call in scope.each(calls, kept):
            with located_at(self.call.location, self.call.source):
                self._call(self.call.step, self.call.with_values(scope.values))
        self.scopes.pop()

    def _call(self, step: type[Step], written: Fields) -> None:
        declared, target = fields_of(step), written.get("target")
        fields = {
            key: self._numbered(declared[key].kind, value, target)
            for key, value in written.items()
            if value != plain(declared[key].default) and (declared[key].result != "one" or value in self.scope.needed)
        }
        optional = fields.pop("optional", False)
        self.is_optional = optional and not self.is_imported
        if (self.is_optional or self.is_tentative) and not self.is_imported and not self._fails_alike(step, fields):
            what = f"an optional '{step.name}'" if optional else f"'{step.name}', in an option that another follows,"
            fix = "MLIR does not refuse the same ops as the step; match just those that fit, by name, and require it"
            raise unexportable(what, fix)
        if target and step.effect == "edits" and not self.is_imported:
            self._deduplicate(step, target)
        with self.suppressing() if optional and self.is_imported else nullcontext():
            self.step(step.name, fields)

    def _deduplicate(self, step: type[Step], name: str) -> None:
        """MLIR fails on a handle that lists an op twice. Drop the repeats if the step does, and otherwise refuse."""
        held = self.held(name)
        if held.may_repeat and (step.name == "peel" or not isinstance(fields_of(step)["target"].kind, kinds.OneOp)):
            held.value = self.out.merge([held.value], name, unique=True)
            held.may_repeat = held.is_ordered = False
        elif held.may_repeat and held.is_merged:  # for other handles only some payloads repeat an op
            cause = f"'{name}' may list an op twice: '{step.name}' then works on it twice, and MLIR cannot"
            raise BadInput(cause, fix="merge its handles with 'unique: true'")

    def _fails_alike(self, step: type[Step], fields: Fields) -> bool:
        """Whether MLIR has a silenceable failure for just the ops that the step refuses, and no other failure."""
        if step.effect == "reads" or step.name in ("canonicalize", "cse", "dce"):
            return True
        if step.name in ("foreach", "include"):
            return not self.is_optional
        target = self.held(fields["target"]) if "target" in fields else Held("")
        if step.name in ("unroll", "peel"):
            return target.holds(["scf.for"]) and not self.is_tentative
        is_plain = step.name == "generalize" or (
            step.name == "tile" and not fields.keys() & {"threads", "loop", "order"}
        )
        return is_plain and target.holds(["linalg.*"]) and not target.may_hold(_NOT_ALWAYS_TILEABLE)

    def _numbered(self, kind: kinds.Kind, value: Any, target: str | None) -> Any:
        """The value with positions in place of the names of dims."""
        if isinstance(kind, kinds.ByDim) and isinstance(value, dict):
            by_position = {self._position(key, target): entry for key, entry in value.items()}
            if len(by_position) < len(value):
                raise BadInput(f"two of the dims {', '.join(value)} are the same loop", fix="give each loop once")
            count = self.held(target).loop_count if target else None
            return self._numbered(kind.members[0], kind.as_list(by_position, count or 0), target)
        if isinstance(kind, kinds.Rule) and not isinstance(kind, kinds.PassedRule):
            raise unexportable(f"the size {shown(value)}, which depends on the payload,", "give a number")
        if isinstance(kind, kinds.NumberHandle) and not self.is_imported:
            raise unexportable(f"the handle '{value}' as a constant size", "give the number")
        if isinstance(kind, kinds.Either):
            return self._numbered(kind.member_for(value), value, target)
        if isinstance(kind, kinds.ListOf):
            return [self._numbered(kind.item, entry, target) for entry in value]
        return self._position(str(value), target) if isinstance(kind, kinds.LoopDim) else value

    def _position(self, dim: str, target: str | None) -> int:
        held = self.held(target) if target else Held("")
        if (position := dim_position(dim, held.dims, held.loop_count)) is None:
            cause = f"without a payload, it is not known which loop of '{target}' is '{dim}'"
            raise BadInput(cause, fix="give the dim by its position, or name the dims where this handle is made")
        return position

    def step(self, name: str, fields: Fields) -> None:
        function, also_imported = _EXPORTERS.get(name, (None, False))
        if function and (also_imported or not self.is_imported):
            function(self, dict(fields))
        else:
            self.declared(name, fields)

    def declared(self, name: str, fields: Fields, untouched: Sequence[Held] = ()) -> None:
        """Write the first counterpart of the step that fits the fields."""
        step, misfits = step_named(name), []
        origin = imported_from(step, fields) if self.is_imported else None
        forms = [origin] if isinstance(origin, Upstream) else forms_of(step, "export")
        if len(parts := joined_pattern_sets(step, fields)) > 1:
            return self.out.apply_patterns(
                self.held(fields["target"]).value if "target" in fields else self.out.functions(), parts
            )
        for form in forms:
            target = self.held(fields["target"]) if "target" in fields else Held("", ["func.func"])
            if unmet := unmet_conditions(form, step, fields):
                misfits.append((2, "'{}: {}' of '{}'".format(*next(iter(unmet.items())), name)))
            elif form.holds and not self.is_imported and not target.holds(form.holds):
                misfits.append((3, f"'{name}' on ops that are not known to be {' or '.join(form.holds)}"))
            elif left := _without_place(form, fields):
                misfits.append((1, f"the field '{left[0]}' of '{name}'"))
            else:
                if takes_functions(step) and "target" not in fields:
                    self.scope.bind("_functions", self.new(self.out.functions(), "func.func"))
                    fields = fields | {"target": "_functions"}
                return self.write(form, fields, untouched)
        rank, what = min(misfits, default=(0, f"the step '{name}'"))
        raise unexportable(what, "match its target by op name") if rank == 3 else unexportable(what)

    def write(self, form: Counterpart, fields: Fields, untouched: Sequence[Held] = ()) -> None:
        """`untouched` are handles whose ops the transform op is known to leave alone."""
        if isinstance(form, PatternSets):
            self.out.apply_patterns(self.held(fields["target"]).value, [form])
        elif isinstance(form, RegisteredPass):
            target = self.held(fields["target"])
            text = value_text(form.name) + (f" with options = {value_text(dict(form.options))}" if form.options else "")
            with self.keeping(form, [target], ISOLATED_OPS):
                self.consumed.add(target.value)
                target.value = self.out.one(f"transform.apply_registered_pass {text} to {target.value}", target.value)
        elif isinstance(form, Upstream):
            fields = form.exported(form.checked(fields))
            consumed = [self.held(name) for key in form.consumes for name in listed(fields.get(key))]
            takes_loops = form.op.startswith("transform.loop.") or "into" in form.consumes
            is_whole = "target" in form.results
            with self.keeping(form, consumed, ISOLATED_OPS if is_whole else LOOPS if takes_loops else (), untouched):
                self._upstream(form, fields, consumed)

    def _upstream(self, form: Upstream, fields: Fields, consumed: list[Held]) -> None:
        operands: list[Held] = []

        def operand(name: str) -> str:
            operands.append(self.held(name))
            return operands[-1].value

        text = write_clauses(form, fields, operand)
        slots, successors = _result_slots(form, fields), self._successors(form, fields)
        hints = [successors[slot][0].value if slot in successors else name or "_" for slot, name in slots.items()]
        if form.typed:
            values = self.out.typed_op(
                lambda v: write_clauses(form, fields, lambda _: v), operands[0].value, hints, form.typed
            )
        else:
            given = [held.value for held in operands]
            type = self.out.common_type(given) if form.op == "transform.split_handle" else ANY_OP
            values = self.out.op(text, given, hints, form.bare_type, type)
        target, older = operands[0] if operands else Held(""), frozenset(self.live()) | frozenset(operands)
        for held in consumed:
            self.consumed.add(held.value)
            held.value = ""
        for (slot, name), value in zip(slots.items(), values):
            if slot not in successors:
                successors[slot] = [made := self.new(value, *_new_op_names(form, fields, slot[0]))]
                made.is_ordered, made.is_single = target.is_ordered, target.is_single and slot[0] == "loops"
                made.has_new_bounds, made.is_outer_loop = slot[0] == "loops", (slot[0], slot[1] + 1) in slots
                if form.consumes:
                    made.distinct, made.around, older = older, target.around, older | {made}
                    target.around |= {made} if slot[0] == "loops" else set()
            for held in successors[slot]:
                held.value = value
            self.scope.bind(name, successors[slot][0])
        if form.becomes:
            target.op_names = [form.becomes]
        if form.origins:
            origins = form.origins(fields, target.loop_count) if target.loop_count is not None else ()
            target.dims, target.loop_count = moved_dims(target.dims, origins), len(origins) or None

    def _successors(self, form: Upstream, fields: Fields) -> dict[_Slot, list[Held]]:
        """For each result of the op, the handles that take it as their new value."""
        results = {key.lstrip("*") for key in form.results}
        successors: dict[_Slot, list[Held]] = {}
        for key, result in {**form.consumes, **{key: key for key in results.intersection(clause_fields(form))}}.items():
            for index, name in enumerate(listed(fields.get(key)) if result in results else ()):
                successors.setdefault((result, index), []).append(self.held(name))
        return successors


def _without_place(form: Counterpart, fields: Fields) -> list[str]:
    places = {"target", KEPT, *form.when, *form.implies}
    if isinstance(form, Upstream):
        fields = form.exported(form.checked(fields))
        places |= {*form.attributes.values(), *clause_fields(form), *(key.lstrip("*") for key in form.results)}
    return [key for key in fields if key not in places]


def _result_slots(form: Upstream, fields: Fields) -> dict[_Slot, str | None]:
    """For each result of the op, its field and the name that the recipe gives it."""
    names = {key: listed(fields.get(key.lstrip("*"))) for key in form.results}
    rows = [len(row) for key, row in names.items() if key.startswith("*")]
    length = form.count(fields) if form.count else max([1, *rows])
    places = [(key, index) for key in names for index in range(length if key.startswith("*") else 1)]
    return {(key.lstrip("*"), index): next(iter(names[key][index:]), None) for key, index in places}


def _new_op_names(form: Upstream, fields: Fields, result: str) -> list[str]:
    if result in ("loops", "peeled"):
        return ["scf.forall" if form.op.endswith("forall") or fields.get("forall") else "scf.for"]
    return listed(_RESULT_OPS.get(result))
