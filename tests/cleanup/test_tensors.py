import numpy as np
import pytest
from cleanup.programs import cleaned, function, names, returned
from support import applied, ops_named

import transform_dsl as td
from transform_dsl.recipe import run_recipe

ROW, ANY, GRID = "tensor<8xf32>", "tensor<?xf32>", "tensor<2x4xf32>"

HIDDEN = f"""%part = tensor.extract_slice %x[%c2] [%c4] [%c1] : {ROW} to {ANY}
  %n = tensor.dim %part, %c0 : {ANY}
  %e = tensor.empty(%n) : {ANY}
  %abs = linalg.abs ins(%part : {ANY}) outs(%e : {ANY}) -> {ANY}
  %loop = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %abs) -> {ANY} {{
    %sum = linalg.add ins(%t, %part : {ANY}, {ANY}) outs(%t : {ANY}) -> {ANY}
    scf.yield %sum : {ANY}
  }}
  %r = tensor.insert_slice %loop into %x[0] [%n] [1] : {ANY} into {ROW}"""


def test_static_sizes_spread_through_ops_and_loops():
    result = cleaned(f"%x: {ROW}", HIDDEN, ROW)
    assert "?" not in str(result.parent_op)
    assert "tensor.cast" not in names(result)


def test_handles_outlive_retyping():
    steps = "[match: {op: linalg.add, as: sum}, match: {op: scf.for, as: loop}, canonicalize: {}, tile: {target: sum, sizes: [2]}, unroll: {target: loop, factor: 3}]"
    module = applied(f"version: 1\nsteps: {steps}", function(f"%x: {ROW}", HIDDEN, ROW))
    assert [op.loop_shape for op in ops_named(module, "linalg.add")] == [(2,)] * 3


def test_a_rolled_back_clean_up_restores_types():
    module = td.parse_module(function(f"%x: {ROW}", HIDDEN, ROW))
    before = str(module)
    steps = "[alternatives: {options: [[canonicalize: {}, match: {op: linalg.matmul, as: none}], [match: {op: scf.for, as: loop}]]}]"
    run_recipe(td.parse_recipe(f"version: 1\nsteps: {steps}"), module)
    assert str(module) == before


def test_a_loop_that_changes_its_tensors_size_stays_dynamic():
    body = f"""%any = tensor.cast %x : {ROW} to {ANY}
      %r = scf.for %i = %c1 to %c3 step %c1 iter_args(%t = %any) -> {ANY} {{
        %shorter = tensor.extract_slice %x[0] [%i] [1] : {ROW} to {ANY}
        scf.yield %shorter : {ANY}
      }}"""
    assert str(returned(cleaned(f"%x: {ROW}", body, ANY)).type) == ANY


def test_an_overrun_in_code_that_never_runs_stays_dynamic():
    body = f"""%big = arith.cmpi sgt, %n, %c10 : index
      %never = arith.cmpi slt, %n, %c0 : index
      %both = arith.andi %big, %never : i1
      %r = scf.if %both -> {ANY} {{
        %part = tensor.extract_slice %x[%c4] [%c8] [1] : {ROW} to {ANY}
        scf.yield %part : {ANY}
      }} else {{
        %any = tensor.cast %x : {ROW} to {ANY}
        scf.yield %any : {ANY}
      }}"""
    assert not ops_named(cleaned(f"%x: {ROW}, %n: index", body, ANY), "tensor.extract_slice")[0].type.is_static


def test_a_slice_whose_stride_may_be_zero_does_not_give_back_what_was_inserted():
    half = "tensor<4xf32>"
    body = f"""%w = tensor.insert_slice %y into %x[0] [4] [%n] : {half} into {ROW}
      %r = tensor.extract_slice %w[0] [4] [%n] : {ROW} to {half}"""
    function = cleaned(f"%x: {ROW}, %y: {half}, %n: index", body, half)
    assert td.run(function.parent_op, np.zeros(8, "f4"), np.arange(4, dtype="f4"), 0).tolist() == [3, 3, 3, 3]


HALF = "tensor<4xf32>"
READ = f"tensor.extract_slice {{}}[{{}}] [4] [1] : {ROW} to {HALF}".format
WRITE = f"tensor.insert_slice {{}} into {{}}[{{}}] [4] [1] : {HALF} into {ROW}".format
FILL = f"%e = tensor.empty() : {ROW}\n %f = linalg.fill ins(%v : f32) outs(%e : {ROW}) -> {ROW}\n"
SPLIT = f"%g = tensor.expand_shape %x [[0, 1]] output_shape [2, 4] : {ROW} into {GRID}\n"
TURN = "linalg.transpose ins({} : {}) outs({} : {}) permutation = [1, 0]".format


@pytest.mark.parametrize(
    ("body", "type", "left"),
    [
        (f"%w = {WRITE('%y', '%x', 2)}\n %r = {READ('%w', 2)}", HALF, []),
        (f"%w = {WRITE('%y', '%x', 2)}\n %r = {READ('%w', 3)}", HALF, ["insert_slice", "extract_slice"]),
        (f"%p = {READ('%x', 2)}\n %r = {WRITE('%p', '%x', 2)}", ROW, []),
        (f"%p = {READ('%x', 2)}\n %r = {WRITE('%p', '%x', 1)}", ROW, ["extract_slice", "insert_slice"]),
        (f"%p = {READ('%x', 0)}\n %w = {WRITE('%p', '%x', 2)}\n %r = {WRITE('%y', '%w', 2)}", ROW, ["insert_slice"]),
        (f"%p = {READ('%x', 2)}\n %r = tensor.extract_slice %p[1] [2] [2] : {HALF} to tensor<2xf32>", "tensor<2xf32>", ["extract_slice"]),
        (f"{FILL} %r = {READ('%f', 2)}", HALF, ["empty", "fill"]),
        (f"{FILL} %r = tensor.extract %f[%c3] : {ROW}", "f32", []),
        (f"{FILL} %r = tensor.pad %f low[1] high[1] {{ ^bb0(%i: index): tensor.yield %v : f32 }} : {ROW} to tensor<10xf32>", "tensor<10xf32>", ["empty", "fill"]),
        (f"%r = tensor.pad %x low[%c0] high[0] {{ ^bb0(%i: index): tensor.yield %v : f32 }} : {ROW} to {ANY}", ANY, ["cast"]),
        (f"%r = tensor.pad %x nofold low[0] high[0] {{ ^bb0(%i: index): tensor.yield %v : f32 }} : {ROW} to {ROW}", ROW, ["pad"]),
        (f"%k = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : {HALF}\n %r = tensor.extract %k[%c2] : {HALF}", "f32", []),
        (f"{SPLIT} %r = tensor.collapse_shape %g [[0, 1]] : {GRID} into {ROW}", ROW, []),
        (f"{SPLIT} %r = tensor.expand_shape %g [[0], [1, 2]] output_shape [2, 2, 2] : {GRID} into tensor<2x2x2xf32>", "tensor<2x2x2xf32>", ["expand_shape"]),
        (f"{SPLIT} %e = tensor.empty() : tensor<4x2xf32>\n %t = {TURN('%g', GRID, '%e', 'tensor<4x2xf32>')}\n %r = {TURN('%t', 'tensor<4x2xf32>', '%g', GRID)}", GRID, ["expand_shape"]),
        (f"%e = tensor.empty() : {ROW}\n %r = linalg.copy ins(%x : {ROW}) outs(%e : {ROW}) -> {ROW}", ROW, ["empty", "copy"]),
    ],
)  # fmt: skip
def test_what_is_left(body, type, left):
    result = cleaned(f"%x: {ROW}, %y: {HALF}, %v: f32", body, type)
    assert [name.partition(".")[2] for name in names(result)] == left


def test_reshapes_between_equal_dynamic_types_need_not_cancel():
    grid = "tensor<?x?xf32>"
    body = f"""%rows = tensor.dim %x, %c0 : {grid}
      %columns = tensor.dim %x, %c1 : {grid}
      %flat = tensor.collapse_shape %x [[0, 1]] : {grid} into {ANY}
      %r = tensor.expand_shape %flat [[0, 1]] output_shape [SIZES] : {ANY} into {grid}"""
    assert names(cleaned(f"%x: {grid}", body.replace("SIZES", "%rows, %columns"), grid)) == []
    assert "tensor.expand_shape" in names(cleaned(f"%x: {grid}", body.replace("SIZES", "%columns, %rows"), grid))


def test_a_group_with_one_unknown_size_splits_back_as_it_was():
    fine, coarse = "tensor<?x2x?x3xf32>", "tensor<?x2x?xf32>"
    body = f"""%flat = tensor.collapse_shape %x [[0, 1], [2, 3]] : {fine} into tensor<?x?xf32>
      %both = tensor.dim %flat, %c0 : tensor<?x?xf32>
      %rows = arith.divui %both, %c2 : index
      %columns = tensor.dim %flat, %c1 : tensor<?x?xf32>
      %r = tensor.expand_shape %flat [[0, 1], [2]] output_shape [%rows, 2, %columns] : tensor<?x?xf32> into {coarse}"""
    assert names(cleaned(f"%x: {fine}", body, coarse)) == ["tensor.collapse_shape"]
