"""Batched execution equals execution in turn, on random loop nests: independent, reducing, dependent and racing."""

import kit
import numpy as np
import pytest
from execute.memory_programs import memory_program
from kit.makers.hazards import hazards
from support import only_function

import transform_dsl as td
from transform_dsl.execute import Fault, Options, Program


def outcome(program, inputs, **options):
    try:
        results = program.run(inputs, Options(**options))
    except Fault:
        return "fault"
    return [(r.values.tolist(), None if r.undefined is None else r.undefined.tolist()) for r in results]


def tensor_program(seed):
    return kit.program(kit.Theme(makers=[kit.some([hazards])]), seed)


@pytest.mark.parametrize(("write", "seeds"), [(tensor_program, range(80)), (memory_program, range(30))])
def test_batched_equals_unbatched(write, seeds):
    finished = 0
    for seed in seeds:
        text, inputs = write(seed)
        program, copies = Program(only_function(td.parse_module(text))), [array.copy() for array in inputs]
        expected = outcome(program, inputs, batching=False)
        assert outcome(program, inputs) == expected, text
        assert outcome(program, inputs) == expected, f"with what the first run learnt:\n{text}"
        assert outcome(program, inputs, memory_budget=64 * 40) == expected, f"in chunks:\n{text}"
        assert all(map(np.array_equal, inputs, copies))
        finished += expected != "fault"
    assert len(seeds) // 2 < finished < len(seeds)
