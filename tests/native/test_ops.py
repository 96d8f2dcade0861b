"""Ops that recipes seldom make, and the checks that keep bad sizes and offsets from crashing."""

import numpy as np
import pytest
from native.agreement import assert_agrees, compiled, function, narrower_targets

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.execute import CannotRun, Fault
from transform_dsl.ir import Op
from transform_dsl.native.codegen.emitter import RULES

PROGRAMS = {
    "reshapes of a strided slice": function(
        "%t: tensor<6x8xf32>",
        """%s = tensor.extract_slice %t[1, 7] [2, 4] [3, -2] : tensor<6x8xf32> to tensor<2x4xf32>
        %r0 = tensor.collapse_shape %s [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
        %r1 = tensor.expand_shape %s [[0], [1, 2]] output_shape [2, 2, 2] : tensor<2x4xf32> into tensor<2x2x2xf32>
        %shape = arith.constant dense<[4, 2]> : tensor<2xi32>
        %r2 = tensor.reshape %s(%shape) : (tensor<2x4xf32>, tensor<2xi32>) -> tensor<?x2xf32>""",
        "tensor<8xf32>", "tensor<2x2x2xf32>", "tensor<?x2xf32>",
    ),
    "a pad that varies, and a dynamic pack": function(
        "%t: tensor<?x?xf32>",
        """%r0 = tensor.pad %t low[1, %c2] high[%c3, 0] {
        ^bb0(%i: index, %j: index):
          %k = affine.linearize_index [%i, %j] by (10) : index
          %n = arith.index_cast %k : index to i32
          %x = arith.sitofp %n : i32 to f32
          tensor.yield %x : f32
        } : tensor<?x?xf32> to tensor<?x?xf32>
        %e = tensor.empty(%c2, %c3) : tensor<?x5x?xf32>
        %r1 = linalg.pack %t padding_value(%pad : f32) inner_dims_pos = [0] inner_tiles = [%c3] into %e : tensor<?x?xf32> -> tensor<?x5x?xf32>""",
        "tensor<?x?xf32>", "tensor<?x5x?xf32>",
    ),
    "tensors that change shape in a loop, and swap": function(
        "%a: tensor<?xf32>, %b: tensor<?xf32>",
        """%r0, %r1 = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %a, %y = %b) -> (tensor<?xf32>, tensor<?xf32>) {
          %z = tensor.concat dim(0) %x, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
          scf.yield %z, %x : tensor<?xf32>, tensor<?xf32>
        }""",
        "tensor<?xf32>", "tensor<?xf32>",
    ),
    "a collapse of many dynamic dims": function(
        "%t: tensor<?x?x3x?x?xf32>",
        "%r0 = tensor.collapse_shape %t [[0, 1, 2], [3, 4]] : tensor<?x?x3x?x?xf32> into tensor<?x?xf32>",
        "tensor<?x?xf32>",
    ),
    "a result that is reshaped and then loses its static shape": function(
        "%t: tensor<2x4xf32>",
        """%n = arith.negf %t : tensor<2x4xf32>
        %flat = tensor.collapse_shape %n [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
        %r0 = tensor.cast %flat : tensor<8xf32> to tensor<?xf32>""",
        "tensor<?xf32>",
    ),
    "gather and scatter": function(
        "%t: tensor<4x3xf32>",
        """%from = arith.constant dense<[[3], [0]]> : tensor<2x1xi32>
        %to = arith.constant dense<[[1], [2]]> : tensor<2x1xi32>
        %r0 = tensor.gather %t[%from] gather_dims([0]) : (tensor<4x3xf32>, tensor<2x1xi32>) -> tensor<2x3xf32>
        %r1 = tensor.scatter %r0 into %t[%to] scatter_dims([0]) unique : (tensor<2x3xf32>, tensor<4x3xf32>, tensor<2x1xi32>) -> tensor<4x3xf32>""",
        "tensor<2x3xf32>", "tensor<4x3xf32>",
    ),
    "transposes": function(
        "%a: vector<16x16xf32>, %b: vector<5x3x19xi8>",
        """%r0 = vector.transpose %a, [1, 0] : vector<16x16xf32> to vector<16x16xf32>
        %r1 = vector.transpose %b, [2, 0, 1] : vector<5x3x19xi8> to vector<19x5x3xi8>""",
        "vector<16x16xf32>", "vector<19x5x3xi8>",
    ),
    "transfers that are permuted, masked and out of bounds": function(
        "%t: tensor<?x?xf32>, %bits: vector<3x7xi8>",
        """%m = arith.trunci %bits : vector<3x7xi8> to vector<3x7xi1>
        %r0 = vector.transfer_read %t[%c3, %c1], %pad, %m {permutation_map = affine_map<(i, j) -> (j, 0, i)>, in_bounds = [false, true, false]} : tensor<?x?xf32>, vector<7x2x3xf32>
        %box = vector.create_mask %c2, %c3 : vector<3x7xi1>
        %v = vector.mask %box { vector.transfer_read %t[%c0, %c0], %pad : tensor<?x?xf32>, vector<3x7xf32> } : vector<3x7xi1> -> vector<3x7xf32>
        %r1 = vector.mask %m { vector.transfer_write %v, %t[%c3, %c1] : vector<3x7xf32>, tensor<?x?xf32> } : vector<3x7xi1> -> tensor<?x?xf32>
        %steps = arith.constant dense<[0, 7, 99]> : vector<3xi32>
        %two = vector.constant_mask [2] : vector<3xi1>
        %others = vector.broadcast %pad : f32 to vector<3xf32>
        %r2 = vector.gather %t[%c1, %c1] [%steps], %two, %others : tensor<?x?xf32>, vector<3xi32>, vector<3xi1>, vector<3xf32> into vector<3xf32>""",
        "vector<7x2x3xf32>", "tensor<?x?xf32>", "vector<3xf32>",
    ),
    "reductions and dot products": function(
        "%a: vector<3x37xf32>, %b: vector<37xf32>, %c: vector<3xf32>, %i: tensor<?xi8>",
        """%n = tensor.dim %i, %c0 : tensor<?xi8>
        %m = vector.create_mask %c2, %n : vector<3x37xi1>
        %r0 = vector.mask %m { vector.multi_reduction <maximumf>, %a, %c [1] : vector<3x37xf32> to vector<3xf32> } : vector<3x37xi1> -> vector<3xf32>
        %r1 = vector.contract {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
            iterator_types = ["parallel", "reduction"]} %a, %b, %c : vector<3x37xf32>, vector<37xf32> into vector<3xf32>
        %r2 = vector.outerproduct %c, %b, %a : vector<3xf32>, vector<37xf32>
        %x = vector.extract %b[%n] : f32 from vector<37xf32>
        %r3 = vector.insert %x, %a[1, %n] : f32 into vector<3x37xf32>""",
        "vector<3xf32>", "vector<3xf32>", "vector<3x37xf32>", "vector<3x37xf32>",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_the_executor(name):
    for target in narrower_targets() if "vector" in PROGRAMS[name] else [None]:
        assert_agrees(PROGRAMS[name], target=target)


def test_affine_division_rounds_down():
    kernel = compiled(
        function(
            "%n: index",
            " ".join(
                f"%r{i} = affine.apply affine_map<(n) -> (n {op} 4)>(%n)"
                for i, op in enumerate(["floordiv", "ceildiv", "mod"])
            ),
            *["index"] * 3,
        )
    )
    assert [list(kernel(n)) for n in (-7, -8, 7)] == [[-2, -1, 1], [-2, -2, 0], [1, 2, 3]]


HUGE = 2**63 - 1
FAULTS = [
    ("%r0 = tensor.extract_slice %t[%n] [2] [1] : tensor<?xf32> to tensor<2xf32>", "tensor<2xf32>", 3, [4, -1, HUGE], "out of bounds"),
    ("%r0 = tensor.extract_slice %t[0] [3] [%n] : tensor<?xf32> to tensor<3xf32>", "tensor<3xf32>", 2, [3, -1, -HUGE - 1], "out of bounds"),
    ("%r0 = tensor.extract_slice %t[0] [%n] [4] : tensor<?xf32> to tensor<?xf32>", "tensor<?xf32>", 2, [3, 2**62 + 1], "out of bounds"),
    ("%r0 = tensor.insert %pad into %t[%n] : tensor<?xf32>", "tensor<?xf32>", 4, [5, -1], "out of bounds in dim 0, which has size 5"),
    ("%r0 = vector.transfer_read %t[%n], %pad {in_bounds = [true]} : tensor<?xf32>, vector<4xf32>", "vector<4xf32>", 1, [2], "offset 2, length 4"),
    ("%s = tensor.splat %pad[%n] : tensor<?xf32> %r0 = arith.addf %s, %t : tensor<?xf32>", "tensor<?xf32>", 5, [4, 6], "must have size"),
    ("%r0 = scf.for %i = %c1 to %n step %c2 iter_args(%x = %pad) -> f32 { %y = tensor.extract %t[%i] : tensor<?xf32> scf.yield %y : f32 }", "f32", 5, [6, HUGE], "offset 1, length"),
    ("%r0 = tensor.empty(%n) : tensor<?xf32>", "tensor<?xf32>", 0, [-1], "negative"),
    ("%r0 = tensor.expand_shape %t [[0, 1]] output_shape [%n, 5] : tensor<?xf32> into tensor<?x5xf32>", "tensor<?x5xf32>", 1, [2, HUGE], "must have size"),
    ("%r0 = scf.for %i = %c0 to %c3 step %n iter_args(%x = %pad) -> f32 { %y = arith.addf %x, %x : f32 scf.yield %y : f32 }", "f32", 2, [0], "the step 0"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "type", "good", "bad", "message"), FAULTS, ids=range(len(FAULTS)))
def test_bad_sizes_and_offsets_are_errors(body, type, good, bad, message):
    data = np.arange(5, dtype="f4")
    kernel = assert_agrees(function("%t: tensor<?xf32>, %n: index", body, type), data, good)
    for n in bad:
        with pytest.raises(Fault, match=message):
            kernel(data, n)


@pytest.mark.parametrize(
    "use",
    [
        "%r0 = tensor.extract %s[%c1, %c1] : tensor<?x?xf32>",
        "%r0 = tensor.cast %s : tensor<?x?xf32> to tensor<?x?xf32>",
    ],
)
def test_too_much_memory_is_an_error(use):
    type = "f32" if "extract" in use else "tensor<?x?xf32>"
    kernel = compiled(function("%n: index", f"%s = tensor.splat %pad[%n, %n] : tensor<?x?xf32> {use}", type))
    for n in (2**29, 2**32):
        with pytest.raises(CannotRun, match="use smaller sizes"):
            kernel(n)
    assert kernel(2).flat[0] == -9


def test_the_module_is_left_as_it_was():
    module = td.parse_module(PROGRAMS["a pad that varies, and a dynamic pack"])
    before = str(module)
    assert td.compile(module).function is entry_function(module)
    assert str(module) == before


def test_an_update_under_a_condition_copies_nothing():
    body = """%zeros = tensor.splat %pad[%n] : tensor<?xf32>
    %r0 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %zeros) -> tensor<?xf32> {
      %is_late = arith.cmpi sgt, %i, %c1 : index
      %u = scf.if %is_late -> tensor<?xf32> {
        %v = tensor.insert %x into %t[%i] : tensor<?xf32>
        scf.yield %v : tensor<?xf32>
      } else { scf.yield %t : tensor<?xf32> }
      scf.yield %u : tensor<?xf32>
    }"""
    kernel = compiled(function("%n: index, %x: f32", body, "tensor<?xf32>"))
    assert kernel(4, 1).tolist() == [-9, -9, 1, 1]
    assert kernel.llvm_ir.count("store float") == 2  # the splat and the insertion


def test_every_op_has_a_rule_or_is_lowered_first():
    lowered = {
        "linalg.softmax", "affine.for", "affine.if", "affine.parallel", "affine.load", "affine.store",
        "affine.prefetch", "affine.vector_load", "affine.vector_store", "scf.parallel", "scf.index_switch",
        "scf.execute_region", "memref.alloca_scope", "memref.atomic_rmw", "memref.generic_atomic_rmw",
        "memref.get_global", "vector.load", "vector.store", "vector.maskedload",
        "vector.maskedstore", "vector.expandload", "vector.compressstore", "vector.scatter",
            "linalg.winograd_filter_transform", "linalg.winograd_input_transform", "linalg.winograd_output_transform",
    }  # fmt: skip
    structural = {"builtin.module", "func.func", "memref.global", "tensor.parallel_insert_slice"}
    missing = {name for name, kind in Op.registry.items() if kind not in RULES and not kind.is_terminator}
    assert {
        name for name in missing if Op.registry[name].__module__.startswith("transform_dsl")
    } == lowered | structural


@pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)
@pytest.mark.parametrize("shape", [(4, 4), (8, 8), (16, 32), (24, 5), (5, 5), (6, 6), (7, 7)])
def test_squares_of_registers_are_transposed(shape, target):
    source, result = (f"vector<{rows}x{cols}xf32>" for rows, cols in (shape, shape[::-1]))
    text = function(f"%x: {source}", f"%r0 = vector.transpose %x, [1, 0] : {source} to {result}", result)
    assert_agrees(text, np.arange(shape[0] * shape[1], dtype="f4").reshape(shape), target=target)


@pytest.mark.parametrize("threads", [2, 5])
def test_large_pads_and_copies_between_loops_run_on_the_threads(threads):
    body = """%p = tensor.pad %x low[0, 0, 1, 90] high[0, 0, 2, 0] {
      ^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield %pad : f32
    } : tensor<1x3x40x70xf32> to tensor<1x3x43x160xf32>
    %r0 = tensor.concat dim(2) %p, %p : (tensor<1x3x43x160xf32>, tensor<1x3x43x160xf32>) -> tensor<1x3x86x160xf32>"""
    text = function("%x: tensor<1x3x40x70xf32>", body, "tensor<1x3x86x160xf32>")
    assert f"i64 3, i64 {threads})" in assert_agrees(text, threads=threads).llvm_ir
