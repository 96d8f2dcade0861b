"""Differences that ordinary random inputs would pass by."""

import pytest

import transform_dsl as td


def status(text, before, after):
    return td.verify(*(td.parse_module(text.replace("HOLE", word)) for word in (before, after))).status


@pytest.mark.parametrize("tile", [128, 256, 8192])
def test_each_dynamic_size_is_once_longer_than_its_tile(tile):
    module = td.build(lambda a, b: a @ b, (None, None), (None, None))
    steps = "[{match: {op: linalg.matmul, as: mm}}, {tile: {target: mm, sizes: [128, 256, 8192]}}]"
    tiled = td.apply(td.parse_recipe(f"{{version: 1, steps: {steps}}}"), module).module
    skipping = str(tiled).replace(f"constant {tile} :", f"constant {2 * tile} :")
    assert td.verify(module, td.parse_module(skipping)).status == "different"


@pytest.mark.parametrize(
    ("op", "type"), [("maximumf", "f32"), ("minsi", "i32"), ("andi", "i1"), ("ori", "i1"), ("muli", "i32")]
)
def test_a_reduction_that_drops_its_last_element_is_found(op, type):
    text = f"""func.func @f(%a: tensor<300x{type}>, %init: tensor<{type}>) -> tensor<{type}> {{
      %part = tensor.extract_slice %a[0] [HOLE] [1] : tensor<300x{type}> to tensor<HOLEx{type}>
      %r = linalg.reduce {{ arith.{op} }} ins(%part : tensor<HOLEx{type}>) outs(%init : tensor<{type}>) dimensions = [0]
      return %r : tensor<{type}>
    }}"""
    assert status(text, "300", "299") == "different"


@pytest.mark.parametrize(
    ("type", "before", "after"), [("f32", "f olt", "f ole"), ("f32", "f olt", "f ult"), ("i32", "i slt", "i sle")]
)
def test_scalars_meet_ties_and_nan(type, before, after):
    text = f"func.func @f(%a: {type}, %b: {type}) -> i1 {{ %y = arith.cmpHOLE, %a, %b : {type} return %y : i1 }}"
    assert status(text, before, after) == "different"


def test_flags_take_every_combination():
    text = """func.func @f(%a: i1, %b: i1, %c: i1, %d: i1) -> i1 {
      %ab = arith.andi %a, %b : i1
      %abc = arith.andi %ab, %c : i1
      %y = arith.andi %abc, HOLE : i1
      return %y : i1
    }"""
    assert status(text, "%a", "%d") == "different"


def test_private_functions_that_went_are_not_taken_as_equal():
    verdict = td.verify(td.parse_module("func.func private @g() { return }"), td.parse_module(""))
    assert str(verdict).startswith("undecided: no function")


def test_edge_values_are_not_spent_on_the_tiniest_sizes():
    before, after = (td.build(lambda x, n=n: td.elementwise(lambda v: v * n / n, x), (None,)) for n in (2, 4))
    tried = td.verify(before, after).functions[0].tried
    sizes = [int(label.rpartition("=")[2]) for label in tried if not label.startswith("mixed-sign")]
    assert min(sizes) > 2


def test_sizes_meet_the_recorded_demands_of_a_tiled_original():
    payload = td.build(lambda a, b: td.einsum("mk,kn->mn", a, b), (None, None), (None, None))
    steps = "version: 1\nsteps: [match: {{op: linalg.matmul, as: mm}}, tile: {{target: mm, sizes: {}}}]"
    first, second = (
        td.apply(td.parse_recipe(steps.format(sizes)), payload, verify="none") for sizes in ([2, 2, 2], [3])
    )
    assert "at each proved" in str(td.verify(first.module, second.module))
