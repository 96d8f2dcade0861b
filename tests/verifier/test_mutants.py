"""One changed index, bound, constant or op in a scheduled program is never proved, unless it computes the same.

The oracle is plain runs of both programs, on inputs of its own.
"""

import random
import re
from collections import Counter

import kit
import numpy as np
import pytest
from support import only_function

import transform_dsl as td
from transform_dsl.execute import Options, run_function
from transform_dsl.execute.clock import Abandoned, Clock
from transform_dsl.verifier.inventory import Inventory
from transform_dsl.verifier.proof import Prover, Unproved
from transform_dsl.verifier.samples import Sample

SWAPS = [
    ("addf", "subf"), ("mulf", "addf"), ("maximumf", "minimumf"), ("maxnumf", "maximumf"), ("addi", "subi"), ("muli", "addi"),
    ("maxsi", "maxui"), ("minui", "minsi"), ("andi", "ori"), ("xori", "ori"), ("extsi", "extui"), ("affine.min", "affine.max"),
    ("<add>", "<mul>"), ("floordiv", "ceildiv"), ("sgt", "sge"), ("math.exp", "math.tanh"),
]  # fmt: skip
KINDS = {
    "constant": r"(?<=arith.constant )(-?\d+)(?=[ .])|(?<=dense<)(-?\d+)",
    "index": r"(?<=[\[ ])\d+(?=[,\]])|(?<=[(\- +] )\d+(?=[,) ])|(?<=d)\d(?=[,)][^-]*$)",
    "bound": r"(?<=to %)\w+|(?<=step %)\w+|(?<=[\[ ]%)\w+(?=[,\]])",
    "op": "|".join(re.escape(old) for old, _ in SWAPS),
}


def mutated(text, kind, rng):
    if not (places := list(re.finditer(KINDS[kind], text, re.M))):
        return text
    place = rng.choice(places)
    if kind == "op":
        new = dict(SWAPS)[place[0]]
    elif kind == "bound":
        new = rng.choice(re.findall(r"%(\w+) = arith.constant \d+ : index", text) or [place[0]])
    else:
        new = str(int(place[0]) + rng.choice((-1, 1)))
    return text[: place.start()] + new + text[place.end() :]


def is_proved(before, after):
    clock, functions = Clock(), [Inventory(only_function(module)) for module in (before, after)]
    try:
        with clock.allowing(ops=20_000):
            Prover(functions[0], *functions, Options(clock=clock), seed=0).prove({})
    except (Unproved, Abandoned):
        return False
    return True


def departure(case, before, after):
    """On the case's inputs, and on those with each array's elements shuffled or negated."""
    rng = np.random.default_rng(0)
    for change in (np.asarray, rng.permuted, lambda x: x if x.dtype == bool else -x):
        inputs = [np.asarray(change(x) if x.ndim else x) for x in case.inputs]
        try:
            sample = Sample.on(only_function(before), inputs)
        except td.Fault:
            continue
        results = run_function(only_function(after), inputs, Options(widen=True))
        for want, got in zip(sample.expected, results):
            assert got.undefined is None or (want.undefined is not None and (want.undefined >= got.undefined).all())
        if found := sample.departure([each.values for each in results]):
            return found
    return None


@pytest.mark.parametrize("theme", ["tiling", "packing", "vectors", "loop_fusion"])
def test_a_mutant_is_proved_only_if_it_computes_the_same(theme, seeds=range(14)):
    outcomes = Counter()
    for case in kit.judged(kit.THEMES[theme], seeds, judges=()).scheduled:
        before, rng = td.parse_module(case.payload), random.Random(case.seed)
        if not case.is_static or not is_proved(before, td.parse_module(case.result)):
            continue
        for kind in [*KINDS] * 3:
            try:
                after = td.parse_module(text := mutated(case.result, kind, rng))
            except td.BadInput:
                continue
            if text != case.result and only_function(after).signature == only_function(before).signature:
                outcomes[kind, proved := is_proved(before, after)] += 1
                assert not proved or departure(case, before, after) is None, f"{case.payload}\n{text}"
    assert sum(outcomes[kind, False] > 0 for kind in KINDS) >= 3, outcomes
