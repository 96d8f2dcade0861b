"""Bad input gets its file, line, cause and a fix."""

import gc
import io
import re
import subprocess

import pytest
from support import needs_mlir

from transform_dsl.dialects.func import entry_function
from transform_dsl.dialects.reading import load_module, parse_module
from transform_dsl.errors import BadInput
from transform_dsl.syntax import limits

ARGUMENTS = "%t: !t, %s: tensor<4xf32>, %p: tensor<1x6x4xf32>, %v: vector<4xf32>, %m: vector<4xi1>, %f: f32, %k: i32, %i: index, %c: i1"


def in_function(line):
    return f"!t = tensor<4x6xf32>\nfunc.func @f({ARGUMENTS}) {{\n  {line}\n  return\n}}\n"


def generic(*results, body="linalg.yield %x : f32"):
    maps = ", ".join(f"affine_map<(i, j) -> ({result})>" for result in results)
    return f'linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "reduction"]}} ins(%t : !t) outs(%s : tensor<4xf32>) {{ ^bb0(%x: f32, %y: f32): {body} }} -> tensor<4xf32>'


INVALID = [
    ("arith.negf %ff : f32", "%ff is not defined here.*did you mean '%f'"),
    ("%f = arith.negf %f : f32", "%f is defined twice"),
    ("arith.negf %f#1 : f32", "no result #1"),
    ("%a, %b = arith.negf %f : f32", "has 1 results, but 2 are named"),
    ("arith.negf %f : f16", "%f has the type f32, but is used as f16"),
    ("arith.negf %f : f23", "f23"),
    ("arith.addf %k, %k : i32", "works on floats.*use arith.addi"),
    ("arith.addf %f : f32", "takes 2 operands"),
    ("arith.addf %f, %f overflow<nsw> : f32", "takes no overflow flag"),
    ("arith.cmpi olt, %k, %k : i32", "unknown predicate 'olt'"),
    ("arith.extf %f : f32 to f16", "from floats to wider floats"),
    ("arith.constant 1 : f32", "needs a decimal point"),
    ("arith.constant 256 : i8", "does not fit in i8"),
    ("arith.constant dense<[[1, 2], [3]]> : tensor<2x2xi8>", "do not have the shape"),
    ('arith.constant dense<"0x0000"> : tensor<2xf32>', "2 bytes of data"),
    ("linalg.matmull ins(%t : !t)", "did you mean 'linalg.matmul'"),
    ("affine.apply #mapp(%i)", "alias #mapp is not defined"),
    ("affine.apply affine_map<(d0) -> (d0 * d0)>(%i)", "not affine"),
    ("affine.apply affine_map<(d0) -> (d1)>(%i)", "'d1' is not a dim"),
    ("affine.apply affine_map<(d0) -> (d0, d0)>(%i)", "2 results"),
    ("affine.delinearize_index %i into (2, 0) : index, index", "not positive"),
    ("func.call @g() : () -> ()", "names @g, which this module lacks"),
    ("func.call @f() : () -> ()", "but @f has the type"),
    ("scf.if %c -> f32 { scf.yield %f : f32 }", "needs an else block"),
    ("scf.if %c { %a = arith.negf %f : f32 } arith.negf %a : f32", "%a is not defined here"),
    ("scf.for %j = %i to %i step %i iter_args(%a = %f) -> f32 { scf.yield %k : i32 }", r"hands back \(i32\)"),
    ("scf.for %j = %i to %i step %i { return }", "does not end with scf.yield"),
    ("scf.yield arith.negf %f : f32", "must be the last op"),
    ("scf.forall (%j) in (2) { scf.forall.in_parallel { tensor.parallel_insert_slice %s into %s[0] [4] [1] : tensor<4xf32> into tensor<4xf32> } }", "shared_outs"),
    ("tensor.empty() : tensor<?xf32>", r"one size for each \?"),
    ("tensor.extract %t[%i] : !t", "1 indices for the 2 dims"),
    ("tensor.extract %s[%k] : tensor<4xf32>", "takes index as its indices"),
    ("tensor.extract_slice %t[0, 0] [2, 2] : !t to tensor<2x2xf32>", r"the syntax is: tensor.extract_slice SOURCE\[OFFSETS\]"),
    ("tensor.extract_slice %t[3, 0] [2, 2] [1, 1] : !t to tensor<2x2xf32>", "reaches index 4 in dim 0"),
    ("tensor.extract_slice %t[0, 0] [2, 2] [1, 1] : !t to tensor<2xf32>", r"needs the shape \[2, 2\]"),
    ("tensor.collapse_shape %t [[1, 0]] : !t into tensor<24xf32>", "in order"),
    ("tensor.expand_shape %s [[0, 1]] output_shape [2, 3] : tensor<4xf32> into tensor<2x3xf32>", r"needs the shape \[6\]"),
    ("tensor.concat dim(0) %s, %s : (tensor<4xf32>, tensor<4xf32>) -> tensor<9xf32>", r"needs the shape \[8\]"),
    ("tensor.pad %s low[1] high[1] { ^bb0(%j: index): tensor.yield %f : f32 } : tensor<4xf32> to tensor<5xf32>", r"needs the shape \[6\]"),
    ("linalg.pack %t inner_dims_pos = [1] inner_tiles = [4] into %p : !t -> tensor<1x6x4xf32>", r"needs the shape \[4, 2, 4\]"),
    ("%e = tensor.empty() : tensor<4x2x4xf32> linalg.pack %t inner_dims_pos = [1] inner_tiles = [4] into %e : !t -> tensor<4x2x4xf32>", "add a padding_value"),
    ("linalg.matmul ins(%t, %t : !t, !t) outs(%t : !t) -> !t", "indices 0 to 5 in dim 0 of operand 1, which has size 4"),
    ("linalg.add ins(%t : !t) outs(%t : !t) -> !t", "takes 2 inputs"),
    ("linalg.exp ins(%t : !t) outs(%t : !t)", "make the result types"),
    ("linalg.transpose ins(%t : !t) outs(%t : !t) permutation = [1, 1]", "2 distinct dims"),
    ("linalg.index 0 : index", "inside a linalg op's body"),
    (generic("i, j"), "1 indexing maps for 2 operands"),
    (generic("i, i + j", "i"), "extent of loop d1"),
    (generic("i, j", "i", body="linalg.yield %k : i32"), r"needs \(f32\)"),
    (generic("i, j", "i", body="linalg.index 2 : index linalg.yield %x : f32"), "there are 2 dims"),
    ("vector.reduction <xor>, %v : vector<4xf32> into f32", "cannot combine f32 values by 'xor'"),
    ("vector.extract %v[4] : f32 from vector<4xf32>", "position outside"),
    ("vector.transfer_read %t[%i, %i], %f {in_bounds = [true, true]} : !t, vector<4xf32>", "2 in_bounds entries"),
    ("vector.mask %m { vector.transfer_read %t[%i, %i], %f : !t, vector<6xf32> } : vector<4xi1> -> vector<6xf32>", r"needs the shape \[6\]"),
    ("vector.mask %m { arith.negf %v : vector<4xf32> } : vector<4xi1> -> vector<4xf32>", "cannot mask arith.negf"),
    ('"tensor.dim"(%t) : (!t) -> index', "its operands are: source, index"),
    ('"vector.transpose"(%v) : (vector<4xf32>) -> vector<4xf32>', "'permutation' is missing"),
]  # fmt: skip
UNSUPPORTED = [
    ("memref.alloc() : memref<*xf32>", "an unranked memref is not supported.*give its rank"),
    ("ub.poison : memref<4xmemref<f32>>", "a memref of memref<f32> is not supported.*ranked tensors"),
    ("ub.poison : vector<[4]xf32>", "a scalable vector is not supported"),
    ("ub.poison : tensor<*xf32>", "an unranked tensor is not supported"),
    ("ub.poison : tensor<4xui8>", "the type ui8 is not supported"),
    ("ub.poison : !torch.vtensor<[4],f32>", r"the type !torch.vtensor is not supported"),
    ("tosa.abs %t : (!t) -> !t", "in the tosa dialect, which is not supported.*linalg"),
    ("memref.dma_wait", "memref.dma_wait is unknown or not supported"),
    ("scf.if %c { scf.yield ^next: scf.yield }", "several blocks"),
]


@pytest.mark.parametrize(("line", "message"), INVALID + UNSUPPORTED, ids=lambda text: text[:24])
def test_refusal(line, message):
    with pytest.raises(BadInput) as caught:
        parse_module(in_function(line), "bad.mlir")
    assert re.search(message, str(caught.value), re.DOTALL), str(caught.value)
    assert caught.value.location[:2] == ("bad.mlir", 3)
    assert caught.value.fix
    assert gc.isenabled()


@needs_mlir
def test_mlir_too_rejects_what_we_call_invalid():
    from support.real_mlir import MLIR

    lines = [generic("i, j", "i"), *(line for line, _ in INVALID)]
    text = "// -----\n".join(map(in_function, lines))
    done = subprocess.run([MLIR / "bin" / "mlir-opt", "--split-input-file"], input=text, text=True, capture_output=True)
    assert ["func.func" in output for output in done.stdout.split("// -----")] == [True] + [False] * len(INVALID)


def doubling_aliases(count):
    return "#a0 = [1, 1]\n" + "".join(f"#a{n + 1} = [{', '.join([f'#a{n}'] * 20)}]\n" for n in range(count))


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 5000,
        '"builtin.module"() ({' * 5000,
        "#a = " + "[" * 5000,
        "#a = " + "{a = " * 5000,
        "!a = " + "tensor<" * 5000,
        "#a = affine_map<(d0) -> (" + "(" * 5000,
        "#a = affine_map<(d0) -> (" + "-" * 5000,
        "#a = affine_map<(d0) -> (" + "d0 + " * 5000,
        "!a = tensor<" + "1x" * 5000,
        doubling_aliases(30),
        "#a0 = []\n" + "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(5000)),
        "%v = ub.poison : vector<1000000000xf32>\nvector.to_elements %v : vector<1000000000xf32>",
    ],
    ids=lambda text: text[:30],
)
def test_limits(text):
    with pytest.raises(BadInput, match="limit"):
        parse_module(text)


def test_the_deepest_nesting_allowed_works():
    depth = limits.MAX_NESTING - 1
    text = (
        "func.func @f(%i: index) {"
        + "".join(f"scf.for %j{n} = %i to %i step %i {{" for n in range(depth))
        + "}" * depth
        + "return }"
    )
    assert str(parse_module(text).clone()).count("scf.for") == depth


@pytest.mark.parametrize("text", ["arith.constant true " * 11, "?\n" + "%a = arith.constant true\n" * 11])
def test_too_many_ops(monkeypatch, text):
    monkeypatch.setattr("transform_dsl.syntax.reader.MAX_OPS", 10)
    with pytest.raises(BadInput, match="more ops than the limit of 10"):
        parse_module(text)


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with open(tmp_path / "huge.mlir", "wb") as sparse:
        sparse.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit"):
        load_module(tmp_path / "huge.mlir")


def test_files_that_are_missing_or_not_text(tmp_path):
    with pytest.raises(BadInput, match=r"none\.mlir: cannot read it"):
        load_module(tmp_path / "none.mlir")
    (tmp_path / "model.mlirbc").write_bytes(b"ML\xefR\x01")
    with pytest.raises(BadInput, match=r"(?s)model\.mlirbc:1: it is not UTF-8.*bytecode"):
        load_module(tmp_path / "model.mlirbc")


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\nfunc.func @f() {")))
    with pytest.raises(BadInput, match=r"<stdin>:2.*the file ends"):
        load_module("-")


def test_choosing_a_function():
    module = parse_module("""
        func.func private @external()
        func.func @helper() { return }
        func.func @top() { call @helper() : () -> ()  return }
        module @inner { func.func private @helper() { return } }""")
    assert entry_function(module).symbol == "top"
    assert entry_function(module, "@helper").qualified_name == "helper"
    assert entry_function(module, "@inner::@helper").qualified_name == "inner::helper"
    with pytest.raises(BadInput, match="did you mean 'helper'"):
        entry_function(module, "helpr")
    with pytest.raises(BadInput, match="only declared"):
        entry_function(module, "external")
    with pytest.raises(BadInput, match="name one of: a, b"):
        entry_function(parse_module("func.func @a() { return } func.func @b() { return }"))
