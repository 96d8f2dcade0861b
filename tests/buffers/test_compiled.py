"""Native code on memrefs."""

import numpy as np
import pytest
from buffers.bodies import ANY_LINE, LINE, PLAIN, SQUARE, TANGLED, copied, doubled, function, inputs, part
from support import PAYLOADS, ROOT, recipe

import transform_dsl as td
from transform_dsl.execute import Fault

ALL = PLAIN | {name: fields for name, (_, fields) in TANGLED.items()}


def compiled(*parts, **named):
    return td.compile(td.parse_module(function(*parts, **named)), "f")


@pytest.mark.parametrize("name", ALL)
def test_a_kernel_gives_what_the_executor_does_at_each_call(name):
    module = td.parse_module(function(**ALL[name]))
    kernel = td.compile(module, "f", threads=2)
    for n in (3, 0):
        np.testing.assert_equal(kernel.outputs(inputs(n)), list(td.run(module, *inputs(n), function="f")))


def test_a_while_loop_carries_tensors_of_fixed_and_of_growing_shape():
    body = """%start = tensor.empty(%c0) : tensor<?xi32>
      %r0, %r1 = scf.while (%t = %x, %u = %start) : (tensor<2xi32>, tensor<?xi32>) -> (tensor<2xi32>, tensor<?xi32>) {
        %size = tensor.dim %u, %c0 : tensor<?xi32>
        %more = arith.cmpi slt, %size, %c4 : index
        scf.condition(%more) %t, %u : tensor<2xi32>, tensor<?xi32>
      } do { ^bb0(%t: tensor<2xi32>, %u: tensor<?xi32>):
        %twice = arith.addi %t, %t : tensor<2xi32>
        %longer = tensor.concat dim(0) %t, %u : (tensor<2xi32>, tensor<?xi32>) -> tensor<?xi32>
        scf.yield %twice, %longer : tensor<2xi32>, tensor<?xi32>
      }"""
    x = np.int32([1, 5])
    results = compiled(body, "%x: tensor<2xi32>", "tensor<2xi32>, tensor<?xi32>")(x)
    assert [each.tolist() for each in (*results, x)] == [[4, 20], [2, 10, 1, 5], [1, 5]]


def test_softmax_updates_a_memref_in_place():
    body = "linalg.softmax dimension(0) ins(%x : memref<2xf32>) outs(%x : memref<2xf32>)"
    compiled(body, "%x: memref<2xf32>")(x := np.float32([0, np.log(3)]))
    np.testing.assert_allclose(x, [0.25, 0.75], 1e-6)


@pytest.mark.parametrize(
    "layout", ["", ", strided<[?, ?], offset: ?>", ", strided<[?, 1]>", ", strided<[1, 9], offset: 5>"]
)
def test_the_callers_array_is_updated_whatever_its_strides(layout):
    type = f"memref<3x4xi32{layout}>"
    kernel = compiled(doubled("%x0", "%x0", type), f"%x0: {type}")
    for view in (lambda x: x[:3, :4], lambda x: x[5:2:-1, ::2], lambda x: x.T[2:5, 1:5]):
        whole, want = (np.arange(72, dtype=np.int32).reshape(9, 8) for _ in range(2))
        view(want)[...] *= 2
        kernel(view(whole))
        np.testing.assert_array_equal(whole, want)


def test_an_array_whose_strides_the_type_allows_is_not_copied():
    body = f"%base, %offset, %size, %r0 = memref.extract_strided_metadata %x : {ANY_LINE} -> memref<i32>, {'index, ' * 2}index"
    assert compiled(body, f"%x: {ANY_LINE}", "index")(np.zeros(9, np.int32)[::-3]) == -3


def test_only_a_memref_that_is_written_must_be_writable_and_apart():
    body = f"linalg.add ins(%a, %b : {LINE}, {LINE}) outs(%c : {LINE})"
    kernel, x = compiled(body, f"%a: {LINE}, %b: {LINE}, %c: {LINE}"), np.arange(16, dtype=np.int32)
    constant = np.broadcast_to(np.int32(4), 8)
    kernel(x[::2], constant, x[1::2])
    assert x[:4].tolist() == [0, 4, 2, 6]
    kernel(x[:8], x[:8], x[8:])
    with pytest.raises(td.BadInput, match=r"argument 2 .* overlaps argument 1"):
        kernel(constant, x[:8], x[7:15])
    for unwritable in (constant, [0] * 8, np.frombuffer(bytes(32), np.int32)):
        with pytest.raises(td.BadInput, match="not a writable array"):
            kernel(x[:8], x[:8], unwritable)


REINTERPRETED = f"%p = memref.reinterpret_cast %a to offset: [%n], sizes: [%c3], strides: [%c2] : {LINE} to {ANY_LINE}"
FILLED = f"linalg.fill ins(%one : i32) outs(%p : {ANY_LINE})"
ROWS = "memref<2x?xi32, strided<[4, 1]>>"


@pytest.mark.parametrize(
    ("body", "good", "bad", "cause"),
    [
        (f"memref.store %one, %a[%n] : {LINE}", 7, 8, "out of bounds"),
        (f"affine.for %i = 0 to %n {{ affine.store %one, %m[%i, 3 - %i] : {SQUARE} }}", 4, 5, "out of bounds"),
        (part("%p", "%n") + FILLED, 4, 5, "out of bounds"),
        (REINTERPRETED + FILLED, 3, 4, "out of bounds"),
        (REINTERPRETED + FILLED, 0, -1, "out of bounds"),
        (f"%v = vector.load %a[%n] : {LINE}, vector<4xi32> vector.store %v, %b[%c0] : {LINE}, vector<4xi32>", 4, 5, "out of bounds"),
        (f"%t = memref.alloc() : memref<40xi8> %p = memref.view %t[%n][] : memref<40xi8> to {LINE} {copied('%a', '%p')}", 8, 12, "out of bounds"),
        (part("%q", 0, 2, "%n") + f"%p = memref.cast %q : {ANY_LINE} to memref<2xi32> memref.store %one, %p[%c1] : memref<2xi32>", 1, 2, "stride 2, but its type says 1"),
        (f"%q = memref.subview %m[0, 0] [2, %n] [1, 1] : {SQUARE} to {ROWS} %p = memref.collapse_shape %q [[0, 1]] : {ROWS} into {ANY_LINE} {FILLED}", 4, 3, "not contiguous"),
    ],
)  # fmt: skip
def test_each_access_and_view_is_checked(body, good, bad, cause):
    kernel = compiled(body)
    kernel(*inputs(good))
    with pytest.raises(Fault, match=cause):
        kernel(*inputs(bad))


def test_a_loop_that_allocates_needs_no_more_memory_than_it_can_reach():
    """Without reuse, this would take 16 TiB."""
    type = "memref<4194304xi32>"
    body = f"""%first = memref.alloc() : {type}
      memref.store %one, %first[%c0] : {type}
      %last = scf.for %i = %c0 to %n step %c1 iter_args(%old = %first) -> {type} {{
        %new = memref.alloc() : {type}
        memref.store %one, %new[%c0] : {type}
        %x = memref.load %old[%c0] : {type}
        %y = arith.addi %x, %one : i32
        memref.store %y, %new[%c0] : {type}
        scf.yield %new : {type}
      }}
      %r0 = memref.load %last[%c0] : {type}"""
    assert compiled(body, "%n: index", "i32")(1 << 20) == (1 << 20) + 1


def test_a_lifted_payload_compiles_to_the_loops_of_its_tensor_twin():
    text = (PAYLOADS / "matmul_memrefs.mlir").read_text()
    a, b, c = (f"tensor<{shape}xf32>" for shape in ("256x512", "512x384", "256x384"))
    twin = f"""func.func @matmul(%a: {a}, %b: {b}) -> {c} {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {c}
      %c = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    steps = td.parse_recipe(recipe("to_tensors: {}", "include: {file: matmul.yaml}"), str(ROOT / "recipes" / "x.yaml"))
    lifted, plain = (td.compile(td.apply(steps, td.parse_module(each), verify="none").module) for each in (text, twin))
    assert lifted.llvm_ir.count(" store ") == plain.llvm_ir.count(" store ")
    lifted(np.ones((256, 512), np.float32), np.ones((512, 384), np.float32), out := np.empty((256, 384), np.float32))
    assert (out == 512).all()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"before": f"memref.global @far : {LINE}", "body": f"%g = memref.get_global @far : {LINE}"},
            "in another module",
        ),
        ({"body": "", "arguments": "%x: memref<2xvector<4xf32>>"}, "cannot take or give a memref<2xvector<4xf32>>"),
        (
            {"body": f"%r0 = func.call @f(%a) : ({LINE}) -> {LINE}", "arguments": f"%a: {LINE}", "results": LINE},
            "@f returns a memref, so native code must inline it",
        ),
    ],
)
def test_what_cannot_be_compiled_is_bad_input(fields, cause):
    with pytest.raises(td.BadInput, match=cause):
        compiled(**fields)
