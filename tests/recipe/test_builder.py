import inspect

import pytest
from support import assert_same_meaning, ops_named

import transform_dsl as td
from transform_dsl.recipe import Builder, Session, run_recipe


def test_steps_give_handles_that_later_steps_take(layer):
    b = Builder("Rows first.")
    rows = b.param("rows", 4, choices=[2, 4])
    mm = b.match("linalg.matmul", dims=["m", "n", "k"])
    tiled = b.tile(mm, sizes={"m": rows, "k": 3})
    b.unroll(tiled.loops[1], factor=2)
    assert b.to_yaml() == (
        "version: 1\n"
        "description: Rows first.\n"
        "params:\n"
        "  rows: {default: 4, choices: [2, 4]}\n"
        "steps:\n"
        "  - match: {op: linalg.matmul, dims: [m, n, k], as: matmul}\n"
        "  - tile: {target: matmul, sizes: {m: $rows, k: 3}, loops: [_, loop]}\n"
        "  - unroll: {target: loop, factor: 2}\n"
    )
    assert td.parse_recipe(b.to_yaml()) == b.build()
    assert_same_meaning(layer, td.apply(b.build(), layer, verify="none").module)


def test_select_and_control_from_python(layer):
    block = Builder()
    block.output(block.tile(block.input("op"), sizes=[block.param("size", 1)], loops="loop").loops[0])

    b = Builder()
    relu, total = b.split_handle(b.match("linalg.generic"), as_=["relu", "total"])
    ops = b.merge_handles([b.producer(relu), b.consumers(relu)])
    with b.foreach(ops) as op:
        with b.alternatives() as ways:
            with ways.option():
                b.expect(target=op, kind="contraction")
                b.tile(op, sizes=[0, 0, 4])
            with ways.option():
                b.print(op)
        loops = b.gather(b.include(block, inputs={"op": op}, params={"size": 2}, outputs=["loop"])["loop"])
    b.expect(target=loops, count=2)
    b.expect(target=b.parent(total), op="scf.for")

    assert td.parse_recipe(b.to_yaml()) == b.build()
    run_recipe(b.build(), layer)
    assert len(ops_named(layer, "scf.for")) == 3


def test_errors_are_those_of_yaml_at_the_python_line(recipe_of):
    b = Builder()
    with pytest.raises(td.BadInput) as from_yaml:
        recipe_of("- tile: {target: x, sizes: [-1]}")
    with pytest.raises(td.BadInput) as from_python:
        b.tile("x", sizes=[-1])
    assert from_python.value.cause == from_yaml.value.cause
    assert from_python.value.location[:2] == (__file__, inspect.currentframe().f_lineno - 2)
    assert from_python.value.notes[0].endswith('| b.tile("x", sizes=[-1])')
    b.cse("x")
    with pytest.raises(td.BadInput, match="no handle named 'x'"):
        b.build()


def test_a_handle_of_another_builder_is_refused():
    first, second = Builder(), Builder()
    second.cse(second.match("scf.for"))
    with pytest.raises(td.BadInput, match="belongs to another builder"):
        second.cse(first.match("scf.for"))


def test_a_session_applies_each_step_at_once(layer):
    original, s = str(layer), Session(layer)
    mm = s.match("linalg.matmul", dims=["m", "n", "k"])
    tiled = s.tile(mm, sizes={"m": 2})
    assert s.ops(mm)[0].loop_shape == (2, 16, 12)
    s.unroll(tiled.loops[0], factor=2)
    with s.foreach(s.match("linalg.generic")) as op:
        s.tile(op, sizes=[4])
    assert len(ops_named(s.module, "scf.for")) == 3
    assert str(layer) == original
    assert str(td.apply(s.build(), layer, verify="none").module) == str(s)


def test_a_failed_step_leaves_the_session_as_it_was(layer):
    s = Session(layer)
    ops = s.match(kind="structured")
    with pytest.raises(td.Refused):
        s.tile(ops, sizes=[0, 4])  # the first three ops take it
    assert (str(s), len(s.build().steps)) == (str(layer), 1)
    s.tile(ops, sizes=[4])
    assert len(ops_named(s.module, "scf.for")) == 6
