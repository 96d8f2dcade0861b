"""The builder's method for each built-in step. methods.pyi, which is generated, gives their types to editors."""

from __future__ import annotations

from inspect import Parameter, Signature
from typing import Any

from transform_dsl.recipe.builder.results import Adder, HandleRow, Results, arguments_of, results_of
from transform_dsl.recipe.declare import Step
from transform_dsl.recipe.reference import summary_of
from transform_dsl.recipe.registry import built_in_steps


class StepMethods(Adder):
    pass


def _method(step: type[Step]) -> Any:
    fields, parameters = arguments_of(step), [Parameter("self", Parameter.POSITIONAL_ONLY)]
    for field in fields:
        place = Parameter.POSITIONAL_OR_KEYWORD if field is fields[0] else Parameter.KEYWORD_ONLY
        parameters.append(Parameter(field.attribute, place, default=Parameter.empty if field.is_required else None))
    signature = Signature(parameters)
    results = results_of(step)

    def method(self: Adder, /, *positional: Any, **named: Any) -> Results | HandleRow | None:
        given = signature.bind(self, *positional, **named).arguments
        pending = self._add(step.name, {key: value for key, value in given.items() if key != "self"})
        if "as" in results and results["as"].result == "many":
            return HandleRow(pending, "as")
        return Results(pending) if results else None

    doc = "\n".join([summary_of(step), "", *(f"{field.attribute}: {field.doc}" for field in fields)])
    method.__name__, method.__doc__, vars(method)["__signature__"] = step.name, doc, signature
    return method


for _step in built_in_steps():
    setattr(StepMethods, _step.name, _method(_step))  # Builder overrides those that hold steps
