"""Memref types, and the rules, effects and requirements of the ops on them."""

import re
import subprocess
from pathlib import Path

import pytest
from support import needs_mlir, ops_named
from support.real_mlir import MLIR

import transform_dsl as td
from transform_dsl.analysis.symbolic import size_of
from transform_dsl.dialects.interfaces import Access, Alias
from transform_dsl.ir import Const, MemRefType, Strided
from transform_dsl.syntax import print_op

EVERY_BUFFER_OP = Path(__file__).with_name("every_buffer_op.mlir")
ARGUMENTS = (
    "%m: !m, %r: memref<4xf32>, %s: !s, %t: tensor<4xf32>, %v: vector<4xf32>, %f: f32, %k: i32, %i: index, %c: i1"
)


def in_function(line):
    aliases = "!m = memref<4x6xf32> !s = memref<4x6xf32, strided<[8, 1]>> memref.global @g : memref<f32> = dense<1.0>"
    return f"{aliases}\nfunc.func @f({ARGUMENTS}) {{\n  {line}\n  return\n}}\n"


def op_in(line):
    return td.parse_module(in_function(line)).body.last.body.last.previous


@pytest.mark.parametrize(
    ("text", "strided"),
    [
        ("memref<2x?x4xf32>", Strided((None, 4, 1))),
        ("memref<2x3xf32, strided<[1, ?], offset: 5>, 1>", Strided((1, None), 5)),
        ("memref<2x3xf32, affine_map<(d0, d1)[s0] -> (d0 * s0 + d1 * 2 + 7)>>", Strided((None, 2), 7)),
        ("memref<2xf32, affine_map<(d0)[s0] -> (d0 + s0 floordiv 2)>>", Strided((1,), None)),
        ("memref<8xf32, affine_map<(d0) -> (d0 floordiv 2)>>", None),
        ("memref<3x2xvector<4xf32>>", Strided((2, 1))),
    ],
)
def test_strides_and_offset(text, strided):
    type = op_in(f"ub.poison : {text}").type
    assert (type.text, type.strided) == (text, strided)


def test_the_identity_map_and_space_zero_are_the_defaults():
    assert op_in("ub.poison : memref<4xf32, affine_map<(i) -> (i)>, 0>").type.text == "memref<4xf32>"


INVALID = [
    ("ub.poison : memref<4x6xf32, strided<[1]>>", "layout has 1 dims"),
    ("memref.alloc(%i) : !m", "1 sizes for"),
    ("memref.alloc() : memref<4xf32, strided<[?]>>", "0 symbols"),
    ("memref.realloc %m : !m to !m", "1-D memrefs"),
    ("memref.load %m[%i] : !m", "1 indices for the 2 dims"),
    ("memref.load %t[%i] : tensor<4xf32>", "takes a memref"),
    ("tensor.extract %r[%i] : memref<4xf32>", "takes a tensor"),
    ("memref.store %k, %r[%i] : memref<4xf32>", "i32 for an item"),
    ("memref.copy %m, %r : !m to memref<4xf32>", "needs the shape"),
    ("memref.cast %s : !s to !m", r"layout strided<\[8, 1\]>"),
    ("memref.cast %r : memref<4xf32> to memref<4xf32, 1>", "changes the memory space"),
    ("memref.subview %m[1, 2] [2, 2] [1, 1] : !m to memref<2x2xf32>", r"strided<\[6, 1\], offset: 8>"),
    ("memref.subview %r[%i] [2] [1] : memref<4xf32> to memref<2xf32>", r"offset: \?"),
    ("memref.subview %r[3] [2] [1] : memref<4xf32> to memref<2xf32, strided<[1], offset: 3>>", "reaches index 4"),
    ("memref.collapse_shape %s [[0, 1]] : !s into memref<24xf32>", "not contiguous"),
    ("memref.expand_shape %s [[0, 1], [2]] output_shape [2, 2, 6] : !s into memref<2x2x6xf32>", r"\[16, 8, 1\]"),
    ("memref.transpose %m (i, j) -> (j, i) : !m to memref<6x4xf32>", r"strided<\[1, 6\]>"),
    ("memref.reinterpret_cast %m to offset: [1], sizes: [4], strides: [1] : !m to memref<4xf32>", "offset: 1"),
    ("memref.view %r[%i][] : memref<4xf32> to memref<f32>", "memref of i8"),
    ("memref.get_global @h : memref<f32>", "which this module lacks"),
    ("memref.get_global @g : memref<i32>", "but @g is a memref<f32>"),
    ("memref.atomic_rmw addi %f, %r[%i] : (f32, memref<4xf32>) -> f32", "cannot use addi on f32"),
    ("bufferization.materialize_in_destination %t in %r : (tensor<4xf32>, memref<4xf32>) -> ()", "'writable'"),
    ("bufferization.dealloc (%r : memref<4xf32>) if (%c, %c)", "2 conditions for 1 memrefs"),
    ("linalg.copy ins(%t : tensor<4xf32>) outs(%r : memref<4xf32>)", "mixes tensors and memrefs"),
    ("linalg.fill ins(%f : f32) outs(%r : memref<4xf32>) -> tensor<4xf32>", r"operands give \(\)"),
    ("linalg.pack %r inner_dims_pos = [] inner_tiles = [] into %r : memref<4xf32> -> memref<4xf32>", "not supported"),
    ("arith.addf %r, %r : memref<4xf32>", "on a memref<4xf32> is not supported"),
    ("vector.load %r[%i] : memref<4xf32>, vector<4xi32>", "mixes the element types"),
    ("vector.type_cast %m : !m to memref<vector<6x4xf32>>", "keep the sizes"),
    ("affine.load %m[%i] : !m", "1 indices for the 2 dims"),
    ("affine.load %r[%i * %i] : memref<4xf32>", "not affine"),
    ("affine.for %j = 0 to 4 step -1 {}", "the step -1"),
    ("affine.for %j = 0 to affine_map<() -> (4, 5)>() {}", "write 'min'"),
    ("affine.if affine_set<(d0) : (d0 >= 0)>() {}", "takes 1 dims"),
    ("affine.parallel (%j) = (0, 0) to (4) {}", "for each induction variable"),
    ("scf.parallel (%j) = (%i) to (%i) step (%i) init (%f) -> f32 {}", r"hands back \(\)"),
    ("scf.while : () -> () { scf.yield } do { scf.yield }", "does not end with scf.condition"),
    ("scf.index_switch %i case 1 { scf.yield } case 1 { scf.yield } default {}", r"cases \[1, 1\]"),
    ("index.add %k, %k", r"cannot have the type \(i32, i32\)"),
]


@pytest.mark.parametrize(("line", "message"), INVALID)
def test_refusal(line, message):
    with pytest.raises(td.BadInput) as caught:
        td.parse_module(in_function(line), "bad.mlir")
    assert re.search(message, str(caught.value), re.DOTALL), str(caught.value)
    assert caught.value.location[:2] == ("bad.mlir", 3)


@needs_mlir
def test_mlir_too_rejects_those():
    text = "// -----\n".join(map(in_function, ["", *(line for line, _ in INVALID)]))
    done = subprocess.run([MLIR / "bin" / "mlir-opt", "--split-input-file"], input=text, capture_output=True, text=True)
    valid, *others = done.stdout.split("// -----\n")
    assert valid.strip()
    assert [line for (line, _), printed in zip(INVALID, others, strict=True) if printed.strip()] == []


@pytest.mark.parametrize(
    ("line", "read", "written"),
    [
        ("memref.copy %m, %s : !m to !s", ["m"], ["s"]),
        ("memref.dealloc %m : !m", [], ["m"]),
        ("linalg.copy ins(%m : !m) outs(%s : !s)", ["m", "s"], ["s"]),
        ("linalg.copy ins(%t : tensor<4xf32>) outs(%t : tensor<4xf32>) -> tensor<4xf32>", [], []),
        ("vector.transfer_read %r[%i], %f : memref<4xf32>, vector<4xf32>", ["r"], []),
        ("vector.transfer_read %t[%i], %f : tensor<4xf32>, vector<4xf32>", [], []),
        ("vector.transfer_write %v, %r[%i] : vector<4xf32>, memref<4xf32>", [], ["r"]),
        ("bufferization.to_tensor %r : memref<4xf32> to tensor<4xf32>", ["r"], []),
        ("memref.cast %m : !m to memref<?x6xf32>", [], []),
    ],
)
def test_effects_follow_the_operands(line, read, written):
    op = op_in(line)
    assert [[value.hint for value in values] for values in (op.memrefs_read, op.memrefs_written)] == [read, written]
    assert op.has_effects == bool(read or written) != op.is_dead


def test_each_op_that_gives_a_memref_says_where_the_memory_is_from():
    makers = {op.name: op for op in td.load_module(EVERY_BUFFER_OP).walk() if op.results}
    unexplained = {
        name
        for name, op in makers.items()
        if isinstance(op.results[0].type, MemRefType) and isinstance(op, Alias) == op.effects.allocates
    }
    assert unexplained == {"memref.get_global", "arith.select"}


@pytest.mark.parametrize(
    ("line", "is_met"),
    [
        ("affine.load %m[3, 5] : !m", True),
        ("affine.load %m[4, 5] : !m", False),
        ("affine.vector_load %m[3, 2] : !m, vector<4xf32>", True),
        ("affine.vector_load %m[3, 3] : !m, vector<4xf32>", False),
    ],
)
def test_an_access_requires_its_last_item_to_be_in_bounds(line, is_met):
    op = op_in(line)
    assert isinstance(op, Access)
    assert all(each.slack.value >= 0 for each in op.requirements(size_of)) == is_met


def test_an_affine_loop_runs_from_the_greatest_to_the_least_bound():
    loop = op_in("affine.parallel (%j, %l) = (max(1, 2), 0) to (9, min(7, 5)) step (3, 1) {}")
    assert loop.loop_ranges(size_of) == [tuple(map(Const, limits)) for limits in ((2, 9, 3), (0, 5, 1))]


def test_an_index_op_is_printed_as_arith_once_it_is_no_longer_one():
    module = td.parse_module(in_function("%sum = index.add %i, %i"))
    (op,) = ops_named(module, "arith.addi")
    assert print_op(op) == "%sum = index.add %i, %i"
    narrow = op.parent.arguments[6]
    assert print_op(op.copy_with(inputs=[narrow, narrow], type=narrow.type)) == "%0 = arith.addi %k, %k : i32"
