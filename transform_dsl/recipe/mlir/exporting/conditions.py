"""Writing the conditions of a step as the ops of a matcher."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transform_dsl.recipe.declare import Fields, listed
from transform_dsl.recipe.declare.values import POSITION
from transform_dsl.recipe.mlir.clauses import value_text
from transform_dsl.recipe.mlir.exporting.scopes import Held
from transform_dsl.recipe.mlir.exporting.writer import ScriptWriter
from transform_dsl.recipe.steps.filters import STATIC_EXTENTS
from transform_dsl.recipe.steps.queries import QUESTIONS
from transform_dsl.recipe.upstream import ANY_OP, KEPT, NUMBER, PREFIX, unexportable

STRUCTURED = PREFIX + "match.structured"

_COUNTS = ("loop_count", "input_count", "output_count")
_KEYS = {*_COUNTS, "iterators", "extents", "parallel", "reduced", "input_maps", "output_maps", "body", "reduces"}
_RELATIONS = {"at_least": "ge", "at_most": "le"}


def needs_matcher(conditions: Fields) -> bool:
    """Whether there is a condition that only `transform.match.structured` can test."""
    return not _KEYS.isdisjoint(conditions)


def positions_text(positions: Any) -> str:
    if isinstance(positions, Mapping):
        return f"[except({value_text(positions['except'])[1:-1]})]" if positions["except"] else "[all]"
    if positions == []:
        raise unexportable("an empty list of positions", "remove it")
    return "[all]" if positions == "all" else value_text(listed(positions))


def collect(out: ScriptWriter, within: str, conditions: Fields, hint: str) -> str:
    """A handle to the ops in `within` that meet the conditions."""
    with out.named_sequence(name := out.symbol(f"is_{hint}"), [ANY_OP]) as matcher:
        test_one(out, matcher.argument, conditions)
        matcher.yields = [Held(matcher.argument)]
    return out.one(f"transform.collect_matching {name} in {within}", hint)


def test_each(out: ScriptWriter, handle: str, conditions: Fields) -> None:
    with out.region(f"transform.foreach {handle} : {ANY_OP}") as each:
        test_one(out, each.argument, conditions)


def test_one(out: ScriptWriter, handle: str, conditions: Fields) -> None:
    """Ops that fail, silenceably, unless the handle's one op meets the conditions."""
    for key in sorted(conditions.keys() - _KEYS - {"op", "kind", KEPT}):
        raise unexportable(f"matching by '{key}' in a matcher", "test it in a step of its own")
    if listed(conditions.get("kind", "structured")) != ["structured"]:
        raise unexportable("a 'kind' other than structured, in a matcher,", "match by op name")
    if "op" in conditions:
        names = value_text(listed(conditions["op"]))
        out.op(f"transform.match.operation_name {handle} {names}", [handle], bare_type=True)
    if needs_matcher(conditions) or "kind" in conditions:
        with out.region(f"{STRUCTURED} {handle} : {ANY_OP}") as region:
            for key in [key for key in conditions if key in _KEYS]:
                _test(out, region.argument, key, conditions)


def _test(out: ScriptWriter, op: str, key: str, conditions: Fields) -> None:
    def predicate(name: str, attribute: str, positions: Any = None) -> None:
        at = "" if positions is None else positions_text(positions)
        out.op(f"{STRUCTURED}.{name} {op}{at} {{{attribute}}}", [op], bare_type=True)

    wanted = conditions[key]
    if key in _COUNTS:
        _test_amount(out, f"{PREFIX}{QUESTIONS[key][2]} {op}", wanted)
    elif key == "extents":
        if STATIC_EXTENTS not in conditions.get(KEPT, {}) or not all(map(POSITION.fullmatch, wanted)):
            raise unexportable("matching by 'extents', which counts dynamic sizes too,", "match by 'type'")
        for position, amount in wanted.items():
            _test_amount(out, f"{STRUCTURED}.dim {op}[{position}]", amount)
    elif key == "iterators":
        _test(out, op, "loop_count", {"loop_count": len(wanted)})
        for position, kind in enumerate(wanted):
            predicate("dim", kind, position)
    elif key in ("parallel", "reduced"):
        predicate("dim", "reduction" if key == "reduced" else key, wanted)
    elif key.endswith("_maps"):
        for sort, positions in wanted.items():
            predicate("input" if key == "input_maps" else "init", sort, positions)
    elif isinstance(wanted, str):
        predicate("body", wanted)
    else:
        predicate("body", f"{'contraction' if key == 'body' else 'reduction_position'} = {value_text(wanted)}")


def _test_amount(out: ScriptWriter, question: str, wanted: Any) -> None:
    if wanted == "?" or (isinstance(wanted, Mapping) and wanted.keys() - _RELATIONS.keys()):
        raise unexportable("matching by '?' or by 'multiple_of'", "give a number, 'at_least' or 'at_most'")
    answer = out.one(question, "amount", NUMBER)
    for key, number in wanted.items() if isinstance(wanted, Mapping) else [("", wanted)]:
        out.compare(answer, _RELATIONS.get(key, "eq"), [number])
