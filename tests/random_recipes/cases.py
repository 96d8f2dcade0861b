"""One random case, from its seed to the verdicts of our checker, our verifier and the native back end."""

import random
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import llvmlite.binding as llvm
import numpy as np
from random_recipes.payloads import Payload
from random_recipes.steps import THEMES, Chooser
from support import only_function

import transform_dsl as td
from transform_dsl.errors import Location, Refused
from transform_dsl.execute import Options, run_function
from transform_dsl.ir.checker import check
from transform_dsl.native import jit
from transform_dsl.recipe import run_recipe
from transform_dsl.recipe.loader import recipe_from_data
from transform_dsl.running import as_arrays
from transform_dsl.verifier.samples import Sample

MOST_OPS = 120  # no further step is drawn for more
OPTIMIZED_EVERY = 16  # LLVM's passes cost more than all the rest of a case


class Failure(Exception):
    """The first argument is its kind."""


@dataclass
class Case:
    seed: int
    payload: str = ""
    steps: list = field(default_factory=list)
    result: str = ""  # empty if no step applied
    inputs: list = field(default_factory=list)
    expected: list = field(default_factory=list)  # what the payload gives, with floats in f64
    counts: Counter = field(default_factory=Counter)
    failure: tuple | None = None  # its kind and details

    def fail(self, kind, details):
        self.failure = self.failure or (kind, details)

    def departure(self, results):
        """How these results differ from the payload's by more than rounding explains, if they do."""
        if all(np.array_equal(want.values, got) for want, got in zip(self.expected, results, strict=True)):
            return None
        return Sample(only_function(td.parse_module(self.payload)), {}, self.inputs, self.expected).departure(results)


def run_case(seed):
    case = Case(seed)
    try:
        rng = random.Random(seed)
        makers, favourites = map(str.split, rng.choice(THEMES))
        payload = Payload(rng, makers)
        case.payload, case.inputs = payload.text, payload.inputs
        before = td.parse_module(case.payload)
        wide = [x.astype(np.float64) if x.dtype.kind not in "ib" else x for x in case.inputs]
        case.expected = run_function(only_function(before), wide, Options(widen=True))
        _edit(case, rng, before.clone(), favourites)
        if case.result:
            after = td.parse_module(case.result)
            _verify(case, before, after)
            _run_natively(case, after)
    except Failure as failure:
        case.fail(*failure.args)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        case.fail(f"{type(error).__name__} in {place.name}", traceback.format_exc())
    return case


def _edit(case, rng, module, favourites):
    """Apply up to six steps. A refused one stays in the recipe as optional, and another is drawn."""
    wanted, applied, text = rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6]), 0, str(module)
    for attempt in range(wanted + 4):
        chooser = Chooser(rng, module, favourites)
        if applied == wanted or len(chooser.ops) > MOST_OPS:
            break
        name, steps = chooser.draw(f"h{attempt}")
        case.steps += steps
        try:
            report = run_recipe(recipe_from_data({"version": 1, "steps": steps}, Location("random")), module)
            changed = report.steps[-1].changed and not report.steps[-1].skipped
        except Refused:
            steps[-1][name]["optional"], changed = True, False
        case.counts[f"step {name}: {'applied' if changed else 'refused or idle'}"] += 1
        if changed:
            applied += 1
            case.result = text = str(module)
            check(module)
        elif str(module) != text:
            raise Failure(f"{name} edited the IR, but does not say so", str(module))
    case.counts["applied" if applied else "refused"] += 1


def _verify(case, before, after):
    verdict = td.verify(before, after)
    is_dynamic = not all(type.is_static for type in only_function(before).signature.inputs)
    if verdict.status == "undecided" and is_dynamic:
        case.counts["verifier: needed the inputs"] += 1
    if is_dynamic and verdict.status != "different":  # the verifier picks other sizes than these
        verdict = td.verify(before, after, inputs=case.inputs)
    if verdict.status != "equal":
        raise Failure(f"verifier: {verdict.status}", str(verdict))
    case.counts["verifier: agreed"] += 1


def unoptimized_machine(target):
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=0, jit=True)


def _run_natively(case, after):
    optimize = case.seed % OPTIMIZED_EVERY == 0
    with (
        nullcontext() if optimize else patch.object(jit.Target, "machine", unoptimized_machine),
        nullcontext() if optimize else patch.object(jit, "_aborts_llvm", lambda *_: False),
        nullcontext()
        if optimize
        else patch.object(jit, "_optimized", lambda text, _, context: llvm.parse_assembly(text, context)),
    ):
        kernel = td.compile(after, threads=2 if case.seed % 5 == 0 else 1)
    inputs = [array.copy() for array in case.inputs]
    if departure := case.departure(as_arrays(kernel(*inputs))):
        raise Failure("native: different", departure)
    if not all(map(np.array_equal, inputs, case.inputs)):
        raise Failure("native: wrote to an input", "")
    case.counts["native: agreed"] += 1
    case.counts["native: agreed, with LLVM's passes"] += optimize
