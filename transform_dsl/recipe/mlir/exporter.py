"""A recipe as a transform-dialect script.

MLIR's handles do not follow their ops. Where an op hands its target back, the handle takes that result. Where it
does not (a pass, or fusion of producers), the ops are marked with an attribute before it and matched again after.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from transform_dsl.errors import BadInput
from transform_dsl.recipe.declare import Fields, Step, fields_of, kinds, listed
from transform_dsl.recipe.declare.dims import dim_position, moved_dims
from transform_dsl.recipe.declare.step import takes_functions
from transform_dsl.recipe.declare.upstream import ExportAs, ImportAs, PatternSets, RegisteredPass, Upstream, Verbatim
from transform_dsl.recipe.mlir import selecting
from transform_dsl.recipe.mlir.clauses import clause_field, value_text, write_clauses
from transform_dsl.recipe.mlir.scopes import Scope
from transform_dsl.recipe.mlir.writer import ANY_OP, FUNCTIONS, Held, ScriptWriter
from transform_dsl.recipe.model import parameters
from transform_dsl.recipe.model.recipe import Call, Procedure, Recipe, require_recipe, show_source
from transform_dsl.recipe.registry import find_step

_Slot = tuple[str, int]  # a result field, and a position in it
Form = Upstream | PatternSets | RegisteredPass


def export_script(recipe: Recipe, params: Mapping[str, Any] | None = None) -> str:
    """A script for `mlir-opt --transform-interpreter`, with the parameters' values put in."""
    require_recipe(recipe)
    if recipe.inputs:
        raise BadInput("a recipe with inputs can only be included", recipe.location, "export one that includes it")
    exporter = _Exporter()
    exporter.steps(recipe.steps, Scope(recipe.bind(params), recipe.allow_noop))
    return exporter.out.script(recipe.description)


def _unexportable(what: str, fix: str) -> BadInput:
    return BadInput(f"{what} has no counterpart in MLIR's transform dialect", fix=fix)


class _Exporter:
    def __init__(self) -> None:
        self.out = ScriptWriter()
        self.scopes: list[Scope] = []  # the open ones, innermost last
        self.guards_matches = False  # an empty match must fail, for `alternatives` to go on

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def live(self) -> list[Held]:
        """The handles that later steps use."""
        return list(dict.fromkeys(held for scope in self.scopes for held in scope.live()))

    # Steps

    def steps(self, calls: Sequence[Call], scope: Scope, kept: Iterable[str] = ()) -> None:
        self.scopes.append(scope)
        for call in calls:
            with _at(call):
                for fault in call.faults(scope.values) if call.uses else ():
                    raise fault
        for call in scope.each(calls, kept):
            with _at(call):
                self.call(call, call.with_values(scope.values))
        self.scopes.pop()

    def call(self, call: Call, fields: Fields) -> None:
        if self.needs_loop(call, fields):
            outputs = [
                name for name in call.step.makes(fields) if name in self.scope.needed and name != fields["target"]
            ]
            return self.foreach({"target": fields["target"], "outputs": outputs, "steps": [call]})
        declared = fields_of(call.step)
        fields = {key: value for key, value in fields.items() if value != parameters.plain(declared[key].default)}
        optional = fields.pop("optional", False)
        for key in [key for key in fields if declared[key].result == "one"]:
            if fields[key] not in self.scope.needed:
                del fields[key]
        if optional and (call.included or call.step_lists()):
            raise _unexportable(f"an optional '{call.step.name}'", "use 'alternatives' with an empty second option")
        with (
            self.suppressing(fields.get("target") if call.step.effect != "reads" else None)
            if optional
            else nullcontext()
        ):
            if call.included:
                self.include(call.included, fields)
            else:
                self.step(call.step, self.with_positions(call.step, fields))

    def needs_loop(self, call: Call, fields: Fields) -> bool:
        """An imported script, which has `allow_noop`, already keeps to MLIR's rule."""
        takes_one = any(isinstance(form, Upstream) and form.one_target for form in call.step.mlir)
        return takes_one and not self.scope.allow_noop and not self.scope.held(fields["target"]).is_single

    @contextmanager
    def suppressing(self, target: str | None) -> Iterator[None]:
        """An optional step. If it fails, MLIR has consumed its target all the same, so that is found again."""
        tags = self.out.tag([held for held in self.live() if target and held is self.scope.held(target)])
        before = {held: held.value for held in self.live()}
        guards, self.guards_matches = self.guards_matches, False
        with self.out.region(f"transform.sequence {self.out.root} : {ANY_OP}", "failures(suppress) ") as region:
            self.out.root = region.argument
            yield
            self.out.retag({held: tag for held, tag in tags.items() if held.value})
            region.yields = [held for held in self.live() if before.get(held) != held.value and held not in tags]
        self.guards_matches = guards
        self.out.rematch(tags)

    def with_positions(self, step: type[Step], fields: Fields) -> Fields:
        """The fields with numbers in place of the dims' names."""
        declared = fields_of(step)
        return {key: self.numbered(declared[key].kind, value, fields.get("target")) for key, value in fields.items()}

    def numbered(self, kind: kinds.Kind, value: Any, target: str | None) -> Any:
        if isinstance(kind, kinds.ByDim) and isinstance(value, dict):
            count = self.scope.held(target).count if target else None
            return kind.as_list({self.position(key, target): entry for key, entry in value.items()}, count or 0)
        if isinstance(kind, kinds.Either):
            return self.numbered(kind.member_for(value), value, target)
        if isinstance(kind, kinds.ListOf):
            return [self.numbered(kind.item, entry, target) for entry in value]
        return self.position(value, target) if isinstance(kind, kinds.LoopDim) and isinstance(value, str) else value

    def position(self, dim: str, target: str | None) -> int:
        if (position := dim_position(dim, self.scope.held(target).dims if target else {})) is None:
            cause = f"without a payload, it is not known which loop of '{target}' is '{dim}'"
            raise BadInput(cause, fix="give the dim by its position, or name the dims where this handle is made")
        return position

    def step(self, step: type[Step], fields: Fields) -> None:
        own = {"match": self.match, "expect": self.expect, "merge_handles": self.merge}
        own |= {"foreach": self.foreach, "alternatives": self.alternatives}
        dims = fields.pop("dims", None) if step.group == "Select" else None
        if step.name in own:
            own[step.name](dict(fields))
        else:
            self.declared(step, fields)
        if step.group == "Select" and step.name != "split_handle" and "as" in fields:
            held = self.scope.held(fields["as"])
            held.op_names = listed(fields.get("op")) or held.op_names
            if dims:
                held.dims, held.count = {name: position for position, name in enumerate(dims)}, len(dims)

    def declared(self, step: type[Step], fields: Fields) -> None:
        declared, misfits = fields_of(step), []
        for form in step.mlir:
            if isinstance(form, ExportAs):
                if (expansion := form.expand(dict(fields))) is not None:
                    return self.expansion(expansion)
            elif not isinstance(form, ImportAs) and form.direction != "import":
                actual = {key: fields.get(key, parameters.plain(declared[key].default)) for key in form.when}
                if unmet := [key for key in form.when if actual[key] != parameters.plain(form.when[key])]:
                    misfits.append((2, f"'{unmet[0]}: {actual[unmet[0]]}' of '{step.name}'"))
                elif isinstance(form, Upstream) and form.holds and not self.holds(fields.get("target"), form.holds):
                    misfits.append((3, f"'{step.name}' on ops that are not known to be {' or '.join(form.holds)}"))
                elif left := self.write(form, fields, takes_functions(step)):
                    misfits.append((1, f"the field '{left[0]}' of '{step.name}'"))
                else:
                    return None
        raise _unexportable(min(misfits)[1] if misfits else f"the step '{step.name}'", "leave it out of this recipe")

    def holds(self, target: str | None, names: Sequence[str]) -> bool:
        known = self.scope.held(target).op_names if target else ["func.func"]
        return bool(known) and set(known) <= set(names)

    def expansion(self, parts: Sequence[tuple[str | Form, Fields]]) -> None:
        needed, guards, self.guards_matches = self.scope.needed, self.guards_matches, False
        for position, (part, fields) in enumerate(parts):
            later = (value for _, following in parts[position + 1 :] for value in following.values())
            self.scope.needed = needed | {name for value in later for name in listed(value) if isinstance(name, str)}
            fields = {
                key: parameters.plain(value) if type(value) is tuple else value
                for key, value in fields.items()
                if value is not None
            }
            with self.suppressing(None) if fields.pop("optional", False) else nullcontext():
                if isinstance(part, str):
                    step = find_step(part)
                    assert step is not None
                    self.step(step, fields)
                elif isinstance(part, Upstream) and part.holds and not self.holds(fields.get("target"), part.holds):
                    what = f"this step, on ops that are not known to be {' or '.join(part.holds)},"
                    raise _unexportable(what, "match its target by that name")
                elif left := self.write(part, fields, is_whole_function=not isinstance(part, Upstream)):
                    raise _unexportable(f"the field '{left[0]}'", "leave it out of this recipe")
        self.scope.needed, self.guards_matches = needed, guards

    def write(self, form: Form, fields: Fields, is_whole_function: bool) -> list[str]:
        """Write the op, unless it has no place for some fields: then give those."""
        places = {"target", *form.when, *form.ignores}
        if isinstance(form, Upstream):
            fields = form.exported(dict(fields)) if form.exported else fields
            places |= {*form.attributes.values(), *(key.lstrip("*") for key in form.results)}
            places |= {key for clause in form.syntax if (key := clause_field(clause))}
        if left := [key for key in fields if key not in places]:
            return left
        if is_whole_function and "target" not in fields:
            self.scope.bind("_functions", Held(self.out.match(FUNCTIONS, "functions"), op_names=["func.func"]))
            fields = fields | {"target": "_functions"}
        if isinstance(form, Upstream):
            self.upstream(form, fields)
        elif isinstance(form, PatternSets):
            self.out.apply_patterns(self.scope.held(fields["target"]).value, form.names)
        else:
            self.registered_pass(form, self.scope.held(fields["target"]))
        return []

    def registered_pass(self, form: RegisteredPass, target: Held) -> None:
        tags = self.out.tag([held for held in self.live() if held is not target])
        options = {name: Verbatim("true") if value is True else value for name, value in form.options.items()}
        text = value_text(form.name) + (f" with options = {value_text(options)}" if options else "")
        (target.value,) = self.out.op(f"transform.apply_registered_pass {text} to {target.value}", 1, [target.value])
        self.out.rematch(tags)

    def upstream(self, form: Upstream, fields: Fields) -> None:
        operands: list[Held] = []

        def operand(name: str) -> str:
            operands.append(self.scope.held(name))
            return operands[-1].value

        heirs = self.heirs(form, fields)
        consumed = [self.scope.held(name) for key in form.consumes for name in listed(fields.get(key))]
        followed = [held for helds in heirs.values() for held in helds]
        is_wide = form.moves_others or ("target" in form.consumes and self.holds(fields.get("target"), ["func.func"]))
        tags = self.out.tag([held for held in self.live() if held not in followed + consumed] if is_wide else [])
        text, slots = write_clauses(form, fields, operand), list(_result_slots(form, fields))
        hints = [heirs[slot][0].value if slot in heirs else name or "_" for slot, name in slots]
        if form.typed:
            values = self.out.typed_op(
                lambda cast: write_clauses(form, fields, lambda _: cast), operands[0].value, hints, form.typed
            )
        else:
            values = self.out.op(text, len(operands), hints, form.bare_type)
        if form.origins and (target := operands[0]).count is not None:
            origins = form.origins(fields, target.count)
            target.dims, target.count = moved_dims(target.dims, origins), len(origins) or None
        for held in consumed:
            held.value = ""
        for (slot, name), value in zip(slots, values):
            for held in heirs.setdefault(slot, [Held(value)]):
                held.value, held.op_names = value, held.op_names if slot[0] == "target" else ()
            self.scope.bind(name, heirs[slot][0])
        self.out.rematch(tags, after_dce=True)

    def heirs(self, form: Upstream, fields: Fields) -> dict[_Slot, list[Held]]:
        """For each result of the op, the handles that live on as it."""
        follows = form.follows if form.follows is not None else {"target": "as"} if "target" in form.consumes else {}
        results = {key.lstrip("*") for key in form.results}
        heirs: dict[_Slot, list[Held]] = {}
        for key, result in {**follows, **{key: key for key in results if f"{{{key}}}" in "".join(form.syntax)}}.items():
            for index, name in enumerate(listed(fields.get(key)) if result in results else ()):
                heirs.setdefault((result, index), []).append(self.scope.held(name))
        return heirs

    # Select and Control

    def match(self, fields: Fields) -> None:
        name, count, index = fields.pop("as", None), fields.pop("count", None), fields.pop("index", None)
        found = self.search(fields, name or "found")
        if count is not None:
            self.out.require(found.value, "eq", count)
        elif self.guards_matches and not self.scope.allow_noop:
            self.out.require(found.value, "ge", 1)
        if index is not None:
            if index < 0 and count is None and fields != {"op": "builtin.module"}:
                raise _unexportable("an 'index' from the end", "add 'count', or count from the start")
            found = Held(self.out.pick(found.value, index % (count or 1) if index < 0 else index, name or "found"))
        found.is_single = count == 1 or index is not None
        self.scope.bind(name, found)

    def search(self, fields: Fields, hint: str) -> Held:
        fields = dict(fields)
        if "target" in fields:
            source = self.scope.held(fields.pop("target"))
            if not fields:
                return replace(source)
            if fields.keys() != {"op"} or len(names := listed(fields["op"])) != 1:
                raise _unexportable("a condition on a 'target', other than one op name,", "use 'within' or one 'op'")
            return replace(source, value=self.out.op(f'transform.select "{names[0]}" in {source.value}', 1, [hint])[0])
        within = self.scope.held(fields.pop("within")).value if "within" in fields else None
        if names := listed(fields.pop("function", None)):
            if len(names) > 1 or within:
                raise _unexportable("'function' with several names, or with 'within',", "name one function")
            symbol = value_text({"sym_name": names[0].removeprefix("@")})
            within = self.out.match(f'ops{{["func.func"]}} attributes {symbol}', "function")
        places = {clause_field(clause) for clause in selecting.MATCH.syntax}
        for key in [key for key in fields if key not in places]:
            raise _unexportable(f"matching by '{key}'", "match by op name, and pick with 'index'")
        conditions = write_clauses(selecting.MATCH, selecting.exported_match(fields), str)
        return Held(self.out.match(conditions.removeprefix(selecting.MATCH.op).strip(), hint, within))

    def expect(self, fields: Fields) -> None:
        bounds = {
            word: fields.pop(key)
            for key, word in (("count", "eq"), ("at_least", "ge"), ("at_most", "le"))
            if key in fields
        }
        self.out.comment(fields.pop("message", ""))
        if not bounds and fields.keys() == {"target", "op"}:
            names = value_text(listed(fields["op"]))
            with self.out.region(f"transform.foreach {self.scope.held(fields['target']).value} : {ANY_OP}") as region:
                self.out.op(f"transform.match.operation_name {region.argument} {names}", 1, [], bare_type=True)
            return
        found = self.search(fields, "found")
        for word, bound in (bounds or {"ge": 1}).items():
            self.out.require(found.value, word, bound)

    def merge(self, fields: Fields) -> None:
        parts = [self.scope.held(name) for name in fields["handles"]]
        if not parts:
            raise _unexportable("a merge of no handles", "leave it out of this recipe")
        text = (
            f"transform.merge_handles {'deduplicate ' * fields.get('unique', False)}{', '.join(p.value for p in parts)}"
        )
        self.scope.bind(fields.get("as"), Held(self.out.op(text, 1, [fields.get("as", "merged")], bare_type=True)[0]))

    def include(self, callee: Procedure, fields: Fields) -> None:
        inner = Scope(parameters.bind(callee.params, fields.get("params", {}), None), callee.allow_noop)
        inner.handles.update({name: self.scope.held(handle) for name, handle in fields.get("inputs", {}).items()})
        self.steps(callee.steps, inner, kept=list(fields.get("outputs", ())))
        for output, name in fields.get("outputs", {}).items():
            self.scope.bind(name, inner.handles.get(output, Held("")))

    def foreach(self, fields: Fields) -> None:
        target, body, outputs = self.scope.held(fields["target"]), self.scope.child(), fields.get("outputs", [])
        name, is_kept = str(fields.get("as", fields["target"])), target in self.live()
        source, could_tag = target.value, self.out.can_tag
        with self.out.region(f"transform.foreach {source} : {ANY_OP}") as region:
            body.handles[name] = current = replace(target, value=region.argument, is_single=True)
            self.out.can_tag = False  # the marks of one round would be found in the next
            target.value = source if _uses_whole_target(fields, body) else ""
            self.steps(fields["steps"], body, kept=[*outputs, *[name] * is_kept])
            gathered = {output: replace(body.handles.get(output, Held("")), is_single=False) for output in outputs}
            moved = [current] if is_kept and current.value not in ("", region.argument) else []
            region.yields = [held for held in gathered.values() if held.value] + moved
        self.out.can_tag, target.value = could_tag, source if current.value else ""
        for heir in moved:
            target.value, target.dims, target.count, target.op_names = heir.value, heir.dims, heir.count, heir.op_names
        self.scope.handles.update(gathered)

    def alternatives(self, fields: Fields) -> None:
        """MLIR's regions see no outer handle and work on a copy of a function, so all handles cross by their marks."""
        options, outer = fields["options"], self.scope
        if "choose" in fields:
            self.steps(options[fields["choose"]], body := outer.child(), kept=outer.needed)
            outer.handles.update(body.handles.maps[0])
            return
        calls, live = [call for steps in options for call in steps], self.live()
        used = replace(outer, needed=frozenset(name for call in calls for name in outer.used_by(call))).live()
        tags = self.out.tag(list(dict.fromkeys([*live, *used])))
        before = {held: replace(held) for held in tags}
        made = sorted(outer.needed & {name for call in calls for name in call.step.makes(call.fields)})
        functions, guards, self.guards_matches = self.out.match(FUNCTIONS, "functions"), self.guards_matches, True
        with self.out.region(f"transform.alternatives {functions} : {ANY_OP}") as region:
            for position, steps in enumerate(options):
                if position:
                    self.out.next_region(region)
                for held, state in before.items():
                    vars(held).update(vars(state))
                self.out.root, body = region.argument, outer.child()
                self.out.rematch(tags)
                self.steps(steps, body, kept=made)
                self.out.retag({held: tags[held] for held in live if held.value})
                results = [body.handles.get(name, Held("")) for name in made]
                region.yields = [replace(held, value=held.value or self.out.nothing()) for held in results]
        self.guards_matches = guards
        self.out.rematch({held: tags[held] for held in live})
        outer.handles.update(zip(made, region.yields))
        for held in [*live, *region.yields]:
            if held not in before or (held.dims, held.count) != (before[held].dims, before[held].count):
                held.dims, held.count = {}, None  # they depend on the option


def _uses_whole_target(fields: Fields, body: Scope) -> bool:
    """Whether the steps of a `foreach` name the handle that it goes through, and not just the current op."""
    used = (name for call in fields["steps"] for name in body.used_by(call))
    return fields.get("as", fields["target"]) != fields["target"] and fields["target"] in used


@contextmanager
def _at(call: Call) -> Iterator[None]:
    try:
        yield
    except BadInput as fault:
        if fault.location is None:
            fault.location = call.location
            show_source(fault, call.source)
        raise


def _result_slots(form: Upstream, fields: Fields) -> Iterator[tuple[_Slot, str | None]]:
    """For each result of the op, its field and the name that the recipe gives it."""
    for key in form.results:
        if key.startswith("*"):
            names = listed(fields.get(key[1:]))
            yield from (((key[1:], i), names[i] if i < len(names) else None) for i in range(form.count(fields)))
        else:
            yield (key, 0), next(iter(listed(fields.get(key))), None)
