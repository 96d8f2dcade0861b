"""Checks on names that need no payload: handles that are unknown or sure to be dead, dims, and includes."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable
from itertools import zip_longest

from transform_dsl.analysis.roles import FAMILIES
from transform_dsl.errors import BadInput, Location, did_you_mean
from transform_dsl.recipe.declare import Fields, fields_of, kinds, listed, shown
from transform_dsl.recipe.declare.dims import WIDE_GROUPS, stem
from transform_dsl.recipe.declare.values import POSITION
from transform_dsl.recipe.model.recipe import Call, Procedure, Recipe, unknown_handle

Names = ChainMap[str, Call | None]  # each handle, with the step that is sure to have removed its ops


def _matches_no_containers(call: Call) -> bool:
    if call.step.name != "match" or call.uses.keys() & {"op", "kind"}:
        return False
    ops, op_kinds = listed(call.fields.get("op")), listed(call.fields.get("kind"))
    return (bool(ops) and all(op.startswith("linalg.") for op in ops)) or (bool(op_kinds) and "loop" not in op_kinds)


class Flow:
    """Follows the names of one procedure, with its parameters at their defaults."""

    def __init__(self, procedure: Procedure, faulty: set[Call], report: Callable[[BadInput], None]) -> None:
        self.procedure, self.faulty, self.report = procedure, faulty, report
        self.defaults = {name: parameter.default for name, parameter in procedure.params.items()}
        self.dims: set[str] | None = None if procedure.inputs or not isinstance(procedure, Recipe) else set()
        self.may_hold_containers = set(procedure.inputs)  # the handles that hold a function or a loop at some point
        self.any_name_may_exist = False  # after a faulty step whose names cannot be told

    def check(self) -> None:
        names: Names = ChainMap(dict.fromkeys(self.procedure.inputs))
        self.steps(self.procedure.steps, names)
        for name in self.procedure.outputs:
            self.use(name, names, self.procedure.location)

    def steps(self, calls: list[Call], names: Names) -> None:
        for call in calls:
            if call in self.faulty:
                self.assume_names(call, names)
                continue
            fields = call.with_values(self.defaults)
            for key, name in call.parts(kinds.HandleName, fields):
                self.use(name, names, call.place(key))
            self.check_dims(call, fields)
            control = {"foreach": self.foreach, "alternatives": self.alternatives, "include": self.include}
            control |= {"foreach_match": self.foreach_match}
            control.get(call.step.name, self.plain)(call, fields, names)
            if call.step.name != "alternatives" and not _matches_no_containers(call):
                self.may_hold_containers.update(call.step.makes(fields))

    def use(self, name: str, names: Names, place: Location) -> None:
        if name not in names:
            if not self.any_name_may_exist:
                self.report(unknown_handle(name, names, place))
        elif remover := names[name]:
            step = f"'{remover.step.name}' on line {remover.location.line}"
            cause = f"the handle '{name}' is dead: {step} removes its ops"
            self.report(BadInput(cause, place, "use it before that step, or match the new ops"))

    def assume_names(self, call: Call, names: Names) -> None:
        """Assume that a faulty step defines every name in it, so that one fault gives one message."""
        self.dims = None
        for value in call.fields.values():
            for word in listed(list(value.values()) if isinstance(value, dict) else value):
                if isinstance(word, str):
                    names[word] = None
                    self.may_hold_containers.add(word)
                elif isinstance(word, Call | list | dict):
                    self.any_name_may_exist = True

    def plain(self, call: Call, fields: Fields, names: Names) -> None:
        target, is_sure = fields.get("target", ""), not fields.get("optional") and not self.procedure.allow_noop
        if is_sure and target and call.step.erases_target(fields, target in self.may_hold_containers):
            names[target] = call
        made = call.step.makes(fields)
        for name in [name for name, count in Counter(made).items() if count > 1]:
            self.report(BadInput(f"the step gives the name '{name}' twice", call.location, "rename one"))
        names.update(dict.fromkeys(made))

    def check_dims(self, call: Call, fields: Fields) -> None:
        if self.dims is None or call.step.name == "include":
            self.dims = None
            return
        self.dims.update(name for _, name in call.parts(kinds.DimName, fields))
        for kind in call.step.role_kinds(fields):
            self.dims.update(FAMILIES[kind].names if kind in FAMILIES else ())
        declared = fields_of(call.step)
        used = [(key, dim) for key, dim in call.parts(kinds.LoopDim, fields) if isinstance(dim, str)]
        for key, value in fields.items():
            if isinstance(declared[key].kind, kinds.ByDim) and isinstance(value, dict):
                used += [(key, dim) for dim in value if not POSITION.fullmatch(dim)]
        for key, dim in used:
            if dim not in self.dims and stem(dim) not in self.dims and dim not in WIDE_GROUPS:
                known = f"the names so far are {', '.join(sorted(self.dims))}; " if self.dims else ""
                fix = f"{known}name the op's loops where it is matched, by 'kind' or as in 'dims: [m, n, k]'"
                close = did_you_mean(dim.lower(), self.dims)
                self.report(BadInput(f"no dim is named {shown(dim)}", call.place(key, dim), close or fix))

    def foreach(self, call: Call, fields: Fields, names: Names) -> None:
        self.rounds(call, [fields.get("as") or fields["target"], *fields.get("along", ())], [fields["steps"]], names)

    def foreach_match(self, call: Call, fields: Fields, names: Names) -> None:
        pairs = zip_longest(fields.get("matchers", ()), fields["actions"], fillvalue=list[Call]())
        self.rounds(call, [fields["as"]], [[*matcher, *action] for matcher, action in pairs], names)

    def rounds(self, call: Call, currents: list[str], bodies: list[list[Call]], names: Names) -> None:
        """Each of the bodies sees the `currents`, and must make the step's outputs."""
        self.may_hold_containers.update(name for name in currents if name != call.fields.get("target"))
        for steps in bodies:
            self.steps(steps, inner := names.new_child(dict.fromkeys(currents)))
            for name in call.fields.get("outputs", ()):
                self.use(name, inner, call.place("outputs"))
        names.update(dict.fromkeys(call.fields.get("outputs", ())))

    def alternatives(self, call: Call, fields: Fields, names: Names) -> None:
        branches = [names.new_child() for _ in fields["options"]]
        for option, branch in zip(fields["options"], branches):
            self.steps(option, branch)
        for name in dict.fromkeys(name for branch in branches for name in branch.maps[0]):
            removers = [branch.get(name) for branch in branches]
            names[name] = removers[0] if all(removers) and not fields.get("optional") else None

    def include(self, call: Call, fields: Fields, names: Names) -> None:
        names.update(dict.fromkeys(fields.get("outputs", {}).values()))
        if (callee := call.included) is None:
            return
        for key, declared in (("inputs", callee.inputs), ("outputs", callee.outputs)):
            for name in fields.get(key, {}):
                if name not in declared:
                    fix = did_you_mean(name, declared) or f"its {key} are: {', '.join(declared) or 'none'}"
                    self.report(BadInput(f"'{callee.name}' has no {key[:-1]} '{name}'", call.place(key, name), fix))
        for name in callee.inputs:
            if name not in fields.get("inputs", {}):
                cause = f"'{callee.name}' needs the input '{name}'"
                self.report(BadInput(cause, call.location, f"pass a handle: 'inputs: {{{name}: ...}}'"))
        try:
            callee.check_values(fields.get("params", {}))
        except BadInput as fault:
            fault.location = call.place("params")
            self.report(fault)
