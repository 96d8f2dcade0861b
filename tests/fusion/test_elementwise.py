import numpy as np
import pytest
from kit.writer import generic
from support import PAYLOADS, TRAPS, applied, assert_same_meaning, ops_named, recipe, refusal

import transform_dsl as td
from transform_dsl.ir import Op
from transform_dsl.recipe import run_recipe

ROW, GRID, TURNED = "tensor<4xf32>", "tensor<3x4xf32>", "tensor<4x3xf32>"
NEGATE = "%n = arith.negf %x0 : f32\n linalg.yield %n : f32"
ADD = "%n = arith.addf %x0, %x1 : f32\n linalg.yield %n : f32"
SUM = "%n = arith.addf %x0, %o0 : f32\n linalg.yield %n : f32"


FUSE = recipe("fuse_elementwise: {}")


def function(ops, *results):
    """Its arguments are %row, %grid, %other and %turned; `results` are (value, type)."""
    values, types = (", ".join(column) for column in zip(*results))
    return f"""func.func @f(%row: {ROW}, %grid: {GRID}, %other: {GRID}, %turned: {TURNED}) -> ({types}) {{
      %empty = tensor.empty() : {GRID}
      {"".join(ops)}
      return {values} : {types}
    }}"""


def grid(*names):
    return [(name, GRID, "i, j") for name in names]


def negated(name, source):
    return generic(name, grid(source), grid("%empty"), NEGATE)


def generics(module):
    return ops_named(module, "linalg.generic")


def test_a_diamond_becomes_one_op_that_computes_the_shared_producer_once():
    ops = [negated("%a", "%grid"), negated("%b", "%a"), generic("%c", grid("%a", "%b"), grid("%empty"), ADD)]
    (fused,) = generics(applied(FUSE, function(ops, ("%c", GRID))))
    assert len(fused.inputs) == 1
    assert [op.name for op in fused.body.inner_ops] == ["arith.negf", "arith.negf", "arith.addf"]


def test_only_the_chosen_operand_is_fused():
    ops = [negated("%a", "%grid"), negated("%b", "%other"), generic("%c", grid("%a", "%b"), grid("%empty"), ADD)]
    steps = recipe("match: {op: linalg.generic, index: -1, as: c}", "fuse_elementwise: {target: c, operand: 1}")
    kept, fused = generics(applied(steps, function(ops, ("%c", GRID))))
    assert (kept.inputs[0].index, fused.inputs[0]) == (1, kept.result)


def test_indices_go_through_the_composed_maps():
    body = """%i = linalg.index 0 : index
        %c = arith.index_cast %i : index to i32
        %f = arith.sitofp %c : i32 to f32
        linalg.yield %f : f32"""
    ops = [
        generic("%a", [], [("%turned", TURNED, "j, i")], body),
        generic("%b", [("%a", TURNED, "j, 2 - i")], grid("%empty"), NEGATE),
    ]
    module = applied(FUSE, function(ops, ("%b", GRID)))
    assert len(generics(module)) == 1
    inputs = [np.zeros(shape, np.float32) for shape in (4, (3, 4), (3, 4), (4, 3))]
    assert td.run(module, *inputs).tolist() == [[-2] * 4, [-1] * 4, [0] * 4]


NAMED = function(
    [
        f"%a = linalg.transpose ins(%turned : {TURNED}) outs(%empty : {GRID}) permutation = [1, 0]\n",
        f"%b = linalg.sub ins(%a, %grid : {GRID}, {GRID}) outs(%a : {GRID}) -> {GRID}",
    ],
    ("%b", GRID),
)


def test_named_ops_fuse_unless_asked_not_to():
    module = applied(FUSE, NAMED)
    assert [op.name for op in module.walk() if op.name.startswith("linalg.")] == ["linalg.generic", "linalg.yield"]
    assert "changed nothing" in refusal(recipe("fuse_elementwise: {generic_only: true}"), NAMED)


def test_splats_and_fills_become_scalars_even_when_shared():
    ops = [
        f"%two = arith.constant dense<2.0> : {GRID}\n%three = arith.constant 3.0 : f32\n",
        f"%fill = linalg.fill ins(%three : f32) outs(%empty : {GRID}) -> {GRID}\n",
        generic("%a", grid("%two", "%fill"), grid("%empty"), ADD),
    ]
    (fused,) = generics(applied(FUSE, function(ops, ("%a", GRID), ("%fill", GRID))))
    assert fused.inputs == ()


def test_a_splat_that_alone_tells_a_reduction_its_length_stays_an_operand():
    ops = [
        f"%two = arith.constant dense<2.0> : {GRID}\n",
        generic("%a", grid("%two"), [("%row", ROW, "j")], SUM, reduced="i"),
    ]
    (fused,) = generics(applied(FUSE, function(ops, ("%a", ROW))))
    assert fused.loop_shape == (3, 4)
    assert not fused.body.arguments[0].uses


def test_unused_operands_and_results_go():
    body = "%n = arith.addf %x0, %x1 : f32\n %m = arith.mulf %x2, %o1 : f32\n linalg.yield %n, %m : f32, f32"
    op = generic("%a, %b", grid("%grid", "%grid", "%other"), grid("%empty", "%other"), body)
    (fused,) = generics(applied(FUSE, function([op], ("%a", GRID))))
    assert (len(fused.inputs), len(fused.outputs)) == (1, 1)


def test_an_init_that_is_read_for_another_result_becomes_an_input():
    op = generic("%a, %b", [], grid("%empty", "%other"), "%n = arith.negf %o1 : f32\n linalg.yield %n, %n : f32, f32")
    ops = [
        op,
        negated("%c", "%grid"),
        generic("%d, %e", grid("%c"), grid("%a", "%other"), "linalg.yield %o1, %x0 : f32, f32"),
    ]
    module = applied(recipe("fuse_elementwise: {}"), function(ops, ("%d", GRID), ("%a", GRID)))
    assert [len(op.outputs) for op in generics(module)] == [1, 1]


SHARED = function([negated("%a", "%grid"), negated("%b", "%a")], ("%a", GRID), ("%b", GRID))


def test_a_producer_with_other_users_fuses_only_by_option():
    assert "multi_use: true" in refusal(FUSE, SHARED)
    (fused,) = generics(applied(recipe("fuse_elementwise: {multi_use: true}"), SHARED))
    assert len(fused.results) == 2


def test_a_user_before_the_consumer_keeps_the_producer():
    ops = [
        negated("%a", "%grid"),
        f"%t = math.absf %a : {GRID}\n",
        generic("%b", grid("%a", "%t"), grid("%empty"), ADD),
    ]
    assert "before the consumer runs" in refusal(
        recipe("fuse_elementwise: {multi_use: true}"), function(ops, ("%b", GRID))
    )


BROADCAST = function(
    [
        generic("%a", [("%row", ROW, "i")], [("%row", ROW, "i")], NEGATE, loops="i"),
        generic("%b", [("%a", ROW, "j"), *grid("%grid")], grid("%empty"), ADD),
    ],
    ("%b", GRID),
)


def test_repeated_work_is_reported_and_can_be_avoided():
    report = run_recipe(td.parse_recipe(FUSE), td.parse_module(BROADCAST))
    assert "computed 3 times over" in report.steps[0].notes[0]
    assert "more than once" in refusal(recipe("fuse_elementwise: {avoid_recompute: true}"), BROADCAST)


def test_a_matmul_takes_in_producers_only_as_the_target():
    square = "tensor<4x4xf32>"
    ops = [
        negated("%a", "%grid"),
        f"%zero = arith.constant dense<0.0> : {square}\n",
        f"%b = linalg.matmul ins(%turned, %a : {TURNED}, {GRID}) outs(%zero : {square}) -> {square}",
    ]
    text = function(ops, ("%b", square))
    assert "only as the target" in refusal(FUSE, text)
    (fused,) = generics(applied(recipe("match: {op: linalg.matmul, as: mm}", "fuse_elementwise: {target: mm}"), text))
    assert fused.reduction_dims == [2]


def test_handles_and_dim_names_follow_into_the_fused_op():
    steps = recipe(
        "match: {op: linalg.generic, index: 0, as: producer, dims: [column]}",
        "fuse_elementwise: {}",
        "tile: {target: producer, sizes: {column: 2}}",
    )
    assert generics(applied(steps, BROADCAST))[0].loop_shape == (3, 2)


def test_a_producer_outside_a_loop_stays_there():
    loop = f"""%c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %r = scf.for %k = %c0 to %c3 step %c1 iter_args(%t = %other) -> {GRID} {{
        {generic("%b", grid("%a"), grid("%t"), SUM)}
        scf.yield %b : {GRID}
      }}"""
    assert "outside the consumer's loop" in refusal(FUSE, function([negated("%a", "%grid"), loop], ("%r", GRID)))


def test_an_assertion_in_a_producer_survives():
    body = f'%ok = arith.cmpf oeq, %x0, %x0 : f32\n cf.assert %ok, "a NaN"\n {NEGATE}'
    ops = [generic("%a", grid("%grid"), grid("%empty"), body), negated("%b", "%a")]
    (fused,) = generics(applied(FUSE, function(ops, ("%b", GRID))))
    assert len(ops_named(fused, "cf.assert")) == 1


def test_an_init_that_is_only_partly_written_is_kept():
    square = "tensor<4x4xf32>"
    ops = [
        f"%seven = arith.constant 7.0 : f32\n %e = tensor.empty() : {square}\n",
        f"%init = linalg.fill ins(%seven : f32) outs(%e : {square}) -> {square}\n",
        generic("%a", [("%row", ROW, "i")], [("%row", ROW, "i")], NEGATE, loops="i"),
        generic("%b", [("%a", ROW, "i")], [("%init", square, "i, i")], NEGATE, loops="i"),
    ]
    (fused,) = generics(applied(FUSE, function(ops, ("%b", square))))
    assert fused.outputs[0].owner.name == "linalg.fill"


def test_a_producer_that_reads_its_init_does_not_accumulate_in_a_reduction():
    (fused,) = generics(applied(FUSE, (TRAPS / "elementwise_fusion_producer_reads_init" / "before.mlir").read_text()))
    assert (len(fused.inputs), len(fused.outputs)) == (3, 1)


def test_a_consumer_that_reads_part_of_a_shared_producer_cannot_give_its_result():
    half = "tensor<3x2xf32>"
    ops = [
        negated("%a", "%grid"),
        f"%e = tensor.empty() : {half}\n",
        generic("%b", [("%a", GRID, "i, j * 2")], [("%e", half, "i, j")], NEGATE),
    ]
    message = refusal(recipe("fuse_elementwise: {multi_use: true}"), function(ops, ("%a", GRID), ("%b", half)))
    assert "do not visit each of its elements once" in message


def test_a_window_read_at_its_edge_does_not_become_a_bare_loop():
    pairs, three = "tensor<3x2xf32>", "tensor<3xf32>"
    ops = [
        f"%e = tensor.empty() : {pairs}\n %o = tensor.empty() : {three}\n",
        generic("%a", [("%row", ROW, "i + j")], [("%e", pairs, "i, j")], NEGATE),
        generic("%b", [("%a", pairs, "i, 0")], [("%o", three, "i")], NEGATE, loops="i"),
    ]
    assert "a loop of another extent" in refusal(FUSE, function(ops, ("%b", three)))


@pytest.mark.parametrize("name", ["mlp", "mlp_dynamic_batch", "conv_block", "attention"])
def test_torch_models_lose_ops_and_keep_their_kernels(name):
    before = td.load_module(PAYLOADS / "torch" / f"{name}.mlir")
    after = td.apply(td.parse_recipe(FUSE), before, verify="none").module
    assert_same_meaning(before, after)
    assert len(generics(after)) < len(generics(before))
    for kernel in ("linalg.matmul", "linalg.batch_matmul", "linalg.conv_2d_nchw_fchw"):
        assert len(ops_named(after, kernel)) == len(ops_named(before, kernel))


def test_a_chain_copies_each_body_once(monkeypatch):
    length, clone, copies = 300, Op.clone, []
    ops = [negated(f"%v{i + 1}", f"%v{i}" if i else "%grid") for i in range(length)]
    module = td.parse_module(function(ops, (f"%v{length}", GRID)))
    monkeypatch.setattr(Op, "clone", lambda op, mapping=None: copies.append(op) or clone(op, mapping))
    run_recipe(td.parse_recipe(FUSE), module)
    assert len(generics(module)) == 1
    assert len(copies) == length
