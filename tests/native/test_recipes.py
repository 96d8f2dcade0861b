"""The shipped recipes, and the code that they compile to."""

import re

import numpy as np
import pytest
from native import models, workloads
from native.agreement import assert_agrees, compiled
from support import PAYLOADS

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.dialects.linalg import Structured
from transform_dsl.execute import Fault
from transform_dsl.native.abi import Target
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.link.objects import assembly_of


def scheduled(recipe, text, **params):
    return td.apply(td.load_recipe(recipe), td.parse_module(text), params=params, verify="none").module


@pytest.mark.parametrize(
    ("make", "sizes"),
    [(workloads.matmul, (1, 1, 1)), (workloads.matmul, (535, 67, 3)), (workloads.dense, (7, 131, 5)), (workloads.dense, (1, 1, 1)),
     (workloads.conv, (2, 5, 7, 3, 5)), (workloads.conv, (1, 1, 1, 1, 1)), (workloads.softmax, (3, 131)), (workloads.softmax, (1, 1)),
     (workloads.layernorm, (3, 131)), (workloads.chain, (67, 131)), (workloads.chain, (1, 1))],
    ids=lambda part: getattr(part, "__name__", str(part)),
)  # fmt: skip
def test_defaults_work_at_any_size(make, sizes):
    workload = make(*sizes)
    module = scheduled(workload.recipe, workload.text)
    assert not module.find(Structured)
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(type.shape, "f4") for type in entry_function(module).signature.inputs]
    np.testing.assert_allclose(
        td.compile(module, threads=2)(*inputs), workload.reference(*inputs), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(("recipe", "name"), [("mlp", "mlp_dynamic_batch"), ("attention", "attention")])
def test_torch_exports_give_what_pytorch_gave(recipe, name):
    module = scheduled(recipe, (PAYLOADS / "torch" / f"{name}.mlir").read_text())
    assert not module.find(Structured)
    with np.load(PAYLOADS / "torch" / f"{name}.npz") as recorded:
        np.testing.assert_allclose(td.compile(module, threads=2)(recorded["input"]), recorded["output"], atol=1e-5)


def test_a_scheduled_callee_refuses_shapes_that_do_not_fit():
    matrix = "tensor<?x?xf32>"
    heading = f"(%a: {matrix}, %b: {matrix}, %c: {matrix}) -> {matrix}"
    text = f"""func.func @f{heading} {{
      %r = func.call @g(%a, %b, %c) : ({matrix}, {matrix}, {matrix}) -> {matrix}
      return %r : {matrix}
    }}
    func.func private @g{heading} {{
      %r = linalg.matmul ins(%a, %b : {matrix}, {matrix}) outs(%c : {matrix}) -> {matrix}
      return %r : {matrix}
    }}"""
    kernel, a, c = (
        td.compile(scheduled("matmul", text, rows=2, cols=16, unroll=1), "f"),
        np.ones((8, 16), "f4"),
        np.ones((8, 8), "f4"),
    )
    assert (kernel(a, a.T, c) == 17).all()
    with pytest.raises(Fault, match="sizes do not fit"):
        kernel(a, np.ones((12, 8), "f4"), c)


def test_attention_with_ragged_tiles():
    layers = (models.linear_weights(18, 2, 0)[0], models.linear_weights(18, 54, 1), models.linear_weights(18, 18, 2))
    assert_agrees(scheduled("attention", models.attention(7, 2, *layers)), rtol=1e-4)


def test_a_ragged_matmul_needs_no_check_no_copy_and_one_buffer():
    kernel = compiled(scheduled("matmul", workloads.matmul(250, 500, 123).text))
    assert kernel.llvm_ir.count("define internal i32") == 2  # the body and one loop nest
    assert kernel.llvm_ir.count("call ptr") == 1
    assert [check.op for check in kernel.interface.checks] == [None] * 3  # two arguments and the buffer
    assert "fast" not in kernel.llvm_ir


def test_equal_layers_share_their_code_and_their_buffers():
    type = "tensor<64x64xf32>"
    layers = "".join(
        f"%v{i + 1} = linalg.transpose ins(%v{i} : {type}) outs(%e : {type}) permutation = [1, 0]\n" for i in range(400)
    )
    kernel = assert_agrees(
        f"func.func @f(%v0: {type}) -> {type} {{ %e = tensor.empty() : {type} {layers} return %v400 : {type} }}"
    )
    assert kernel.llvm_ir.count("define internal i32") == 2  # the body and one loop nest
    assert kernel.llvm_ir.count("call ptr") == 2


@pytest.mark.parametrize(
    ("target", "rows", "cols", "instruction"),
    [(Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), 5, 16, "fmla"),
     (Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"), 6, 16, "vfmadd"),
     (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f"), 6, 64, "vfmadd")],
    ids=lambda part: getattr(part, "cpu", ""),
)  # fmt: skip
def test_the_inner_loop_is_fmas_on_registers(target, rows, cols, instruction):
    module = scheduled("matmul", workloads.matmul(30, 128, 32).text, rows=rows, cols=cols, unroll=1)
    assembly = assembly_of(generate(entry_function(module), target, 2, "f").text, target)
    (loop,) = [block for block in re.split(r"\n\.LBB\w+:", assembly) if instruction in block]
    loop = loop[: loop.rindex(instruction)]
    assert loop.count(instruction) + 1 == rows * cols // target.lanes
    assert not re.search(r"\bsp\b|%rsp", loop)
