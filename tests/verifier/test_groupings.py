"""Additions beside a sum, which its licence to reorder should not reach."""

import numpy as np
from support import mlir_opt, needs_mlir

import transform_dsl as td

T, ROWS = "tensor<2000xf32>", "tensor<2000x3xf32>"


def elementwise(word, result, first, second):
    return f"%{result} = linalg.{word} ins(%{first}, %{second} : {T}, {T}) outs(%e : {T}) -> {T}\n"


def beside_a_sum(*lines):
    return f"""func.func @f(%a: {T}, %p: {T}, %tiny: {T}, %rows: {ROWS}) -> ({T}, {T}) {{
      %e = tensor.empty() : {T}
      %zeros = arith.constant dense<0.0> : {T}
      %sum = linalg.reduce {{ arith.addf }} ins(%rows : {ROWS}) outs(%zeros : {T}) dimensions = [1]
      {"".join(lines)}
      return %r, %sum : {T}, {T}
    }}"""


def verdict(before, after):
    return td.verify(td.parse_module(before), td.parse_module(after))


AS_WRITTEN = beside_a_sum(elementwise("sub", "q", "a", "p"), elementwise("add", "r", "q", "tiny"))
REGROUPED = beside_a_sum(elementwise("add", "q", "a", "tiny"), elementwise("sub", "r", "q", "p"))


def test_regrouping_beside_a_sum_is_different():
    assert verdict(AS_WRITTEN, REGROUPED).status == "different"


def test_the_result_of_a_sum_does_not_free_all_that_is_added_to_it():
    found = verdict(*(text.replace("%p :", "%sum :") for text in (AS_WRITTEN, REGROUPED)))
    assert found.basis == "tested"


def test_the_operands_of_an_addition_may_change_places():
    swapped = beside_a_sum(f"%q = arith.subf %a, %p : {T} %r = arith.addf %tiny, %q : {T}")
    assert verdict(AS_WRITTEN, swapped).basis == "proved"


def test_what_is_added_to_a_sum_may_become_its_initial_value():
    start = elementwise("add", "q", "a", "p")
    folded = f"%r = linalg.reduce {{ arith.addf }} ins(%rows : {ROWS}) outs(%q : {T}) dimensions = [1]"
    columns = "".join(
        f"%x{k} = tensor.extract_slice %rows[0, {k}] [2000, 1] [1, 1] : {ROWS} to {T}\n" for k in range(3)
    )
    steps = [elementwise("add", *each) for each in (("s", "q", "x0"), ("t", "s", "x1"), ("r", "t", "x2"))]
    before = beside_a_sum(start, elementwise("add", "r", "q", "sum"))
    for after in (beside_a_sum(start, folded), beside_a_sum(start, columns, *steps)):
        assert verdict(before, after).basis == "proved"


@needs_mlir
def test_groupings_are_followed_through_memory():
    passes = "--one-shot-bufferize=bufferize-function-boundaries", "--convert-linalg-to-loops"
    lowered, regrouped = (mlir_opt(text, *passes) for text in (AS_WRITTEN, REGROUPED))
    assert verdict(AS_WRITTEN, lowered).basis == "proved"
    assert verdict(lowered, regrouped).status == "different"


def test_constants_are_not_regrouped_either():
    constants = f"%one = arith.constant dense<1.0> : {T} %least = arith.constant dense<1.0e-10> : {T}"
    before = beside_a_sum(constants, elementwise("sub", "q", "one", "p"), elementwise("add", "r", "q", "least"))
    after = beside_a_sum(constants, elementwise("add", "q", "one", "least"), elementwise("sub", "r", "q", "p"))
    assert verdict(before, after).status == "different"


def test_additions_of_constants_may_be_folded_beside_a_sum():
    """The search keeps additions exact, but a folded constant is already rounded."""
    third, tenth = (f"%{name} = arith.constant dense<{x}> : {T}" for name, x in (("third", 0.3), ("tenth", 0.1)))
    sum = f"%q = arith.constant dense<{np.float32(0.3) + np.float32(0.1):.9e}> : {T}"
    before = beside_a_sum(third, tenth, elementwise("add", "q", "third", "tenth"), elementwise("add", "r", "q", "sum"))
    after = beside_a_sum(
        sum, f"%r = linalg.reduce {{ arith.addf }} ins(%rows : {ROWS}) outs(%q : {T}) dimensions = [1]"
    )
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (2000, 2000, 2000, (2000, 3))]
    assert td.verify(td.parse_module(before), td.parse_module(after), inputs=inputs).status == "equal"


def test_adding_a_zero_groups_nothing():
    text = beside_a_sum(elementwise("sub", "q", "a", "p"), elementwise("add", "r", "q", "zeros"))
    assert verdict(text, text.replace("%q, %zeros", "%zeros, %q")).basis == "proved"
