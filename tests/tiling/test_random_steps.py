import random
from collections import Counter

import numpy as np
from hypothesis import given, settings, strategies
from support import only_function
from tiling.random_programs import Program, random_step

import transform_dsl as td
from transform_dsl.errors import Refused
from transform_dsl.execute import Options, run_function
from transform_dsl.ir.checker import check
from transform_dsl.rewrite import Rewriter


def try_steps(seed):
    """Apply random steps to a random program, and compare after each. Gives the steps that changed it, and the text."""
    rng = random.Random(seed)
    program = Program(rng)
    module = td.parse_module(program.text)
    function, text, done = only_function(module), str(module), Counter()
    expected = run_function(function, program.inputs, Options())
    for _ in range(5):
        if (step := random_step(rng, function, Rewriter())) is None:
            break
        name, apply = step
        try:
            apply()
        except Refused:
            assert str(module) == text, f"a refused {name} edited the IR"
            continue
        before, text = text, str(module)
        if text != before:
            done[name] += 1
            check(module)
            for want, got in zip(expected, run_function(function, program.inputs, Options()), strict=True):
                assert got.undefined is None or not got.undefined.any(), f"{name}\n{before}\n{text}"
                assert np.array_equal(got.values, want.values), f"{name}\n{before}\n{text}"
    return done, text


@settings(max_examples=80)
@given(strategies.integers(0, 2**32))
def test_random_steps_keep_the_values_or_are_refused_without_an_edit(seed):
    try_steps(seed)
