"""A recipe cannot grow a payload without bound."""

import pytest
from support import PAYLOADS, refusal

import transform_dsl as td
from transform_dsl.recipe import limits


def halving(count):
    splits = (f"split: {{target: mm, dim: 0, at: {128 >> n}}}" for n in range(count))
    return td.parse_recipe(f"version: 1\nsteps: [match: {{op: linalg.matmul, as: mm}}, {', '.join(splits)}]")


def test_steps_that_double_the_code_stop_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "ADDED_OPS", 200)
    module = td.load_module(PAYLOADS / "matmul.mlir")
    assert str(td.apply(halving(3), module, verify="none").module).count("linalg.matmul") == 8
    with pytest.raises(td.BadInput, match=r"\(split\): the recipe has added more than 200 ops"):
        td.apply(halving(7), module, verify="none")


def test_loops_that_would_grow_too_much_together_are_refused_before_any_edit():
    loops = "".join(f'scf.for %i{n} = %c0 to %end step %c1 {{ cf.assert %ok, "no" }}\n' for n in range(200))
    text = f"""func.func @f(%ok: i1) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %end = arith.constant 20000 : index
      {loops} return
    }}"""
    recipe = "version: 1\nsteps: [match: {kind: loop, as: loops}, unroll: {target: loops}]"
    assert "to 200 loops, over the limit of 2,000,000" in refusal(recipe, text)
