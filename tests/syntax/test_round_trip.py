"""What is read is what is printed, in our own eyes and in mlir-opt's."""

import re
from pathlib import Path

import pytest
from support import PAYLOADS, ROOT, mlir_opt, needs_mlir, only_function, ops_named
from support.links import check

import transform_dsl as td
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.reading import load_module, parse_module
from transform_dsl.ir import F32, Dense, Op, Scalar, TensorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.syntax import TextOp, print_op

EVERY_OP = Path(__file__).with_name("every_op.mlir")
EVERY_BUFFER_OP = Path(__file__).with_name("every_buffer_op.mlir")
FILES = [EVERY_OP, EVERY_BUFFER_OP, *sorted(PAYLOADS.rglob("*.mlir"))]


def generic_form(text):
    return mlir_opt(text, "--mlir-print-op-generic", "--mlir-print-local-scope")


def constant(text):
    return parse_module(f"%0 = arith.constant {text}").body.first.value


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_printing_is_a_fixed_point(path):
    module = load_module(path)
    check(module)
    assert str(parse_module(str(module))) == str(module) == str(module.clone())


def test_the_sample_has_every_kind_of_op():
    declared = {kind for kind in Op.registry.values() if issubclass(kind, TextOp)}
    declared = {kind for kind in declared if not kind.__module__.endswith("tm_tensor")}  # mlir-opt lacks that dialect
    assert {type(op) for path in (EVERY_OP, EVERY_BUFFER_OP) for op in load_module(path).walk()} == declared


@needs_mlir
def test_mlir_reads_our_text_as_the_original():
    for path in (EVERY_OP, EVERY_BUFFER_OP, PAYLOADS / "torch" / "attention.mlir"):
        assert generic_form(load_module(path)) == generic_form(path.read_text())


@needs_mlir
@pytest.mark.parametrize("path", [EVERY_OP, EVERY_BUFFER_OP], ids=lambda path: path.stem)
def test_the_generic_form_reads_as_the_custom_form(path):
    generic = generic_form(path.read_text())
    assert generic_form(parse_module(generic)) == generic


@needs_mlir
def test_debug_locations_are_passed_over():
    located = mlir_opt(EVERY_OP.read_text(), "--mlir-print-debuginfo")
    assert "#loc" in located
    assert generic_form(parse_module(located)) == generic_form(located)


def test_generic_form_without_mlir():
    module = parse_module("""
        "func.func"() <{function_type = (tensor<8xf32>, index) -> tensor<2xf32>, sym_name = "f"}> ({
        ^entry(%t: tensor<8xf32>, %i: index):
          %s = "tensor.extract_slice"(%t, %i) <{operandSegmentSizes = array<i32: 1, 1, 0, 0>, static_offsets = array<i64: -9223372036854775808>,
              static_sizes = array<i64: 2>, static_strides = array<i64: 3>}> {note} : (tensor<8xf32>, index) -> tensor<2xf32>
          "func.return"(%s) : (tensor<2xf32>) -> ()
        }) : () -> ()""")
    (window,) = ops_named(module, "tensor.extract_slice")
    assert print_op(window) == "%s = tensor.extract_slice %t[%i] [2] [3] {note} : tensor<8xf32> to tensor<2xf32>"


def test_crlf_and_a_byte_order_mark_change_nothing(tmp_path):
    source = PAYLOADS / "torch" / "mlp.mlir"
    (tmp_path / "windows.mlir").write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    plain, windows = load_module(source), load_module(tmp_path / "windows.mlir")
    assert str(windows) == str(plain)
    assert [op.location[1:] for op in windows.walk()] == [op.location[1:] for op in plain.walk()]


def test_spaces_and_comments_may_stand_between_any_tokens():
    text = re.sub(r'"unknown attributes".*', "f() {", EVERY_OP.read_text().split("\n", 1)[1])
    spread = re.sub(r'(?<=[,(\[])(?=[ %])(?!\s*"?\w+>)', " // a %comment, with } and > \n\t", text)
    assert str(parse_module(spread)) == str(parse_module(text))


def test_aliases_of_types_maps_and_traits():
    module = parse_module("""
        !t = tensor<4xf32>
        #id = affine_map<(i) -> (i)>
        #maps = [#id]
        #trait = {indexing_maps = #maps, iterator_types = ["parallel"]}
        func.func @f(%t: !t) -> !t attributes {note = #my.layout<#id, "#id">} {
          %0 = linalg.generic #trait outs(%t : !t) { ^bb0(%x: f32): linalg.yield %x : f32 } -> !t
          return %0 : !t
        }""")
    assert ops_named(module, "linalg.generic")[0].maps[0].is_identity
    assert '#my.layout<affine_map<(d0) -> (d0)>, "#id">' in str(module)


@pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
def test_floats_keep_their_bits(type):
    element = constant(f"0.0 : {type}").type
    for step in range(300):
        scalar = Scalar(element, step * 0x9E3779B97F4A7C15 % (1 << element.width))
        assert constant(print_op(Constant(scalar)).partition("constant ")[2]) == scalar


def test_dense_elements_are_little_endian_and_equal_ones_a_splat():
    assert constant("dense<[[1], [-2]]> : tensor<2x1xi16>").data == b"\x01\x00\xfe\xff"
    assert constant('dense<"0x05"> : tensor<3xi1>').data == b"\x01\x00\x01"
    assert constant('dense<"0x07"> : tensor<1000000000000xi8>').splat.value == 7
    assert constant("dense<[2.0, 2.0]> : tensor<2xf32>").splat == Scalar.of(2, F32)


def test_resources_that_share_a_key_keep_their_own_data():
    module = parse_module("")
    for data in (b"aaaabbbb", b"ccccdddd"):
        module.body.insert(Constant(Dense(TensorType((2,), F32), data, "w")))
    assert [op.value.data for op in parse_module(str(module)).body] == [b"aaaabbbb", b"ccccdddd"]


def test_an_elided_resource_stays_elided():
    module = parse_module("%w = arith.constant dense_resource<__elided__> : tensor<4xf32>")
    assert module.body.first.value.is_elided
    assert "dense_resource<__elided__>" in str(module)
    assert "{-#" not in str(module)


def test_any_hint_and_any_symbol_print_as_valid_text():
    module = parse_module("func.func @f(%a: f32, %b: f32, %c: f32, %d: f32) { %e = arith.negf %a : f32\n return }")
    function = only_function(module)
    for argument, hint in zip(function.body.arguments, ["e", "e", "0 : é}\n", "e_0"]):
        argument.hint = hint
    Rewriter().update(function, symbol='a "b"\n\\')
    again = only_function(parse_module(str(module)))
    assert again.symbol == function.symbol
    assert again.body.first.operands == again.body.arguments[:1]


def test_the_manual_names_every_op():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "payloads.md").read_text()))
    names = [name for name, kind in Op.registry.items() if issubclass(kind, TextOp)]
    assert [name for name in names if name.rpartition(".")[2] not in words] == []


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_any_line_end_ends_a_comment(end):
    lines = [
        '// a "quote',
        'func.func @f(%a: f32) -> f32 attributes {note = "a\rb // c"} {',
        "return %a : f32 // d",
        "}",
    ]
    module, expected = (parse_module(each.join(lines)) for each in (end, "\n"))
    assert str(module) == str(expected)
    assert [op.location.line for op in module.walk()[1:]] == [2, 3]


def test_ops_whose_lines_differ_only_in_names_keep_their_own_operands_names_and_places():
    text = """func.func @f(%a: f32, %b: f32, %h: f16) -> f32 {
      %same = arith.subf %a, %a : f32
      %first = arith.subf %a, %b : f32
      %0 = arith.subf %b, %a : f32
      %1 = arith.subf %b, %b : f32
      func.return %1 : f32
    }"""
    ops = [op for op in td.parse_module(text).walk() if op.name == "arith.subf"]
    assert ["".join(value.hint for value in op.operands) for op in ops] == ["aa", "ab", "ba", "bb"]
    assert [(op.result.hint, op.location.line) for op in ops] == [("same", 2), ("first", 3), (None, 4), (None, 5)]
    with pytest.raises(td.BadInput, match="%h has the type f16"):
        td.parse_module(text.replace("%b, %b", "%h, %b"))


def test_ops_with_bodies_that_differ_only_in_names_keep_their_own_uses_names_and_places():
    def layer(result, source, a, b, body):
        return f"""
      %{result} = linalg.generic {{indexing_maps = [#id, #id], iterator_types = ["parallel"]}} ins(%{source} : !t) outs(%e : !t) {{
      ^bb0(%{a}: f32, %{b}: f32):
        %{a}{b} = arith.subf {body} : f32
        linalg.yield %{a}{b} : f32
      }} -> !t"""

    layers = [("x", "e", "a", "b", "%a, %s"), ("y", "x", "c", "d", "%c, %s"), ("z", "y", "f", "g", "%f, %t")]
    layers.append(("w", "z", "h", "i", "%i, %t"))
    head = "#id = affine_map<(i) -> (i)> !t = tensor<4xf32> func.func @f(%e: !t, %s: f32, %t: f32) -> !t {"
    text = head + "".join(layer(*parts) for parts in layers) + "\n func.return %w : !t }"
    ops = [op for op in td.parse_module(text).walk() if op.name == "arith.subf"]
    assert ["".join(value.hint for value in (*op.operands, op.result)) for op in ops] == [
        "asab",
        "cscd",
        "ftfg",
        "ithi",
    ]
    assert [tuple(op.location)[1:] for op in ops] == [(4, 9), (9, 9), (14, 9), (19, 9)]
    with pytest.raises(td.BadInput, match="%q is not defined"):
        td.parse_module(text.replace("%f, %t", "%q, %t"))
