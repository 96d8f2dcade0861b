"""Contractions of narrow numbers in groups of 32 bits give the executor's values with every kind of instruction."""

import re

import numpy as np
import pytest
from native.agreement import assert_agrees, function, narrower_targets
from support import recipe

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.execute import dtype_of
from transform_dsl.native import kernel
from transform_dsl.native.abi import Target
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.link.objects import assembly_of, host_target, object_code

MAPS = ", ".join(f"affine_map<(m, n, k, g) -> ({dims})>" for dims in ("m, k, g", "k, n, g", "m, n"))
KINDS = [("i8", "si", "si"), ("i8", "ui", "si"), ("i8", "si", "ui"), ("i8", "ui", "ui"), ("i16", "si", "si"), ("bf16", "f", "f")]  # fmt: skip


def contraction(element, left, right, cols=19, depth=9):
    """Its mask leaves out a row and a column."""
    group, wide = 4 if element == "i8" else 2, "f32" if element == "bf16" else "i32"
    shapes = {"a": f"3x{depth}x{group}x", "b": f"{depth}x{cols}x{group}x"}
    acc = f"vector<3x{cols}x{wide}>"
    lines = [f"%none = ub.poison : {element}"]
    for (name, shape), kind in zip(shapes.items(), (left, right)):
        lines += [
            f"%{name}0 = vector.transfer_read %{name}[%c0, %c0, %c0], %none : tensor<{shape}{element}>, vector<{shape}{element}>",
            f"%{name}1 = arith.ext{kind} %{name}0 : vector<{shape}{element}> to vector<{shape}{wide}>",
        ]  # fmt: skip
    mask = f"vector<3x{cols}x{depth}x{group}xi1>"
    lines += [
        f"%on = vector.constant_mask [2, {cols - 1}, {depth}, {group}] : {mask}",
        f"%r0 = vector.mask %on {{ vector.contract {{indexing_maps = [{MAPS}],",
        'iterator_types = ["parallel", "parallel", "reduction", "reduction"]} %a1, %b1, %acc',
        f": vector<{shapes['a']}{wide}>, vector<{shapes['b']}{wide}> into {acc} }} : {mask} -> {acc}",
    ]
    arguments = f"%a: tensor<{shapes['a']}{element}>, %b: tensor<{shapes['b']}{element}>, %acc: {acc}"
    return td.parse_module(function(arguments, "\n".join(lines), acc))


def extreme_inputs(module):
    """A third of the integers are the least of their type, whose products saturate some instructions."""
    rng, arrays = np.random.default_rng(0), []
    for type in entry_function(module).signature.inputs:
        least = -16 if type.element.is_float else -(1 << type.element.width - 1)
        numbers = np.maximum(rng.integers(2 * least, -least, [size or 37 for size in type.shape]), least)
        arrays.append(numbers.astype(dtype_of(type.element)))
    return arrays


@pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)
@pytest.mark.parametrize("kind", KINDS, ids="-".join)
def test_grouped_contractions_are_exact(kind, target):
    module = contraction(*kind)
    code = assert_agrees(module, *extreme_inputs(module), target=target).llvm_ir
    assert not (target.is_x86 and re.search(r"= mul <", code))


def with_vnni_spelled_out(text):
    """The LLVM IR, with a plain function in place of the instruction that multiplies unsigned by signed bytes."""
    (bits,) = set(re.findall(r"vpdpbusd\.(\d+)", text))
    lanes = int(bits) // 32
    words, bytes, wide = f"<{lanes} x i32>", f"<{4 * lanes} x i8>", f"<{4 * lanes} x i32>"
    lines = [f"%u = zext {bytes} %x to {wide}", f"%s = sext {bytes} %y to {wide}", f"%p = mul {wide} %u, %s"]
    for i in range(4):
        picks = ", ".join(f"i32 {4 * lane + i}" for lane in range(lanes))
        lines += [f"%p{i} = shufflevector {wide} %p, {wide} poison, {words} <{picks}>", f"%t{i + 1} = add {words} %t{i}, %p{i}"]  # fmt: skip
    body = "\n".join([*lines, f"ret {words} %t4"])
    text = re.sub(
        r"declare .*vpdpbusd.*", f"define {words} @vnni({words} %t0, {bytes} %x, {bytes} %y) {{ {body} }}", text
    )
    return re.sub(r"@llvm\S*vpdpbusd\.\d+", "@vnni", text)


@pytest.mark.parametrize("features", ["+avx,+avx2,+avxvnni", "+avx512f,+avx512vnni"])
@pytest.mark.parametrize("kind", KINDS[:3], ids="-".join)
def test_the_bias_of_vnni_is_taken_out(kind, features, monkeypatch):
    monkeypatch.setattr(kernel, "object_code", lambda text, _: object_code(with_vnni_spelled_out(text), host_target()))
    module = contraction(*kind)
    assert_agrees(module, *extreme_inputs(module), target=host_target()._replace(features=features))


@pytest.mark.parametrize(
    ("architecture", "features", "kind", "instruction"),
    [
        ("x86_64", "+avx,+avx2,+avxvnni", KINDS[0], "vpdpbusd"),
        ("x86_64", "+avx512f,+avx512bw,+avx512vnni", KINDS[0], "vpdpbusd"),
        ("x86_64", "+avx512f,+avx512bw", KINDS[0], "vpmaddwd"),
        ("x86_64", "+avx512f,+avx512bw,+avx512bf16", KINDS[-1], "vdpbf16ps"),
        ("aarch64", "+dotprod", KINDS[0], "sdot"),
        ("aarch64", "+dotprod", KINDS[3], "udot"),
        ("aarch64", "+bf16", KINDS[-1], "bfdot"),
    ],
)
def test_each_processor_gets_its_instruction(architecture, features, kind, instruction):
    target = Target(f"{architecture}-unknown-linux-gnu", "generic" if architecture == "aarch64" else "x86-64", features)
    text = generate(entry_function(contraction(*kind, depth=1)), target, 1, "f").text
    assert instruction in assembly_of(text, target)


@pytest.mark.parametrize(("element", "wide", "group"), [("i8", "i32", 4), ("bf16", "f32", 2)])
@pytest.mark.parametrize("k", ["37", "?"])
def test_the_part_for_dot_products_takes_ragged_sizes(element, wide, group, k):
    a, b, c = f"tensor<7x{k}x{element}>", f"tensor<{k}x21x{element}>", f"tensor<7x21x{wide}>"
    module = td.parse_module(
        function(f"%a: {a}, %b: {b}, %c: {c}", f"%r0 = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}", c)
    )
    part = f"include: {{file: parts/dots, inputs: {{products: mm}}, params: {{group: {group}, depth: 2}}}}"
    result = td.apply(td.parse_recipe(recipe("match: {kind: contraction, as: mm}", part)), module)
    assert result.verdict.basis == "proved" or k == "?"
    code = assert_agrees(result.module, *extreme_inputs(module)).llvm_ir
    assert "pmadd" in code or "vpdpbusd" in code or not (host_target().is_x86 and element == "i8")
