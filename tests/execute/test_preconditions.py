"""A scheduled function refuses the sizes that the original refuses, on both back ends."""

from itertools import product

import numpy as np
import pytest
from support import HAS_MLIR, mlir_opt, recipe

import transform_dsl as td

MATMUL = """!t = tensor<?x?xf32>
func.func @f(%a: !t, %b: !t, %c: !t) -> !t {
  %r = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %r : !t
}"""
CONVOLUTION = MATMUL.replace("?x?", "?").replace("matmul", "conv_1d")
CASES = [
    (MATMUL, "[2, 2, 2]", [((m, 3), (k, 4), (2, n)) for m, k, n in product((1, 2, 3), (2, 3, 5), (3, 4, 6))]),
    (CONVOLUTION, "[2, 2]", [((a,), (b,), (c,)) for a, b, c in product((0, 4, 5, 7), (0, 2, 3), (0, 3, 4))]),
]


def outcome(call, shapes):
    try:
        return call(*(np.ones(shape, np.float32) for shape in shapes)).tolist()
    except td.Fault:
        return "refused"


@pytest.mark.parametrize(("text", "sizes", "shapes"), CASES, ids=["matmul", "convolution"])
def test_the_same_sizes_are_refused(text, sizes, shapes):
    original = td.parse_module(text)
    steps = recipe("match: {kind: structured, as: op}", f"tile: {{target: op, sizes: {sizes}}}", "canonicalize: {}")
    printed = str(td.apply(td.parse_recipe(steps), original).module)
    scheduled = td.parse_module(mlir_opt(printed) if HAS_MLIR else printed)
    expected = [outcome(lambda *arrays: td.run(original, *arrays), each) for each in shapes]
    assert 0 < expected.count("refused") < len(shapes)
    for call in (lambda *arrays: td.run(scheduled, *arrays), td.compile(scheduled)):
        assert [outcome(call, each) for each in shapes] == expected


def test_the_refusal_names_the_sizes():
    session = td.Session(td.parse_module(MATMUL))
    session.tile(target=session.match(op="linalg.matmul"), sizes=[4, 4, 4])
    with pytest.raises(td.Fault, match="dim 1 of argument 0 is 12 and dim 0 of argument 1 is 16"):
        td.run(session.module, *(np.ones(shape, np.float32) for shape in ((8, 12), (16, 8), (8, 8))))


def test_a_function_that_no_step_changed_stays_as_it_was():
    module = td.parse_module(MATMUL)
    assert str(td.apply(td.parse_recipe(recipe("canonicalize: {}")), module).module) == str(module)
