"""The table of named linalg ops, and the spellings of MLIR 19 to 21."""

import pytest
from support import mlir_opt, needs_mlir, ops_named
from support.links import check

from transform_dsl.dialects.builtin import Module, Yield
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import GENERIC, Structured, named_op
from transform_dsl.dialects.linalg.named import ARITIES, DEFINITIONS, KIND, loop_nest
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput
from transform_dsl.ir import F16, F32, F64, I1, I8, I32, I64, Block, Dense, FunctionType, TensorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.syntax import print_op

ELEMENTS = [
    (F32, F32),
    (I32, I32),
    (I1, I1),
    (I8, I32),
    (I8, F32),
    (F16, F32),
    (F64, F32),
    (F32, I8),
    (I64, I8),
    (I1, I32),
]


def function_with(name, source, result, options=()):
    """A function that holds the op, with inputs of `source` and an output of `result`; None if there is no such op."""
    definition = DEFINITIONS[name]
    count = definition.input_count or ARITIES[KIND.decode(options[0][1])]
    ranks = [len(its.results) for its in loop_nest(name, (2,) * (count + 1), ()).maps]
    if "strides" in definition.options:
        window = sum(letter.isupper() for letter in definition.loops)
        steps = [b"".join((first + dim).to_bytes(8, "little") for dim in range(window)) for first in (2, 5)]
        options = [(key, Dense(TensorType((window,), I64), data)) for key, data in zip(("strides", "dilations"), steps)]
    elements = [I1 if count == 3 else source, *[source] * (count - 1), result]
    types = [TensorType((None,) * rank, element) for rank, element in zip(ranks, elements)]
    body = Block([source, types[1]] if name == "linalg.fill" else types)
    try:
        body.insert(named_op(name, body.arguments[:-1], body.arguments[-1:], options))
        body.insert(Yield("func.return", body.first.results))
        function = Func("f", FunctionType(tuple(value.type for value in body.arguments), (types[-1],)), body)
        check(function)
    except BadInput:
        return None
    return function


def every_named_op():
    cases = [(name, ()) for name, it in DEFINITIONS.items() if it.formula and (it.einsum or not it.layout)]
    cases += [("linalg.elementwise", [("kind", KIND.encode(kind))]) for kind in ARITIES]
    body = Block()
    for name, options in cases:
        functions = [function_with(name, *elements, options) for elements in ELEMENTS]
        assert any(functions), name
        for function in filter(None, functions):
            Rewriter().update(function, symbol=f"f{body.last.order if body.last else ''}")
            body.insert(function)
    return Module(body)


@needs_mlir
def test_maps_and_bodies_are_those_of_mlir():
    module = every_named_op()
    theirs = mlir_opt(module, "--linalg-generalize-named-ops")
    for op in module.find(Structured):
        Rewriter().update(op, name=GENERIC, options=())
    ours = mlir_opt(module, "--linalg-generalize-named-ops")  # for the clean-ups that come with it
    assert ours.splitlines() == theirs.splitlines()


def test_a_strided_convolution():
    op = function_with("linalg.conv_1d_nwc_wcf", I8, I32).body.first
    assert str(op.maps[0]) == "affine_map<(d0, d1, d2, d3, d4) -> (d0, d1 * 2 + d3 * 5, d4)>"
    assert op.reduction_dims == [3, 4]
    assert [inner.name for inner in op.body] == [
        "arith.extsi",
        "arith.extsi",
        "arith.muli",
        "arith.addi",
        "linalg.yield",
    ]


def test_text_follows_the_maps():
    op = function_with("linalg.matmul", F32, F32).body.first
    assert "indexing_maps" not in print_op(op)
    lhs, rhs, output = op.maps
    Rewriter().update(op, maps=[type(lhs)(3, lhs.results[::-1]), rhs, output])
    assert "indexing_maps = [affine_map<(d0, d1, d2) -> (d2, d0)>" in print_op(op)


def test_the_checker_sees_a_named_op_that_has_changed_its_meaning():
    function = function_with("linalg.matvec", F32, F32)
    op = function.body.first
    Rewriter().update(op.body.first, name="arith.subf")
    with pytest.raises(BadInput, match="a body other than the one that its name stands for"):
        check(function)
    Rewriter().update(op, maps=[type(op.maps[0])(2, op.maps[0].results[::-1]), *op.maps[1:]])
    with pytest.raises(BadInput, match="maps or iterator types other than"):
        check(function)


def parsed(line):
    arguments = "%a: tensor<4x4xf32>, %b: tensor<2x4x4xf32>, %h: tensor<4x4xi8>, %p: tensor<4x2x2xf32>, %v: vector<4xf32>, %f: f32, %i: i32"
    return parse_module(
        f"!a = tensor<4x4xf32> !b = tensor<2x4x4xf32> func.func @f({arguments}) {{\n%r = {line}\nreturn }}"
    )


def maps(dims, *results):
    return "indexing_maps = [" + ", ".join(f"affine_map<({dims}) -> ({result})>" for result in results) + "]"


AA, BB = "ins(%a, %a : !a, !a) outs(%a : !a) -> !a", "ins(%b, %b : !b, !b) outs(%b : !b) -> !b"
PACK = "pack %a inner_dims_pos = [1] inner_tiles = [2] into %p : !a -> tensor<4x2x2xf32>"
UNPACK = "unpack %p inner_dims_pos = [1] inner_tiles = [2] into %a : tensor<4x2x2xf32> -> !a"
OLD_AND_NEW = [
    (f"tensor.{PACK}", f"linalg.{PACK}"),
    (f"tensor.{UNPACK}", f"linalg.{UNPACK}"),
    (f"linalg.matmul_transpose_a {AA}", f"linalg.matmul {maps('m, n, k', 'k, m', 'k, n', 'm, n')} {AA}"),
    (f"linalg.matmul_transpose_b {AA}", f"linalg.matmul {maps('m, n, k', 'm, k', 'n, k', 'm, n')} {AA}"),
    (f"linalg.batch_matmul_transpose_a {BB}", f"linalg.batch_matmul {maps('b, m, n, k', 'b, k, m', 'b, k, n', 'b, m, n')} {BB}"),
    (f"linalg.batch_matmul_transpose_b {BB}", f"linalg.batch_matmul {maps('b, m, n, k', 'b, m, k', 'b, n, k', 'b, m, n')} {BB}"),
    (f"linalg.matmul_unsigned {AA}", f"linalg.matmul {{cast = #linalg.type_fn<cast_unsigned>}} {AA}"),
    (f"linalg.elemwise_binary {AA}", f"linalg.elementwise kind=#linalg.elementwise_kind<add> {AA}"),
    ("linalg.elemwise_binary {fun = #linalg.binary_fn<max_signed>} ins(%a, %f : !a, f32) outs(%a : !a) -> !a",
     f"linalg.elementwise kind=#linalg.elementwise_kind<max_signed> {maps('i, j', 'i, j', '', 'i, j')} ins(%a, %f : !a, f32) outs(%a : !a) -> !a"),
    ('"linalg.elemwise_unary"(%a, %a) <{fun = #linalg.unary_fn<log>, operandSegmentSizes = array<i32: 1, 1>}> ({ ^bb0(%x: f32, %y: f32): %0 = math.log %x : f32 linalg.yield %0 : f32 }) : (!a, !a) -> !a',
     "linalg.elementwise kind=#linalg.elementwise_kind<log> ins(%a : !a) outs(%a : !a) -> !a"),
    ("linalg.map ins(%a : !a) outs(%a : !a) (%0: f32) { linalg.yield %0 : f32 }", "linalg.map ins(%a : !a) outs(%a : !a) (%0: f32, %1: f32) { linalg.yield %0 : f32 }"),
    ("vector.splat %f : vector<4xf32>", "vector.broadcast %f : f32 to vector<4xf32>"),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new"), OLD_AND_NEW, ids=lambda text: text.split()[0])
def test_older_spellings_read_as_mlir_22(old, new):
    assert str(parsed(old)) == str(parsed(new))


def test_an_old_integer_position_becomes_an_index():
    assert "%r = vector.extract %v[%0] : f32" in str(parsed("vector.extractelement %v[%i : i32] : vector<4xf32>"))
    assert "%0 = arith.index_cast %i : i32 to index\n    %r = vector.insert %f, %v [%0]" in str(
        parsed("vector.insertelement %f, %v[%i : i32] : vector<4xf32>")
    )


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("linalg.elemwise_unary {cast = #linalg.type_fn<cast_unsigned>} ins(%h : tensor<4x4xi8>) outs(%a : !a) -> !a", ["arith.uitofp", "math.exp"]),
        ("linalg.fill ins(%i : i32) outs(%a : !a) -> !a", ["arith.sitofp"]),
        ('"linalg.exp"(%a, %a) <{operandSegmentSizes = array<i32: 1, 1>}> ({ ^bb0(%x: f32, %y: f32): %0 = math.sin %x : f32 linalg.yield %0 : f32 }) : (!a, !a) -> !a', ["math.sin"]),
    ],
)  # fmt: skip
def test_what_no_named_op_says_becomes_a_generic(line, body):
    (op,) = ops_named(parsed(line), GENERIC)
    assert [inner.name for inner in op.body.inner_ops] == body


def test_the_unused_seed_of_older_torch_mlir_is_dropped():
    seed = "ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>\n"
    assert str(parse_module(seed + "func.func @f() { return }")) == str(parse_module("func.func @f() { return }"))
