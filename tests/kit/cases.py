"""One random case: a program, the steps applied to it, and what the judges say of the result."""

import json
import math
import random
import re
import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from support import only_function
from support.links import check

import transform_dsl as td
from kit import native_judge
from kit.makers.structured import generic
from kit.steps import Chooser
from kit.writer import ELEMENTS, SIZES, Writer
from transform_dsl.errors import Refused
from transform_dsl.recipe import run_recipe
from transform_dsl.verifier.samples import Sample

MOST_OPS = 120  # no further step is drawn for a larger module
MOST_ELEMENTS = 400  # no further op is written on a larger tensor
VERIFIED = ("verifier", "mlir-opt")
ALL = ("executor", "verifier", "native", "mlir")


class Draw(NamedTuple):
    choices: Sequence
    least: int
    most: int


def some(choices, least=1, most=None):
    """From `least` to `most` random picks among makers or steps. Steps may be given as one string of names."""
    return Draw(choices.split() if isinstance(choices, str) else choices, least, most or least)


class Share(NamedTuple):
    seeds: int
    judges: Sequence[str]
    floors: dict


def share(seeds, judges, **floors):
    """The cases that the tests run. A floor is how many programs the step must change: about half of those that it does."""
    return Share(seeds, judges, floors)


class Theme(NamedTuple):
    """A kind of case. In place of a Draw of steps, a function of a `Random` may give several steps as data."""

    makers: Sequence[Draw]
    steps: Sequence = ()
    elements: Sequence[str] = ELEMENTS
    sizes: Sequence[int] = SIZES
    optimized_every: int = 16  # one case in so many goes through LLVM's passes
    share: Share | None = None
    proved: bool = True  # False if its steps use algebra, whose results are only tested
    name: str = ""


@dataclass
class Case:
    theme: str
    seed: int
    payload: str = ""
    inputs: list = field(default_factory=list)
    steps: list = field(default_factory=list)  # of a recipe that makes the result from the payload
    result: str = ""  # empty if no step changed the payload
    changed_by: list = field(default_factory=list)  # the names of the steps that changed the text
    verdict: object = None  # of the judge "verifier"
    counts: Counter = field(default_factory=Counter)
    failure: tuple | None = None  # its kind and details

    def fail(self, kind, details):
        self.failure = self.failure or (kind, details)

    @property
    def is_static(self):
        """No size, offset or bound depends on the arguments."""
        return "?x" not in self.payload and " : index" not in self.payload.partition("\n")[0]

    @property
    def input_types(self):
        return re.findall(r" : ([^\s,]+)", self.payload.partition("->")[0])

    @cached_property
    def sample(self):
        return Sample.on(only_function(td.parse_module(self.payload)), self.inputs)

    def departure(self, results):
        """How these results differ from the payload's by more than rounding explains, if they do."""
        if all(np.array_equal(want.values, got) for want, got in zip(self.sample.expected, results, strict=True)):
            return None
        return self.sample.departure(results)

    def __getstate__(self):
        return {key: value for key, value in vars(self).items() if key != "sample"}


def program(theme, seed):
    """The text of a function @f, and inputs for it. It returns each value that no later maker took, and a few more."""
    w, taken = Writer(random.Random(seed), theme.elements, theme.sizes), set()
    for draw in theme.makers:
        for maker in w.rng.choices(draw.choices, k=w.rng.randint(draw.least, draw.most)):
            if not w.values:
                w.values = maker(w, None)
                continue
            source = w.values[-1] if w.chance(0.8) else w.rng.choice(w.values)
            if math.prod(source.sizes) <= MOST_ELEMENTS and len(source.sizes) < 6:
                made = (source.sizes and maker(w, source)) or generic(w, source)
                w.values += made
                taken.add(source.name)
    return w.function([value for value in w.values if value.name not in taken or w.chance(0.1)]), w.inputs


def run_case(theme, seed, judges=(), only=()):
    """With `only`, a case has a result only if one of those steps changed it."""
    case = Case(theme.name, seed)
    try:
        case.payload, case.inputs = program(theme, seed)
        if theme.steps:
            _schedule(case, theme, td.parse_module(case.payload))
        else:  # the judges hold the back ends to one another
            case.result = case.payload
        if only and not set(only) & set(case.changed_by):
            case.result = ""
        if case.result and judges:
            judge_case(case, judges, optimize=seed % theme.optimized_every == 0, proved=theme.proved)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        case.fail(f"{type(error).__name__} in {place.name}", traceback.format_exc())
    return case


def _schedule(case, theme, module):
    """Apply the theme's steps. A refused one stays in the recipe as optional, and another is drawn."""
    rng, text = random.Random(f"steps {case.seed}"), str(module)

    def note_change(record, _):
        nonlocal text
        if record.changed and not record.skipped and (new := str(module)) != text:
            case.result = text = new
            case.changed_by.append(record.name)
            check(module)

    for draw in theme.steps:
        count = rng.randint(draw.least, draw.most) if isinstance(draw, Draw) else 1
        wanted = len(case.changed_by) + count
        for _ in range(count + 3 if isinstance(draw, Draw) else 1):
            if len(case.changed_by) >= wanted or len((chooser := Chooser(rng, module)).ops) > MOST_OPS:
                break
            steps = chooser.draw(draw.choices, f"h{len(case.steps)}") if isinstance(draw, Draw) else draw(rng)
            if not steps:
                break
            case.steps += steps
            before = text
            try:
                run_recipe(td.parse_recipe(json.dumps({"version": 1, "steps": steps})), module, None, note_change)
            except Refused:
                steps[-1][name_of(steps[-1])]["optional"] = True
                case.counts["refusals"] += 1
            if text is before and str(module) != text:
                return case.fail(f"{name_of(steps[-1])} edited the IR, but does not say so", str(module))


def name_of(step):
    return next(iter(step))


def judge_case(case, judges, optimize=False, proved=True):
    """Hear those of the judges that take one case at a time."""
    before, after = td.parse_module(case.payload), td.parse_module(case.result)
    if "executor" in judges:
        _note(case, "executor", td.verify(before, after, inputs=case.inputs))
    if "verifier" in judges:  # with dynamic sizes, it may find no valid inputs
        case.verdict = td.verify(before, after) if proved else _verdict_of_apply(case, before)
        if proved and case.verdict.status != "different" and not _is_proved(case.verdict):  # apply goes step by step
            case.verdict = _verdict_of_apply(case, before)
        _note(case, "verifier", case.verdict, may_be_undecided=not case.is_static)
        stretches = [each for function in case.verdict.functions for each in function.stretches]
        exact = [case.verdict] if proved else [each.verdict for each in stretches if not each.uses_algebra]
        if case.verdict and not all(map(_is_proved, exact)):
            case.fail("verifier: not proved", str(case.verdict))
    if "native" in judges and not case.failure:
        native_judge.judge(case, after, optimize)


def _is_proved(verdict):
    return verdict.basis == "proved" or "at each proved" in str(verdict)


def _verdict_of_apply(case, before):
    try:
        return td.apply(td.parse_recipe(json.dumps({"version": 1, "steps": case.steps})), before).verdict
    except (td.MeaningChanged, td.Undecided) as error:
        return error.verdict


def _note(case, judge, verdict, may_be_undecided=False):
    if verdict.status == "equal":
        case.counts[f"{judge}: agreed"] += 1
    elif verdict.status == "undecided" and may_be_undecided:
        case.counts[f"{judge}: undecided"] += 1
    else:
        case.fail(f"{judge}: {verdict.status}", str(verdict))
