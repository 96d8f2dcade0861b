"""The step `to_tensors`."""

import numpy as np
import pytest
from buffers.bodies import ANY_LINE, LINE, PLAIN, SQUARE, TANGLED, copied, doubled, function, inputs, part
from support import ROOT, applied, needs_mlir, ops_named, recipe, refusal, run_with_mlir

import transform_dsl as td
from transform_dsl.ir import MemRefType
from transform_dsl.recipe import run_recipe

LIFT = recipe("to_tensors: {}")
BOUNDARY = {"bufferization.to_tensor", "bufferization.materialize_in_destination", "func.return"}


@pytest.mark.parametrize("name", PLAIN)
def test_only_the_boundary_touches_memory(name):
    text = function(**PLAIN[name])
    lifted = td.apply(td.parse_recipe(LIFT), td.parse_module(text), inputs=None, verify="none").module
    on_memrefs = {op.name for op in lifted.walk() if any(isinstance(each.type, MemRefType) for each in op.operands)}
    assert on_memrefs <= BOUNDARY | {"memref.assume_alignment", "memref.dim"}
    for n in (3, 0):
        want = list(td.run(td.parse_module(text), *inputs(n)))
        np.testing.assert_equal(list(td.run(td.parse_module(str(lifted)), *inputs(n))), want)
    np.testing.assert_equal(td.compile(lifted).outputs(inputs(n)), want)
    assert str(td.apply(td.parse_recipe(LIFT), lifted).module) == str(lifted)


@needs_mlir
@pytest.mark.parametrize("name", ["swap", "copy_then_update"])
def test_mlir_keeps_a_tensor_that_lies_in_an_argument_that_is_written_back(name):
    text = function(**PLAIN[name], arguments=f"%a: {LINE}, %b: {LINE}")
    scheduled = applied(recipe("to_tensors: {}", "vectorize: {}", "canonicalize: {}"), text)
    assert len(ops_named(scheduled, "bufferization.alloc_tensor")) == (name == "swap")
    np.testing.assert_equal(run_with_mlir(scheduled, *inputs()[:2]), list(td.run(td.parse_module(text), *inputs()[:2])))


def test_handles_follow_their_ops():
    loop = f"affine.for %i = 0 to 4 {{ {doubled('%a', '%b')} {doubled('%b', '%a')} }}"
    steps = ["match: {op: affine.for, as: loop}", "match: {op: linalg.map, as: maps}", "to_tensors: {}"]
    module = applied(recipe(*steps, "tile: {target: maps, sizes: [2]}", "unroll: {target: loop}"), function(loop))
    assert len(ops_named(module, "scf.for")) == 8


@pytest.mark.parametrize(
    ("name", "op", "shapes"),
    [
        ("matmul", "linalg.matmul", ["20x12", "12x40", "20x40"]),
        ("conv2d", "linalg.conv_2d_nhwc_hwcf", ["1x6x9x4", "3x3x4x16", "1x4x7x16"]),
    ],
)
def test_a_lifted_kernel_takes_a_shipped_recipe_and_is_proved(name, op, shapes):
    a, b, c = (f"memref<{shape}xf32>" for shape in shapes)
    body = f"""%zero = arith.constant 0.0 : f32
      linalg.fill ins(%zero : f32) outs(%c : {c})
      {op} ins(%a, %b : {a}, {b}) outs(%c : {c})"""
    steps = td.parse_recipe(recipe("to_tensors: {}", f"include: {{file: {name}.yaml}}"), str(ROOT / "recipes/x.yaml"))
    result = td.apply(steps, td.parse_module(function(body, f"%a: {a}, %b: {b}, %c: {c}")))
    assert result.verdict.basis == "proved" and not ops_named(result.module, op)


CALLEE = f"func.func private @twice(%p: {LINE}, %q: {LINE}) {{ {doubled('%p', '%q')} return }}"
LOOKS_BACK = f"""linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}} outs(%a : {LINE}) {{
  ^bb0(%o: i32): BODY linalg.yield %x : i32 }}"""
REFUSED = [
    *TANGLED.values(),
    *(
        (cause, {"body": body})
        for cause, body in [
            ("linalg.map writes %q while it uses %p, which may overlap it", part("%p", 0) + part("%q", "%n") + doubled("%p", "%q", ANY_LINE)),
            ("linalg.matmul writes %m while it uses %m", f"linalg.matmul ins(%m, %m : {SQUARE}, {SQUARE}) outs(%m : {SQUARE})"),
            ("linalg.transpose writes %m while it uses %m", f"linalg.transpose ins(%m : {SQUARE}) outs(%m : {SQUARE}) permutation = [1, 0]"),
            ("linalg.generic writes %a while it uses %a", LOOKS_BACK.replace("BODY", f"%x = memref.load %a[%c0] : {LINE}")),
            ("memref.store writes %b from inside linalg.generic", LOOKS_BACK.replace("BODY", f"%x = arith.addi %o, %o : i32 memref.store %x, %b[%c0] : {LINE}")),
            ("writes %p, in which two indices may be one element", part("%p", 0, 2, "%n") + doubled("%p", "%p", ANY_LINE)),
            ("memref.dealloc frees the argument %a", f"memref.dealloc %a : {LINE}"),
        ]
    ),
]  # fmt: skip


@pytest.mark.parametrize(("cause", "fields"), REFUSED, ids=[cause[:40] for cause, _ in REFUSED])
def test_a_refusal_names_the_aliasing_and_changes_nothing(cause, fields):
    module = td.parse_module(function(**fields | {"body": f"affine.for %k = 0 to 1 {{ }} {fields['body']}"}))
    before = str(module)
    with pytest.raises(td.Refused) as caught:
        run_recipe(td.parse_recipe(LIFT), module)
    assert cause in str(caught.value) and str(module) == before


def test_a_callee_is_lifted_only_if_its_callers_keep_its_arguments_apart():
    steps = recipe("match: {op: func.func, index: 0, as: callee}", "to_tensors: {target: callee}")
    text = function(f"func.call @twice(%a, %b) : ({LINE}, {LINE}) -> ()", before=CALLEE)
    assert ops_named(applied(steps, text), "bufferization.to_tensor")
    assert "passes %a to @twice, which reaches that memory twice" in refusal(
        steps, text.replace("(%a, %b)", "(%a, %a)")
    )


@pytest.mark.parametrize(
    "steps",
    [
        ["match: {op: linalg.map, as: op}", "tile: {target: op, sizes: [2]}"],
        ["match: {op: scf.for, as: loop}", "unroll_and_jam: {target: loop, factor: 2}"],
        ["match: {op: scf.for, as: loop}", "peel: {target: loop}"],
        ["vectorize: {}"],
    ],
)
def test_other_steps_say_to_use_it(steps):
    text = function(f"scf.for %i = %c0 to %n step %c2 {{ {doubled('%a', '%b')} {copied('%b', '%a')} }}")
    assert "to_tensors" in refusal(recipe(*steps), text)
