"""Keeping a recipe's handles alive in a script.

MLIR's handles do not follow their ops. Where an op hands its target back, the handle takes that result. Any other
handle that the op may invalidate is marked with an attribute before it, and matched again after it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from transform_dsl.errors import BadInput
from transform_dsl.recipe.mlir.exporting.scopes import LOOPS, TILEABLE, Held, Scope
from transform_dsl.recipe.mlir.exporting.writer import ScriptWriter
from transform_dsl.recipe.upstream import ANY_OP, ISOLATED_OPS, Counterpart, Upstream, unexportable


class HandleKeeper:
    """The script being written, and the handles in it."""

    def __init__(self) -> None:
        self.out = ScriptWriter()
        self.scopes: list[Scope] = []  # the open ones, innermost last
        self.loop_depth = 0
        self.consumed: set[str] = set()  # SSA values
        self.stripped: list[str] = []  # op names whose attributes MLIR may have dropped, while the recipe keeps them

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def is_imported(self) -> bool:
        return self.scope.procedure.mlir_rules

    def held(self, name: str) -> Held:
        return self.scope.held(name)

    def new(self, value: str, *op_names: str) -> Held:
        held = Held(value, depth=self.loop_depth)
        held.set_op_names(op_names)
        return held

    def live(self) -> dict[Held, str]:
        """The handles that later steps use, with their names."""
        return {held: name for scope in self.scopes for held, name in scope.live().items()}

    @contextmanager
    def needing(self, names: Iterable[str]) -> Iterator[None]:
        """Within this, the handles count as used by later steps."""
        needed, self.scope.needed = self.scope.needed, self.scope.needed.union(names)
        yield
        self.scope.needed = needed

    @contextmanager
    def keeping(
        self, form: Counterpart, consumed: Sequence[Held], containers: Sequence[str], untouched: Sequence[Held] = ()
    ) -> Iterator[None]:
        """Keep the live handles that consuming may invalidate. `containers` are the kinds of op that it takes whole."""
        if any(held.depth < self.loop_depth for held in consumed):
            cause = "a step inside 'foreach' changes the ops of a handle from outside it, which MLIR would consume"
            raise BadInput(cause, fix="move the step out of the 'foreach'")
        if containers == ISOLATED_OPS and (self.loop_depth or self.out.is_in_alternatives) and not self.is_imported:
            raise unexportable("this step, inside 'foreach' or 'alternatives',", "move it out")
        is_fusion = isinstance(form, Upstream) and form.moves_others
        can_strip = containers or is_fusion or any(taken.may_hold(form.drops_attributes) for taken in consumed)
        stripped = form.drops_attributes if can_strip else ()
        self.stripped += stripped
        others = {} if self.is_imported or not consumed else self.live()
        spared = {*consumed, *untouched}
        at_risk = [held for held in others if held not in spared and _is_at_risk(held, consumed, containers, is_fusion)]
        for held in at_risk:
            may_be_taken = any(map(held.may_share_ops, consumed))
            if held.may_hold(stripped) or (containers == LOOPS and held.may_hold(LOOPS) and may_be_taken):
                cause = f"MLIR loses the ops of '{others[held]}' in this step, and a later step needs them"
                raise BadInput(cause, fix="match them after this step, or by an op name that it leaves alone")
            if may_be_taken and isinstance(form, Upstream) and form.origins:
                held.dims, held.loop_count = {}, None
        tags = self.tag(at_risk)
        yield
        if is_fusion and not self.is_imported:  # MLIR leaves the fused producers behind, marks included
            self.out.remove_dead_ops()
        self.rematch(tags)

    def tag(self, handles: Iterable[Held]) -> dict[Held, str]:
        """Mark the handles' ops. Until `rematch`, the handles have no value."""
        tags = {held: self.out.new_tag() for held in handles}
        if tags and self.loop_depth:  # the marks of one round would be found in the next
            cause = f"MLIR loses '{self.live().get(next(iter(tags)))}' here, and cannot find it again inside 'foreach'"
            raise BadInput(cause, fix="move the step out of the 'foreach', or match again after it")
        for held, tag in tags.items():
            self.out.annotate(held.value, tag)
            held.value = ""
        return tags

    def rematch(self, tags: dict[Held, str]) -> None:
        for held, tag in tags.items():
            held.value = self.out.match(f"attributes {{{tag}}}", "marked")
            held.is_ordered = held.is_single = False

    @contextmanager
    def suppressing(self) -> Iterator[None]:
        """If an op in the body fails, MLIR goes on after the body, whose handles are then empty."""
        before = {held: held.value for held in self.live()}
        head = f"transform.sequence {self.out.root} : {ANY_OP}"
        with self.out.region(head, "failures(suppress) ") as outer:
            with self.out.region(head, "failures(propagate) ") as inner:
                yield
                inner.yields = [held for held in self.live() if before.get(held) != held.value]
                if set(self.out.types_of(held.value for held in inner.yields)) - {ANY_OP}:
                    raise unexportable("an optional step that gives SSA values or attributes", "require it")
            outer.yields = inner.yields

    @contextmanager
    def each_op(
        self,
        target: str,
        outputs: Sequence[str],
        current: str | None = None,
        keeps_target: bool = True,
        along: Mapping[str, str] = {},
        shortest: bool = False,
    ) -> Iterator[Scope]:
        """A loop over the target's ops. Its body sees each as `current`; the `outputs` of all rounds are joined."""
        whole, body, name = self.held(target), self.scope.child(), current or target
        source, is_kept = whole.value, keeps_target and whole in self.live()
        self.loop_depth += 1
        types = self.out.types_of(sources := [source, *(self.held(handle).value for handle in along.values())])
        head = f"transform.foreach {', '.join(sources)}{' with_zip_shortest' * shortest} : {', '.join(types)}"
        with self.out.region(head, types=types) as region:
            body.handles.update({key: self.new(value) for key, value in zip(along, region.arguments[1:])})
            own = body.handles[name] = replace(whole, value=region.argument, is_single=True, depth=self.loop_depth)
            own.distinct |= {held for held in self.live() if whole in held.distinct}
            own.may_repeat = False
            body.needed, whole.value = frozenset([*outputs, *[name] * is_kept]), ""
            self.scopes.append(body)
            yield body
            self.scopes.pop()
            gathered = {output: replace(body.handles.get(output, Held(""))) for output in outputs}
            moved = [own] if is_kept and own.value not in ("", region.argument) else []
            was_read_only = own.value == region.argument
            region.yields = [held for held in gathered.values() if held.value] + moved
        self.loop_depth -= 1
        self.consumed.update(outer for outer, inner in zip(sources, region.arguments) if inner in self.consumed)
        whole.value = source if was_read_only else ""
        for last in moved:
            vars(whole).update(vars(replace(last, is_single=False, depth=whole.depth)))
        for held in gathered.values():
            held.is_single, held.is_ordered, held.depth = False, held.is_ordered and whole.is_ordered, self.loop_depth
        self.scope.handles.update(gathered)


def _is_at_risk(held: Held, consumed: Sequence[Held], containers: Sequence[str], is_fusion: bool) -> bool:
    """Whether a transform op may invalidate the handle, or move its ops without it."""
    if containers == ISOLATED_OPS:
        return not held.holds(["builtin.module"])
    if containers:
        return not held.holds(ISOLATED_OPS) and not all(held in taken.around for taken in consumed)
    may_be_taken = any(map(held.may_share_ops, consumed)) and not held.holds(LOOPS + ISOLATED_OPS)
    return may_be_taken or held.holds(["arith.*", "math.*"]) or (is_fusion and held.may_hold(TILEABLE))
